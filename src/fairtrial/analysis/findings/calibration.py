"""The warnings that were frozen with the design stay on its result."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if table.registration:
        yield from (Finding(code=w.code, message=w.message) for w in table.registration.all_warnings())
