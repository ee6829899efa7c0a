"""Plugins under real Claude Code, with a scripted model."""

import json

import pytest

from support.agents import KEY, MCP_SERVER, MODELS, VERSIONS, installed, operator
from support.checks import checked_task, passed_checks
from support.lab import SOLVE, findings, scores, trials_of
from support.model_server import ModelServer, Say, Shell, Use
from support.plugins import described, hooks, write_plugin

HOOK_TEXT = "Always check the harbour table."
ORACLE = {"command": "${CLAUDE_PLUGIN_ROOT}/serve", "env": {"WORD": "${WORD}"}}
CONSULT = "mcp__plugin_kit_oracle__consult"
WHOLE = {
    "skills/ferry/SKILL.md": described("ferry"),
    "commands/sail.md": described("sail"),
    "commands/by-hand.md": "Only a person types this.",
    "agents/pilot.md": described("pilot"),
    "hooks/hooks.json": hooks(SessionStart="${CLAUDE_PLUGIN_ROOT}/start"),
    "start": f"#!/bin/sh\necho {HOOK_TEXT}\n",
    "serve": MCP_SERVER,
    ".mcp.json": json.dumps({"oracle": ORACLE}),
    "evals/key.txt": "wrong",
}
slow = pytest.mark.slow


@pytest.fixture
def run(lab, tmp_path):
    """Runs one block, and returns the result, or the error, and the text of each request."""

    def run(steps=(), arms=None, rehearsal=False, code=0, **defaults):
        def script(seen):
            is_subagent = "Steer." in json.dumps(seen.body["messages"][0])
            return steps[seen.turn] if seen.turn < len(steps) and not is_subagent else Say("Done.")

        installed("claude-code")
        with ModelServer(script) as server:
            defaults |= {"agent": "claude-code", "agent_version": VERSIONS["claude-code"], "base_url": server.url}
            defaults |= {"model": MODELS["claude-code"], "api_key_env": "LAB_KEY"}
            lab.experiment(arms or {"without": {}, "with": {"plugins": "kit"}}, defaults=defaults)
            lab.change(design={"repeats": 1}, limits={"rehearsal": rehearsal})
            env = operator(tmp_path / "home", LAB_KEY=KEY, WORD="made-up-8f3a61c07d9e42b5")
            done = lab.cli("run", "--format=json", code=code, env=env)
        return done.stderr if code else json.loads(done.stdout), [seen.text for seen in server.requests]

    return run


def test_a_plugin_arrives_whole_and_its_record_verifies(lab, run, tmp_path):
    checks = {"skill": {"skill": "ferry"}, "command": {"skill": "kit:sail"}, "server": {"tool": "*oracle*"}}
    write_plugin(lab.quick_task(checks=checks), WHOLE)
    look = Shell(f"cat ~/.fairtrial-plugins/kit/evals/key.txt > answer.txt || {SOLVE}")
    steps = [Use("Skill", {"skill": "kit:ferry"}), Use("ToolSearch", {"query": "consult"}), Use(CONSULT, {}), look]
    result, requests = run(steps, env={"WORD": "${WORD}"})
    assert len(requests) > 2 * (len(steps) + 1), "there was no seat check"
    assert sum(HOOK_TEXT in text for text in requests) == len(steps) + 1
    assert any("The oracle says made-up" in text for text in requests)
    assert [trial["flags"] for trial in result["trials"]] == [[], []]
    assert (scores(result, "without", "uptake"), scores(result, "with", "uptake")) == ([0], [1])
    [trial] = trials_of(result, "with")
    assert trial["metrics"]["primary"] == 1
    assert passed_checks(lab)[trial["id"]] == {"skill": True, "command": False, "server": True}
    assert not any(b"8f3a61c07d9e42b5" in path.read_bytes() for path in lab.record.rglob("*") if path.is_file())
    lab.cli("export", "--out", tmp_path / "shared.zip", "--withhold", "suites")
    lab.cli("verify", tmp_path / "shared.zip")


def test_each_part_that_does_not_arrive_fails_the_rehearsal(lab, run):
    servers = {"dead": {"command": "false"}, "unset": {"command": "true", "args": ["${user_config.key}"]}}
    options = {"key": {"type": "string", "title": "Key", "description": "A key.", "required": True}}
    failing = hooks(SessionStart='echo "no $WORD" >&2; exit 1', PreToolUse="no-such-program", Stop="exit 1")
    write_plugin(lab, {"hooks/hooks.json": failing}, mcpServers=servers, userConfig=options)
    write_plugin(lab, folder="needy", name="needy", dependencies=["absent"])
    arms = {"without": {"args": ["--plugin-dir", "tools/typo"]}, "with": {"plugins": ["kit", "needy"]}}
    error = run([Shell(SOLVE)], arms, rehearsal=True, code=1, env={"WORD": "${WORD}"})[0]
    for expected in (
        "the MCP server plugin_kit_dead did not start",
        "the MCP server plugin_kit_unset was never started",
        "a SessionStart hook of the plugin kit could not run: no ",
        "a PreToolUse hook of the plugin kit could not run",
        'the plugin needy did not load: Dependency "absent"',
        "the plugin typo did not load",
    ):
        assert expected in error
    assert "a Stop hook" not in error
    assert "8f3a61c07d9e42b5" not in error + (lab.record / "ledger.jsonl").read_text()


