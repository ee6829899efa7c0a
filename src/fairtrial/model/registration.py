"""What calibration establishes about a task. It is frozen with the design.

The frozen design.
"""

from collections.abc import Iterator
from typing import Literal

from fairtrial.agents.installation import InstalledAgent
from fairtrial.core.hashing import digest_json
from fairtrial.core.values import Digest, StoredFinding, Value
from fairtrial.model.experiment import Experiment
from fairtrial.model.outcome import MeteredRequest
from fairtrial.model.prices import ModelPrice, PriceList
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import referenced_blobs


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
    basis: str  # a fingerprint of all that shaped these scores
    rows: tuple[JudgeCalibrationRow, ...]
    requests: tuple[MeteredRequest, ...] = ()  # made before there was a ledger to hold them


class TaskCalibration(Value):
    key: ScoringKey = ScoringKey()
    rows: tuple[CalibrationRow, ...] = ()
    problems: tuple[str, ...] = ()
    warnings: tuple[StoredFinding, ...] = ()
    judge: JudgeCalibration | None = None
    build: str = ""  # of the image and the dependencies on which all this held


class Registration(Value):
    experiment: Experiment  # with its seed drawn
    calibrations: dict[str, TaskCalibration]
    starts: dict[str, dict[str, Digest]]  # task -> arm -> starting tree
    versions: dict[str, str]
    warnings: tuple[StoredFinding, ...] = ()
    agents: dict[str, InstalledAgent] = {}
    prices: tuple[ModelPrice, ...] = ()
    looks: tuple[tuple[int, float, float], ...] = ()  # size, boundary and alpha of each; none for fixed stopping

    def price_list(self) -> PriceList:
        return PriceList(self.prices, self.experiment.prices)

    def required_blobs(self, store: BlobStore) -> Iterator[str]:
        """All the content that the record must retain for this."""
        yield from self.experiment.file_hashes()
        for tree in {*self.experiment.tree_hashes(), *(t for arms in self.starts.values() for t in arms.values())}:
            yield from referenced_blobs(tree, store)

    def all_warnings(self) -> list[StoredFinding]:
        return [*self.warnings, *(w for calibration in self.calibrations.values() for w in calibration.warnings)]

    def task_fingerprint(self, name: str) -> str:
        """A fingerprint of all that decides a score on this task. References only serve to make the key."""
        task = self.experiment.task(name).replace(references=(), folder="")
        return task.fingerprint() + self.calibrations[name].key.fingerprint()

    def arm_fingerprint(self, name: str) -> str:
        """A fingerprint of all that decides how this arm works."""
        experiment = self.experiment
        shared = [experiment.tools, experiment.sandbox == "none", experiment.simulated]
        if experiment.judge:  # so that no result mixes two judges
            shared.append(experiment.judge.scoring_fingerprint())
        return digest_json([experiment.arm(name).treatment_fingerprint(), *shared])
