"""Works out how to install a commit's dependencies and tools, and how to run its tests and its linters.

Each language is one module that fits `Toolchain`, and is listed in `_TOOLCHAINS`.
"""

from dataclasses import replace
from typing import Protocol

from fairtrial.mining.change import CommitChange
from fairtrial.mining.results import CommitRejectedError
from fairtrial.mining.toolchains import cargo, go, gradle, maven, node, python
from fairtrial.mining.toolchains.recipe import SuiteRecipe, choose_support_files, format_suite_step

KNOWN_RUNNERS = "pytest, Go, Cargo, Maven, Gradle, Jest, Vitest, Mocha or node:test"


class Toolchain(Protocol):
    """What the module of one language offers."""

    def list_test_files(self, change: CommitChange) -> list[str]:
        """Return the files in the mined folder that hold tests which this toolchain can run."""

    def build_recipes(self, change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
        """Return the ways to run the commit's tests, the cheapest first. `files` is from `list_test_files`."""

    def build_installs(self, change: CommitChange) -> list[SuiteRecipe]:
        """Return recipes with no command that install the project, whatever runs its tests. None for another kind."""


_TOOLCHAINS: tuple[Toolchain, ...] = (python, go, cargo, maven, gradle, node)


def has_known_test_runner(change: CommitChange) -> bool:
    """Return whether the mined folder has tests for one of the known runners."""
    return any(toolchain.list_test_files(change) for toolchain in _TOOLCHAINS)


def find_recipes(change: CommitChange, test_command: str | None) -> list[SuiteRecipe]:
    """Return the ways to run a commit's tests, the cheapest first. Raise CommitRejectedError if there is none."""
    usable = [(toolchain, files) for toolchain in _TOOLCHAINS if (files := toolchain.list_test_files(change))]
    found = []
    if usable:
        toolchain, files = max(usable, key=lambda pair: _rank_toolchain(change, pair[1]))
        found = toolchain.build_recipes(change, files)
    if test_command:
        found = found or next(filter(None, (toolchain.build_installs(change) for toolchain in _TOOLCHAINS)), [])
        return _apply_test_command(change, test_command, found)
    if not found:
        raise CommitRejectedError("no runner was found for its tests")
    return found


def _rank_toolchain(change: CommitChange, files: list[str]) -> tuple[int, int, int]:
    """Return a sort key that is highest for the toolchain whose test files best match what the commit changed."""
    endings = {path.rpartition(".")[2] for path in files}
    changed_source = sum(path.rpartition(".")[2] in endings for path in change.changed_source)
    return len({*files} & {*change.changed_tests}), changed_source, len(files)


def _apply_test_command(change: CommitChange, command: str, detected: list[SuiteRecipe]) -> list[SuiteRecipe]:
    """Return recipes that run the user's --test-command, on whatever dependencies were detected."""
    # On lines of its own, so that a comment or an `exit` in it cannot take the last step away.
    whole = f"(\n{command}\n)\n{format_suite_step('status')} $?"
    hidden = frozenset(choose_support_files(change, change.changed_tests, ()))
    note = "The suite runs the command that mine was given."
    # What the user's command runs is unknown, so none of the commit's own files may be cleared.
    return [
        replace(recipe, command=whole, hidden_files=hidden | recipe.hidden_files, scope_note=note)
        for recipe in detected or [SuiteRecipe("", frozenset(), "")]
    ]
