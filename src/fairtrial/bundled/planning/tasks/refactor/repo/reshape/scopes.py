"""Which variable each name in a module refers to."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Scope:
    def __init__(self, node: ast.AST, parent: "Scope | None") -> None:
        self.node, self.parent = node, parent
        self.bound: set[str] = set()
        self.declared: dict[str, ast.Global | ast.Nonlocal] = {}

    def chain(self) -> Iterator["Scope"]:
        yield self
        if self.parent:
            yield from self.parent.chain()

    def owner(self, name: str) -> "Scope":
        """The scope that holds the variable. Builtins count as the module's."""
        *inner, module = self.chain()
        for scope in inner:
            if scope is self or not isinstance(scope.node, ast.ClassDef):
                if isinstance(scope.declared.get(name), ast.Global):
                    break
                if name in scope.bound and name not in scope.declared:
                    return scope
        return module


class Mention(NamedTuple):
    name: str
    node: ast.AST
    scope: Scope
    binds: bool

    @property
    def owner(self) -> Scope:
        return self.scope.owner(self.name)


def outer_parts(node: ast.AST) -> list[ast.expr]:
    """The parts of a definition or comprehension that belong to the scope around it."""
    if isinstance(node, Comprehension):
        return [node.generators[0].iter]
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)]
    assert isinstance(node, Function | ast.Lambda)
    parts = [*node.args.defaults, *node.args.kw_defaults]
    if isinstance(node, Function):
        parts = [*node.decorator_list, *parts, *(arg.annotation for arg in parameters(node)), node.returns]
    return [part for part in parts if part]


def parameters(node: Function | ast.Lambda) -> list[ast.arg]:
    args = node.args
    return [arg for arg in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if arg]


class Names:
    def __init__(self, tree: ast.Module) -> None:
        self.module = Scope(tree, None)
        self.scopes: dict[ast.AST, Scope] = {tree: self.module}
        self.mentions: list[Mention] = []
        self._visit(tree, self.module)

    def is_dynamic(self, scope: Scope) -> bool:
        for node in ast.walk(scope.node):
            match node:
                case ast.Call(ast.Name("locals" | "eval" | "exec")) | ast.Call(ast.Name("vars"), []):
                    return True
        return False

    def _add(self, name: str, node: ast.AST, scope: Scope, binds: bool = True) -> None:
        self.mentions.append(Mention(name, node, scope, binds))
        if binds:
            scope.bound.add(name)

    def _visit(self, node: ast.AST, scope: Scope) -> None:
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Name(name, context):
                self._add(name, node, scope, not isinstance(context, ast.Load))
                return
            case ast.arg(name):
                self._add(name, node, scope)
                return
            case ast.alias(name, alias):
                self._add(alias or name.partition(".")[0], node, scope)
                return
            case ast.Global(names) | ast.Nonlocal(names):
                scope.declared.update(dict.fromkeys(names, node))
            case ast.NamedExpr(target):
                next(s for s in scope.chain() if not isinstance(s.node, Comprehension)).bound.add(target.id)
                self.mentions.append(Mention(target.id, target, scope, True))
                children = [node.value]
            case ast.MatchMapping(rest=str(name)):
                self._add(name, node, scope)
            case _ if isinstance(label := getattr(node, "name", None), str):
                self._add(label, node, scope)
        if isinstance(node, Function | ast.Lambda | ast.ClassDef | Comprehension):
            outer = outer_parts(node)
            for part in outer:
                self._visit(part, scope)
            scope = self.scopes[node] = Scope(node, scope)
            if isinstance(node, Comprehension):
                first = node.generators[0]
                children = [first.target, *first.ifs, *(child for child in children if child is not first)]
            else:
                children = [*node.body] if isinstance(node.body, list) else [node.body]
                children += [] if isinstance(node, ast.ClassDef) else parameters(node)
        for child in children:
            self._visit(child, scope)
