"""Splits a module into the pieces that stay or go as one."""

import ast

from .project import Module
from .scopes import Bindings, Function, Import, Scope, Uses, imported


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class Unit:
    """A top-level statement, one name of an import, or a method."""

    def __init__(
        self, module: Module, node: ast.AST, alias: ast.alias | None = None, outer: Scope | None = None
    ) -> None:
        self.module = module
        self.node = node
        self.alias = alias
        self.uses = Uses(module, [outer] if outer else [])
        self.methods: dict[Unit, str] = {}
        self.binds: Bindings = {}
        if alias and isinstance(node, Import):
            name, target = imported(module, node, alias)
            self.binds[name] = [target]
            self.uses.alias(node, alias)
            return
        self.binds = Scope(module, [node]).names
        if isinstance(node, ast.ClassDef):
            scope = Scope(module, node.body, is_class=True)
            functions = [item for item in node.body if isinstance(item, Function)]
            self.methods = {Unit(module, item, outer=scope): item.name for item in functions}
            self.uses.visit_ClassDef(node, without=functions)
        else:
            self.uses.visit(node)


class Outline:
    def __init__(self, module: Module, is_entry: bool) -> None:
        self.module = module
        self.is_entry = is_entry
        self.units: list[Unit] = []
        self.guards: list[ast.If] = []
        self.split(module.tree.body)
        self.binders: dict[str, list[Unit]] = {}
        for unit in self.units:
            for name in unit.binds:
                self.binders.setdefault(name, []).append(unit)
        self.stars = [(unit, ref.module) for unit in self.binders.pop("*", []) for ref in unit.binds["*"] if ref]
        self.listing = self.literal_all()

    def split(self, body: list[ast.stmt]) -> None:
        for node in body:
            if isinstance(node, Import):
                self.units += [Unit(self.module, node, alias) for alias in node.names]
            elif isinstance(node, ast.If) and self.never_true(node):
                self.guards.append(node)
                self.units.append(Unit(self.module, node.test))
                self.split(node.orelse)
            else:
                self.units.append(Unit(self.module, node))

    def never_true(self, node: ast.If) -> bool:
        if node.orelse and node.orelse[0].col_offset == node.col_offset:
            return False
        test = ast.unparse(node.test)
        if test in ("__name__ == '__main__'", "'__main__' == __name__"):
            return not self.is_entry
        return test in ("TYPE_CHECKING", "typing.TYPE_CHECKING")

    def literal_all(self) -> ast.List | ast.Tuple | None:
        match [unit.node for unit in self.binders.get("__all__", [])]:
            case [ast.Assign(value=ast.List() | ast.Tuple() as value) | ast.AnnAssign(value=ast.List() as value)]:
                read = any(ref.path[:1] == ("__all__",) for unit in self.units for ref in unit.uses.refs)
                if not read and all(isinstance(item, ast.Constant) for item in value.elts):
                    return value
        return None

    def listed(self) -> list[str]:
        return list(ast.literal_eval(self.listing)) if self.listing else []

    def exports(self, name: str) -> bool:
        """Whether `import *` would take `name`, if the module has it."""
        if self.listing:
            return name in self.listed()
        return "__all__" in self.binders or not name.startswith("_")
