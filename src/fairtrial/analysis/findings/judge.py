"""Reasons to doubt the model judge."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from fairtrial.analysis.result import Comparison, Finding, Trial
from fairtrial.analysis.table import Table
from fairtrial.config.warnings import judge_warnings
from fairtrial.core.metrics import JUDGE, PRIMARY
from fairtrial.core.text import format_count, join_names

_HIGH_SCORE, _LEAST_AGREEMENT = 0.8, 0.6


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if table.registration:  # an earlier release froze no such warning
        registration = table.registration
        frozen = {warning.code for warning in registration.warnings}
        for warning in judge_warnings(registration.experiment):
            if warning.code not in frozen:
                yield Finding(code=warning.code, message=warning.message)
    judged = [(trial, trial.judged) for trial in table.graded if trial.judged]
    if split := [trial.id for trial, found in judged if found.disagrees or _praised_though_broken(trial)]:
        ways = Counter((found.requirements[name], name) for _, found in judged for name in found.disagrees)
        parts = [
            f"it {verb} {join_names(names)} where the tests {other}"
            for mark, verb, other in (("pass", "passed", "failed"), ("fail", "failed", "passed"))
            if (names := [name for (given, name), _ in ways.most_common() if given == mark])
        ]
        if broken := sum(_praised_though_broken(trial) for trial, _ in judged):
            parts.append(
                f"it gave {_HIGH_SCORE:g} or more to {format_count(broken, 'trial')} that passed nothing of a layer"
            )
        yield Finding(
            code="judge-disagrees",
            message=f"The model-judged scores and the tests disagree in {format_count(len(split), 'trial')} "
            f"({join_names(split, 3)}): {'; '.join(parts)}. The tests ran the code, and the judge only read it.",
        )
    agreements = [found.agreement for _, found in judged if found.agreement is not None]
    if agreements and fmean(agreements) < _LEAST_AGREEMENT:
        yield Finding(
            code="judge-unsteady",
            message=f"Asked again about the same work, the judge gave the same model-judged score only "
            f"{fmean(agreements):.0%} of the time. Sharpen the rubric, or raise judge.repeats.",
        )
    if cut := [trial.id for trial, _ in judged if "judge-cut" in trial.flags]:
        yield Finding(
            code="judge-cut",
            message=f"The work of {join_names(cut, 3)} was too large to show whole, so only a part was model-judged.",
        )


def _praised_though_broken(trial: Trial) -> bool:
    broken = any(trial.metrics.get(layer) == 0 for layer in (PRIMARY, "base") if layer in trial.passed)
    return broken and (trial.metrics.get(JUDGE) or 0) >= _HIGH_SCORE
