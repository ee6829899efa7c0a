"""Named warnings on a result. Each file here defines `find(table, comparisons)`, which yields them."""

from collections.abc import Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.plugins import discover_plugins


def find_all(table: Table, comparisons: Sequence[Comparison]) -> tuple[Finding, ...]:
    return tuple(finding for find in discover_plugins(__name__, "find") for finding in find(table, comparisons))
