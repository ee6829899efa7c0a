"""A server of an .mcp.json, in the terms of Codex, which does not expand ${NAME} itself."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from fairtrial.core.errors import BadInput

_VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy")


def _convert_mcp_server(name: str, server: Mapping[str, Any]) -> dict[str, Any]:
    # Unless a server is required, Codex goes on without it, and the arm would be scored without its treatment.
    settings = {"required": True, "startup_timeout_sec": 120}
    return settings | (
        _convert_local_mcp_server(server) if "command" in server else _convert_remote_mcp_server(name, server)
    )


def _convert_local_mcp_server(server: Mapping[str, Any]) -> dict[str, Any]:
    """A shell expands the variables, so that no secret is on the command line of Codex."""
    env = {key: str(value) for key, value in server.get("env", {}).items()}
    words = [str(word) for word in (server["command"], *server.get("args", ()))]
    exports = " ".join(_quote_keeping_variables(f"{key}={value}") for key, value in env.items())
    script = (
        f"set -- {' '.join(map(_quote_keeping_variables, words))}; " + f"export {exports}; " * bool(env) + 'exec "$@"'
    )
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
