"""Signs that a suite does not always give the same work the same grade."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.faults import FaultKind
from fairtrial.core.text import format_count, join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if table.registration is None:
        return
    said = []
    if pairs := list(_same_work_with_two_grades(table, table.registration.starts)):
        said.append(
            f"The very same work got different grades ({join_names(pairs, 3)}). So some of the difference between the arms "
            "may be the suite's noise. Make the suite steady, then run: fairtrial regrade"
        )
    failures = Counter(
        trial.task for trial in table.trials for kind in table.run.faults[trial.id] if kind is FaultKind.GRADER
    )
    if failures:
        said.insert(
            0,
            f"The reference of {join_names(sorted(failures))} failed its own suite {format_count(failures.total(), 'time')} "
            "during the run. Nothing was scored then. To check the other grades, run: fairtrial verify --replay.",
        )
    if said:
        yield Finding(code="unsteady-grader", message=" ".join(said))


def _same_work_with_two_grades(table: Table, starts: dict[str, dict[str, str]]) -> Iterator[str]:
    """Yield two trials for each delivered tree that has more than one grade."""
    grades: dict[tuple[str | None, ...], dict[object, str]] = defaultdict(dict)
    for trial in table.graded:
        outcome = table.run.outcomes[trial.id]
        if outcome.grade:
            work = (trial.task, starts[trial.task][trial.arm], outcome.delivered, outcome.packages)
            grades[work].setdefault(frozenset(outcome.grade.layers.items()), trial.id)
    for found in grades.values():
        if len(found) > 1:
            yield " against ".join(list(found.values())[:2])
