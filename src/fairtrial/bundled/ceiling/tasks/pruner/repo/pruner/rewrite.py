"""Cuts what was not marked out of a module's text."""

import ast
from itertools import accumulate

from .project import Module
from .reach import Reach
from .scopes import Function, Import


class Editor:
    def __init__(self, module: Module, reach: Reach) -> None:
        self.text = module.text.encode()
        self.starts = [0, *accumulate(map(len, self.text.splitlines(keepends=True)))]
        self.edits: list[tuple[int, int, bytes]] = []
        self.outline = reach.index.outline(module.name)
        units = [each for unit in self.outline.units for each in [unit, *unit.methods]]
        self.kept = {each for unit in units if unit in reach.kept for each in (unit.node, unit.alias)}

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        first = (getattr(node, "decorator_list", None) or [node])[0]
        start = self.starts[first.lineno - 1] + first.col_offset
        if first is not node:
            start = self.text.rindex(b"@", 0, start)
        return start, self.starts[node.end_lineno - 1] + node.end_col_offset

    def replace(self, node: ast.stmt | ast.expr, head: str, tail: str = "", newline: str = "\n") -> None:
        start, end = self.span(node)
        breaks = len(self.text[start:end].splitlines()) - 1
        self.edits.append((start, end, (head + newline * breaks + tail).encode()))

    def remove(self, node: ast.stmt, leave_statement: bool) -> None:
        start, end = self.span(node)
        before = self.text[self.starts[node.lineno - 1] : start]
        if before.strip() or self.text[end:].lstrip(b" \t").startswith(b";"):
            self.replace(node, "(", ")")
        else:
            self.replace(node, "pass" if leave_statement else "")

    def block(self, body: list[ast.stmt], may_be_empty: bool = False) -> None:
        stays = [node in self.kept or node in self.outline.guards for node in body]
        for node, staying in zip(body, stays, strict=True):
            if not staying:
                self.remove(node, node is body[0] and not may_be_empty and not any(stays))
            elif isinstance(node, ast.If) and node in self.outline.guards:
                self.block(node.body)
                self.block(node.orelse)
            elif isinstance(node, ast.ClassDef):
                self.kept.update(item for item in node.body if not isinstance(item, Function))
                self.block(node.body)
            elif isinstance(node, Import) and not self.kept.issuperset(node.names):
                head = "import "
                if isinstance(node, ast.ImportFrom):
                    head = f"from {'.' * node.level}{node.module or ''} import "
                names = ", ".join(ast.unparse(alias) for alias in node.names if alias in self.kept)
                self.replace(node, head, names, newline="\\\n")

    def result(self) -> str:
        text = self.text
        for start, end, new in sorted(self.edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text.decode()


def rewrite(module: Module, reach: Reach) -> bytes:
    editor = Editor(module, reach)
    editor.block(module.tree.body, may_be_empty=True)
    outline = editor.outline
    names = [name for name in outline.listed() if (module.name, name) in reach.names]
    if outline.listing and module.name not in reach.whole and names != outline.listed():
        editor.replace(outline.listing, repr(names)[:-1], "]")
    return editor.result().encode(module.encoding)
