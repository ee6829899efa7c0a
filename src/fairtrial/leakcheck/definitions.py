"""Lists the functions, classes and variables that a source file defines, with their signatures."""

import ast
import copy
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fairtrial.leakcheck.edits import blank_comments, detect_language, parse_python
from fairtrial.leakcheck.rust_and_java import find_headers

_NAME = r"(?P<name>[A-Za-z_$][\w$]*)"
_MODIFIERS = (
    r"(?:(?:export|default|declare|abstract|async|public|protected|private|static|readonly|override|get|set) )*"
)
_TOP_LEVEL_PATTERNS = {
    "go": [rf"func (?:\((?:\w+ )?\*?(?P<owner>\w+)[^)]*\) )?{_NAME}", rf"(?:type|var|const) {_NAME}"],
    "js": [
        rf"{_MODIFIERS}(?:function ?\*?|class |interface |type |namespace |(?:const )?enum |const |let |var ) ?{_NAME}",
        rf"(?:(?:module\.)?exports|(?P<owner>\w+)(?:\.prototype)?)\.{_NAME} ?=(?!=)",
    ],
}
_MEMBER_PATTERNS = {
    "go": rf"{_NAME}(?:[ \t(,]|$)",
    "js": rf"{_MODIFIERS}(?:(?:function|const|type|interface|class) )?\*?{_NAME}[?!]? ?(?:[(<:=,;{{]|$)",
}
_HAS_MEMBERS = re.compile(r"\b(?:struct|interface|class|enum|type|namespace)\b|= ?\{$")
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
    is_private: bool = False  # the language or its customs keep it from the project's users


@lru_cache(maxsize=64)
def find_definitions(path: str, text: str) -> list[Definition]:
    """Return what a source file defines. Outside Python, Go, JavaScript, TypeScript, Rust and Java it is a guess."""
    return [each._replace(is_private=_is_private(path, each)) for each in _find_definitions(path, text)]


def _is_private(path: str, definition: Definition) -> bool:
    name, language = definition.name, detect_language(path)
    if language == "go":
        return not name[0].isupper()
    if language == "java" and "/internal/" in path:
        return True
    is_marked = language == "js" and definition.signature.startswith(("private ", "protected "))
    return definition.is_private or is_marked or (name.startswith("_") and not name.endswith("__"))


def _find_definitions(path: str, text: str) -> list[Definition]:
    language = detect_language(path)
    if language in ("rust", "java"):
        return list(_find_rust_or_java_definitions(path, text, language))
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


def _find_rust_or_java_definitions(path: str, text: str, language: str) -> Iterator[Definition]:
    code = blank_comments(path, text)
    for header in find_headers(blank_comments(path, text, and_strings=True), language):
        above = slice(header.annotations_start, header.start)
        derives = re.findall(r"#\[derive\([^)]*\)\]", code[above])  # which let a test compare and print a value
        is_alias = re.match(r"(?:pub\S* )?type ", code[header.start : header.end])
        end = max(code.find(";", header.end), header.end) if is_alias else header.end
        signature = _join_lines(" ".join([*derives, code[header.start : end]]))[:_MAX_SIGNATURE_LENGTH]
        doc = _read_doc_comment(text[above])
        yield Definition(header.name, header.owner, signature, doc, is_private=header.is_private)


def _read_doc_comment(text: str) -> str:
    """Return the prose of the Javadoc, or of Rust's `///` lines, in what comes before an item."""
    if blocks := re.findall(r"(?s)/\*\*(.*?)\*/", text):
        doc = re.sub(r"(?m)^[ \t]*\*? ?", "", re.sub(r"(?s)<pre>.*?</pre>", "", blocks[-1]))
        return re.sub(r"</?p>", "\n\n", re.sub(r"\{@(?:code|link) #?([^{}]*)\}", r"`\1`", doc)).strip()
    return "\n".join(re.findall(r"(?m)^[ \t]*/// ?(.*)", text)).partition("\n# ")[0].strip()


def _join_lines(signature: str) -> str:
    return re.sub(r"(?<=\() |,? (?=\))", "", " ".join(signature.split())).rstrip(",;:")


def _find_go_or_js_definitions(path: str, text: str, language: str) -> Iterator[Definition]:
    bare_code, code, lines = blank_comments(path, text, and_strings=True), blank_comments(path, text), text.split("\n")
    depth, start, owner, group = 0, 0, "", ""
    for index, line in enumerate(bare_code.split("\n")):
        head, found = line.strip(), None
        continues_header = language == "js" and owner and line.startswith((" ", "\t", ">", "{"))
        if depth == 0 and not continues_header:
            found = next(filter(None, (re.match(pattern, head) for pattern in _TOP_LEVEL_PATTERNS[language])), None)
            opened = _GO_DECLARATION_GROUP.match(head)
            owner, group = "", f"{opened[1]} " if opened else ""
        elif depth == 1 and (owner or group):
            found = re.match(_MEMBER_PATTERNS[language], head)
        if found:
            end = start + _signature_length(bare_code[start : start + _MAX_SIGNATURE_LENGTH], is_go=language == "go")
            signature = _join_lines(code[start:end])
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
        ends_line = letter == "\n" and (is_go or not _continues_on_next_line(before, bare_code[index:]))
        if depth < 0 or (depth == 0 and (letter == ";" or ends_line)):
            return index
        if depth == 0 and letter == "=" and not is_type and before.count("<") <= before.count(">"):
            if bare_code.startswith("=>", index):
                if has_value:
                    return index + 2
            elif not (has_value := bool(not is_go and _FUNCTION_VALUE.match(bare_code, index))):
                return index
    return len(bare_code.partition("\n")[0])


def _continues_on_next_line(before: str, after: str) -> bool:
    """Return whether a line break falls inside a TypeScript header, such as among its type parameters."""
    is_unfinished = before.endswith("=") or before.count("<") > before.count(">") - before.count("=>")
    return is_unfinished or after.lstrip().startswith(("|", "&", "extends ", "implements "))


def _comment_above(lines: list[str], index: int) -> str:
    first = index
    while first and lines[first - 1].lstrip().startswith(("//", "/*", "*")):
        first -= 1
    return "\n".join(re.sub(r"^\s*(?://|/\*\*?|\*(?!/)) ?|\s*\*/$", "", line) for line in lines[first:index]).strip()
