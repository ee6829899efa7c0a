"""Models that answered but have no price, which leaves every cost that includes them unknown."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    used = (usage for trial in table.graded for usage in trial.usage)
    if models := sorted({u.model for u in used if u.cost_usd is None and u.output_tokens is not None}):
        yield Finding(
            code="unpriced",
            message=f'No price is known for {join_names(models)}, so costs are unknown. Add [prices."{models[0]}"] to '
            "experiment.toml and run again: finished trials are priced too.",
        )
