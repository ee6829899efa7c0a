"""The `claude-code` agent, which runs Claude Code in print mode.

The saved login's place and shape come from unofficial sources:
- https://claude-wiki.com/authentication.html
- https://gist.github.com/thimslugga/5a1d1764f96e48b69c4b482b56cc55eb

Claude Code refuses a prompt that exceeds the model's context.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairtrial.agents import output_parsing
from fairtrial.agents.base import Agent, AgentCall, AgentCommand, AgentLogin, PluginReport, SelfReport
from fairtrial.agents.installed import AgentPackage
from fairtrial.agents.output_parsing import count_at, dict_at, list_at, str_at, value_at
from fairtrial.agents.providers import ANTHROPIC, classify_provider_error, read_saved_login
from fairtrial.core.faults import Fault
from fairtrial.core.untrusted_json import JsonObject
from fairtrial.core.usage import RecordedRequest, Tokens

_AGENT_CAUSED_ERROR_PATTERN = re.compile("prompt is too long|output token maximum|usage policy", re.IGNORECASE)
_TOKEN_COUNT_KEYS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_MCP_FILE = ".fairtrial-mcp.json"
_COULD_NOT_START_EXIT_CODES = (126, 127)
_CLAUDE_INSTRUCTION_FILES = ("/CLAUDE.md", "/CLAUDE.local.md", "/.claude/CLAUDE.md")
_FALLBACK_INSTRUCTION_FILES = ("/AGENTS.md", "/.claude/AGENTS.md")


def build_env(call: AgentCall) -> dict[str, str]:
    """Return the environment variables that keep Claude Code unattended, on its model, and pointed at the gateway."""
    env = {
        "IS_SANDBOX": "1",  # else root may not skip permissions
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",  # a paid request, for a person who is not there
        # Without these, it swaps an old model for a new one, and a model that refuses or is unavailable for another.
        "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
        "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
        "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    }
    if call.base_url:
        env["ANTHROPIC_BASE_URL"] = call.base_url
        env["CLAUDE_CODE_OAUTH_TOKEN" if call.subscription else "ANTHROPIC_API_KEY"] = call.key
    return env


def parse_token_counts(usage: Any, names: Sequence[str]) -> Tokens | None:
    """Read input, cache read, cache write and output tokens under the keys `names`. Return None if one is missing."""
    counts = [count for name in names if (count := count_at(usage, name)) is not None]
    return Tokens(*counts) if len(counts) == len(names) else None


def classify_api_error(status: int | None, message: str) -> Fault | None:
    """Return the fault for an API error that Claude Code reported, or None if its own request caused it."""
    return None if _AGENT_CAUSED_ERROR_PATTERN.search(message) else classify_provider_error(status, message)


def _parse_requests(results: Sequence[Any]) -> tuple[RecordedRequest, ...] | None:
    """Return the requests implied by the counts for each model, which unlike `usage` cover subagents and titles."""
    key = "model_usage_since_last_result"  # modelUsage also counts the earlier starts of a continued conversation
    if not all(key in result for result in results):
        key, results = "modelUsage", results[-1:]
    if not results or not all(isinstance(result.get(key), dict) for result in results):
        return None
    totals = [
        (model, parse_token_counts(usage, _TOKEN_COUNT_KEYS), count_at(result, "num_turns"))
        for result in results
        for model, usage in dict_at(result, key).items()
    ]
    return output_parsing.split_into_requests(totals)


def plugin_server_name(name: str) -> str:
    """Return a server's name as its tools' names hold it, such as plugin_kit_db for plugin:kit:db."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _parse_plugins(init: JsonObject, events: Sequence[JsonObject]) -> PluginReport:
    errors: dict[str, str] = {}
    # "inline" marks the plugins on its command line, and not those that a task's settings ask for.
    for error in (error for error in list_at(init, "plugin_errors") if "inline" in str_at(error, "plugin")):
        # A plugin that could not be read has no name, but ours are installed in a folder of that name.
        source = str_at(error, "plugin")
        name = source.rpartition("@")[0] if "@" in source else str_at(error, "path").rpartition("/")[2]
        errors.setdefault(name, str_at(error, "message"))
    failed_hooks: dict[str, str] = {}
    for hook in (event for event in events if event.get("subtype") == "hook_response"):
        event, code, said = str_at(hook, "hook_event"), count_at(hook, "exit_code"), str_at(hook, "stderr").strip()
        # Other hooks fail on purpose, to object to an action. One at the start has nothing to object to.
        if code in _COULD_NOT_START_EXIT_CODES or (event == "SessionStart" and code and said):
            failed_hooks.setdefault(event, said or f"exit {code}")
    return PluginReport(
        loaded=tuple(str_at(plugin, "name") for plugin in list_at(init, "plugins")),
        servers=tuple(plugin_server_name(str_at(server, "name")) for server in list_at(init, "mcp_servers")),
        errors=errors,
        failed_hooks=failed_hooks,
    )


