"""Trials that did not run on the very image and dependencies that were calibrated."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    midway = {trial.task for trial in table.graded if "rebuilt" in trial.flags}
    if tasks := sorted(midway | table.run.rebuilt_tasks):
        yield Finding(
            code="rebuilt",
            message=f"The image or the dependencies of {join_names(tasks)} were built again after calibration, or by "
            "each worker, so their versions may differ between trials. The reference still passed on the new build.",
        )
