"""Reads a tool call from a transcript: which commands it ran, which paths it named, and whether it worked."""

import json
import re
import shlex
from contextlib import suppress

from fairtrial.transcripts.messages import ToolCall, collect_strings

_MAX_CHARACTERS = 20_000
_HEREDOC = re.compile(r"<<-? *(['\"]?)(\w+)\1([^\n]*)\n.*?(?:\n\s*\2(?=\n|\Z)|\Z)", re.DOTALL)
# Codex's code mode wraps each call in JavaScript.
_SCRIPTED = re.compile(r"""\b(?:cmd|command)["']? *: *("(?:[^"\\]|\\.)*"|'[^']*'|`[^`]*`)""")
_SCRIPTED_TOOL = re.compile(r"\btools\.(\w+)\(")
_WRAPPERS = {"sudo", "env", "time", "timeout", "nohup", "exec", "xargs", "npx", "uvx", "bunx", "nice"}
_KEYWORDS = {"if", "then", "else", "elif", "do", "while", "until", "!", "{"}
_RUNNERS = {("uv", "run"), ("poetry", "run"), ("pipx", "run"), ("pnpm", "exec"), ("pnpm", "dlx"), ("bundle", "exec")}
_SHELLS = {"sh", "bash", "zsh", "dash"}
_EXIT = re.compile(
    r"""(?:^ ?(?:process exited with code|exit code:?)|<returncode>|<exited with exit code"""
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
    return [argv for line in lines for argv in _split_shell_line(line, 2)]


def program_name(argv: list[str]) -> str:
    """Return the name of a command's program, without its folder."""
    return argv[0].rpartition("/")[2]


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


def _split_shell_line(line: str, depth: int) -> list[list[str]]:
    text = _HEREDOC.sub(r"\3", line)[:_MAX_CHARACTERS].replace("\\\n", " ")
    lexer = shlex.shlex(re.sub(r"(?m)^[ \t]*#.*", "", text), posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    groups: list[list[str]] = [[]]
    with suppress(ValueError):  # an unclosed quote
        for token in lexer:
            if token.strip(";&|()\n"):
                groups[-1].append(token)
            elif token:
                groups.append([])
    found = []
    for argv in groups:
        while argv:
            found.append(argv)
            if program_name(argv) in _SHELLS and len(argv) > 2 and re.fullmatch(r"-\w*c", argv[1]) and depth:
                found += _split_shell_line(argv[2], depth - 1)
                break
            argv = _wrapped_command(argv)
    return found


def _wrapped_command(argv: list[str]) -> list[str]:
    """Return the command that a wrapper such as `sudo` or `uv run` starts, or [] if this is no wrapper."""
    name = program_name(argv)
    if tuple(argv[:2]) in _RUNNERS:
        rest = argv[2:]
    elif name in _WRAPPERS | _KEYWORDS | _SHELLS or re.match(r"\w+=|(python[\d.]*|node)$", argv[0]):
        rest = argv[1:]
    else:
        return []
    start = next((at for at, word in enumerate(rest) if not re.match(r"-|\d+[smh]?$", word)), len(rest))
    return rest[start : start + 200]
