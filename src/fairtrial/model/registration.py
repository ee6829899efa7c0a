"""What calibration establishes about a task. It is frozen with the design."""

from typing import Literal

from fairtrial.core.values import StoredFinding, Value
from fairtrial.model.outcome__3_events import MeteredRequest


class ScoringKey(Value):
    """What a grade is counted against, whatever a later run of the suite reports."""

    tests: dict[str, tuple[str, ...]] = {}  # layer -> test IDs
    scores: tuple[str, ...] = ()  # layers that metrics.json gives
    metrics: tuple[str, ...] = ()  # its other numbers
    shared: dict[str, int] = {}  # each ID that a runner gives to several tests -> how many

    @property
    def layers(self) -> list[str]:
        return sorted({*self.tests, *self.scores})

    def test_ids(self) -> list[str]:
        return sorted({test for tests in self.tests.values() for test in tests})


class CalibrationRow(Value):
    name: str
    kind: Literal["correct", "naive", "untouched"]
    layers: dict[str, tuple[int | float, int]]


class JudgeCalibrationRow(Value):
    name: str
    kind: Literal["correct", "naive"]
    scores: dict[str, float]
    agreement: float | None = None


class JudgeCalibration(Value):
    basis: str  # all that shaped these scores
    rows: tuple[JudgeCalibrationRow, ...]
    requests: tuple[MeteredRequest, ...] = ()  # made before there was a ledger to hold them


class TaskCalibration(Value):
    key: ScoringKey = ScoringKey()
    rows: tuple[CalibrationRow, ...] = ()
    problems: tuple[str, ...] = ()
    warnings: tuple[StoredFinding, ...] = ()
    judge: JudgeCalibration | None = None
    build: str = ""  # of the image and the dependencies on which all this held
