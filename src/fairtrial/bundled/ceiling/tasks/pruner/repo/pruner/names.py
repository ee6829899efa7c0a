"""Follows names across modules."""

from .project import Project
from .scopes import Ref
from .units import Outline, Unit


class Trail:
    """All that a reference may pass through and end at."""

    def __init__(self) -> None:
        self.seen: set[Ref] = set()
        self.units: list[Unit] = []
        self.modules: list[str] = []
        self.values: list[Unit | None] = []  # None for an attribute of a value
        self.outside: list[str] = []


class Index:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._outlines: dict[str, Outline] = {}

    def outline(self, name: str) -> Outline:
        if name not in self._outlines:
            self._outlines[name] = Outline(self.project.module(name), name in self.project.entries)
        return self._outlines[name]

    def offers(self, module: str, name: str, via: tuple[str, ...] = ()) -> bool:
        """Whether `from module import *` may bind `name`."""
        if module not in self.project or module in via or not self.outline(module).exports(name):
            return False
        outline = self.outline(module)
        if name in outline.binders or f"{module}.{name}" in self.project or "__all__" in outline.binders:
            return True
        return any(self.offers(origin, name, (*via, module)) for _, origin in outline.stars)

    def follow(self, ref: Ref) -> Trail:
        trail = Trail()
        self._walk(ref, trail)
        return trail

    def _walk(self, ref: Ref, trail: Trail) -> None:
        if ref in trail.seen:
            return
        trail.seen.add(ref)
        if ref.module not in self.project:
            trail.outside.append(".".join([ref.module, *ref.path]))
            return
        if not ref.path:
            trail.modules.append(ref.module)
            return
        name, *rest = ref.path
        outline = self.outline(ref.module)
        onward: list[Ref] = []
        for unit in outline.binders.get(name, []):
            trail.units.append(unit)
            for target in unit.binds[name]:
                if target:
                    onward.append(target.then(rest))
                else:
                    trail.values.append(None if rest else unit)
        for unit, origin in outline.stars:
            if self.offers(origin, name):
                trail.units.append(unit)
                onward.append(Ref(origin, ref.path))
        if (child := f"{ref.module}.{name}") in self.project:
            onward.append(Ref(child, tuple(rest)))
        if not onward and name not in outline.binders:
            trail.outside.append(".".join(["builtins", *ref.path]))
        for target in onward:
            self._walk(target, trail)
