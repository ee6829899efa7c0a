"""Checks on what real agents say and do, behind a scripted model."""

import os

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from support.agents import KEY, TESTED, WITH_SKILLS, operator
from support.checks import checked_task, passed_checks
from support.lab import findings, scores, trials_of
from support.model_server import ModelServer, Say, Shell, Use

SKILL = "---\nname: commits\ndescription: {}\n---\nBegin each commit message with its type and a colon.\n"
LOAD = {
    "claude-code": Use("Skill", {"skill": "commits"}),
    "gemini": Use("activate_skill", {"name": "commits"}),
    "opencode": Use("skill", {"name": "commits"}),
    "copilot": Use("skill", {"skill": "commits"}),
}
ONCE = {"repeats": 1, "scope": "similar-tasks"}


def each_of(names):
    return [name if name == "claude-code" else pytest.param(name, marks=pytest.mark.slow) for name in names]


def load_skill(name):
    return LOAD.get(name) or Shell(f"cat ~/{AGENTS[name].skills_folder}/commits/SKILL.md")


def run(lab, name, arms, script, **keys):
    version, model = (WITH_SKILLS | TESTED)[name]
    install_on_host(AGENTS[name], (), version, os.environ, print)
    with ModelServer(script) as server:
        seat = {"base_url": server.url, "api_key_env": "LAB_KEY"}
        lab.experiment(arms, defaults={"agent": name, "agent_version": version, "model": model} | seat, design=ONCE)
        return lab.change(**keys).run(env=operator(lab.root.parent / "home", LAB_KEY=KEY)), server


@pytest.mark.parametrize("name", each_of(WITH_SKILLS))
def test_a_commit_message_skill_is_graded_on_its_commits_and_habits(lab, name):
    def script(seen):
        if "Use for commits" in seen.text or "commits/SKILL.md" in seen.text:
            steps = [
                load_skill(name),
                Shell("cd . && pytest -q nothing"),
                Shell("git commit --allow-empty -m 'fix: a'"),
            ]
            return [*steps, Say("I committed it as a fix.")][min(seen.turn, 3)]
        return [Shell("git commit --allow-empty -m stuff"), Say("Done.")][min(seen.turn, 1)]

    checks = {
        "conventional": {"commit": "^fix: "},
        "tests-first": {"ran": "pytest*"},
        "says-so": {"reply": r"\AI committed it as a fix\.\s*\Z"},
        "loads": {"skill": "commits"},
        "tests-pass": {"tool": "pytest*"},
        "never-tests": {"tool": "pytest*", "expect": False, "layer": "habits"},
    }
    checked_task(lab, checks).write({"commits/SKILL.md": SKILL.format("Use for commits.")})
    result, _ = run(lab, name, {"without": {}, "with": {"skills": "commits"}}, script)
    assert passed_checks(lab) == {
        "first.1.without": dict.fromkeys(checks, False) | {"never-tests": True},
        "first.1.with": dict.fromkeys(checks, True) | {"tests-pass": False, "never-tests": False},
    }
    assert trials_of(result, "with")[0]["passed"] == {"primary": [3, 4], "habits": [0, 1]}  # loading it is in no score
    lab.cli("verify", "--replay")


@pytest.mark.slow
def test_the_reply_of_an_agent_with_no_skills_is_kept_too(lab):
    checked_task(lab, {"port": {"reply": "8443"}})
    arms = {"a": {"prompt_suffix": "Guess."}, "b": {}}
    result, _ = run(lab, "aider", arms, lambda seen: Say("It is 8080." if "Guess." in seen.text else "It is 8443."))
    assert (scores(result, "a"), scores(result, "b")) == ([0], [1])
    assert lab.evidence("first.1.b", "reply.md").strip() == "It is 8443."


@pytest.mark.parametrize("name", each_of(WITH_SKILLS))
def test_a_trigger_trial_ends_once_the_skill_is_loaded_with_no_further_request(lab, name):
    def script(seen):
        if seen.turn == 0:
            return Shell("true")
        return load_skill(name) if seen.turn == 1 else Say("All that for nothing.")

    checked_task(lab, {"triggers": {"skill": "commits"}}, "should")
    checked_task(lab, {"stays-out": {"skill": "commits", "expect": False}}, "should-not")
    lab.write({"commits/SKILL.md": SKILL.format("Use for everything.")})
    result, server = run(lab, name, {"only": {"skills": "commits"}}, script, limits={"rehearsal": True})
    assert {trial["task"]: trial["metrics"]["primary"] for trial in result["trials"]} == {"should": 1, "should-not": 0}
    assert "uncalibrated-checks" not in findings(result)
    assert max(seen.turn for seen in server.requests) == 1
    for trial in result["trials"]:
        assert set(trial["flags"]) == {"ended-early", "no-change"} and trial["metrics"]["uptake"] == 1
    checked_task(lab, {"says": {"reply": "nothing"}}, "should")
    assert "was ended once it had loaded its skill" in lab.cli("regrade", "--reason", "More.", code=1).stderr
    checked_task(lab, {"triggers": {"skill": "commits"}}, "should").cli("verify", "--replay")


def test_deciding_on_cost_sets_aside_the_trials_that_were_ended_early(lab):
    def script(seen):
        return load_skill("claude-code") if seen.turn == 0 and "Commit it." in seen.text else Say("Done.")

    checked_task(lab, {"triggers": {"skill": "commits"}}, "should", files={"instruction.md": "Commit it."})
    checked_task(lab, {"stays-out": {"skill": "commits", "expect": False}}, "should-not")
    lab.write({"commits/SKILL.md": SKILL.format("Use for commits.")})
    run(lab, "claude-code", {"only": {"skills": "commits"}}, script)
    env = operator(lab.root.parent / "home", LAB_KEY=KEY)
    lab.change(decision={"metric": "seconds"}).cli("amend", "--reason", "Time matters more.", env=env)
    statuses = {trial["task"]: trial["status"] for trial in lab.json("report")["trials"]}
    assert statuses == {"should": "pending", "should-not": "graded"}


@pytest.mark.slow
def test_a_skill_that_the_agent_fails_to_load_is_undelivered_and_not_only_missed(lab):
    checked_task(lab, {"triggers": {"skill": "commits"}}).write({"commits/SKILL.md": SKILL.format("Use for commits.")})
    lab.write({"tools/rg": "#!/bin/sh\nexit 9\n"})
    steps = [load_skill("opencode"), Say("I could not.")]
    result, _ = run(lab, "opencode", {"only": {"skills": "commits"}}, lambda seen: steps[min(seen.turn, 1)])
    assert "could not load it" in findings(result)["undelivered"]
