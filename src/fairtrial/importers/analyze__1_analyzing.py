"""`analyze`, which reads results that were made elsewhere."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import Result
from fairtrial.importers.analyze import _import_table
from fairtrial.importers.options import AnalyzeOptions


def analyze(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    metric: str,
    control: str | None = None,
    arm: str | None = None,
    task: str | None = None,
    factors: Sequence[str] = (),
    margin: float = 0.10,
    alpha: float = 0.05,
    scope: str | None = None,
    range: tuple[float, float] | None = None,
    cost: bool = False,
) -> Result:
    """A fixed-n, unregistered verdict from tables, Harbor job folders or Inspect logs.

    The keywords are the options of `fairtrial analyze`. Only with `factors` may `control` be left out.
    """
    request = AnalyzeOptions(
        metric=metric,
        control=control,
        arm=arm,
        task=task,
        factors=(factors,) if isinstance(factors, str) else tuple(factors),
        margin=margin,
        alpha=alpha,
        scope=scope,
        range=None if range is None else tuple(map(float, range)),  # type: ignore[arg-type]  # Request checks its length
        cost=cost,
    )
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return compute_result(_import_table([Path(path) for path in several], request))
