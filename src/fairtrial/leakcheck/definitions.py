"""What a source file defines, with signatures and never bodies."""

import ast
import copy
import re
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.leakcheck.lexing import parse_python


class Definition(NamedTuple):
    name: str
    owner: str  # the class or type of which it is a member
    signature: str
    doc: str = ""
    keywords: tuple[str, ...] = ()  # the arguments that a caller may give by name


_GENERIC_DEFINITION = re.compile(
    r"\b(?:def|class|function|fn|fun|interface|type|struct|enum)\s+([A-Za-z_]\w*)|^([A-Z][A-Z0-9_]+)\s*[:=]",
    re.MULTILINE,
)


def _guess_definitions(text: str) -> Iterator[Definition]:
    return (
        Definition(found[1] or found[2], "", found[0].rstrip(":= ")) for found in _GENERIC_DEFINITION.finditer(text)
    )


def _find_python_definitions(text: str) -> Iterator[Definition]:
    module = parse_python(text)
    return _find_definitions_in_block(module.body, "") if module else _guess_definitions(text)


def _find_definitions_in_block(body: list[ast.stmt], owner: str) -> Iterator[Definition]:
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            keywords = tuple(argument.arg for argument in (*node.args.args, *node.args.kwonlyargs))
            yield Definition(node.name, owner, _format_python_signature(node), ast.get_docstring(node) or "", keywords)
            for part in ast.walk(node) if owner else ():
                if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store):
                    yield from [Definition(part.attr, owner, part.attr)] * (getattr(part.value, "id", "") == "self")
        elif isinstance(node, ast.ClassDef):
            yield Definition(node.name, owner, _format_python_signature(node), ast.get_docstring(node) or "")
            yield from _find_definitions_in_block(node.body, node.name)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield Definition(node.target.id, owner, f"{node.target.id}: {ast.unparse(node.annotation)}")
        elif isinstance(node, ast.Assign):
            yield from (Definition(name.id, owner, name.id) for name in node.targets if isinstance(name, ast.Name))
        elif isinstance(node, ast.If | ast.Try):
            handled = [step for handler in getattr(node, "handlers", ()) for step in handler.body]
            yield from _find_definitions_in_block([*node.body, *handled, *node.orelse], owner)


def _format_python_signature(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> str:
    """With only those decorators that change how it is called."""
    bare = copy.copy(node)
    bare.body = [ast.Pass()]
    bare.decorator_list = [
        decorator
        for decorator in node.decorator_list
        if getattr(decorator, "id", "") in ("property", "classmethod", "staticmethod", "dataclass", "contextmanager")
    ]
    return " ".join(ast.unparse(bare).removesuffix("pass").split()).removesuffix(":")
