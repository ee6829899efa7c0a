"""Works out how to install and run a commit's tests, with pytest, Go, Jest, Vitest or the user's own command.

Each language is one module, with `list_test_files` and `build_recipes`, listed in `_TOOLCHAINS`.
"""

from dataclasses import replace

from fairtrial.mining.history import CommitChange
from fairtrial.mining.results import CommitRejectedError
from fairtrial.mining.toolchains import go, node, python
from fairtrial.mining.toolchains.recipe import SuiteRecipe, choose_support_files, format_suite_step

_TOOLCHAINS = (python, go, node)


def has_known_test_runner(change: CommitChange) -> bool:
    """Return whether the mined folder has tests for pytest, Go, Jest or Vitest."""
    return any(toolchain.list_test_files(change) for toolchain in _TOOLCHAINS)


def find_recipes(change: CommitChange, test_command: str | None) -> list[SuiteRecipe]:
    """Return the ways to run a commit's tests, the cheapest first. Raise CommitRejectedError if there is none."""
    usable = [(toolchain, files) for toolchain in _TOOLCHAINS if (files := toolchain.list_test_files(change))]
    found = []
    if usable:
        toolchain, files = max(usable, key=lambda pair: _rank_toolchain(change, pair[1]))
        found = toolchain.build_recipes(change, files)
    if test_command:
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
