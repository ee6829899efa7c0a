"""Reads a tool call from a transcript: which commands it ran, which paths it named, and whether it worked."""

import json
import re
import shlex

from fairtrial.core.shell import list_commands_run
from fairtrial.transcripts.messages import ToolCall, collect_strings

_MAX_CHARACTERS = 20_000
# Codex's code mode wraps each call in JavaScript.
_SCRIPTED = re.compile(r"""\b(?:cmd|command)["']? *: *("(?:[^"\\]|\\.)*"|'[^']*'|`[^`]*`)""")
_SCRIPTED_TOOL = re.compile(r"\btools\.(\w+)\(")
_EXIT = re.compile(
    r"""(?:^ ?(?:process exited with code|exit code:?)|<returncode>|<(?:exited|shellId: \S+ completed) with exit code"""
    r"""|"(?:returncode|exit_code)":) *(-?\d+)""",
    re.IGNORECASE | re.MULTILINE,
)
_REFUSAL = re.compile(
    r"\s*(?:<tool_use_error>|error:|script failed|tool call (?:error|failed)|unsupported call|permission denied"
    r"|permission to use|(?:the )?user (?:rejected|denied|cancelled)|\S+(?: line \d+:)? \S+: (?:command )?not found)",
    re.IGNORECASE,
)
_NOT_RUN = re.compile(
    r"\s*(?:<tool_use_error>|unsupported call|permission to use|(?:the )?user (?:rejected|denied|cancelled)"
    r"|pretooluse:\S+ hook|hook pretooluse)",
    re.IGNORECASE,
)


def was_run(call: ToolCall) -> bool:
    """Return whether the agent carried a call out, however it ended, and did not refuse it as a hook can."""
    return call.result is None or not _NOT_RUN.match(call.result.text[:500])


def has_succeeded(call: ToolCall) -> bool:
    """Return whether a tool call worked. Where the API does not mark a failure, the result's wording decides."""
    if call.result is None or call.result.failed or _REFUSAL.match(call.result.text[:500]):
        return False
    code = _EXIT.search(call.result.text[:300]) or _EXIT.search(call.result.text[-200:])
    return code is None or not code[1].strip("0")


def tool_names(call: ToolCall) -> list[str]:
    """Return the name of the tool that was called, and of any tools that its script calls."""
    return [call.name, *_SCRIPTED_TOOL.findall(_code_mode_script(call))]


def shell_commands(call: ToolCall) -> list[list[str]]:
    """Return each simple command that a shell call ran, as a list of words that starts with its program."""
    given = call.arguments.get("command", call.arguments.get("cmd"))
    lines = [given if isinstance(given, str) else shlex.join(collect_strings(given))]
    for quoted in _SCRIPTED.findall(_code_mode_script(call)):
        try:
            lines.append(json.loads(quoted))
        except ValueError:
            lines.append(quoted[1:-1])
    return [argv for line in lines for argv in list_commands_run(line)]


def named_paths_and_urls(call: ToolCall) -> list[str]:
    """Return the paths and addresses that a tool call names, without any text that it writes."""
    keys = [key for key in call.arguments if re.search("path|file|dir|url|pattern", key, re.IGNORECASE)]
    if "fetch" in call.name.lower():
        keys = list(call.arguments)
    return [text[:_MAX_CHARACTERS] for key in keys for text in collect_strings(call.arguments[key])]


def is_tool_of_server(server: str, tool: str) -> bool:
    """Return whether a tool's name shows that it belongs to an MCP server, as mcp__server__tool does."""
    server, tool = (re.sub(r"\W", "_", name.lower()) for name in (server, tool))
    return re.match(rf"(?:mcp_+)?{re.escape(server)}_", tool) is not None


def _code_mode_script(call: ToolCall) -> str:
    return "\n".join(collect_strings(call.arguments.get("input")))[:_MAX_CHARACTERS] if call.name == "exec" else ""
