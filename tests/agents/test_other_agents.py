"""gemini, opencode, copilot, mini-swe-agent and aider. The slow tests install each, and run it on a scripted model."""

import json
import os
from collections import Counter

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from fairtrial.core.faults import FaultKind
from fairtrial.core.usage import Tokens
from support.agents import TESTED
from support.lab import FAIL, SOLVE, scores, trials_of
from support.model_server import ModelServer, Say, Shell

KEY = "made-up-key-0123456789"
KINDS = ("input", "cache_read", "cache_write", "output")
SKILL = "---\nname: tidy\ndescription: SKILL_MARK tidies things.\n---\nTidy up.\n"
MCP_SERVER = """
    import json, sys
    for line in sys.stdin:
        asked = json.loads(line)
        tool = {"name": "lookup", "description": "MCP_MARK", "inputSchema": {"type": "object", "properties": {}}}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        hello["serverInfo"] = {"name": "notes", "version": "1"}
        result = {"initialize": hello, "tools/list": {"tools": [tool]}}.get(asked.get("method"))
        body = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        if "id" in asked:
            print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **body}), flush=True)
"""


@pytest.fixture
def run(lab, tmp_path, monkeypatch):
    """Runs one block: the agent against a command that fails."""

    def run(name, server, code=0, direct=False, **arm):
        version, model = TESTED[name]
        install_on_host(
            AGENTS[name], (), version, os.environ, print
        )  # while the registries' settings are still in reach
        for variable in [variable for variable in os.environ if variable.endswith(("_KEY", "_TOKEN", "_BASE_URL"))]:
            monkeypatch.delenv(variable)
        if direct:
            arm["network"] = [server.url.removeprefix("http://")]
            arm["env"] = {"OPENAI_API_BASE": f"{server.url}/v1", "OPENAI_API_KEY": "${LAB_KEY}"}
        else:
            arm |= {"base_url": server.url, "api_key_env": "LAB_KEY"}
        arms = {"plain": FAIL, "agent": {"agent": name, "agent_version": version, "model": model, **arm}}
        lab.experiment(arms, design={"repeats": 1, "scope": "similar-tasks"}, limits={"attempts": 1, "timeout": "5m"})
        (tmp_path / "home").mkdir()
        return lab.run(code=code, env={"HOME": str(tmp_path / "home"), "LAB_KEY": KEY})

    return run


def treatments(lab, agent):
    arm = {}
    if agent.skills_folder:
        lab.write({"skills/tidy/SKILL.md": SKILL})
        arm["skills"] = ["skills/tidy"]
    if agent.supports_mcp:
        lab.write({"tools/notes.py": MCP_SERVER})
        server = {"command": "python", "args": ["/sandbox/tools/notes.py"]}
        lab.write({"mcp.json": json.dumps({"mcpServers": {"notes": server}})})
        arm["mcp"] = "mcp.json"
    if agent.reply_mode:
        arm["reply"] = "REPLY_MARK go ahead."
    return arm


@pytest.mark.slow
@pytest.mark.parametrize("name", TESTED)
def test_it_finishes_a_graded_trial_with_its_treatments_and_every_token_counted(name, lab, run):
    agent = AGENTS[name]

    def script(seen):
        if agent.reply_mode and "REPLY_MARK" not in seen.text:
            return Say("Which answer would you like?")
        return Say("Done.") if "echo right" in seen.text else Shell(SOLVE)

    with ModelServer(script) as server:
        result = run(name, server, **treatments(lab, agent))
    (trial,) = trials_of(result, "agent")
    assert (trial["status"], trial["metrics"]["primary"]) == ("graded", 1)
    assert set(trial["flags"]) <= {"replied"}
    assert {seen.key for seen in server.requests} == {KEY}

    counted = Counter({kind: trial["metrics"][f"{kind}_tokens"] for kind in KINDS})
    for entry in lab.ledger("usage"):
        if entry["trial"] != trial["id"]:  # the seat's check
            counted.update(dict(zip(KINDS, entry["request"]["tokens"], strict=False)))
    assert counted == server.sent

    last = server.requests[-1].text
    assert "Write the answer to answer.txt." in last
    marks = {"SKILL_MARK": agent.skills_folder, "MCP_MARK": agent.supports_mcp, "REPLY_MARK": agent.reply_mode}
    assert {mark for mark in marks if mark in last} == {mark for mark in marks if marks[mark]}
    changed = [value for metric, value in trial["metrics"].items() if metric.endswith(".changed")]
    assert changed in ([], [1])


