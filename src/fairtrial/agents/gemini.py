"""The `gemini` agent, which runs Google's Gemini CLI.

Sources, in its package: docs/cli/headless.md, docs/get-started/authentication, docs/tools/mcp-server.md,
docs/resources/tos-privacy.md and docs/reference/configuration.md, and `MAX_STDIN_SIZE`, `resolveModel` and
`getBackendModelMappings` in its code. It exits 0 after a stream that ends early, so only its last event shows that.

The CLI also reads .gemini/skills, .agents/skills and .gemini/settings.json from the task's tree, though the arm's
`model` wins. With no `model`, a second model routes each prompt, and is counted too. An MCP server that fails to start
shows only on standard error. A ~/.gemini/settings.json that the arm's set-up writes must be plain JSON, so that our
settings can be added to it.
"""

import json
import re
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from fairtrial.agents import output_parsing
from fairtrial.agents.base import Agent, AgentCall, AgentCommand, SelfReport
from fairtrial.agents.installed import AgentPackage
from fairtrial.agents.output_parsing import count_at, dict_at, str_at
from fairtrial.agents.providers import GEMINI, classify_provider_error, split_vendor
from fairtrial.core.faults import Fault
from fairtrial.core.usage import Tokens

# Its output gives a provider's message without the status.
_STATUS_BY_MESSAGE_PATTERN = {
    r"api key|unauthenticated|credentials|permission": 401,
    r"quota|exhausted|rate limit": 429,
    r"overloaded|unavailable|internal (server )?error|high demand|fetch failed": 503,
    r"token count|invalid argument": 400,
}
# Endings that the model chose, though the CLI reports them as it does a broken stream.
_MODEL_CAUSED_ENDING_PATTERN = re.compile(r"turns|token limit|blocked|empty|reasoning|thoughts", re.IGNORECASE)
_SETTINGS_FILE = ".gemini/settings.json"


class GeminiAgent(Agent):
    name = "gemini"
    skills_folder = ".gemini/skills"
    instruction_files = ("/GEMINI.md",)
    supports_mcp = True
    reply_mode = "restart"
    package = AgentPackage("npm", "@google/gemini-cli", "gemini", node=20)
    provider = GEMINI.provider

    def build_command(self, call: AgentCall) -> AgentCommand:
        settings: dict[str, Any] = {
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            # Both web tools would run at the provider, beyond the network policy. A direct fetch runs in the sandbox.
            "tools": {"exclude": ["google_web_search"]},
            "experimental": {"directWebFetch": True},
            "mcpServers": {name: _convert_mcp_server(server) for name, server in call.mcp.items()},
        }
        env = {"GEMINI_CLI_TRUST_WORKSPACE": "true", "NO_BROWSER": "true"}
        if call.base_url:  # else the arm's variables choose the way to sign in
            settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
            env |= {"GOOGLE_GEMINI_BASE_URL": call.base_url, "GEMINI_API_KEY": call.key}
        argv = [call.program, "--output-format=stream-json", "--yolo"]
        if call.model:
            vendor, name = split_vendor(call.model)
            name = name if vendor is GEMINI else call.model
            if (alias := _pin_model_name(name)) != name:
                definition = {"extends": "chat-base-3", "modelConfig": {"model": alias}}
                settings["modelConfigs"] = {"customAliases": {alias: definition}}
            argv.append(f"--model={alias}")
        if call.continuing:
            argv.append("--resume=latest")
        files = {_SETTINGS_FILE: json.dumps(settings)}
        return AgentCommand([*argv, *call.args], env, files, files_to_merge=(_SETTINGS_FILE,))

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        events = output_parsing.parse_events(stdout)
        result = output_parsing.find_last_event(events, "result")
        final_message, rounds = "", 1
        for kind, group in groupby(events, lambda event: str_at(event, "role") or str_at(event, "type")):
            if kind == "assistant":
                final_message = "".join(str_at(event, "content") for event in group)
            elif kind == "tool_result":
                rounds += 1
        totals = [(name, _parse_token_counts(stats), rounds) for name, stats in dict_at(result, "stats.models").items()]
        failed = result.get("status") == "error"
        # It also lists a model that never answered, with zeros.
        answered = any(total != Tokens() for _, total, _ in totals)
        return SelfReport(
            failed=failed,
            fault=_classify_error(result, events) if failed else None,
            requests=output_parsing.split_into_requests(totals) if answered else None,
            final_message=final_message,
        )


def _pin_model_name(model: str) -> str:
    """Spell a Gemini 3 model's name so that the CLI asks for that very model."""
    # The CLI replaces the names that it knows with newer ones, and falls back between them, and no setting stops it. It
    # does not know a name with a tab in it. The name goes into the request's URL, from which URL parsing drops tabs.
    return re.sub(r"^gemini-3(\.\d+)?-", "\\g<0>\t", model)


def _convert_mcp_server(server: Mapping[str, Any]) -> dict[str, Any]:
    entry = {key: value for key, value in server.items() if key != "type"}
    if "url" in entry and server.get("type") != "sse":  # here, `url` means SSE
        entry["httpUrl"] = entry.pop("url")
    return entry


def _parse_token_counts(stats: Any) -> Tokens | None:
    prompt, total = count_at(stats, "input_tokens"), count_at(stats, "total_tokens")
    if prompt is None or total is None or total < prompt:
        return None
    # Its output_tokens leaves out thinking, which is billed as output.
    return output_parsing.split_cached_tokens(prompt, count_at(stats, "cached"), 0, total - prompt)


def _classify_error(result: dict[str, Any], events: list[dict[str, Any]]) -> Fault | None:
    message = str_at(result, "error.message") or str_at(output_parsing.find_last_event(events, "error"), "message")
    for words, status in _STATUS_BY_MESSAGE_PATTERN.items():
        if re.search(words, message, re.IGNORECASE):
            return classify_provider_error(status, message)
    if _MODEL_CAUSED_ENDING_PATTERN.search(message) and "API Error" not in message:
        return None
    return classify_provider_error(None, message)


AGENT = GeminiAgent()
