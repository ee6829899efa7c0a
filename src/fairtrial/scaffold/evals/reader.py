"""Reads eval files and case folders into one set of tasks."""

from collections.abc import Sequence
from pathlib import Path

from fairtrial.scaffold.evals.values import EvalContext, EvalSet


def read_evals(paths: Sequence[Path], context: EvalContext) -> EvalSet:
    """Convert the evals at `paths`. Raise BadInput for a path that is missing, or if no file can be read."""
    raise NotImplementedError