@pytest.mark.slow
@pytest.mark.parametrize("name", TESTED)
def test_a_prompt_of_two_megabytes_arrives_whole(name, lab, run):
    line = 'A "long" task: café 😀 \\n {{ x }}.'
    count = 2**21 // len(line.encode()) + 1
    lab.quick_task().write({"tasks/first/instruction.md": f"{line}\n" * count})
    # Copilot itself refuses a prompt that it knows the model has no room for.
    roomy = {"model": "roomy", "env": {"COPILOT_PROVIDER_MAX_PROMPT_TOKENS": "2000000"}}
    with ModelServer() as server:
        run(name, server, **roomy if name == "copilot" else {})
    spelt = json.dumps(line)[1:-1]
    assert count in [json.dumps(seen.body).count(spelt) for seen in server.requests]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "failure", "direct", "kind"),
    [
        ("aider", "401", False, FaultKind.REVOKED_KEY),
        ("aider", "401", True, FaultKind.REVOKED_KEY),
        ("aider", "eof", False, FaultKind.BROKEN_STREAM),
        ("opencode", "eof", False, FaultKind.BROKEN_STREAM),
    ],
)
def test_an_exit_of_zero_or_an_endless_loop_on_an_outage_is_a_fault(name, failure, direct, kind, lab, run):
    with ModelServer(fail=lambda seen: failure if "answer.txt" in seen.text else None) as server:
        result = run(name, server, code=3, direct=direct)
    assert scores(result, "agent") == [None]
    assert f'"{kind}"' in json.dumps(lab.ledger())
    assert 0 < sum(seen.failure is not None for seen in server.requests) < 100


def lines(*events):
    return "\n".join(map(json.dumps, events)).encode()


@pytest.mark.parametrize("name", TESTED)
@pytest.mark.parametrize("junk", [None, "\ud800", -1, True, float("nan"), [[]], {"\ud800": {"usage": []}}])
def test_garbage_gives_no_tokens_and_no_crash(name, junk, tmp_path):
    kinds = ("result", "error", "step_finish", "text", "assistant.message", "session.mcp_servers_loaded", junk)
    fields = dict.fromkeys(("part", "data", "error", "role", "info", "messages", "modelMetrics"), junk)
    events = [{"type": kind, "stats": {"models": junk}, **fields} for kind in kinds]
    for file in ("copilot-usage.json", "mini-trajectory.json"):
        (tmp_path / file).write_text(json.dumps(fields))
    report = AGENTS[name].parse_output(b"\xff\n" + b"[" * 100_000 + b"\n" + lines(junk, *events), tmp_path)
    assert all(request.tokens is None and request.model_dump_json() for request in report.requests or ())
    assert AGENTS[name].parse_output(b"", tmp_path / "absent").requests is None


def test_gemini_counts_thinking_as_output_and_cached_tokens_once(tmp_path):
    stats = {"total_tokens": 321, "input_tokens": 280, "cached": 80, "output_tokens": 30}
    events = lines({"type": "tool_result"}, {"type": "result", "stats": {"models": {"m": stats}}})
    requests = AGENTS["gemini"].parse_output(events, tmp_path).requests
    assert [request.tokens for request in requests] == [Tokens(100, 40, 0, 20), Tokens(100, 40, 0, 21)]


def test_copilot_does_not_count_again_what_it_used_before_a_reply(tmp_path):
    for file, n in (("copilot-usage.json.before", 2), ("copilot-usage.json", 3)):
        usage = {"inputTokens": 150 * n, "cacheReadTokens": 40 * n, "cacheWriteTokens": 10 * n, "outputTokens": 20 * n}
        (tmp_path / file).write_text(json.dumps({"modelMetrics": {"m": {"usage": usage, "requests": {"count": n}}}}))
    assert [request.tokens for request in AGENTS["copilot"].parse_output(b"", tmp_path).requests] == [
        (100, 40, 10, 20, 0)
    ]


def test_opencode_gives_no_tokens_once_a_subagent_has_run(tmp_path):
    tokens = {"input": 1, "output": 1, "reasoning": 0, "cache": {"read": 0, "write": 0}}
    step = {"type": "step_finish", "part": {"reason": "stop", "tokens": tokens}}
    report = AGENTS["opencode"].parse_output
    assert report(lines(step), tmp_path).requests
    assert report(lines({"type": "tool_use", "part": {"tool": "task"}}, step), tmp_path).requests is None


def gemini_error(message):
    return lines({"type": "result", "status": "error", "error": {"message": f"[API Error: {message}]"}})


@pytest.mark.parametrize(
    ("name", "stdout", "kind"),
    [
        ("gemini", gemini_error("Incorrect API key provided"), FaultKind.REVOKED_KEY),
        ("gemini", gemini_error("You exceeded your current quota."), FaultKind.NO_QUOTA),
        ("gemini", gemini_error("The input token count exceeds the maximum"), None),
        ("opencode", lines({"type": "step_finish", "part": {"reason": "unknown"}}), FaultKind.BROKEN_STREAM),
        ("opencode", lines({"type": "error", "error": {"name": "ContextOverflowError"}}), None),
        ("copilot", lines({"type": "session.error", "data": {"statusCode": 529}}), FaultKind.OVERLOAD),
        ("aider", b"litellm.RateLimitError: slow\nThe API provider ... check your quotas.", FaultKind.RATE_LIMIT),
        ("aider", b"litellm.RateLimitError: slow\nRetrying\nDone.\nTokens: 140 sent, 20 received.\n", None),
    ],
)
def test_an_outage_is_told_from_the_agents_own_failure(name, stdout, kind, tmp_path):
    fault = AGENTS[name].parse_output(stdout, tmp_path).fault
    assert (fault and fault.kind) == kind
