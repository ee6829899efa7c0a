"""Finds the metric among the names that another harness reported."""

from collections.abc import Mapping

from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.metrics import COST_METRICS
from fairtrial.importers.observations import quote_value
from fairtrial.importers.options import normalise_column_name


def get_metric_value(metric: str, values: Mapping[str, object]) -> object:
    if metric in values:
        return values[metric]
    return next(
        (value for name, value in values.items() if normalise_column_name(name) == normalise_column_name(metric)), None
    )


def require_metric(metric: str, known: set[str], where: str) -> None:
    # With no score at all, every trial was a fault, and that is the thing to say.
    if known - set(COST_METRICS) and normalise_column_name(metric) not in map(normalise_column_name, known):
        raise BadInput(f"{where} has no metric {quote_value(metric)}. {suggest_spelling(metric, sorted(known)[:100])}")