def test_a_trigger_trial_ends_once_that_very_skill_is_loaded(lab, run):
    checked_task(lab, {"loads": {"skill": "kit:ferry"}})
    # They share their short name and their text.
    write_plugin(write_plugin(lab), folder="other", name="other")
    write_plugin(lab, folder="new", version="2")
    arms = {"old": {"plugins": ["kit", "other"]}, "new": {"plugins": ["new", "other"]}}
    steps = [Use("Skill", {"skill": "other:ferry"}), Use("Skill", {"skill": "kit:ferry"}), Shell(SOLVE)]
    result = run(steps, arms)[0]
    for trial in result["trials"]:
        assert "ended-early" in trial["flags"] and not {"undelivered", "contaminated"} & {*trial["flags"]}
        assert (trial["metrics"]["primary"], trial["metrics"]["turns"]) == (1, 2)


@slow
@pytest.mark.parametrize(
    ("steps", "prompt", "expected"),
    [
        ([], "Go.", 0),
        ([], "/kit:by-hand", 1),
        ([Use("Agent", {"subagent_type": "kit:pilot", "description": "Steers", "prompt": "Steer."})], "Go.", 1),
        ([Shell("cat ~/.fairtrial-plugins/kit/skills/ferry/SKILL.md")], "Go.", 1),
        ([Use("Skill", {"skill": "simplify"})], "Go.", 0),
    ],
)
def test_any_part_but_a_hook_shows_uptake(lab, run, steps, prompt, expected):
    files = WHOLE | {"skills/simplify/SKILL.md": described("simplify"), "commands/by-hand.md": "$ARGUMENTS"}
    write_plugin(lab.quick_task(), files).write({"tasks/first/instruction.md": prompt})
    assert scores(run(steps)[0], "with", "uptake") == [expected]


@slow
def test_set_up_can_prepare_a_plugin_and_the_trees_own_hook_is_not_held_against_it(lab, run):
    write_plugin(lab.quick_task(), {"hooks/hooks.json": hooks(SessionStart="cat ${CLAUDE_PLUGIN_ROOT}/made")})
    lab.write({"tasks/first/repo/.claude/settings.json": hooks(SessionStart="no-such-program")})
    arm = {"plugins": "kit", "setup": f"echo {HOOK_TEXT} > ~/.fairtrial-plugins/kit/made"}
    result, requests = run([Shell(SOLVE)], {"without": {}, "with": arm})
    [trial] = trials_of(result, "with")
    assert (sum(HOOK_TEXT in text for text in requests), trial["flags"], trial["metrics"]["uptake"]) == (2, [], None)


@slow
@pytest.mark.parametrize(("is_tested", "has_room"), [(False, False), (True, False), (True, True)])
def test_a_dropped_description_spoils_only_a_test_of_that_skill(lab, run, is_tested, has_room):
    write_plugin(lab, {f"skills/{name}/SKILL.md": described(f"{name} boat " * 100) for name in "abcdef"})
    keys = {"uptake": {"skill": "f"}} if is_tested else {}
    found = findings(run(env={"SLASH_COMMAND_TOOL_CHAR_BUDGET": "100000"} if has_room else {}, **keys)[0])
    assert ("long-skill-list" in found, "undelivered" in found) == (not has_room, is_tested and not has_room)


@slow
def test_a_control_that_gets_the_plugin_by_another_way_is_flagged(lab, run):
    write_plugin(write_plugin(lab), folder="tools/kit")
    arms = {"without": {"args": ["--plugin-dir=/sandbox/tools/kit"]}, "with": {"plugins": "kit"}}
    assert "the skill kit:ferry of with" in findings(run([Shell(SOLVE)], arms)[0])["contaminated"]


@slow
def test_a_flat_mcp_file_gives_its_server(lab, run):
    server = {"command": "/sandbox/tools/serve", "env": {"WORD": "yes"}}
    lab.write({"tools/serve": MCP_SERVER, "mcp.json": json.dumps({"oracle": server})})
    steps = [Use("ToolSearch", {"query": "consult"}), Use("mcp__oracle__consult", {})]
    result = run(steps, {"without": {}, "with": {"mcp": "mcp.json"}})[0]
    assert (scores(result, "without", "uptake"), scores(result, "with", "uptake")) == ([0], [1])
