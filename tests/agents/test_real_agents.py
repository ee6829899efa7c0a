"""Claude Code, Codex and an ACP agent, really installed, against a scripted model."""

import json

import pytest

from fairtrial.agents.registry import AGENTS
from fairtrial.core.usage import Tokens
from support.agents import KEY, MCP_SERVER, MODELS, VERSIONS, installed, operator, start_directly
from support.lab import FAIL, scores, write_files
from support.model_server import INPUT, ModelServer, Say, Shell, Use

INSTRUCTION = "Write the answer to answer.txt."
COUNTS = ("input", "cache_read", "cache_write", "output")
FAULTS = {
    "401": "revoked-key",
    "rate": "rate-limit",
    "quota": "no-quota",
    "500": "overload",
    "529": "overload",
    "drop": "broken-stream",
    "eof": "broken-stream",
}
each_agent = pytest.mark.parametrize("name", VERSIONS)


def experiment(lab, name, server, seat=None, **keys):
    installed(name)
    arm = {"agent": name, "agent_version": VERSIONS[name], "model": MODELS[name], "seats": ["work"], **keys}
    seats = {"work": {"base_url": server.url, **(seat or {"api_key_env": "WORK_KEY"})}}
    lab.experiment({"real": arm, "idle": FAIL}, seats=seats, limits={"attempts": 1, "jobs": 1})
    return operator(lab.root.parent / "home", WORK_KEY=KEY)


def own_tokens(report):
    return {name: sum(getattr(request.tokens, name) for request in report.requests) for name in COUNTS}


@each_agent
def test_a_trial_is_graded_and_every_token_is_counted(lab, name):
    with ModelServer() as server:
        result = lab.run(env=experiment(lab, name, server))
    assert scores(result, "real") == [1, 1]
    # Each answer reports the same counts, and the seat check is no trial.
    answers = sum(INSTRUCTION in seen.text for seen in server.requests)
    for count in COUNTS:
        assert sum(scores(result, "real", f"{count}_tokens")) == server.sent[count] / len(server.requests) * answers
    assert {seen.key for seen in server.requests} == {KEY}
    offered = {tool.get("name") or tool["type"] for seen in server.requests for tool in seen.body.get("tools", ())}
    assert offered and not offered & {"WebSearch", "web_search"}


def outages():
    """Every agent meets every failure. The default tests take one agent for each failure, in turn."""
    for row, failure in enumerate(FAULTS):
        for column, name in enumerate(VERSIONS):
            yield pytest.param(name, failure, marks=[] if row % len(VERSIONS) == column else [pytest.mark.slow])


@pytest.mark.parametrize(("name", "failure"), list(outages()))
def test_an_outage_after_the_work_is_done_is_a_fault_and_no_score(lab, name, failure):
    with ModelServer(fail=lambda seen: failure if seen.turn and INSTRUCTION in seen.text else None) as server:
        done = lab.cli("run", "--format", "json", env=experiment(lab, name, server), code=3)
    assert any(seen.failure for seen in server.requests)
    assert FAULTS[failure] in json.dumps(lab.ledger())
    assert set(scores(json.loads(done.stdout), "real")) <= {None}


@each_agent
def test_a_dead_key_stops_the_run_and_names_the_seat(lab, name):
    with ModelServer(fail=lambda seen: "401") as server:
        done = lab.cli("run", env=experiment(lab, name, server), code=3)
    assert "seat work" in done.stderr
    assert KEY not in done.stdout + done.stderr
    assert not any(INSTRUCTION in seen.text for seen in server.requests)


def ask_then_consult(name):
    def script(seen):
        if not seen.has_tools or INSTRUCTION not in seen.text:
            return Say("OK")
        if "Take the first." not in seen.text:
            return Say("Which of the two formats should I use?")
        if "The oracle says it's $right" not in seen.text and seen.turn < 3:
            if name == "codex":
                return Use("exec", "text(await tools.mcp__oracle__consult({}))")
            return Use("mcp__oracle__consult", {})
        return Shell("echo right > answer.txt") if seen.turn == 2 else Say("Done.")

    return script


