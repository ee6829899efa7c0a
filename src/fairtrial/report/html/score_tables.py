"""Means of what some trials lack, each with the number of trials behind it."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple


class MeanWithCount(NamedTuple):
    value: float
    trials: int


def average_by_arm(values: Iterable[tuple[str, float | None]]) -> dict[str, MeanWithCount]:
    known = defaultdict(list)
    for arm, value in values:
        if value is not None:
            known[arm].append(value)
    return {arm: MeanWithCount(fmean(numbers), len(numbers)) for arm, numbers in known.items()}
