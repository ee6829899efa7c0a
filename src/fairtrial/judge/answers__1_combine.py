"""Makes one judgement of a judge's repeated answers."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, median_low

from fairtrial.model.experiment import Rubric
from fairtrial.model.outcome__1_judgement import Judgement, JudgeReason, RequirementMark

_MARKS_WORST_FIRST: tuple[RequirementMark, ...] = ("fail", "partial", "pass")


def combine_repeats(rubric: Rubric, reasons: Sequence[JudgeReason], architecture: str) -> Judgement:
    shares: dict[str, list[float]] = {name: [] for name in (*rubric.dimensions, *rubric.requirements)}
    for reason in reasons:
        if isinstance(reason.given, int):
            low, high = rubric.dimensions[reason.about].scale
            shares[reason.about].append((reason.given - low) / (high - low))
        else:
            shares[reason.about].append(_MARKS_WORST_FIRST.index(reason.given) / 2)
    same = [one == other for given in shares.values() for one, other in combinations(given, 2)]
    return Judgement(
        score=round(fmean(map(fmean, shares.values())), 9),
        dimensions={name: round(fmean(shares[name]), 9) for name in rubric.dimensions},
        requirements={name: _MARKS_WORST_FIRST[int(2 * median_low(shares[name]))] for name in rubric.requirements},
        agreement=round(fmean(same), 9) if same else None,
        reasons=tuple(reasons),
        architecture=architecture,
    )
