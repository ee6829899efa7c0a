"""The `codex` agent, which runs OpenAI's Codex through `codex exec`.

Sources:
- the settings: https://developers.openai.com/codex/config-reference/
- the saved login's shape, as a third party reports it: https://github.com/teamchong/pxpipe/issues/41
- the subscription's address and account header, likewise: https://github.com/CaddyGlow/ccproxy-api/issues/7
- that Codex renews a token only from five minutes before it expires: codex-rs/login/src/auth/manager.rs in
  https://github.com/openai/codex, at 01fc69f

An MCP server that does not start is a fault. A remote server must use Streamable HTTP, and a variable must be a whole
header or a bearer token.
"""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairtrial.agents import output_parsing
from fairtrial.agents.base import Agent, AgentCall, AgentCommand, AgentLogin, SelfReport
from fairtrial.agents.installed import AgentPackage
from fairtrial.agents.output_parsing import count_at, str_at
from fairtrial.agents.providers import OPENAI, classify_provider_error, read_jwt_expiry, read_saved_login
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import Fault

_SUBSCRIPTION_URL = "https://chatgpt.com/backend-api/codex"
_API_KEY_VARIABLE = "FAIRTRIAL_API_KEY"
_VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy")


class CodexAgent(Agent):
    name = "codex"
    skills_folder = ".agents/skills"
    shows_skill_descriptions = False
    instruction_files = ("/AGENTS.md", "/AGENTS.override.md")
    instruction_overrides = {"/AGENTS.md": ("/AGENTS.override.md",)}
    supports_mcp = True
    reply_mode = "restart"
    package = AgentPackage("npm", "@openai/codex", "codex")
    provider = replace(OPENAI.provider, key_env=("CODEX_API_KEY", "OPENAI_API_KEY"))

    def find_subscription_login(self, token: str | None, environ: Mapping[str, str]) -> AgentLogin | None:
        if token:
            return AgentLogin(lambda: token, _SUBSCRIPTION_URL, expires=lambda: read_jwt_expiry(token))

        def saved(name: str = "access_token") -> str:
            return str_at(read_saved_login(environ, "CODEX_HOME", ".codex", "auth.json"), f"tokens.{name}")

        if not saved():
            return None
        headers = {"ChatGPT-Account-ID": account} if (account := saved("account_id")) else {}
        return AgentLogin(saved, _SUBSCRIPTION_URL, headers, lambda: read_jwt_expiry(saved()))

    def build_command(self, call: AgentCall) -> AgentCommand:
        argv = [call.program, "exec", "--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        if call.model:
            argv.append(f"--model={call.model}")
        argv += [*_build_config_flags(call), *call.args]
        if call.continuing:
            argv += ["resume", "--last"]
        return AgentCommand([*argv, "-"], {_API_KEY_VARIABLE: call.key} if call.base_url else {})

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        events = output_parsing.parse_events(stdout)
        items = [event.get("item") for event in events if event.get("type") == "item.completed"]
        messages = [str_at(item, "text") for item in items if str_at(item, "type") == "agent_message"]
        message = messages[-1] if messages else ""
        # `error` events can be mere retries, so only the turn's end counts.
        end = output_parsing.find_last_event(events, "turn.completed", "turn.failed")
        if not end:
            return SelfReport(final_message=message)
        if end["type"] == "turn.failed":
            return SelfReport(failed=True, fault=_classify_error(str_at(end, "error.message")), final_message=message)
        total = output_parsing.split_cached_tokens(
            count_at(end, "usage.input_tokens"),
            count_at(end, "usage.cached_input_tokens"),
            count_at(end, "usage.cache_write_input_tokens") or 0,
            count_at(end, "usage.output_tokens"),
        )
        # It prints neither its model nor its requests, but each item took about one.
        requests = output_parsing.split_into_requests([("", total, len(items))])
        return SelfReport(requests=requests, final_message=message, is_running_total=True)


def _to_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_to_toml(key)}={_to_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _build_config_flags(call: AgentCall) -> list[str]:
    """Return Codex's settings as `-c` flags, since a config.toml would replace one that the arm's set-up wrote."""
    values: dict[str, Any] = {
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        "web_search": "disabled",  # it runs at the provider, beyond the network policy
        "project_doc_max_bytes": 1 << 30,  # else AGENTS.md is cut at 32 KiB, without a word
    }
    if call.base_url:
        values["model_provider"] = "gateway"
        values["model_providers.gateway"] = {
            "name": "gateway",
            "base_url": call.base_url if call.subscription else f"{call.base_url}/v1",
            "env_key": _API_KEY_VARIABLE,
            "wire_api": "responses",
        }
    if call.mcp:
        values["mcp_servers"] = {name: _convert_mcp_server(name, server) for name, server in call.mcp.items()}
    return [word for key, value in values.items() for word in ("-c", f"{key}={_to_toml(value)}")]


def _classify_error(message: str) -> Fault | None:
    """Return the provider's fault that a free-text error of Codex describes, if any."""
    if status := re.search(r"status:? (\d{3})", message):
        return classify_provider_error(int(status[1]), message)
    if re.search("context.(window|length)|invalid.(request|prompt)", message, re.IGNORECASE):
        return None
    return classify_provider_error(500 if "high demand" in message else None, message)


def _convert_mcp_server(name: str, server: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a server of an .mcp.json to the settings of Codex, which does not expand ${NAME} itself."""
    # Unless a server is required, Codex goes on without it, and the arm would be scored without its treatment.
    settings = {"required": True, "startup_timeout_sec": 120}
    if "command" in server:
        return settings | _convert_local_mcp_server(server)
    return settings | _convert_remote_mcp_server(name, server)


def _convert_local_mcp_server(server: Mapping[str, Any]) -> dict[str, Any]:
    """Wrap a server's command in a shell that expands its variables, so that no secret is on Codex's command line."""
    env = {key: str(value) for key, value in server.get("env", {}).items()}
    words = [str(word) for word in (server["command"], *server.get("args", ()))]
    steps = ["set -- " + " ".join(map(_quote_keeping_variables, words))]
    if env:
        steps.append("export " + " ".join(_quote_keeping_variables(f"{key}={value}") for key, value in env.items()))
    script = "; ".join([*steps, 'exec "$@"'])
    used = {match[1] for word in (*words, *env.values()) for match in _VARIABLE_REFERENCE.finditer(word)}
    return {"command": "/bin/sh", "args": ["-c", script], "env_vars": sorted({*used, *_PROXY_VARIABLES})}


def _quote_keeping_variables(word: str) -> str:
    pieces, end = [], 0
    for match in _VARIABLE_REFERENCE.finditer(word):
        default = re.sub(r'([\\"$`])', r"\\\1", match[2] or "")
        pieces += [shlex.quote(word[end : match.start()]), f'"${{{match[1]}:-{default}}}"']
        end = match.end()
    return "".join([*pieces, shlex.quote(word[end:])])


def _convert_remote_mcp_server(name: str, server: Mapping[str, Any]) -> dict[str, Any]:
    url = server.get("url")
    if not isinstance(url, str) or server.get("type") == "sse" or _VARIABLE_REFERENCE.search(url):
        raise BadInput(f"For codex, the MCP server {name} needs a command, or a Streamable HTTP url with no variable.")
    settings: dict[str, Any] = {"url": url, "http_headers": {}, "env_http_headers": {}}
    for header, value in server.get("headers", {}).items():
        if not _VARIABLE_REFERENCE.search(value):
            settings["http_headers"][header] = value
        elif match := re.fullmatch(r"\$\{(\w+)\}", value):
            settings["env_http_headers"][header] = match[1]
        elif header.lower() == "authorization" and (match := re.fullmatch(r"Bearer \$\{(\w+)\}", value)):
            settings["bearer_token_env_var"] = match[1]
        else:
            raise BadInput(f"For codex, a variable must be the whole of the header {header} of the MCP server {name}.")
    return settings


AGENT = CodexAgent()
