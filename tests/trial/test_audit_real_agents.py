"""Delivery as real agents do it: a false alarm here would fail a sound rehearsal."""

import json
import os

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from support.agents import KEY, MCP_SERVER, WITH_SKILLS, operator
from support.lab import FAIL, SOLVE, findings, trials_of
from support.model_server import ModelServer, Say, Shell, Use

RULES = (
    "# Rules\n\nWrite the test first, & keep `a < b` true.\n\nName things for their purpose.\n<!-- a private note -->\n"
)
SKILL = "---\nname: tidy\ndescription: Puts the imports of a module in order.\n---\nSort every import by its name.\n"


@pytest.fixture
def run(lab, tmp_path):
    def run(name, arm, steps=(), code=0, rehearsal=False):
        version, model = WITH_SKILLS[name]
        install_on_host(AGENTS[name], (), version, os.environ, print)
        with ModelServer(lambda seen: [*steps, Shell(SOLVE), Say("Done.")][seen.turn]) as server:
            arm |= {"agent": name, "agent_version": version, "model": model}
            arms = {"plain": FAIL, "treated": arm | {"base_url": server.url, "api_key_env": "LAB_KEY"}}
            lab.experiment(arms, design={"repeats": 1, "scope": "similar-tasks"}, limits={"rehearsal": rehearsal})
            return lab.cli("run", "--format", "json", code=code, env=operator(tmp_path / "home", LAB_KEY=KEY))

    return run


def test_an_instruction_file_that_is_cut_off_fails_the_rehearsal(lab, run):
    lab.write({"rules/AGENTS.md": "".join(f"Rule number {n} is to be followed with care.\n" for n in range(1000))})
    arm = {"files": "rules", "args": ["-c", "project_doc_max_bytes=32768"]}  # codex's own default, which we lift
    assert "AGENTS.md was cut off before its end" in run("codex", arm, code=1, rehearsal=True).stderr


def test_a_dead_mcp_server_is_found_in_a_trial(lab, run):
    lab.write({"mcp.json": json.dumps({"mcpServers": {"oracle": {"command": "false"}}})})
    result = json.loads(run("claude-code", {"mcp": "mcp.json"}).stdout)
    assert "the MCP server oracle did not start" in findings(result)["undelivered"]
    assert trials_of(result, "treated")[0]["metrics"]["primary"] == 1


@pytest.mark.slow
def test_an_mcp_server_that_never_answers_fails_the_rehearsal(lab, run):
    servers = {"stuck": {"command": "sleep", "args": ["600"]}, "oracle": {"command": "/sandbox/tools/oracle"}}
    servers["oracle"]["env"] = {"WORD": "yes"}
    lab.write({"tools/oracle": MCP_SERVER, "mcp.json": json.dumps(servers)})
    said = run("claude-code", {"mcp": "mcp.json", "env": {"MCP_TIMEOUT": "10000"}}, code=1, rehearsal=True).stderr
    assert "the MCP server stuck did not start" in said
    assert "oracle" not in said


@pytest.mark.parametrize(
    "name", [name if name == "claude-code" else pytest.param(name, marks=pytest.mark.slow) for name in WITH_SKILLS]
)
def test_treatments_that_arrive_raise_no_flag(lab, run, name):
    server = {"command": "/sandbox/tools/oracle", "env": {"WORD": "yes"}}
    lab.write({f"rules/{file}.md": RULES for file in ("AGENTS", "CLAUDE", "GEMINI")})
    lab.write({"skills/tidy/SKILL.md": SKILL, "tools/oracle": MCP_SERVER})
    lab.write({"mcp.json": json.dumps({"mcpServers": {"oracle": server}})})
    steps = [Use("Skill", {"skill": "tidy"})] if name == "claude-code" else []
    result = json.loads(run(name, {"files": "rules", "skills": ["skills/tidy"], "mcp": "mcp.json"}, steps).stdout)
    [trial] = trials_of(result, "treated")
    assert trial["flags"] == [], findings(result)
    counts = [trial["metrics"][metric] for metric in ("uptake", "tool_calls", "turns", "conversations")]
    assert counts == [len(steps), len(steps) + 1, len(steps) + 2, 1]
