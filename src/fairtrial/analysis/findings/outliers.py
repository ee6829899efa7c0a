"""A trial that did far more than its pair in the same block, and more than its arm usually does."""

from collections.abc import Iterator, Sequence
from statistics import median

from fairtrial.analysis.result import Comparison, Finding, Trial
from fairtrial.analysis.table import Table
from fairtrial.core.text import join_names

_TIMES_ITS_PAIR = 3
_TIMES_THE_USUAL = 2
# metric -> its unit, and the smallest gap worth a reader's time
_MEASURES = {
    "conversations": ("conversations", 5),
    "turns": ("turns", 20),
    "tool_calls": ("tool calls", 30),
    "cost_usd": ("dollars", 0.5),
}


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    controls = {(trial.task, trial.repeat): trial for trial in table.graded if trial.arm == table.rule.control}
    found: dict[str, str] = {}
    for arm in table.treatment_arms:
        own = (trial for trial in table.graded if trial.arm == arm)
        pairs = [(trial, controls[key]) for trial in own if (key := (trial.task, trial.repeat)) in controls]
        for metric in _MEASURES:
            for side in (pairs, [(control, trial) for trial, control in pairs]):
                for trial, sentence in _outliers(side, metric):
                    found.setdefault(trial, sentence)
    if found:
        yield Finding(
            code="outlier",
            message=f"Some trials did far more than their pair: {join_names(list(found.values()))}. They are all "
            "counted. Their transcripts may show a loop or a burst of subagents.",
        )


def _outliers(pairs: list[tuple[Trial, Trial]], metric: str) -> Iterator[tuple[str, str]]:
    unit, gap = _MEASURES[metric]
    values = ((trial, pair, trial.metrics.get(metric), pair.metrics.get(metric)) for trial, pair in pairs)
    known = [(trial, pair, ours, theirs) for trial, pair, ours, theirs in values if ours is not None and theirs]
    ratios = [ours / theirs for _, _, ours, theirs in known]
    # An arm that always does more is an effect, which the means show.
    usual = median(ratios) if len(ratios) > 2 else min(ratios) if len(ratios) == 2 else 1
    for trial, pair, ours, theirs in known:
        if ours - theirs >= gap and ours / theirs >= max(_TIMES_ITS_PAIR, _TIMES_THE_USUAL * usual):
            yield trial.id, f"{trial.id} ({round(ours, 2):g} {unit} against {round(theirs, 2):g} in {pair.id})"
