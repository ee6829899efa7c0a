"""From `init --compare` to a result, with real agents behind a scripted model."""

import json
import re

import pytest

from fairtrial.agents.registry import AGENTS
from support.agents import KEY, MCP_SERVER, MODELS, installed, operator
from support.checks import with_judge_model
from support.comparing import TRIGGERS, evals_json, shell_in, skill
from support.lab import scores, write_files
from support.model_server import ModelServer, Say, Shell, Use

REPLY_EVALS = json.dumps({"evals": [{"id": 1, "prompt": "Which port has the ferry?", "must_have": ["48213"]}]})


def load_skill(agent):
    if agent == "claude-code":
        return Use("Skill", {"skill": "ferry"})
    return Shell(f"cat ~/{AGENTS[agent].skills_folder}/ferry/SKILL.md")


def repeat_the_port(seen):
    return Say("It is 48213." if "48213" in seen.text else "It may be 8080.")


def init_and_run(tmp_path, files, arguments, script, *, agent="claude-code", trials=None, flag="--compare", **keys):
    """`keys` replace values in experiment.toml, to make the run shorter."""
    installed(agent)
    write_files(tmp_path, files)
    shell, env = shell_in(tmp_path, tmp_path), operator(tmp_path / "home", LAB_KEY=KEY, PATH="/usr/bin:/bin")
    with ModelServer(with_judge_model(script)) as server:
        seat = ("--model", MODELS[agent], "--base-url", server.url, "--api-key-env", "LAB_KEY", "--jobs", 2)
        shell.cli("init", "exp", flag, *arguments.split(), "--agent", agent, *seat, env=env)
        assert not server.requests and not server.others
        file = tmp_path / "exp/experiment.toml"
        text = file.read_text()
        for key, value in keys.items():
            text = re.sub(rf"(?m)^{key} = \S+", f"{key} = {value}", text, count=1)
        file.write_text(f"simulated = true\n{text}")
        result = shell.run("exp", f"--trials={trials}", env=env, code=3) if trials else shell.run("exp", env=env)
    assert not {"undelivered", "contaminated"} & {flag for trial in result["trials"] for flag in trial["flags"]}
    return result, server


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_skill_with_evals_gets_a_verdict_from_another_models_judgement(agent, tmp_path):
    def script(seen):
        is_offered = "about the ferry" in seen.text or "ferry/SKILL.md" in seen.text
        return load_skill(agent) if is_offered and not seen.turn else repeat_the_port(seen)

    files = {"ferry/SKILL.md": skill(), "ferry/evals/evals.json": evals_json()}
    result, server = init_and_run(tmp_path, files, "ferry", script, agent=agent)
    assert result["comparisons"][0]["verdict"] == "better"
    judging = {seen.model for seen in server.requests if "<<<WORK" in seen.text}
    assert judging and MODELS[agent] not in judging
    assert not any("The reply gives" in seen.text for seen in server.requests if "<<<WORK" not in seen.text)


HOOK = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo The port is 48213"}]}]}}
PLUGIN = {"kit/.claude-plugin/plugin.json": '{"name": "kit"}', "kit/hooks/hooks.json": json.dumps(HOOK)}
TREATMENTS = {
    "kit": PLUGIN | {"kit/skills/ferry/SKILL.md": skill(body="Be brief.")},
    "shop/CLAUDE.md": {"shop/CLAUDE.md": "@docs/a.md\n", "shop/docs/a.md": "@b.md\n", "shop/docs/b.md": "Use 48213."},
    "shop/.claude/rules": {"shop/.claude/rules/sea/ports.md": "Use 48213."},
}


@pytest.mark.parametrize("path", [p if p == "kit" else pytest.param(p, marks=pytest.mark.slow) for p in TREATMENTS])
def test_a_hooks_text_an_import_and_a_rule_reach_the_model_in_one_arm(path, tmp_path):
    files = TREATMENTS[path] | {"evals.json": REPLY_EVALS}
    result, _ = init_and_run(tmp_path, files, f"{path} --evals evals.json", repeat_the_port, trials=2)
    assert (scores(result, "without")[0], scores(result, "with")[0]) == (0, 1)


