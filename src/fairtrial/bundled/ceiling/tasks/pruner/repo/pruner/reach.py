"""Marks all that the entries need."""

import ast

from .effects import Effects
from .names import Index
from .project import Project, PrunerError, lineage
from .scopes import Ref
from .units import Unit, is_dunder


class Reach:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.index = Index(project)
        self.effects = Effects(self.index)
        self.loaded: set[str] = set()
        self.whole: set[str] = set()
        self.kept: set[Unit] = set()
        self.names: set[tuple[str, str]] = set()
        self.attributes: set[str] = set()
        self.waiting: dict[str, list[Unit]] = {}
        self.queue: list[Unit] = []

    def run(self, keeps: list[str]) -> None:
        for entry in self.project.entries:
            self.load(lineage(entry))
        for keep in keeps:
            module, _, name = keep.partition(":")
            if keep.startswith("."):
                self.mention(keep[1:])
            elif module in self.project:
                self.load(lineage(module))
                self.use(Ref(module, (name,) if name else ()))
            else:
                raise PrunerError(f"no module named {module}")
        while self.queue:
            self.expand(self.queue.pop())

    def keep(self, unit: Unit) -> None:
        if unit not in self.kept:
            self.kept.add(unit)
            self.queue.append(unit)

    def load(self, names: list[str]) -> None:
        for name in names:
            if name in self.loaded or name not in self.project:
                continue
            self.loaded.add(name)
            outline = self.index.outline(name)
            for unit in outline.units:
                if self.pinned(unit) or self.effects.of_unit(unit):
                    self.keep(unit)
            if "__all__" in outline.binders and not outline.listing:
                self.expose(name)

    def pinned(self, unit: Unit) -> bool:
        if unit.alias and unit.uses.loads[0] not in self.project:
            return unit.alias.name == "*" or unit.uses.loads[0] == "__future__"
        return not unit.binds or any(map(is_dunder, unit.binds))

    def use(self, ref: Ref, as_value: bool = True) -> None:
        trail = self.index.follow(ref)
        for unit in trail.units:
            self.keep(unit)
        for module, path in trail.seen:
            if path and module in self.project:
                self.names.add((module, path[0]))
                if path[0] == "__all__":
                    self.expose(module)
        if as_value:
            for module in trail.modules:
                self.expose(module)

    def expose(self, module: str) -> None:
        if module not in self.whole:
            self.whole.add(module)
            for name in self.index.outline(module).binders:
                self.use(Ref(module, (name,)))

    def mention(self, name: str) -> None:
        self.attributes.add(name)
        for method in self.waiting.pop(name, []):
            self.keep(method)

    def expand(self, unit: Unit) -> None:
        self.load(unit.uses.loads)
        for ref in unit.uses.required:
            self.use(ref, as_value=False)
        for ref in unit.uses.refs:
            self.use(ref)
        for name in unit.uses.attributes:
            self.mention(name)
        if isinstance(unit.node, ast.ClassDef):
            self.expand_class(unit)

    def expand_class(self, unit: Unit) -> None:
        _, is_open = self.effects.ancestry(unit)
        for method, name in unit.methods.items():
            if is_open or is_dunder(name) or name in self.attributes or self.effects.of_unit(method):
                self.keep(method)
            else:
                self.waiting.setdefault(name, []).append(method)
