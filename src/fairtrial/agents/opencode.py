"""The `opencode` agent, which runs OpenCode through `opencode run`.

Sources: `opencode run --help`, the strings in its program, https://opencode.ai/docs/es/mcp-servers, and
packages/opencode/src/auth/index.ts in its repository.

OpenCode also reads .opencode/skills, .claude/skills, .agents/skills and opencode.json from the task's tree, though the
arm's `model` wins. Our settings take OPENCODE_CONFIG_CONTENT, so an arm cannot use that variable. OpenCode needs
ripgrep for searches and skills, and does not report an MCP server that failed to start. Its optional `websearch` tool
stays, since it calls out from the sandbox.

A subscription's token that it refreshes during a trial is lost. Without the gateway, a broken stream makes it retry
until the timeout, which is a fault.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairtrial.agents import output_parsing
from fairtrial.agents.base import Agent, AgentCall, AgentCommand, ProviderDefaults, SelfReport
from fairtrial.agents.installed import AgentPackage
from fairtrial.agents.output_parsing import MAX_REQUESTS, count_at, str_at
from fairtrial.agents.providers import GEMINI, classify_provider_error, find_provider, split_vendor
from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.usage import RecordedRequest, Tokens

_AGENT_CAUSED_ERRORS = ("ContextOverflowError", "MessageOutputLengthError", "ContentFilterError")


class OpenCodeAgent(Agent):
    name = "opencode"
    needs_model = True
    skills_folder = ".config/opencode/skills"
    instruction_files = ("/AGENTS.md", "/CLAUDE.md", "/CONTEXT.md")
    instruction_overrides = {"/CLAUDE.md": ("/AGENTS.md",), "/CONTEXT.md": ("/AGENTS.md", "/CLAUDE.md")}
    supports_mcp = True
    reply_mode = "restart"
    package = AgentPackage("npm", "opencode-ai", "opencode")

    def get_default_provider(self, model: str | None, args: Sequence[str]) -> ProviderDefaults | None:
        return find_provider(model)

    def build_command(self, call: AgentCall) -> AgentCommand:
        servers = json.dumps({name: _convert_mcp_server(server) for name, server in call.mcp.items()})
        config = {
            "permission": "allow",
            "share": "disabled",
            "autoupdate": False,
            "agent": {"title": {"disable": True}},  # under `acp`, nothing else stops it asking a second model for one
            "mcp": json.loads(re.sub(r"\$\{(\w+)\}", r"{env:\1}", servers)),
        }
        env = {f"OPENCODE_DISABLE_{what}": "1" for what in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")}
        model = call.model
        if call.base_url:
            model, config["provider"] = _build_gateway_provider(call)
            env["OPENCODE_DISABLE_DEFAULT_PLUGINS"] = "1"  # they sign in to subscriptions
        # Without a title, it asks a second model for one.
        start = "--continue" if call.continuing else "--title=trial"
        argv = [call.program, "run", "--format=json", f"--model={model}", start, *call.args]
        return AgentCommand(argv, env | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)})

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        events = output_parsing.parse_events(stdout)
        last = output_parsing.find_last_event(events, "step_finish", "error")
        fault = None
        if last.get("type") == "error" and str_at(last, "error.name") not in _AGENT_CAUSED_ERRORS:
            status = count_at(last, "error.data.statusCode")
            fault = classify_provider_error(status, str_at(last, "error.data.message"))
        elif _is_cut_short(last):
            fault = Fault(kind=FaultKind.BROKEN_STREAM, detail="opencode's last answer had no end")
        steps = [event for event in events if event.get("type") == "step_finish"]
        delegated = any(str_at(event, "part.tool") == "task" for event in events)  # a subagent's steps are not shown
        has_every_step = not delegated and not output_parsing.has_lost_events(events, stdout)
        return SelfReport(
            failed=last.get("type") == "error" or fault is not None,
            fault=fault,
            requests=tuple(map(_parse_usage, steps)) if has_every_step and 0 < len(steps) <= MAX_REQUESTS else None,
            final_message=str_at(output_parsing.find_last_event(events, "text"), "part.text"),
        )


def _build_gateway_provider(call: AgentCall) -> tuple[str, dict[str, Any]]:
    vendor, name = split_vendor(call.model)
    options = {"baseURL": f"{call.base_url}{vendor.api_path if vendor else '/v1'}", "apiKey": call.key}
    # Listing the model lets it run one that is newer than its own catalogue.
    entry: dict[str, Any] = {"options": options, "models": {name: {}}}
    if vendor is None:
        return f"custom/{name}", {"custom": entry | {"npm": "@ai-sdk/openai-compatible"}}
    prefix = "google" if vendor is GEMINI else vendor.name
    return f"{prefix}/{name}", {prefix: entry}


def _convert_mcp_server(server: Mapping[str, Any]) -> dict[str, Any]:
    if "url" in server:
        return {"type": "remote", "url": server["url"], "headers": server.get("headers", {}), "oauth": False}
    command = [server.get("command"), *server.get("args", ())]
    return {"type": "local", "command": command, "environment": server.get("env", {})}


def _is_cut_short(step: dict[str, Any]) -> bool:
    return str_at(step, "part.reason") == "unknown"


def _parse_usage(step: dict[str, Any]) -> RecordedRequest:
    names = ("input", "cache.read", "cache.write", "output", "reasoning")
    counts = [count for name in names if (count := count_at(step, f"part.tokens.{name}")) is not None]
    known = len(counts) == len(names) and any(counts) and not _is_cut_short(step)
    tokens = Tokens(counts[0], counts[1], counts[2], counts[3] + counts[4]) if known else None
    return RecordedRequest(requested="", ok=not _is_cut_short(step), tokens=tokens, source="agent")


AGENT = OpenCodeAgent()
