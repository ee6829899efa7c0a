"""Names the built-in metrics, and parses the JSON in which suites and agents report their own."""

import json
import math

from fairtrial.core import limits

PRIMARY = "primary"
JUDGE = "judge"
TOKEN_METRICS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
# For all of these, lower is better.
COST_METRICS = ("seconds", "cost_usd", "cache_neutral_cost_usd", "tool_calls", "turns", "conversations", *TOKEN_METRICS)
CODE_MEASURES = ("code.lines", "code.files", "code.functions", "code.classes", "code.complexity", "code.unused")
_MAX_VALUE = 1e100  # so that no sum of squares overflows, which would leave a record with no report
_BUILT_IN = frozenset({*COST_METRICS, "uptake", "changed", "judge"})


def is_built_in(name: str) -> bool:
    """Return whether fairtrial reserves a metric's name for something that it measures itself."""
    return name.rpartition(".")[2] in _BUILT_IN or name.startswith(("judge.", "code."))


def is_judged(name: str) -> bool:
    """Return whether a metric is the model judge's opinion. The costs of a phase named "judge" are not."""
    return name == JUDGE or (name.startswith("judge.") and name.rpartition(".")[2] not in _BUILT_IN)


def label_metric(name: str) -> str:
    """Return a metric's name for display, marked "(model-judged)" if it is an opinion and not a measurement."""
    return f"{name} (model-judged)" if is_judged(name) else name


def parse_metrics(data: bytes) -> dict[str, float]:
    """Parse reported metrics. Raise ValueError unless `data` is one flat JSON object of finite numbers."""
    try:
        found = json.loads(data, parse_int=float)
    except RecursionError:
        raise ValueError("it is nested") from None
    if not isinstance(found, dict) or len(found) > limits.METRICS:
        raise ValueError(f"it is not one JSON object of at most {limits.METRICS} numbers")
    for name, value in found.items():
        if not name.isprintable() or not 0 < len(name) <= 200:
            raise ValueError(f"{name[:40]!a} cannot be a metric's name")
        if not isinstance(value, float | bool) or not math.isfinite(value):
            raise ValueError(f"'{name}' is not a finite number")
        if abs(value) > _MAX_VALUE:
            raise ValueError(f"'{name}' is larger than {_MAX_VALUE:g}")
    return {name: float(value) for name, value in found.items()}