class ClaudeCodeAgent(Agent):
    name = "claude-code"
    skills_folder = ".claude/skills"
    instruction_files = (*_CLAUDE_INSTRUCTION_FILES, *_FALLBACK_INSTRUCTION_FILES, "/.claude/rules/**/*.md")
    instruction_overrides = dict.fromkeys(_FALLBACK_INSTRUCTION_FILES, _CLAUDE_INSTRUCTION_FILES)
    import_depth = 4
    supports_mcp = True
    supports_plugins = True
    reply_mode = "restart"
    package = AgentPackage("npm", "@anthropic-ai/claude-code", "claude")
    provider = replace(ANTHROPIC.provider, token_env=("CLAUDE_CODE_OAUTH_TOKEN",), bearer_env=("ANTHROPIC_AUTH_TOKEN",))

    def find_subscription_login(self, token: str | None, environ: Mapping[str, str]) -> AgentLogin | None:
        if token:
            return AgentLogin(lambda: token)

        def saved() -> Any:
            login = read_saved_login(environ, "CLAUDE_CONFIG_DIR", ".claude", ".credentials.json")
            return value_at(login, "claudeAiOauth")

        def expires() -> float | None:
            milliseconds = value_at(saved(), "expiresAt")
            return milliseconds / 1000 if isinstance(milliseconds, int) else None

        if not str_at(saved(), "accessToken"):
            return None
        return AgentLogin(lambda: str_at(saved(), "accessToken"), expires=expires)

    def build_command(self, call: AgentCall) -> AgentCommand:
        # Flags, since a settings file would replace one that the arm's set-up wrote.
        argv = [call.program, "--print", "--output-format=stream-json", "--verbose", "--dangerously-skip-permissions"]
        argv.append("--disallowedTools=WebSearch")  # it runs at the provider, beyond the network policy
        if call.model:
            argv.append(f"--model={call.model}")
        if call.mcp:
            argv.append(f"--mcp-config={call.home}/{_MCP_FILE}")
        if call.plugins:
            argv += [*(f"--plugin-dir={folder}" for folder in call.plugins), "--include-hook-events"]
        if call.continuing:
            argv.append("--continue")
        files = {_MCP_FILE: json.dumps({"mcpServers": dict(call.mcp)})} if call.mcp else {}
        return AgentCommand([*argv, *call.args], build_env(call), files)

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        events = output_parsing.parse_events(stdout)
        inits = [event for event in events if event.get("subtype") == "init"]
        servers = [server for event in inits for server in list_at(event, "mcp_servers")]
        dead = (server for server in servers if value_at(server, "status") in ("failed", "needs-auth"))
        mcp_failed = tuple(sorted({plugin_server_name(str_at(server, "name")) for server in dead}))
        plugins = _parse_plugins(inits[0], events) if inits else None
        results = [event for event in events if event.get("type") == "result"]
        last = results[-1] if results else {}
        failed, message = bool(last.get("is_error")), str_at(last, "result")
        # After an API error the subtype is still "success".
        at_api = failed and last.get("subtype") == "success"
        fault = classify_api_error(count_at(last, "api_error_status"), message) if at_api else None
        return SelfReport(failed, mcp_failed, fault, _parse_requests(results), message, plugins=plugins)


AGENT = ClaudeCodeAgent()
