"""Trials that did not run on the very image and dependencies that were calibrated."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import join_names
from fairtrial.record.entries import RunEntry


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    runs = [line.entry for line in table.history.events if isinstance(line.entry, RunEntry)] if table.history else []
    midway = {trial.task for trial in table.graded if "rebuilt" in trial.flags}
    if tasks := sorted(midway.union(*(run.rebuilt for run in runs))):
        yield Finding(
            code="rebuilt",
            message=f"The image or the dependencies of {join_names(tasks)} were built again after calibration, or by "
            "each worker, so their versions may differ between trials. The reference still passed on the new build.",
        )
