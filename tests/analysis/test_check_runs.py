"""The figures of checks in whole runs: replies, trigger sets and a single arm."""

import os

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from support.agents import KEY, WITH_SKILLS, operator
from support.checks import checked_task, with_judge
from support.lab import SOLVE, findings, trials_of
from support.model_server import ModelServer, Say, Use

DEPTH = {"depth": {"reply": r"\b37 m\b"}}
REPLIES = {"guess": "echo It is 12 m deep.", "chart": "echo It is $((30 + 7)) m deep, by the chart."}


def test_a_right_reply_is_better_and_each_check_shows_why_unless_that_is_withheld(lab):
    checks = DEPTH | {"source": {"judge": "It names the 'chart'."}, "unit": {"reply": " m "}}
    result = with_judge(checked_task(lab, checks).experiment(REPLIES, design={"repeats": 8})).run()
    assert (result["comparisons"][0]["verdict"], list(findings(result))) == ("better", ["uncalibrated-checks"])
    assert [(c["name"], c["control_passed"], c["passed"], c["reading"]) for c in result["checks"]] == [
        ("depth", [0, 8], [8, 8], "helps"),
        ("source", [0, 8], [8, 8], "helps"),
        ("unit", [8, 8], [8, 8], "followed-anyway"),
    ]
    said = "It is 37 m deep, by the chart."
    assert trials_of(result, "chart")[0]["checks"][:2] == [
        {"name": "depth", "passed": True, "reason": "", "evidence": [said]},
        {"name": "source", "passed": True, "reason": "I looked.", "evidence": [f"REPLY:1: {said}"]},
    ]
    lab.cli("export", "--out", "x.zip", "--withhold", "transcripts")
    withheld = lab.json("report", "x.zip")
    assert withheld["checks"] == result["checks"] and said not in str(withheld)
    (lab.record / "trials/first.1.chart/attempt-1/checks.quotes.json").write_text('{"depth": ["Planted."]}')
    assert trials_of(lab.json("report"), "chart")[0]["checks"][0]["evidence"] == []


def test_calibration_warnings_are_findings_and_two_replies_are_not_the_same_work(lab):
    lab.quick_task(checks=DEPTH).write({"tasks/first/references/careful.reply.md": "Done."})
    checked_task(lab, {"polite": {"reply": "stupid", "expect": False}}, "second")
    arms = {name: f"{SOLVE}; {reply}" for name, reply in REPLIES.items()}
    found = findings(lab.experiment(arms).run())
    assert {"uncalibrated-checks", "nothing-passes", "reference-fails-check"} <= found.keys()
    assert "unsteady-grader" not in found


@pytest.mark.slow
def test_a_command_or_a_judge_that_changes_its_answer_is_a_finding(lab):
    count = lab.root.parent / "count"
    flips = f"echo >> {count}; test $(($(wc -l < {count}) % 2)) = 0"
    checked_task(lab, DEPTH | {"flips": {"command": flips}, "source": {"judge": "It names the 'chart'."}})
    lab.experiment({"only": REPLIES["chart"]}, sandbox="none", limits={"jobs": 1})
    with_judge(lab, repeats=2, command="""sed "$([ "$FAIRTRIAL_SEED" = 1 ] || echo s/by.the.chart/so/)" | judge""")
    found = findings(lab.run())
    assert "first.1.only against first.2.only" in found["unsteady-grader"] and "on source" in found["judge-unsteady"]


def test_one_arm_goes_from_a_plan_to_a_verified_export(lab):
    checked_task(lab, DEPTH).experiment({"only": REPLIES["chart"]}, design={"control": None, "stopping": None})
    lab.change(design={"repeats": 4, "futility": True}, limits={"rehearsal": True})
    assert lab.json("plan")["cap"]["trials"] == 4
    assert lab.run("--pilot")["findings"] == []
    paused = lab.run("--trials", 3, code=3)
    assert (paused["complete"], paused["checks"][0]["passed"], lab.json("status")["pending"]) == (False, [3, 3], 1)
    result = lab.run()
    assert (result["complete"], result["comparisons"], len(result["decision"]["looks"])) == (True, [], 1)
    assert result["arms"][0]["intervals"] == {"primary": pytest.approx([0.025**0.25, 1])}
    assert list(findings(result)) == ["uncalibrated-checks"] and not lab.ledger("look")
    assert "one arm" in lab.cli("gate", code=4).stdout
    lab.cli("export", "--out", "x.zip")
    assert lab.json("verify", "x.zip", "--replay")["ok"]


def test_a_skill_that_loads_on_every_prompt_is_half_right(lab):
    def script(seen):
        is_loaded = seen.turn == 0 and ("Use whatever" in seen.text or "high tide" in seen.text)
        return Use("Skill", {"skill": "tides"}) if is_loaded else Say("Here you are.")

    for name, prompt, expect in (("should", "When is high tide?", True), ("should-not", "Spell onion.", False)):
        checked_task(lab, {"loads": {"skill": "tides", "expect": expect}}, name, {"instruction.md": prompt})
    descriptions = {"narrow": "Use for tides.", "greedy": "Use whatever is asked."}
    for arm, description in descriptions.items():
        lab.write({f"{arm}/tides/SKILL.md": f"---\nname: tides\ndescription: {description}\n---\nGive the hour.\n"})
    version, model = WITH_SKILLS["claude-code"]
    install_on_host(AGENTS["claude-code"], (), version, os.environ, print)
    with ModelServer(script) as server:
        agent = {"agent": "claude-code", "agent_version": version, "model": model}
        lab.experiment(
            {arm: {"skills": f"{arm}/tides"} for arm in descriptions},
            defaults=agent | {"base_url": server.url, "api_key_env": "LAB_KEY"},
            design={"repeats": 1},
        )
        result = lab.run(env=operator(lab.root.parent / "home", LAB_KEY=KEY))
    assert [arm["means"]["primary"] for arm in result["arms"]] == [1, 0.5]
    assert [(each["arm"], each["miss_rate"], each["false_trigger_rate"]) for each in result["triggers"]] == [
        ("narrow", 0, 0),
        ("greedy", 0, 1),
    ]
    assert [each["metric"] for each in result["secondary"]] == ["uptake"]
    assert "ended-early" in findings(result) and {"low-uptake", "no-change"}.isdisjoint(findings(result))
