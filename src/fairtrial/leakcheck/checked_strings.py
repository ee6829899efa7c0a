"""Tells the strings that a Python test gives to the work or expects from it, from those that only serve the test."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from fairtrial.leakcheck.edits import FileEdit, detect_language, find_string_literals, parse_python

# A parameter that holds a failure message: its position in a call, and its name.
_Parameter = tuple[int, str]
_Function = ast.FunctionDef | ast.AsyncFunctionDef

_ONE_VALUE = ("True", "False", "IsNone", "IsNotNone")
_TWO_VALUES = ("Equal", "NotEqual", "Is", "IsNot", "In", "NotIn", "IsInstance", "NotIsInstance", "Regex", "NotRegex")
_COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual", "CountEqual", "ListEqual", "DictEqual", "SetEqual")
_UNITTEST_MESSAGES: dict[str, list[_Parameter]] = {
    "fail": [(0, "msg")],
    **{f"assert{name}": [(1, "msg")] for name in _ONE_VALUE},
    **{f"assert{name}": [(2, "msg")] for name in (*_TWO_VALUES, *_COMPARISONS)},
}
_CODEC_WORDS = ("utf-8", "utf8", "ascii", "latin-1", "strict", "ignore", "replace", "surrogateescape")
_MAX_HELPER_DEPTH = 3


def list_checked_strings(test: FileEdit) -> list[str]:
    """Return a test's added strings, less its failure messages and the settings with which it decodes text."""
    module = parse_python(test.new) if detect_language(test.path) == "python" else None
    unchecked = [*_find_failure_messages(module), *_find_codec_settings(module)] if module else []
    if not unchecked:
        return test.added_strings
    added = set(test.added_line_indices)
    literals = find_string_literals(test.path, _blank(test.new, unchecked))
    return [text for lines, text in literals if not added.isdisjoint(lines)]


def _find_failure_messages(module: ast.Module) -> list[ast.expr]:
    """Return what is only printed when a test fails, including labels that the file's own helpers put in that."""
    functions = [node for node in ast.walk(module) if isinstance(node, _Function)]
    counts = Counter(function.name for function in functions)
    parameters = {name: found for name, found in _UNITTEST_MESSAGES.items() if name not in counts}
    helpers = [each for each in functions if counts[each.name] == 1 and not each.name.startswith("test")]
    for _ in range(_MAX_HELPER_DEPTH):
        parameters |= {helper.name: list(_find_message_parameters(helper, parameters)) for helper in helpers}
    return list(_find_messages_in(module, parameters))


def _find_message_parameters(helper: _Function, known: Mapping[str, list[_Parameter]]) -> Iterator[_Parameter]:
    """Yield each parameter that a helper uses in failure messages and nowhere else."""
    in_messages = {node for message in _find_messages_in(helper, known) for node in ast.walk(message)}
    uses = [node for node in ast.walk(helper) if isinstance(node, ast.Name)]
    names = {use.id for use in uses if use in in_messages} - {use.id for use in uses if use not in in_messages}
    declared = [each.arg for each in (*helper.args.posonlyargs, *helper.args.args) if each.arg not in ("self", "cls")]
    return ((position, name) for position, name in enumerate(declared) if name in names)


def _find_messages_in(root: ast.AST, parameters: Mapping[str, list[_Parameter]]) -> Iterator[ast.expr]:
    for node in ast.walk(root):
        match node:
            case ast.Assert(msg=ast.expr() as message):
                yield message
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(value=ast.Name(id="self"), attr=called)):
                for position, name in parameters.get(called, ()):
                    if not any(isinstance(each, ast.Starred) for each in node.args):
                        yield from node.args[position : position + 1]
                    yield from (keyword.value for keyword in node.keywords if keyword.arg == name)


def _find_codec_settings(module: ast.Module) -> Iterator[ast.expr]:
    """Yield the standard encodings and error handlers that are named where text is read, written or decoded."""
    for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
        values = [keyword.value for keyword in call.keywords if keyword.arg in ("encoding", "errors")]
        if isinstance(call.func, ast.Attribute) and call.func.attr in ("encode", "decode"):
            values += call.args
        yield from (value for value in values if isinstance(value, ast.Constant) and value.value in _CODEC_WORDS)


def _blank(text: str, nodes: list[ast.expr]) -> str:
    """Replace the nodes' source with spaces, keeping every line in its place."""
    lines = text.encode().splitlines(keepends=True)  # the parser counts columns in bytes
    for node in nodes:
        last = node.end_lineno or node.lineno
        for number in range(node.lineno, last + 1):
            line = lines[number - 1]
            start = node.col_offset if number == node.lineno else 0
            end = (node.end_col_offset or 0) if number == last else len(line)
            lines[number - 1] = line[:start] + re.sub(rb"[^\r\n]", b" ", line[start:end]) + line[end:]
    return b"".join(lines).decode(errors="replace")
