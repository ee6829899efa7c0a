"""An arm that met many more faults than another: its retries may have hidden its own failures."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.faults import FaultKind

_OPERATORS_DOING = (FaultKind.INTERRUPTED, FaultKind.BUDGET, FaultKind.PAUSED)


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    faults = Counter(dict.fromkeys(table.arms, 0))
    for trial in table.trials:
        faults[trial.arm] += sum(kind not in _OPERATORS_DOING for kind in table.run.faults.get(trial.id, ()))
    (most_arm, most), *_, (least_arm, least) = faults.most_common()
    # The last test allows for the gap that chance leaves between two counts with one rate.
    if most >= 3 and most >= 2 * least and (most - least) ** 2 >= 3 * (most + least):
        yield Finding(
            code="uneven-faults",
            message=f"{most_arm} met {most} faults and {least_arm} met {least}. If the arm causes them, for "
            "instance by using more of its quota, then its graded trials are the lucky ones.",
        )
