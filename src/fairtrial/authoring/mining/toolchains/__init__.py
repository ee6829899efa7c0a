"""One file for each way of running tests."""

from fairtrial.authoring.mining.outcome import Rejected
from fairtrial.authoring.mining.split import Change
from fairtrial.authoring.mining.toolchains import command, go, node, python
from fairtrial.authoring.mining.toolchains.recipe import Recipe

_TOOLCHAINS = (python, go, node)


def has_runner(change: Change) -> bool:
    return any(toolchain.test_files(change) for toolchain in _TOOLCHAINS)


def recipes(change: Change, test_command: str | None) -> list[Recipe]:
    """The ways to run this commit's tests, the cheapest first."""
    usable = [(toolchain, files) for toolchain in _TOOLCHAINS if (files := toolchain.test_files(change))]
    found = []
    if usable:
        toolchain, files = max(usable, key=lambda pair: _evidence(change, pair[1]))
        found = toolchain.recipes(change, files)
    if test_command:
        return command.recipes(change, test_command, found)
    if not found:
        raise Rejected("no runner was found for its tests")
    return found


def _evidence(change: Change, files: list[str]) -> tuple[int, int, int]:
    endings = {path.rpartition(".")[2] for path in files}
    return len({*files} & {*change.tests}), sum(p.rpartition(".")[2] in endings for p in change.source), len(files)
