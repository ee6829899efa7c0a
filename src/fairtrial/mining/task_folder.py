"""Writes a mined task's folder: its instruction, hidden tests, references, and task.toml with the tests' layers.

Its `repo` is the parent commit, by a relative path to the repository. Tests that are skipped, flaky, share an ID or
fail with the fix go in `suite.ignore`. The hidden tests and the runner's settings replace the agent's before grading,
so an agent may edit the visible tests.
"""

import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from glob import escape
from pathlib import Path
from typing import Any

import tomlkit

from fairtrial.config.inputs import parse_toml, read_limited_file
from fairtrial.config.schema import TaskFile, check_env
from fairtrial.core import limits
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput
from fairtrial.core.files import read_untrusted_file, remove_folder
from fairtrial.core.globs import escape_wildcards
from fairtrial.core.text import decode_text_file, escape_unprintable, shorten_to_line
from fairtrial.grading.results import PASSED
from fairtrial.mining.change import CommitChange, is_test_path
from fairtrial.mining.history import Commit
from fairtrial.mining.toolchains.recipe import HELPERS_FOLDER, SUITE_PROGRAM_NAME, SuiteRecipe, format_suite_step
from fairtrial.model.experiment import TaskOrigin
from fairtrial.trees.checkout import checkout_tree, write_changes
from fairtrial.trees.git import init_repository, run_git
from fairtrial.trees.tree import Tree, TreeEntry, changed_files, diff_trees

StatusByTest = Mapping[str, str]  # test ID -> status
_SUITE_PROGRAM_SOURCE = Path(__file__).with_name("suite_program.py")
_ORIGIN_COMMENT = re.compile(rb"# Mined from commit ([0-9a-f]+) of (\d{4}-\d\d-\d\dT[\d:]{8}(?:Z|[+-]\d\d:\d\d))\.")


@dataclass(frozen=True)
class MinedLayers:
    """A mined task's test IDs by layer: fixed by the commit (primary), passing already (base), or ignored."""

    primary: frozenset[str]
    base: frozenset[str]
    ignored: frozenset[str]

    def build_patterns(self, tests: Collection[str]) -> list[str]:
        """Return a short list of wildcard patterns that match these test IDs and none of the task's others."""
        others = (self.primary | self.base | self.ignored).difference(tests)
        taken = {prefix for test in others for prefix in _list_id_prefixes(test)}
        shared = Counter(prefix for test in tests for prefix in _list_id_prefixes(test))
        found = set()
        for test in tests:
            prefix = next((p for p in _list_id_prefixes(test) if p not in taken and shared[p] > 1), None)
            found.add(escape_wildcards(prefix) + "*" if prefix else escape_wildcards(test))
        return sorted(found)


def assign_tests_to_layers(
    fixed: Sequence[StatusByTest], unfixed: Sequence[StatusByTest], old: Collection[str], flaky: Collection[str]
) -> MinedLayers:
    """Sort tests into primary, base and ignored layers from the suite's runs with and without the fix.

    `old` are the tests that passed in the parent's own test files. They count as base if the new test file does not
    even load without the fix.
    """
    primary, base = set[str](), set[str]()
    for test in fixed[0].keys() - set(flaky):
        passes = {run.get(test) == PASSED for run in unfixed}
        if all(run.get(test) == PASSED for run in fixed) and len(passes) == 1:
            never_ran = all(test not in run for run in unfixed)
            if passes == {True} or (never_ran and test in old):
                base.add(test)
            else:
                primary.add(test)
    seen = {test for run in fixed for test in run}
    return MinedLayers(frozenset(primary), frozenset(base), frozenset(seen - primary - base))


def find_flaky_tests(runs: Sequence[StatusByTest]) -> set[str]:
    """Return the tests that passed in some of these runs and not in others."""
    return {test for run in runs for test in run if len({other.get(test) == PASSED for other in runs}) > 1}


def _list_id_prefixes(test: str) -> Iterator[str]:
    start = test.find("::")
    return (test[: match.end()] for match in re.finditer(r"::|\[|/| > ", test) if match.start() >= start)


@dataclass(frozen=True)
class MinedTaskDefaults:
    """The task.toml keys from --task-defaults, which override those that `mine` detects."""

    keys: dict[str, Any] = field(default_factory=dict)

    @property
    def has_image(self) -> bool:
        """Whether the defaults name a container image or a Dockerfile."""
        return "image" in self.keys or "dockerfile" in self.keys

    def merge_over(self, detected: dict[str, Any]) -> dict[str, Any]:
        """Return the detected task.toml keys with these defaults applied. Tables and `programs` are merged."""
        keys = dict(detected)
        if "setup" in self.keys:
            keys.pop("setup_files", None)
        for name, value in self.keys.items():
            if name == "programs":
                keys[name] = sorted({*keys.get(name, ()), *([value] if isinstance(value, str) else value)})
            elif isinstance(value, dict):
                keys[name] = keys.get(name, {}) | value
            else:
                keys[name] = value
        return keys


