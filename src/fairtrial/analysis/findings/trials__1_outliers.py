from collections.abc import Iterator, Sequence
from statistics import median

from fairtrial.analysis.result import Comparison, Finding, Trial
from fairtrial.analysis.table import Table
from fairtrial.core.text import join_names

_OUTLIER_TIMES_ITS_PAIR = 3
_OUTLIER_TIMES_USUAL_RATIO = 2
# metric -> its unit, and the smallest gap worth a reader's time
_OUTLIER_METRICS = {
    "conversations": ("conversations", 5),
    "turns": ("turns", 20),
    "tool_calls": ("tool calls", 30),
    "cost_usd": ("dollars", 0.5),
}


def find_outliers(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of trials that did far more than their pair in the same block, and more than their arm usually does."""
    controls = {(trial.task, trial.repeat): trial for trial in table.graded if trial.arm == table.rule.control}
    sentences: dict[str, str] = {}
    for arm in table.treatment_arms:
        trials = (trial for trial in table.graded if trial.arm == arm)
        pairs = [(trial, controls[key]) for trial in trials if (key := (trial.task, trial.repeat)) in controls]
        for metric in _OUTLIER_METRICS:
            for side in (pairs, [(control, trial) for trial, control in pairs]):
                for trial_id, sentence in _describe_outliers(side, metric):
                    sentences.setdefault(trial_id, sentence)
    if sentences:
        yield Finding(
            code="outlier",
            message=f"Some trials did far more than their pair: {join_names(list(sentences.values()))}. They are all "
            "counted. Their transcripts may show a loop or a burst of subagents.",
        )


def _describe_outliers(pairs: list[tuple[Trial, Trial]], metric: str) -> Iterator[tuple[str, str]]:
    """Yield the ID and a description of each first trial of a pair that is an outlier on the metric."""
    unit, gap = _OUTLIER_METRICS[metric]
    values = ((trial, pair, trial.metrics.get(metric), pair.metrics.get(metric)) for trial, pair in pairs)
    known = [(trial, pair, ours, theirs) for trial, pair, ours, theirs in values if ours is not None and theirs]
    ratios = [ours / theirs for _, _, ours, theirs in known]
    # An arm that always does more is an effect, which the means show.
    usual = 1.0
    if len(ratios) > 1:
        usual = min(ratios) if len(ratios) == 2 else median(ratios)
    for trial, pair, ours, theirs in known:
        if ours - theirs >= gap and ours / theirs >= max(_OUTLIER_TIMES_ITS_PAIR, _OUTLIER_TIMES_USUAL_RATIO * usual):
            yield trial.id, f"{trial.id} ({round(ours, 2):g} {unit} against {round(theirs, 2):g} in {pair.id})"
