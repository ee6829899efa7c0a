"""Decides what has to run even though nothing refers to it."""

import ast
import builtins
import sys
from collections.abc import Iterable

from .names import Index, Trail
from .project import Module
from .scopes import Function, Import, Ref, dotted
from .units import Unit

HARMLESS = {
    *("builtins.classmethod", "builtins.frozenset", "builtins.object", "builtins.property", "builtins.staticmethod"),
    *("functools.cache", "functools.cached_property", "functools.lru_cache", "functools.total_ordering"),
    *("contextlib.contextmanager", "dataclasses.dataclass", "dataclasses.field", "re.compile", "typing.TypeVar"),
}
PLAIN_BASES = {"builtins.object", "abc.ABC", "typing.Generic"} | {
    f"builtins.{name}" for name, value in vars(builtins).items() if BaseException in getattr(value, "__mro__", ())
}


class Effects:
    def __init__(self, index: Index) -> None:
        self.index = index
        self._modules: dict[str, bool] = {}

    def lookup(self, module: Module, node: ast.expr) -> Trail:
        chain = dotted(node)
        return self.index.follow(Ref(module.name, chain) if chain else Ref("<expression>"))

    def harmless(self, module: Module, node: ast.expr) -> bool:
        trail = self.lookup(module, node)
        return not trail.values and bool(trail.outside) and HARMLESS.issuperset(trail.outside)

    def decorates(self, module: Module, node: Function | ast.ClassDef) -> bool:
        """Whether any decorator has an effect."""
        for each in node.decorator_list:
            if dotted(each) in [(node.name, "setter"), (node.name, "deleter")]:
                continue
            if self.of_any(module, [each]) if isinstance(each, ast.Call) else not self.harmless(module, each):
                return True
        return False

    def ancestry(self, unit: Unit) -> tuple[list[Unit], bool]:
        """A class with the application's classes above it, and whether it is open."""
        family, is_open = [unit], False
        for member in family:
            node = member.node
            assert isinstance(node, ast.ClassDef)
            is_open |= bool(node.keywords) or self.decorates(member.module, node)
            for base in node.bases:
                trail = self.lookup(member.module, base.value if isinstance(base, ast.Subscript) else base)
                is_open |= not PLAIN_BASES.issuperset(trail.outside)
                for value in trail.values:
                    if value is None or not isinstance(value.node, ast.ClassDef):
                        is_open = True
                    elif value not in family:
                        family.append(value)
        return family, is_open

    def of_any(self, module: Module, nodes: Iterable[ast.AST | None]) -> bool:
        return any(self.of_code(module, node) for node in nodes if node)

    def of_code(self, module: Module, node: ast.AST) -> bool:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return self.decorates(module, node) or self.of_any(module, [node.args, node.returns])
            case ast.Lambda():
                return self.of_code(module, node.args)
            case ast.Call() if not self.harmless(module, node.func):
                return True
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()) | ast.Tuple(ctx=ast.Store()):
                return True
            case ast.List(ctx=ast.Store()) | ast.Starred() | ast.comprehension() | ast.NamedExpr():
                return True
            case ast.stmt() if not isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr | ast.Pass):
                return True
        return self.of_any(module, ast.iter_child_nodes(node))

    def of_unit(self, unit: Unit) -> bool:
        node = unit.node
        if isinstance(node, Import):
            loads = unit.uses.loads
            if loads[0] not in self.index.project:
                return loads[0] not in sys.stdlib_module_names
            if isinstance(node, ast.ImportFrom) and unit.alias is not node.names[0]:
                loads = loads[-1:]
            return any(self.of_module(name) for name in loads)
        if isinstance(node, ast.ClassDef):
            family, is_open = self.ancestry(unit)
            hooked = any("__init_subclass__" in base.methods.values() for base in family[1:])
            return is_open or hooked or self.of_any(unit.module, [*node.bases, *node.body])
        return self.of_code(unit.module, node)

    def of_module(self, name: str) -> bool:
        if name not in self.index.project:
            return False
        if name not in self._modules:
            self._modules[name] = False
            self._modules[name] = any(self.of_unit(unit) for unit in self.index.outline(name).units)
        return self._modules[name]