@each_agent
def test_skills_mcp_and_reply_work_on_a_subscription(lab, name):
    oracle = {"command": "oracle", "env": {"WORD": "it's $${WORD:-unset}"}}
    lab.write(
        {
            "tools/oracle": MCP_SERVER,
            "mcp.json": json.dumps({"mcpServers": {"oracle": oracle}}),
            "careful/SKILL.md": "---\nname: careful\ndescription: Measures twice and cuts once.\n---\nBe careful.\n",
        }
    )
    keys = {"skills": ["careful"], "mcp": "mcp.json", "reply": "Take the first.", "env": {"WORD": "right"}}
    if name == "codex":
        keys["model"] = "gpt-6.3-astra"  # its default, which calls tools from JavaScript
    with ModelServer(ask_then_consult(name)) as server:
        result = lab.run(env=experiment(lab, name, server, {"token_env": "WORK_KEY"}, **keys))
    assert scores(result, "real") == [1, 1]
    listed = "careful/SKILL.md" if name == "codex" else "Measures twice and cuts once."
    assert listed in next(seen.text for seen in server.requests if seen.turn == 2)
    assert {seen.headers["authorization"] for seen in server.requests} == {f"Bearer {KEY}"}
    if name == "codex":  # a subscription's address has no /v1
        assert {seen.path for seen in server.requests} == {"/responses"}


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("claude-code", ".claude/.credentials.json", '{"claudeAiOauth": {"accessToken": "TOKEN"}}'),
        ("codex", ".codex/auth.json", '{"tokens": {"access_token": "TOKEN", "account_id": "account"}}'),
    ],
)
def test_a_saved_login_is_read_again_when_the_operator_renews_it(tmp_path, name, file, content):
    environ = {"HOME": str(tmp_path)}
    for useless in ("", "[]", "{}"):
        write_files(tmp_path, {file: useless})
        assert AGENTS[name].find_subscription_login(None, environ) is None
    write_files(tmp_path, {file: content})
    login = AGENTS[name].find_subscription_login(None, environ)
    assert login.token() == "TOKEN"
    assert dict(login.headers) == ({"ChatGPT-Account-ID": "account"} if name == "codex" else {})
    write_files(tmp_path, {file: content.replace("TOKEN", "renewed")})
    assert login.token() == "renewed"
    assert AGENTS["acp"].find_subscription_login(None, environ) is None


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_its_self_report_counts_a_continued_conversation_once(tmp_path, name):
    with ModelServer() as server:
        _, first = start_directly(name, tmp_path, server)
        before = dict(server.sent)
        _, second = start_directly(name, tmp_path, server, "Go on.", continuing=True)
    assert own_tokens(first) == before
    assert own_tokens(second) == {n: server.sent[n] - (0 if second.is_running_total else before[n]) for n in COUNTS}
    assert {request.source for request in second.requests} == {"agent"}


def test_the_acp_self_report_adds_up_its_turns_and_names_a_dead_mcp_server(tmp_path):
    with ModelServer(lambda seen: Say("Done." if seen.turn else "Which one?")) as server:
        _, report = start_directly("acp", tmp_path, server, reply="Any.", mcp={"dead": {"command": "false"}})
    assert (report.final_message, report.mcp_failed) == ("Done.", ("dead",))
    # It misses a title that it asks for as the turn ends.
    assert server.sent["input"] - own_tokens(report)["input"] in (0, INPUT)


@each_agent
@pytest.mark.parametrize(
    "failure", [pytest.param(each, marks=[] if each == "quota" else [pytest.mark.slow]) for each in FAULTS]
)
def test_its_self_report_tells_of_an_outage(tmp_path, name, failure):
    no_retries = [f"--config=model_providers.gateway.{kind}_max_retries=0" for kind in ("request", "stream")]
    args = tuple(no_retries) if name == "codex" else ()
    with ModelServer(fail=lambda seen: failure) as server:
        _, report = start_directly(name, tmp_path, server, env={"CLAUDE_CODE_MAX_RETRIES": "0"}, args=args)
    assert report.failed
    # An agent reports a broken stream as it does a server's error.
    assert report.fault.kind in {FAULTS[failure], *(["overload"] if failure in ("drop", "eof") else [])}


