"""The `copilot` agent, which runs GitHub Copilot CLI.

Sources: `copilot --help`, `copilot help providers`, and GitHub's pages "Using your own LLM models in GitHub Copilot
CLI" and "Authenticating GitHub Copilot CLI". Its `errorType` is `rate_limit` for a spent quota too.

Copilot also reads .github/skills, .claude/skills and .agents/skills from the task's tree. Whether it reads settings
there has not been examined. A Copilot plan needs an OAuth token, or a fine-grained token with the Copilot Requests
permission.

The model must stream and call tools, and a Gemini model's name does not choose a provider. Copilot refuses a request
beyond its own figure for the model, such as 64,000 tokens for gpt-4.1. COPILOT_PROVIDER_MAX_PROMPT_TOKENS raises that,
up to the model's context window.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairtrial.agents import output_parsing
from fairtrial.agents.base import Agent, AgentCall, AgentCommand, ProviderDefaults, SelfReport
from fairtrial.agents.installed import AgentPackage
from fairtrial.agents.output_parsing import ModelTotal, count_at, dict_at, list_at, str_at
from fairtrial.agents.providers import ANTHROPIC, GEMINI, OPENAI, classify_provider_error, split_vendor

_USAGE_FILE = "copilot-usage.json"
_MCP_FILE = ".copilot/mcp-config.json"
_STATUS_BY_ERROR_TYPE = {"authentication": 401, "quota": 402, "rate_limit": 429, "context_limit": 400}


class CopilotAgent(Agent):
    name = "copilot"
    needs_model = True
    skills_folder = ".copilot/skills"
    instruction_files = (
        "/AGENTS.md",
        "/CLAUDE.md",
        "/GEMINI.md",
        "/.github/copilot-instructions.md",
        "/.github/instructions/**/*.instructions.md",
        "/.claude/rules/**/*.md",
    )
    supports_mcp = True
    reply_mode = "restart"
    package = AgentPackage("npm", "@github/copilot", "copilot")

    def get_default_provider(self, model: str | None, args: Sequence[str]) -> ProviderDefaults | None:
        vendor, _ = split_vendor(model)
        return vendor.provider if vendor and vendor is not GEMINI else None  # it does not speak Gemini's API

    def build_command(self, call: AgentCall) -> AgentCommand:
        model, env, usage = (call.model or "").removeprefix("github/"), {}, f"{call.out}/{_USAGE_FILE}"
        if call.base_url:
            vendor, model = split_vendor(call.model)
            env = {
                "COPILOT_OFFLINE": "true",
                "COPILOT_PROVIDER_TYPE": "anthropic" if vendor is ANTHROPIC else "openai",
                "COPILOT_PROVIDER_BASE_URL": call.base_url + ("" if vendor is ANTHROPIC else "/v1"),
                "COPILOT_PROVIDER_API_KEY": call.key,
            }
            if vendor is OPENAI and re.match(r"gpt-[5-9]", model):
                env["COPILOT_PROVIDER_WIRE_API"] = "responses"
        argv = [call.program, "--allow-all", "--no-ask-user", "--no-auto-update", "--output-format=json"]
        # With a Copilot plan these run at GitHub, beyond the network policy, and could look up a task's fix.
        argv += ["--excluded-tools=web_search", "--disable-builtin-mcps"]
        argv += [f"--model={model}", f"--usage-output-file={usage}"]
        if call.continuing:  # its totals then include the earlier starts, which must not be counted twice
            argv = ["/bin/sh", "-c", 'mv -f "$0" "$0.before"; exec "$@"', usage, *argv, "--continue"]
        servers = {name: {"tools": ["*"], **server} for name, server in call.mcp.items()}
        files = {_MCP_FILE: json.dumps({"mcpServers": servers})}
        return AgentCommand([*argv, *call.args], env, files, files_to_merge=(_MCP_FILE,))

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        final_message, error = "", None
        servers: dict[str, str] = {}
        for event in output_parsing.parse_events(stdout):
            match event.get("type"):
                case "assistant.message":
                    final_message, error = str_at(event, "data.content") or final_message, None
                case "session.error":
                    error = event
                case "session.mcp_servers_loaded":
                    servers |= {str_at(one, "name"): str_at(one, "status") for one in list_at(event, "data.servers")}
                case "session.mcp_server_status_changed":
                    servers[str_at(event, "data.serverName")] = str_at(event, "data.status")
        status = count_at(error, "data.statusCode") or _STATUS_BY_ERROR_TYPE.get(str_at(error, "data.errorType"))
        if "prompt budget" in str_at(error, "data.message"):  # its own refusal of a request that is too long
            status = 400
        now = dict_at(output_parsing.read_json_file(out / _USAGE_FILE), "modelMetrics")
        before = dict_at(output_parsing.read_json_file(out / f"{_USAGE_FILE}.before"), "modelMetrics")
        totals = [_subtract_earlier_usage(name, now[name], before.get(name)) for name in now]
        return SelfReport(
            failed=error is not None,
            mcp_failed=tuple(name for name, state in servers.items() if state in ("failed", "needs-auth")),
            fault=classify_provider_error(status, str_at(error, "data.message")) if error else None,
            requests=output_parsing.split_into_requests(totals),
            final_message=final_message,
        )


def _subtract_earlier_usage(model: str, now: Any, before: Any) -> ModelTotal:
    def added(path: str) -> int | None:
        total, earlier = count_at(now, path), count_at(before, path) or 0
        return total - earlier if total is not None and total >= earlier else None

    counts = (added(f"usage.{name}Tokens") for name in ("input", "cacheRead", "cacheWrite", "output"))
    return model, output_parsing.split_cached_tokens(*counts), added("requests.count")


AGENT = CopilotAgent()
