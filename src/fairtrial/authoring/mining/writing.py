"""Writes a task's folder."""

import json
import os
import re
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any

import tomlkit

from fairtrial.authoring.mining.defaults import Defaults
from fairtrial.authoring.mining.history import Commit
from fairtrial.authoring.mining.layers import Layers
from fairtrial.authoring.mining.split import Change, is_test
from fairtrial.authoring.mining.toolchains.recipe import HELPER, Recipe, helper
from fairtrial.core import limits
from fairtrial.core.files import read_untrusted, remove
from fairtrial.core.scratch import scratch
from fairtrial.trees import tree as trees
from fairtrial.trees.build import build, lay_over
from fairtrial.trees.git import git, make_repository

_PROGRAM = Path(__file__).with_name("suite_program.py")
_ORIGIN = re.compile(rb"# Mined from commit ([0-9a-f]+) of (\d{4}-\d\d-\d\dT[\d:]{8}(?:Z|[+-]\d\d:\d\d))\.")


@dataclass(frozen=True)
class Draft:
    folder: Path
    repository: Path
    commit: Commit
    change: Change
    recipe: Recipe
    defaults: Defaults

    @property
    def hidden(self) -> trees.Tree:
        return {path: self.change.after[path] for path in sorted(self.recipe.hidden)}

    @property
    def solved(self) -> trees.Tree:
        """The parent with all of the commit but its tests."""
        change = self.change
        return trees.apply(change.before, {p: change.after.get(p) for p in change.touched if not is_test(p)})

    def begin(self, instruction: str) -> None:
        remove(self.folder)
        program = trees.Entry("file", self.change.blobs.put(_PROGRAM.read_bytes()))
        build({**self.hidden, HELPER: program}, self.folder / "tests", self.change.blobs)
        (self.folder / "instruction.md").write_text(instruction, "utf-8")
        (self.folder / "references").mkdir()
        self.write_reference("careful", self.solved)
        self.write_keys(None)

    def write_reference(self, name: str, tree: trees.Tree | None) -> None:
        path = self.folder / "references" / f"{name}.patch"
        path.unlink(missing_ok=True)
        if tree is not None:
            path.write_bytes(self._patch(tree))

    def write_keys(self, layers: Layers | None) -> None:
        keys: dict[str, Any] = {"programs": list(self.recipe.needs)} if self.recipe.needs else {}
        suite = {"command": self._command(), "overlay": True, "timeout": "5m"}
        keys = self.defaults.over(keys | self.recipe.keys | {"suite": suite})
        if layers:
            if layers.ignored:
                keys["suite"]["ignore"] = [*keys["suite"].get("ignore", ()), *layers.patterns(layers.ignored)]
            groups = {"primary": layers.primary, "base": layers.base}
            keys["layers"] = {name: layers.patterns(tests) for name, tests in groups.items() if tests}
        repo = tomlkit.inline_table()
        repo.update(git=os.path.relpath(self.repository, self.folder), commit=self.commit.parents[0])
        head = f"# Mined from commit {self.commit.hash} of {self.commit.date}.\n# {self.recipe.scope}\n"
        (self.folder / "task.toml").write_text(head + tomlkit.dumps({"repo": repo, **_readable(keys)}), "utf-8")

    def _command(self) -> str:
        deleted = [
            f"./{escape(path)}" for path in self.change.touched if is_test(path) and path not in self.change.after
        ]
        patterns = [*self.recipe.clear, *deleted]
        return f"{helper('clear', *patterns)} || exit\n" * bool(patterns) + self.recipe.command + "\n"

    def _patch(self, tree: trees.Tree) -> bytes:
        paths = trees.changed_files(self.change.before, tree)
        old, new = ({path: side[path] for path in paths if path in side} for side in (self.change.before, tree))
        with scratch() as work:
            folder = build(old, work / "tree", self.change.blobs)
            make_repository(folder)
            lay_over(trees.difference(old, new), folder, self.change.blobs)
            git(folder, "add", "--all", "--force", ours=True)
            return git(folder, "diff", "--cached", "--binary", "--no-renames", ours=True)


def origin_of(folder: Path) -> tuple[str, str]:
    """The commit and the date that a task's task.toml gives, or nothing if it does not."""
    found = _ORIGIN.search(read_untrusted(folder / "task.toml", limits.CONFIG_BYTES) or b"")
    return (found[1].decode(), found[2].decode()) if found else ("", "")


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _readable(inner) for key, inner in value.items()}
    if isinstance(value, list) and len(json.dumps(value)) > 100:
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(True)
    if isinstance(value, str) and value.endswith("\n") and value.replace("\n", "").isprintable() and "'''" not in value:
        return tomlkit.value(f"'''\n{value}'''")
    return value
