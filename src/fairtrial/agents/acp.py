"""The `acp` agent: any program that speaks the Agent Client Protocol. The arm's `args` are its command line.

A program that is not one of our agents gets the gateway in ANTHROPIC_BASE_URL, OPENAI_BASE_URL, OPENAI_API_BASE and
GOOGLE_GEMINI_BASE_URL. If it offers no choice of model, `args` must name the model too.

Skills go in ~/.claude/skills, and for programs other than Claude also in ~/.agents/skills. A `reply` is sent at most
three times. A protocol error, or any stop reason but `end_turn`, fails the phase.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairtrial.agents import claude_code, output_parsing
from fairtrial.agents.base import Agent, AgentCall, AgentCommand, AgentLogin, ProviderDefaults, SelfReport
from fairtrial.agents.installed import AgentPackage
from fairtrial.agents.output_parsing import count_at, list_at, str_at, value_at
from fairtrial.core.faults import Fault
from fairtrial.core.plugins import discover_plugins

_CLAUDE_ACP_PACKAGE = AgentPackage("npm", "@agentclientprotocol/claude-agent-acp", "claude-agent-acp", node=22)
# Agents of ours whose program also speaks the protocol, and those of their usual flags that it then takes.
_FLAGS_KEPT_BY_AGENT = {
    "gemini": ("--model=",),
    "opencode": (),
    "copilot": ("--model=", "--excluded-tools=", "--disable-builtin-mcps"),
}
_SETTINGS_FILE = ".fairtrial-acp/settings.json"
_QUESTIONS_FILE = ".fairtrial-acp/questions.py"  # acp_program.py imports this copy, since fairtrial is out of its reach
_STATUS_BY_ERROR_KIND = {"authentication_failed": 401, "billing_error": 402, "rate_limit": 429, "server_error": 500}
_TOKEN_COUNT_KEYS = ("inputTokens", "cachedInputTokens", "cachedWriteTokens", "outputTokens")


def _add_default_program(args: Sequence[str]) -> list[str]:
    return list(args) if args and not args[0].startswith("-") else [_CLAUDE_ACP_PACKAGE.program, *args]


def _find_native_agent(args: Sequence[str]) -> Agent | None:
    """Return our own agent for the program in `args`, which knows its provider and settings, or None."""
    program = _add_default_program(args)[0]
    if program == _CLAUDE_ACP_PACKAGE.program:
        return claude_code.AGENT
    agents: Sequence[Agent] = discover_plugins("fairtrial.agents", "AGENT")
    return next((agent for agent in agents if agent.name == program and program in _FLAGS_KEPT_BY_AGENT), None)


def _build_env_for_all_providers(call: AgentCall) -> dict[str, str]:
    if not call.base_url:
        return {}
    return {
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), call.base_url),
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{call.base_url}/v1"),
        **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"), call.key),
    }


def _classify_error(end: Any) -> Fault | None:
    """Return the provider's fault behind the client's closing event, if a prompt was answered with an error."""
    error = str_at(end, "error")
    if not error.startswith("session/prompt"):
        return None
    # Each program has its own codes for a provider's errors.
    if named := re.search(r"API Error: (\d{3})", error):
        status: int | None = int(named[1])
    elif value_at(end, "refusal.code") == -32000:  # the protocol's code for "authentication required"
        status = 401
    else:
        status = _STATUS_BY_ERROR_KIND.get(str_at(end, "refusal.data.errorKind"), count_at(end, "refusal.code"))
    return claude_code.classify_api_error(status, error)


class AcpAgent(Agent):
    name = "acp"
    skills_folder = ".claude/skills"
    supports_mcp = True
    reply_mode = "itself"

    def get_package(self, args: Sequence[str]) -> AgentPackage | None:
        native = _find_native_agent(args)
        if native is claude_code.AGENT:
            return _CLAUDE_ACP_PACKAGE
        return native.get_package(()) if native else None

    def get_default_provider(self, model: str | None, args: Sequence[str]) -> ProviderDefaults | None:
        native = _find_native_agent(args)
        return native.get_default_provider(model, ()) if native else None

    def get_underlying_agent(self, args: Sequence[str]) -> Agent:
        return _find_native_agent(args) or self

    def find_subscription_login(self, token: str | None, environ: Mapping[str, str]) -> AgentLogin | None:
        # Never a saved login: the program is not known here, and that login would go to another provider.
        return AgentLogin(lambda: token) if token else None

    def build_command(self, call: AgentCall) -> AgentCommand:
        command, native = _add_default_program(call.args), _find_native_agent(call.args)
        settings = {"mcp": dict(call.mcp), "reply": call.reply, "model": call.model, "claude": False}
        files: Mapping[str, str] = {}
        merged: tuple[str, ...] = ()
        if native is claude_code.AGENT:
            env = claude_code.build_env(call) | ({"ANTHROPIC_MODEL": call.model} if call.model else {})
            settings |= {"model": None, "claude": True}
        elif native:
            kept_flags = _FLAGS_KEPT_BY_AGENT[native.name]
            native_command = native.build_command(replace(call, args=(), mcp={}))
            env, files, merged = dict(native_command.env), native_command.home_files, native_command.files_to_merge
            # Its usual flags choose the model as it must be spelt, and turn off the provider's web tools.
            flags = [word for word in native_command.argv if word.startswith(kept_flags)]
            flags = [flag for flag in flags if flag != "--model="]  # the arm names no model
            given = {word.partition("=")[0] for word in command}
            command += [flag for flag in flags if flag.partition("=")[0] not in given]
            names = [word.partition("=")[2] for word in native_command.argv if word.startswith("--model=")]
            # With no flag for it, the model is chosen through the protocol.
            settings["model"] = names[0] if names and call.model and "--model=" not in kept_flags else None
        else:
            env = _build_env_for_all_providers(call) | {"DO_NOT_TRACK": "1"}
        argv = [f"{call.home}/{_SETTINGS_FILE}", call.program if native else command[0], *command[1:]]
        script = Path(__file__).with_name("acp_program.py")
        questions = script.with_name("questions.py").read_text("utf-8")
        files = {**files, _SETTINGS_FILE: json.dumps(settings), _QUESTIONS_FILE: questions}
        return AgentCommand(argv, env, files, script, merged)

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        end = output_parsing.find_last_event(output_parsing.parse_events(stdout), "end")
        error, results = str_at(end, "error"), list_at(end, "results")
        # The protocol's own `usage` means something different in each program, so it is never believed.
        usages = [list_at(result, "_meta.quota.model_usage") for result in results]
        requests = None
        if end.get("claude") and usages and all(usages) and not error:
            answers = 1 + (count_at(end, "tool_calls") or 0)
            rows = [(str_at(row, "model"), value_at(row, "token_count")) for usage in usages for row in usage]
            totals = [(name, claude_code.parse_token_counts(row, _TOKEN_COUNT_KEYS), answers) for name, row in rows]
            requests = output_parsing.split_into_requests(totals)
        mcp_failed = tuple(str_at(server, "name") for server in list_at(end, "mcp_failed"))
        return SelfReport(bool(error), mcp_failed, _classify_error(end), requests, str_at(end, "message"))


AGENT = AcpAgent()