def read_task_defaults(path: Path | None, out: Path) -> MinedTaskDefaults:
    """Read and check the --task-defaults file, if there is one, for tasks that will be written in `out`."""
    if path is None:
        return MinedTaskDefaults()
    data = read_limited_file(path, str(path), limits.CONFIG_BYTES)
    file = parse_toml(data, str(path), TaskFile)
    check_env(file.env, f"{path}: env", allow_operator=False)
    given = {*file.explicit_values(), *(f"suite.{key}" for key in file.suite.explicit_values())}
    if "suite.command" in given:
        raise BadInput(f"{path}: give suite.command as --test-command instead.")
    if computed := given & {"repo", "layers", "references", "origin", "suite.overlay", "suite.start_fails"}:
        raise BadInput(f"{path}: mine works out '{min(computed)}' for each task. Remove it.")
    keys = tomllib.loads(decode_text_file(data, str(path)))
    if file.suite.ignore:
        keys["suite"]["ignore"] = file.suite.ignore
    if file.dockerfile:  # relative to this file, but task.toml needs it relative to the task's folder
        keys["dockerfile"] = os.path.relpath(path.resolve().parent / os.path.expanduser(file.dockerfile), out / "task")
    return MinedTaskDefaults(keys)


@dataclass(frozen=True)
class TaskDraft:
    """Writes the folder of a task that is being mined, for one commit and one way of running its tests."""

    folder: Path
    repository: Path
    commit: Commit
    change: CommitChange
    recipe: SuiteRecipe
    defaults: MinedTaskDefaults
    origin: TaskOrigin

    @property
    def hidden_tests(self) -> Tree:
        """The commit's files that make up the task's hidden suite."""
        return {path: self.change.after[path] for path in sorted(self.recipe.hidden_files)}

    def create_folder(self, instruction: str) -> None:
        """Write the task's folder afresh: hidden tests, instruction, the real fix as a reference, and task.toml."""
        remove_folder(self.folder)
        blobs, helpers = self.change.blobs, {SUITE_PROGRAM_NAME: _SUITE_PROGRAM_SOURCE.read_bytes()}
        helpers |= self.recipe.extra_files
        extra = {f"{HELPERS_FOLDER}/{name}": TreeEntry("file", blobs.put(data)) for name, data in helpers.items()}
        checkout_tree({**self.hidden_tests, **extra}, self.folder / "tests", blobs)
        (self.folder / "instruction.md").write_text(instruction, "utf-8")
        (self.folder / "references").mkdir()
        self.write_reference("careful", self.change.after)  # with its tests, which a check may ask for
        self.write_task_toml(None)

    def write_reference(self, name: str, tree: Tree | None) -> None:
        """Write `tree` as the reference solution references/NAME.patch, or delete that file if `tree` is None."""
        path = self.folder / "references" / f"{name}.patch"
        path.unlink(missing_ok=True)
        if tree is not None:
            path.write_bytes(self._make_patch(tree))

    def write_task_toml(
        self, layers: MinedLayers | None, checks: Mapping[str, Any] | None = None, comments: Sequence[str] = ()
    ) -> None:
        """Write the task's task.toml, with the test layers and the checks if they are known yet."""
        keys: dict[str, Any] = {"programs": list(self.recipe.programs)} if self.recipe.programs else {}
        suite = {"command": self._build_suite_command(), "overlay": True, "timeout": "5m"}
        keys |= self.recipe.task_keys | {"suite": suite} | ({"checks": dict(checks)} if checks else {})
        keys = self.defaults.merge_over(keys) | {"origin": self.origin.to_json()}
        if layers:
            if layers.ignored:
                keys["suite"]["ignore"] = [*keys["suite"].get("ignore", ()), *layers.build_patterns(layers.ignored)]
            groups = {"primary": layers.primary, "base": layers.base}
            keys["layers"] = {name: layers.build_patterns(tests) for name, tests in groups.items() if tests}
        repo = tomlkit.inline_table()
        repo.update(git=os.path.relpath(self.repository, self.folder), commit=self.commit.parents[0])
        head = f"# Mined from commit {self.commit.hash} of {self.commit.date}.\n# {self.recipe.scope_note}\n"
        head += "".join(f"# {shorten_to_line(escape_unprintable(line), 500)}\n" for line in comments)
        (self.folder / "task.toml").write_text(head + tomlkit.dumps({"repo": repo, **_format_for_toml(keys)}), "utf-8")

    def _build_suite_command(self) -> str:
        deleted = [path for path in self.change.touched if is_test_path(path) and path not in self.change.after]
        if patterns := [*self.recipe.remove_patterns, *(f"./{escape(path)}" for path in deleted)]:
            return f"{format_suite_step('clear', *patterns)} || exit\n{self.recipe.command}\n"
        return f"{self.recipe.command}\n"

    def _make_patch(self, tree: Tree) -> bytes:
        paths = changed_files(self.change.before, tree)
        old, new = ({path: side[path] for path in paths if path in side} for side in (self.change.before, tree))
        with scratch_folder() as work:
            folder = checkout_tree(old, work / "tree", self.change.blobs)
            init_repository(folder)
            write_changes(diff_trees(old, new), folder, self.change.blobs)
            run_git(folder, "add", "--all", "--force", ours=True)
            return run_git(folder, "diff", "--cached", "--binary", "--no-renames", ours=True)


def read_origin_commit(folder: Path) -> tuple[str, str]:
    """Return the hash and date of the commit that a task was mined from, or empty strings if task.toml lacks them."""
    found = _ORIGIN_COMMENT.search(read_untrusted_file(folder / "task.toml", limits.CONFIG_BYTES) or b"")
    return (found[1].decode(), found[2].decode()) if found else ("", "")


def _format_for_toml(value: Any) -> Any:
    """Return `value` with long lists and multi-line strings set to be written on several lines."""
    if isinstance(value, dict):
        return {key: _format_for_toml(inner) for key, inner in value.items()}
    if isinstance(value, list) and len(json.dumps(value)) > 100:
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(True)
    if isinstance(value, str) and value.endswith("\n") and value.replace("\n", "").isprintable() and "'''" not in value:
        return tomlkit.value(f"'''\n{value}'''")
    return value