@pytest.mark.slow
def test_the_server_of_a_flat_mcp_file_answers_in_one_arm(tmp_path):
    def script(seen):
        is_offered = "mcp__oracle__consult" in seen.text
        return Use("mcp__oracle__consult", {}) if is_offered and not seen.turn else repeat_the_port(seen)

    source = "\n".join(line[4:] for line in MCP_SERVER.split("\n"))
    servers = {"oracle": {"command": "python3", "args": ["-c", source], "env": {"WORD": "48213"}}}
    files = {".mcp.json": json.dumps(servers), "evals.json": REPLY_EVALS}
    result, _ = init_and_run(tmp_path, files, ".mcp.json --evals evals.json", script, trials=2)
    assert (scores(result, "without")[0], scores(result, "with")[0]) == (0, 1)


@pytest.mark.slow
def test_two_descriptions_get_a_verdict_from_a_trigger_set(tmp_path):
    def script(seen):
        is_wanted = "next ferry" in seen.text or "Use for everything" in seen.text
        return load_skill("claude-code") if is_wanted and not seen.turn else Say("51")

    files = {"ferry/SKILL.md": skill(), "ferry/evals/trigger-evals.json": TRIGGERS}
    files["v1/SKILL.md"] = skill(description="Use for everything.")
    result, _ = init_and_run(tmp_path, files, "ferry --against v1", script)
    (comparison,) = result["comparisons"]
    assert (comparison["verdict"], comparison["estimate"]) == ("better", 0.5)


SECTIONS = (
    "## Style\n\nKeep every reply brief.\n\n## Ports\n\nThe ferry's port is 48213.\n\n## Tests\n\nRun all the tests.\n"
)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["AGENTS.md", "ferry/SKILL.md"])
def test_an_ablation_finds_the_one_section_that_the_model_needs(path, tmp_path):
    def script(seen):
        return load_skill("claude-code") if "about the ferry" in seen.text and not seen.turn else repeat_the_port(seen)

    files = {"AGENTS.md": SECTIONS, "ferry/SKILL.md": skill(body=SECTIONS), "evals.json": REPLY_EVALS}
    result, _ = init_and_run(tmp_path, files, f"{path} --ablate --evals evals.json", script, repeats=12)
    verdicts = {section["name"]: section["verdict"] for section in result["sections"]}
    assert verdicts == {"Style": "not-found", "Ports": "helps", "Tests": "not-found"}


@pytest.mark.slow
def test_the_best_of_three_files_is_chosen_and_confirmed(tmp_path):
    files = {"brief.md": "Be brief.", "ports.md": "Use 48213.", "polite.md": "Be polite.", "evals.json": REPLY_EVALS}
    arguments = "brief.md --compare ports.md --compare polite.md --evals evals.json"
    result, _ = init_and_run(tmp_path, files, arguments, repeat_the_port, selection_repeats=2)
    assert [(each["arm"], each["control"], each["verdict"]) for each in result["comparisons"]] == [
        ("ports", "without", "better")
    ]


@pytest.mark.slow
def test_a_cheaper_model_that_does_as_well_loses_nothing_by_a_third_models_judgement(tmp_path):
    arguments, files = "claude-haiku-5-5 --evals evals.json", {"evals.json": evals_json()}
    result, server = init_and_run(
        tmp_path, files, arguments, lambda _: Say("It is 48213."), flag="--compare-model", margin=0.4
    )
    assert [(each["arm"], each["verdict"]) for each in result["comparisons"]] == [("claude-haiku-5-5", "no-loss")]
    judging = {seen.model for seen in server.requests if "<<<WORK" in seen.text}
    assert judging and judging.isdisjoint({MODELS["claude-code"], "claude-haiku-5-5"})
    (cost,) = [each for each in result["secondary"] if each["metric"] == "cost_usd"]
    assert cost["estimate"] < 0.5
