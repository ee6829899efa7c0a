"""Lists the functions, classes and variables that a source file defines, with their signatures."""

import ast
import copy
import re
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.leakcheck.edits import blank_comments, detect_language, parse_python

_NAME = r"(?P<name>[A-Za-z_$][\w$]*)"
_MODIFIERS = (
    r"(?:(?:export|default|declare|abstract|async|public|protected|private|static|readonly|override|get|set) )*"
)
_TOP_LEVEL_PATTERNS = {
    "go": [rf"func (?:\((?:\w+ )?\*?(?P<owner>\w+)[^)]*\) )?{_NAME}", rf"(?:type|var|const) {_NAME}"],
    "js": [
        rf"{_MODIFIERS}(?:function ?\*?|class |interface |type |(?:const )?enum |const |let |var ) ?{_NAME}",
        rf"(?:(?:module\.)?exports|(?P<owner>\w+)\.prototype)\.{_NAME} ?=",
    ],
}
_MEMBER_PATTERNS = {"go": rf"{_NAME}(?:[ \t(,]|$)", "js": rf"{_MODIFIERS}\*?{_NAME}[?!]? ?(?:[(<:=,;]|$)"}
_HAS_MEMBERS = re.compile(r"\b(?:struct|interface|class|enum|type)\b|= ?\{$")
_GO_DECLARATION_GROUP = re.compile(r"(const|var|type) \($")
_FUNCTION_VALUE = re.compile(r"= ?(?:async ?)?(?:function\b|(?:<[^=]*>)?\([^;]*?\)[^=;{(]*=>|\w+ =>)")
_MAX_SIGNATURE_LENGTH = 1500
_ANY_DEFINITION = re.compile(
    r"(?m)\b(?:def|class|function|fn|fun|interface|type|struct|enum)\s+([A-Za-z_]\w*)|^([A-Z][A-Z0-9_]+)\s*[:=]"
)


class Definition(NamedTuple):
    """A function, class, variable or member that a source file defines. It never holds the body."""

    name: str
    owner: str  # the class or type of which it is a member
    signature: str
    doc: str = ""
    keywords: tuple[str, ...] = ()  # the arguments that a caller may give by name


def find_definitions(path: str, text: str) -> list[Definition]:
    """Return what a source file defines. It is only a guess, except in Python, Go, JavaScript and TypeScript."""
    language = detect_language(path)
    if language in ("go", "js"):
        return list(_find_go_or_js_definitions(path, text, language))
    if language == "python" and (module := parse_python(text)):
        return list(_find_python_definitions(module.body, ""))
    return [Definition(found[1] or found[2], "", found[0].rstrip(":= ")) for found in _ANY_DEFINITION.finditer(text)]


def is_assignment_to_self(node: ast.Attribute) -> bool:
    """Return whether a syntax node is the target in `self.name = ...`."""
    return isinstance(node.ctx, ast.Store) and getattr(node.value, "id", "") == "self"


def _find_python_definitions(body: list[ast.stmt], owner: str) -> Iterator[Definition]:
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            keywords = tuple(argument.arg for argument in (*node.args.args, *node.args.kwonlyargs))
            yield Definition(node.name, owner, _format_python_signature(node), ast.get_docstring(node) or "", keywords)
            for part in ast.walk(node):
                if owner and isinstance(part, ast.Attribute) and is_assignment_to_self(part):
                    yield Definition(part.attr, owner, part.attr)
        elif isinstance(node, ast.ClassDef):
            yield Definition(node.name, owner, _format_python_signature(node), ast.get_docstring(node) or "")
            yield from _find_python_definitions(node.body, node.name)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield Definition(node.target.id, owner, f"{node.target.id}: {ast.unparse(node.annotation)}")
        elif isinstance(node, ast.Assign):
            yield from (Definition(name.id, owner, name.id) for name in node.targets if isinstance(name, ast.Name))
        elif isinstance(node, ast.If | ast.Try):
            handled = [step for handler in getattr(node, "handlers", ()) for step in handler.body]
            yield from _find_python_definitions([*node.body, *handled, *node.orelse], owner)


def _format_python_signature(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> str:
    """Return a definition's header on one line, with only the decorators that change how it is called."""
    bare = copy.copy(node)
    bare.body = [ast.Pass()]
    kept = ("property", "classmethod", "staticmethod", "dataclass", "contextmanager")
    bare.decorator_list = [decorator for decorator in node.decorator_list if getattr(decorator, "id", "") in kept]
    return " ".join(ast.unparse(bare).removesuffix("pass").split()).removesuffix(":")


def _find_go_or_js_definitions(path: str, text: str, language: str) -> Iterator[Definition]:
    bare_code, code, lines = blank_comments(path, text, and_strings=True), blank_comments(path, text), text.split("\n")
    depth, start, owner, group = 0, 0, "", ""
    for index, line in enumerate(bare_code.split("\n")):
        head, found = line.strip(), None
        if depth == 0:
            found = next(filter(None, (re.match(pattern, head) for pattern in _TOP_LEVEL_PATTERNS[language])), None)
            opened = _GO_DECLARATION_GROUP.match(head)
            owner, group = "", f"{opened[1]} " if opened else ""
        elif depth == 1 and (owner or group):
            found = re.match(_MEMBER_PATTERNS[language], head)
        if found:
            end = start + _signature_length(bare_code[start : start + _MAX_SIGNATURE_LENGTH], is_go=language == "go")
            signature = re.sub(r"(?<=\() |,? (?=\))", "", " ".join(code[start:end].split())).rstrip(",;:")
            member_of = found.groupdict().get("owner") or owner
            yield Definition(found["name"], member_of, group + signature, _comment_above(lines, index))
            if depth == 0 and not head.startswith("func ") and _HAS_MEMBERS.search(head):
                owner = found["name"]
        depth_change = sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        # An unindented closer ends a definition, even if something that we misread has upset the count.
        depth = 0 if line.rstrip(" ;") in ("}", ")") else max(depth + depth_change, 0)
        start += len(line) + 1


def _signature_length(bare_code: str, *, is_go: bool) -> int:
    """Return how many characters of a definition come before its body or its value."""
    depth, is_type = 0, bool(re.match(r"\s*(?:export )?type\b", bare_code))
    has_value = False
    for index, letter in enumerate(bare_code):
        before = bare_code[:index]
        if letter == "{" and depth == 0:
            is_type_literal = before.endswith(("interface", "struct")) if is_go else before.rstrip()[-1:] in ":|&<,"
            if not is_type_literal:
                return len(before.rstrip(" ="))
        depth += (letter in "([{") - (letter in ")]}")
        if depth < 0 or (depth == 0 and letter in "\n;"):
            return index
        if depth == 0 and letter == "=" and not is_type and before.count("<") <= before.count(">"):
            if bare_code.startswith("=>", index):
                if has_value:
                    return index + 2
            elif not (has_value := bool(not is_go and _FUNCTION_VALUE.match(bare_code, index))):
                return index
    return len(bare_code.partition("\n")[0])


def _comment_above(lines: list[str], index: int) -> str:
    first = index
    while first and lines[first - 1].lstrip().startswith(("//", "/*", "*")):
        first -= 1
    return "\n".join(re.sub(r"^\s*(?://|/\*\*?|\*(?!/)) ?|\s*\*/$", "", line) for line in lines[first:index]).strip()
