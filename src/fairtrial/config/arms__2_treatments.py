"""Reads an arm's MCP servers."""

import json
from collections.abc import Sequence
from typing import Any

from fairtrial.config.names import check_simple_name
from fairtrial.config.sources import InputReader
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file


def read_mcp_servers(paths: Sequence[str], sources: InputReader, where: str) -> dict[str, Any]:
    servers: dict[str, Any] = {}
    for path in paths:
        text = decode_text_file(sources.read_file(sources.root / path, limits.CONFIG_BYTES), path)
        try:
            found = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path} is not valid JSON: {error}. JSON allows no comments or trailing commas.") from None
        table = found.get("mcpServers") if isinstance(found, dict) else None
        if not (table and isinstance(table, dict)):
            raise BadInput(f'{path} names no server. Write {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
        for name, server in table.items():
            if problem := _find_mcp_server_problem(server):
                raise BadInput(f"{path}: mcpServers.{name} {problem}.")
            if servers.setdefault(check_simple_name(name, path), server) != server:
                raise BadInput(f"{where}: two different MCP servers are named '{name}'. Rename one.")
    return servers


def _find_mcp_server_problem(server: Any) -> str | None:
    if not isinstance(server, dict) or not isinstance(server.get("command") or server.get("url"), str):
        return 'needs a "command" or a "url"'
    args = server.get("args", [])
    if not (isinstance(args, list) and all(isinstance(word, str) for word in args)):
        return 'needs "args" to be a list of strings'
    for key in ("env", "headers"):
        table = server.get(key, {})
        if not (isinstance(table, dict) and all(isinstance(value, str) for value in table.values())):
            return f'needs "{key}" to be an object of strings'
    return None
