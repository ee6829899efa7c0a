"""What real agents put in their requests: the declared model, the expected files, and no provider-side web tool."""

import json
import re

import pytest

from support import agents, model_server
from support.agents import KEY, installed, operator
from support.lab import FAIL, SOLVE, scores
from support.model_server import ModelServer, Say, Shell, Use

VERSIONS = agents.VERSIONS | {name: version for name, (version, _) in agents.TESTED.items()}
ACP_PROGRAMS = {"gemini --acp": "gemini", "opencode acp": "opencode", "copilot --acp": "copilot"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def run(lab, tmp_path, monkeypatch):
    """Runs one trial of the agent, and returns its result and the requests."""
    monkeypatch.setattr(agents, "VERSIONS", VERSIONS)

    def run(name, model, script=None, **arm):
        program = ACP_PROGRAMS.get(name, name)
        installed(program)
        arm |= {"agent": "acp", "args": name.split()} if name in ACP_PROGRAMS else {"agent": name}
        with ModelServer(script) as server:
            arm |= {"agent_version": VERSIONS[program], "model": model, "base_url": server.url}
            lab.experiment({"plain": FAIL, "agent": arm | {"api_key_env": "LAB_KEY"}}, design={"repeats": 1})
            result = lab.change(limits={"attempts": 1, "timeout": "1m"}).run(
                env=operator(tmp_path / "home", LAB_KEY=KEY)
            )
        return result, server.requests

    return run


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("claude-code", "claude-opus-4-1"),
        slow("acp", "claude-opus-4-1"),
        slow("codex", "gpt-5"),
        slow("gemini", "gemini-3.5-flash"),
        slow("gemini", "gemini-3.1-flash-lite"),
        slow("gemini", "google/gemini-3-pro-preview"),
        slow("gemini --acp", "gemini-3.5-flash"),
        slow("opencode", "gemini-3.5-flash"),
        slow("opencode acp", "anthropic/claude-opus-4-1"),
        slow("opencode acp", "gpt-5.5"),
        slow("copilot", "claude-opus-4-1"),
        slow("copilot --acp", "openai/gpt-4.1"),
        slow("aider", "claude-sonnet-4-6"),
        slow("aider", "gpt-5.5"),
        slow("mini-swe-agent", "claude-opus-4-1"),
    ],
)
def test_every_request_asks_for_the_declared_model(run, name, model):
    result, requests = run(name, model)
    assert {seen.model for seen in requests} == {model.rpartition("/")[2]}
    assert scores(result, "agent") == [1]


@pytest.mark.parametrize(("name", "model"), [("claude-code", "claude-opus-5-6"), slow("acp", "claude-opus-5-5")])
def test_claude_does_not_turn_to_another_model_after_a_refusal(run, monkeypatch, name, model):
    write = model_server._WRITERS["anthropic"]

    def refuse(step, seen, served, number):
        whole, events, cut = write(Say("No."), seen, served, number)
        if "answer.txt" in seen.text:
            refusal = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": "cyber"}}
            whole |= refusal
            next(event for event in events if event["type"] == "message_delta")["delta"] |= refusal
        return whole, events, cut

    monkeypatch.setitem(model_server._WRITERS, "anthropic", refuse)
    assert {seen.model for seen in run(name, model)[1]} == {model}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemini", "gemini --acp"])
def test_gemini_cannot_have_its_provider_search_or_fetch(lab, run, name):
    lab.quick_task().write({"tasks/first/repo/.gemini/settings.json": '{"tools": {"exclude": ["glob"]}}'})
    steps = [Use("google_web_search", {"query": "the fix"}), Shell(SOLVE), Say("Done.")]
    _, requests = run(name, "gemini-2.5-pro", lambda seen: steps[seen.turn] if "answer.txt" in seen.text else Say("OK"))
    tools = [tool for seen in requests for tool in seen.body.get("tools", ())]
    assert {kind for tool in tools for kind in tool} == {"functionDeclarations"}
    functions = {function["name"]: function for tool in tools for function in tool["functionDeclarations"]}
    # The form that takes a prompt hands the address to the provider. This one fetches it from the sandbox.
    assert list(functions["web_fetch"]["parametersJsonSchema"]["properties"]) == ["url"]


@pytest.mark.slow
def test_the_settings_that_a_set_up_gave_gemini_are_kept(lab, run):
    lab.write({"rules/HOUSE.md": "HOUSE_MARK applies."})
    settings = json.dumps({"context": {"fileName": "HOUSE.md"}, "tools": {"exclude": ["glob"]}})
    setup = f"mkdir -p ~/.gemini && echo '{settings}' > ~/.gemini/settings.json"
    last = run("gemini", "gemini-2.5-pro", files="rules", setup=setup)[1][-1]
    assert "HOUSE_MARK" in last.text
    assert not {"glob", "google_web_search"} & {each["name"] for each in last.body["tools"][0]["functionDeclarations"]}


@pytest.mark.slow
def test_a_projects_env_file_does_not_lead_aider_away_from_the_gateway(lab, run):
    lab.quick_task().write({"tasks/first/repo/.env": "OPENAI_API_BASE=not-an-address\nOPENAI_API_KEY=example\n"})
    assert scores(run("aider", "openai/gpt-4o")[0], "agent") == [1]


USUAL = ("AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md")
REST = (
    *(".claude/AGENTS.md", ".claude/rules/deep/a.md", "GEMINI.md", "CONTEXT.md", "CONVENTIONS.md", ".cursorrules"),
    *(".github/copilot-instructions.md", ".github/instructions/a.instructions.md", "web/AGENTS.md"),
)
MODELS = {"claude-code": "claude-sonnet-4-6", "acp": "claude-sonnet-4-6", "gemini": "gemini-2.5-pro"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "paths", [(*USUAL, "AGENTS.md", *REST), ("AGENTS.md", *REST), REST], ids=["all", "some", "few"]
)
@pytest.mark.parametrize("name", VERSIONS)
def test_the_plan_lists_the_instruction_files_that_the_requests_hold(lab, run, name, paths):
    lab.quick_task().write({f"tasks/first/repo/{path}": f"Follow MARK:{path}:END always." for path in paths})
    _, requests = run(name, MODELS.get(name, "gpt-4.1"))
    sent = set(re.findall(r"MARK:(\S+):END", "".join(seen.text for seen in requests)))
    assert set(lab.json("plan")["instruction_files"]["agent"]) == sent
