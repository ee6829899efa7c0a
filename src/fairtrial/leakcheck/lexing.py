"""Tells code from comments and strings, well enough for text that need not parse."""

import ast
import re
import warnings
from typing import Literal

Language = Literal["python", "go", "js", "other"]

IDENTIFIER = re.compile(r"[A-Za-z_$][\w$]*")
_SUFFIXES: dict[Language, tuple[str, ...]] = {
    "python": (".py",),
    "go": (".go",),
    "js": (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts"),
    "other": (".rs", ".rb", ".java", ".kt", ".c", ".h", ".cc", ".cpp", ".cs", ".php", ".swift", ".scala", ".sh"),
}
_QUOTED = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_TRIPLE = r'''"""(?:\\.|[^\\])*?"""|\'\'\'(?:\\.|[^\\])*?\'\'\''''
_SLASHES = r"(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))"
_JS_PATTERN = r"(?:(?<=[(,=:!])|(?<=[(,=:&|] ))/(?:\\.|\[[^\]\n]{0,200}\]|[^/\\\n\[]){1,300}/"
_HASHES = re.compile(rf"(?P<comment>#[^\n]*)|(?P<string>{_TRIPLE}|{_QUOTED})", re.DOTALL)
_GO = re.compile(rf"{_SLASHES}|(?P<string>{_QUOTED}|`[^`]*`)", re.DOTALL)
_JS = re.compile(rf"{_SLASHES}|(?P<string>{_QUOTED}|`(?:\\.|[^`\\])*`|{_JS_PATTERN})", re.DOTALL)


def detect_language(path: str) -> Language | None:
    """None for what is not source code."""
    return next((name for name, endings in _SUFFIXES.items() if path.endswith(endings)), None)


def _pattern(path: str) -> re.Pattern[str]:
    return _HASHES if path.endswith((".py", ".rb", ".sh")) else _JS if detect_language(path) == "js" else _GO


def _is_prose(found: re.Match[str]) -> bool:
    """A comment, or a docstring."""
    if found["comment"] or not found[0].startswith(('"""', "'''")):
        return bool(found["comment"])
    before = found.string[max(found.start() - 200, 0) : found.start()].rstrip("rRuU")
    return not before.rpartition("\n")[2].strip() and not before.rstrip().endswith(("(", ",", "["))


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def blank_comments(path: str, text: str) -> str:
    """Everything else stays in its place."""
    return _pattern(path).sub(lambda found: _blank(found[0]) if _is_prose(found) else found[0], text)


def blank_comments_and_strings(path: str, text: str) -> str:
    """Without comments or the content of strings. Everything else stays in its place."""
    return _pattern(path).sub(lambda m: _blank(m[0]) if _is_prose(m) else f'"{_blank(m[0][1:-1])}"', text)


def find_string_literals(path: str, text: str) -> list[tuple[range, str]]:
    """Each string's content, as it is spelt, with the indices of its lines. Strings that are concatenated are one."""
    joint = re.compile(r"\s*(?:\+\s*)?[rRfF]{0,2}" if detect_language(path) == "python" else r"\s*\+\s*")
    joined: list[tuple[int, int, list[str]]] = []
    line = place = end = 0
    for found in _pattern(path).finditer(text):
        line, place = line + text.count("\n", place, found.start()), found.start()
        if not _is_prose(found):
            quotes = 3 if found[0].startswith(('"""', "'''")) else 1
            first, _, parts = joined.pop() if joined and joint.fullmatch(text, end, place) else (line, line, [])
            parts.append(found[0][quotes:-quotes])
            joined.append((first, line + found[0].count("\n"), parts))
            end = found.end()
    return [(range(first, last + 1), "".join(parts)) for first, last, parts in joined]


def parse_python(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # of old code's escapes, which are not the user's concern here
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_code_like_name(word: str) -> bool:
    """snake_case, camelCase or _private: no sentence holds it by chance."""
    return len(word) > 3 and bool(re.search(r"_[A-Za-z]|[a-z][A-Z][a-z]", word))
