"""Reads the MCP servers in an .mcp.json, whether they are under `mcpServers` or at the top of the file."""

from collections.abc import Mapping, Sequence
from typing import Any

from fairtrial.config.inputs import InputReader, parse_json
from fairtrial.config.schema import check_simple_name
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.untrusted_json import as_dict

_SERVERS_KEY = "mcpServers"


def read_mcp_servers(paths: Sequence[str], reader: InputReader, where: str) -> dict[str, Any]:
    """Read .mcp.json files, and return their servers by name."""
    servers: dict[str, Any] = {}
    for path in paths:
        found = find_mcp_servers(parse_json(reader.read_file(reader.root / path, limits.CONFIG_BYTES), path), path)
        if not found:
            raise BadInput(f'{path} names no server. Write {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
        add_mcp_servers(servers, {check_simple_name(name, path): server for name, server in found.items()}, where)
    return servers


def add_mcp_servers(servers: dict[str, Any], more: Mapping[str, Any], where: str) -> None:
    """Add `more` to `servers`. Raise BadInput if a name would stand for two different servers."""
    for name, server in more.items():
        if servers.setdefault(name, server) != server:
            raise BadInput(f"{where}: two different MCP servers are named '{name}'. Rename one.")


def find_mcp_servers(document: Any, file: str) -> dict[str, Any]:
    """Return the servers in a parsed .mcp.json, which may be none. Raise BadInput for one that is malformed."""
    top = as_dict(document)
    if _SERVERS_KEY in top:
        servers, prefix = as_dict(top[_SERVERS_KEY]), f"{_SERVERS_KEY}."
    elif any(map(_is_server, top.values())):
        servers, prefix = {name: value for name, value in top.items() if name != "$schema"}, ""
    else:
        return {}
    for name, server in servers.items():
        if problem := _find_server_problem(server):
            raise BadInput(f"{file}: {prefix}{name} {problem}.")
    return servers


def _is_server(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("command") or value.get("url"), str)


def _find_server_problem(server: Any) -> str | None:
    if not _is_server(server):
        return 'needs a "command" or a "url"'
    args = server.get("args", [])
    if not (isinstance(args, list) and all(isinstance(word, str) for word in args)):
        return 'needs "args" to be a list of strings'
    for key in ("env", "headers"):
        table = server.get(key, {})
        if not (isinstance(table, dict) and all(isinstance(value, str) for value in table.values())):
            return f'needs "{key}" to be an object of strings'
    return None
