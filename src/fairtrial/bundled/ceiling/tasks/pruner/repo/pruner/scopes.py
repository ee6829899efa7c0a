"""Works out what a piece of code binds and what it uses."""

import ast
import re
from collections.abc import Iterable
from typing import NamedTuple

from .project import Module, lineage

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom


class Ref(NamedTuple):
    """A chain of attributes that starts at a module."""

    module: str
    path: tuple[str, ...] = ()

    def then(self, rest: Iterable[str]) -> "Ref":
        return Ref(self.module, (*self.path, *rest))


Bindings = dict[str, list[Ref | None]]  # None stands for anything but an import


def dotted(node: ast.AST) -> tuple[str, ...]:
    """The parts of `a.b.c`, or nothing for any other expression."""
    if isinstance(node, ast.Attribute) and (head := dotted(node.value)):
        return (*head, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def imported(module: Module, node: Import, alias: ast.alias) -> tuple[str, Ref]:
    if isinstance(node, ast.ImportFrom):
        return alias.asname or alias.name, Ref(module.origin(node), (alias.name,))
    top = alias.name.partition(".")[0]
    return (alias.asname, Ref(alias.name)) if alias.asname else (top, Ref(top))


def parameters(args: ast.arguments) -> list[ast.arg]:
    return [*args.posonlyargs, *args.args, *filter(None, [args.vararg, args.kwarg])]


class Scope:
    def __init__(self, module: Module, body: Iterable[ast.AST], is_class: bool = False) -> None:
        self.is_class = is_class
        self.names: Bindings = {}
        self.globals: set[str] = set()
        nonlocals: list[str] = []
        todo = list(body)
        while todo:
            match node := todo.pop():
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    self.bind(node.name)
                    continue
                case ast.Lambda():
                    continue
                case ast.comprehension():
                    todo += node.ifs
                    continue
                case ast.Import() | ast.ImportFrom():
                    for alias in node.names:
                        self.bind(*imported(module, node, alias))
                case ast.Global():
                    self.globals.update(node.names)
                case ast.Nonlocal():
                    nonlocals += node.names
                case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
                    self.bind(name)
                case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() if node.name:
                    self.bind(node.name)
                case ast.MatchMapping() if node.rest:
                    self.bind(node.rest)
            todo += ast.iter_child_nodes(node)
        for name in nonlocals:
            self.names.pop(name, None)

    def bind(self, name: str, target: Ref | None = None) -> None:
        self.names.setdefault(name, []).append(target)


class Uses(ast.NodeVisitor):
    def __init__(self, module: Module, scopes: Iterable[Scope] = ()) -> None:
        self.module = module
        self.scopes = list(scopes)
        self.refs: list[Ref] = []
        self.required: list[Ref] = []  # imported by name, so they have to exist
        self.loads: list[str] = []
        self.attributes: set[str] = set()

    def scan(self, nodes: Iterable[ast.AST | None], scope: Scope | None = None) -> None:
        outer = self.scopes
        self.scopes = [*outer, scope] if scope else outer
        for node in filter(None, nodes):
            self.visit(node)
        self.scopes = outer

    def mention(self, name: str) -> None:
        self.attributes.add(name)
        if mangled := re.fullmatch(r"_[^_]\w*?(__\w+)", name):
            self.attributes.add(mangled[1])

    def refer(self, name: str, *rest: str) -> None:
        for depth, scope in enumerate(reversed(self.scopes)):
            if scope.is_class and depth:
                continue
            if name in scope.globals:
                break
            if name in scope.names:
                self.refs += [target.then(rest) for target in scope.names[name] if target]
                if scope.is_class:
                    self.mention(name)
                return
        self.refs.append(Ref(self.module.name, (name, *rest)))

    def annotations(self, nodes: Iterable[ast.expr | None]) -> None:
        if not self.module.lazy_annotations:
            self.scan(nodes)

    def alias(self, node: Import, alias: ast.alias) -> None:
        target = imported(self.module, node, alias)[1]
        self.loads += lineage(alias.name if isinstance(node, ast.Import) else target.module)
        if target.path and alias.name != "*":
            self.loads.append(f"{target.module}.{alias.name}")
            self.required.append(target)
        if self.scopes and self.scopes[-1].is_class:
            self.refs.append(target)

    def visit_Import(self, node: Import) -> None:
        for alias in node.names:
            self.alias(node, alias)

    visit_ImportFrom = visit_Import

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Store):
            self.refer(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if chain := dotted(node):
            self.refer(*chain)
        else:
            self.visit(node.value)
        for name in chain[1:] or [node.attr]:
            self.mention(name)

    def visit_Call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr" | "delattr"), [_, ast.Constant(str(name)), *_]):
                self.mention(name)
        self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.refer(node.target.id)
        self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.scan([node.target, node.value])
        if not self.scopes or self.scopes[-1].is_class:
            self.annotations([node.annotation])

    def visit_FunctionDef(self, node: Function) -> None:
        args = parameters(node.args)
        self.scan([*node.decorator_list, *node.args.defaults, *node.args.kw_defaults])
        self.annotations([node.returns, *(arg.annotation for arg in [*args, *node.args.kwonlyargs])])
        self.scan(node.body, Scope(self.module, [*args, *node.body]))

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self.scan([*node.args.defaults, *node.args.kw_defaults])
        self.scan([node.body], Scope(self.module, [*parameters(node.args), node.body]))

    def visit_ClassDef(self, node: ast.ClassDef, without: Iterable[ast.AST] = ()) -> None:
        self.scan([*node.decorator_list, *node.bases, *node.keywords])
        self.scan([item for item in node.body if item not in without], Scope(self.module, node.body, is_class=True))

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        first = node.generators[0]
        self.visit(first.iter)
        inner = [child for child in ast.iter_child_nodes(node) if child is not first]
        self.scan([first.target, *first.ifs, *inner], Scope(self.module, [each.target for each in node.generators]))

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp
