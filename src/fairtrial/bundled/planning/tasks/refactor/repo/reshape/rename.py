"""Renames a local variable."""

import ast

from . import frozen
from .errors import Refused
from .scopes import Function, Names, Scope
from .source import Edit, Source


def dotted(scope: Scope) -> str:
    return ".".join(getattr(link.node, "name", "?") for link in reversed(list(scope.chain())[:-1]))


def rename(source: Source, function: str, old: str, new: str) -> list[Edit]:
    names = Names(source.tree)
    found = [scope for node, scope in names.scopes.items() if isinstance(node, Function) and dotted(scope) == function]
    if len(found) != 1:
        raise Refused(f"{len(found)} functions are called {function}")
    scope = found[0]
    if names.is_dynamic(scope):
        raise Refused(f"{function} reaches its variables by name")
    within = [mention for mention in names.mentions if scope in mention.scope.chain()]
    if any(mention.name == new or old in mention.scope.declared or new in mention.scope.declared for mention in within):
        raise Refused(f"{new} is in use, or {old} is declared global or nonlocal")
    quoted = {part for node in ast.walk(scope.node) if isinstance(node, ast.JoinedStr) for part in ast.walk(node)}
    edits = []
    for mention in within:
        if mention.name == old and mention.owner is scope:
            if not isinstance(mention.node, ast.Name) or mention.node in quoted:
                raise Refused(f"{old} is not a plain variable, or is used in an f-string")
            edits.append(Edit(*source.span(mention.node), new))
    if not edits:
        raise Refused(f"{function} has no variable {old}")
    frozen.check(source, edits)
    return edits
