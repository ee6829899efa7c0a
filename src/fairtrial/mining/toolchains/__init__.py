"""One file for each way of running tests."""

from fairtrial.mining.changes import CommitChange
from fairtrial.mining.results import CommitRejectedError
from fairtrial.mining.toolchains import go, python
from fairtrial.mining.toolchains import init__1_command as command
from fairtrial.mining.toolchains import node__1_node as node
from fairtrial.mining.toolchains.recipe import SuiteRecipe

_TOOLCHAINS = (python, go, node)


def has_known_test_runner(change: CommitChange) -> bool:
    return any(toolchain.test_files(change) for toolchain in _TOOLCHAINS)


def find_recipes(change: CommitChange, test_command: str | None) -> list[SuiteRecipe]:
    """The ways to run this commit's tests, the cheapest first."""
    usable = [(toolchain, files) for toolchain in _TOOLCHAINS if (files := toolchain.test_files(change))]
    found = []
    if usable:
        toolchain, files = max(usable, key=lambda pair: _rank_toolchain(change, pair[1]))
        found = toolchain.recipes(change, files)
    if test_command:
        return command._apply_test_command(change, test_command, found)
    if not found:
        raise CommitRejectedError("no runner was found for its tests")
    return found


def _rank_toolchain(change: CommitChange, files: list[str]) -> tuple[int, int, int]:
    endings = {path.rpartition(".")[2] for path in files}
    return (
        len({*files} & {*change.changed_tests}),
        sum(p.rpartition(".")[2] in endings for p in change.changed_source),
        len(files),
    )