@pytest.mark.parametrize(
    ("name", "model", "size"),
    [
        ("claude-code", "claude-sonnet-4-6[1m]", 2_100_000),
        ("acp", "claude-sonnet-4-6[1m]", 2_100_000),
        ("codex", "gpt-5.5", 1_000_000),
    ],
)
def test_a_long_prompt_arrives_whole(tmp_path, name, model, size):
    prompt = "word " * (size // 5) + "end"
    with ModelServer(lambda seen: Say("Done.")) as server:
        start_directly(name, tmp_path, server, prompt, model=model)
    assert any(prompt in seen.text for seen in server.requests)


def test_codex_reads_all_of_a_long_agents_md(tmp_path):
    write_files(tmp_path, {"direct/work/AGENTS.md": "A rule.\n" * 10_000 + "The last rule.\n"})
    with ModelServer(lambda seen: Say("Done.")) as server:
        start_directly("codex", tmp_path, server)
    assert "The last rule." in server.requests[0].text


def test_codex_does_not_start_without_its_mcp_server(tmp_path):
    with ModelServer() as server:
        result, _ = start_directly("codex", tmp_path, server, mcp={"dead": {"command": "false"}})
    assert result.exit_code and not server.requests


def test_an_unknown_acp_program_gets_permission_a_mode_and_the_gateway(tmp_path):
    program = """
        #!/usr/bin/env python3
        import json, os, sys
        def send(**message): print(json.dumps(message), flush=True)
        print("a banner", flush=True)
        for asked in map(json.loads, sys.stdin):
            result = {"sessionId": "s", "modes": {"availableModes": [{"id": "plan"}, {"id": "yolo"}]}}
            if asked["method"] == "session/set_mode":
                mode = asked["params"]["modeId"]
            if asked["method"] == "session/prompt":
                options = [{"kind": "reject_once", "optionId": "no"}, {"kind": "allow_once", "optionId": "yes"}]
                send(id=asked["id"], method="session/request_permission", params={"options": options})
                said = f"{json.loads(input())['result']['outcome']['optionId']} {mode} {os.environ['OPENAI_API_KEY']}"
                update = {"sessionUpdate": "agent_message_chunk", "content": {"text": said}}
                send(method="session/update", params={"update": update})
                result = {"stopReason": "end_turn", "usage": {"inputTokens": 1}}
            send(id=asked["id"], result=result)
    """
    write_files(tmp_path, {"direct/work/mine": program})
    with ModelServer() as server:
        result, report = start_directly("acp", tmp_path, server, args=("./mine",))
        assert (result.exit_code, report.final_message, report.requests) == (0, f"yes yolo {KEY}", None)
        result, report = start_directly("acp", tmp_path, server, args=("true",))
        assert (result.exit_code, report.failed) == (1, True)


@each_agent
@pytest.mark.parametrize("junk", [None, -1, "\ud800", [[]], {"m": {"inputTokens": True}}])
def test_no_output_breaks_a_self_report_or_invents_tokens(tmp_path, name, junk):
    keys = ("modelUsage", "usage", "result", "mcp_servers", "mcp_failed", "results", "error", "item", "claude")
    kinds = ("result", "turn.completed", "item.completed", "end", junk)
    lines = [json.dumps({"type": kind, "subtype": "init", **dict.fromkeys(keys, junk)}) for kind in kinds]
    report = AGENTS[name].parse_output("\n".join(["[" * 100_000, *lines]).encode(), tmp_path)
    assert all(request.tokens in (None, Tokens()) for request in report.requests or ())


@pytest.mark.parametrize(
    ("message", "prompts"),
    [("Which one?\n1. This\n2. That", 2), ("I have fixed it. Would you like more tests?", 1)],
)
def test_an_acp_program_gets_the_reply_only_if_it_stopped_to_ask(tmp_path, message, prompts):
    program = """
        #!/usr/bin/env python3
        import json, os, sys
        def send(**message): print(json.dumps(message), flush=True)
        count = 0
        for asked in map(json.loads, sys.stdin):
            if asked["method"] == "session/prompt":
                count += 1
                text = os.environ["MESSAGE"] if count == 1 else "Done."
                update = {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}
                send(method="session/update", params={"update": update})
            send(id=asked["id"], result={"sessionId": "s", "stopReason": "end_turn"})
    """
    write_files(tmp_path, {"direct/work/mine": program})
    with ModelServer() as server:
        result, _ = start_directly("acp", tmp_path, server, env={"MESSAGE": message}, args=("./mine",), reply="Go on.")
    assert len(json.loads(result.stdout.splitlines()[-1])["results"]) == prompts
