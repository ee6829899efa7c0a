"""The registration, which is the frozen design, and the calibration of each task that is frozen with it."""

from collections.abc import Iterator, Mapping
from typing import Literal

from fairtrial.agents.installed import InstalledAgent
from fairtrial.core.hashing import digest_json
from fairtrial.core.metrics import COST_METRICS, JUDGE
from fairtrial.core.values import Digest, StoredFinding, Value
from fairtrial.model.experiment import CHECK_ID_PREFIX, SCORE_SCALE, Experiment, MetricScale, built_in_scale
from fairtrial.model.outcome import MeteredRequest
from fairtrial.model.prices import ModelPrice, PriceList
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import referenced_blobs

UNTOUCHED_TREE_NAME = "the untouched tree"


class ScoringKey(Value):
    """The tests and metrics that a grade is counted against, whatever a later run of the suite reports."""

    tests: dict[str, tuple[str, ...]] = {}  # layer -> test IDs
    scores: tuple[str, ...] = ()  # layers that metrics.json gives
    metrics: tuple[str, ...] = ()  # its other numbers
    shared: dict[str, int] = {}  # each ID that a runner gives to several tests -> how many
    checks: dict[str, tuple[str, ...]] = {}  # layer -> the IDs of its checks. All else here is the suite's

    @property
    def layers(self) -> list[str]:
        """The sorted names of the layers that a grade has a score for."""
        return sorted({*self.tests, *self.scores, *self.checks})

    def test_ids(self) -> list[str]:
        """List the IDs of the suite's tests in all layers, sorted."""
        return sorted({test for tests in self.tests.values() for test in tests})

    def test_and_check_ids(self) -> list[str]:
        """List the IDs of the suite's tests and of the checks that count, sorted."""
        return sorted({*self.test_ids(), *(check for checks in self.checks.values() for check in checks)})


class CalibrationRow(Value):
    """The suite's result on one reference, or on the untouched starting tree."""

    name: str
    kind: Literal["correct", "naive", "untouched"]
    layers: dict[str, tuple[int | float, int]]


class JudgeCalibrationRow(Value):
    """The judge's scores of one reference."""

    name: str
    kind: Literal["correct", "naive"]
    scores: dict[str, float]
    agreement: float | None = None


class JudgeCalibration(Value):
    """The judge's scores of all of a task's references, and the requests that they took."""

    basis: str  # a fingerprint of all that shaped these scores
    rows: tuple[JudgeCalibrationRow, ...]
    requests: tuple[MeteredRequest, ...] = ()  # made before there was a ledger to hold them


class JudgedCheckCalibration(Value):
    """The judge's answers to a task's `judge` checks on its references and on no work, and the requests they took."""

    basis: str  # a fingerprint of all that shaped these answers
    passed: dict[str, dict[str, bool]]  # reference, or the untouched tree -> check -> whether it passed
    requests: tuple[MeteredRequest, ...] = ()


class TaskCalibration(Value):
    """What calibrating one task found: its scoring key, each reference's result, and any problems or warnings."""

    key: ScoringKey = ScoringKey()
    rows: tuple[CalibrationRow, ...] = ()
    problems: tuple[str, ...] = ()
    warnings: tuple[StoredFinding, ...] = ()
    judge: JudgeCalibration | None = None
    build: str = ""  # of the image and the dependencies on which all this held
    # Reference, or the untouched tree -> check -> whether it passed. A check that it cannot show is left out.
    checks: dict[str, dict[str, bool]] = {}
    judged_checks: JudgedCheckCalibration | None = None

    def passed_checks(self, name: str) -> dict[str, bool]:
        """Return whether a reference, or the untouched tree, passed each check that could be tried on it."""
        return self.checks.get(name, {}) | (self.judged_checks.passed.get(name, {}) if self.judged_checks else {})

    def rows_with_checks(self) -> list[CalibrationRow]:
        """Return the rows, with the checks that could be tried counted in their layers."""
        rows = []
        for row in self.rows:
            layers = dict(row.layers)
            passed = {CHECK_ID_PREFIX + name: result for name, result in self.passed_checks(row.name).items()}
            for layer, ids in self.key.checks.items():
                if results := [passed[check] for check in ids if check in passed]:
                    count, total = layers.get(layer, (0, 0))
                    layers[layer] = (count + sum(results), total + len(results))
            rows.append(row.replace(layers=layers))
        return rows

    def paid_parts(self) -> list[JudgeCalibration | JudgedCheckCalibration]:
        """List the parts for which the judge was asked."""
        return [part for part in (self.judge, self.judged_checks) if part]


class Registration(Value):
    """An experiment as it was frozen, with its calibrations, starting trees, agents' versions, prices and looks."""

    experiment: Experiment  # with its seed drawn
    calibrations: dict[str, TaskCalibration]
    starts: dict[str, dict[str, Digest]]  # task -> arm -> starting tree
    versions: dict[str, str]
    warnings: tuple[StoredFinding, ...] = ()
    agents: dict[str, InstalledAgent] = {}
    prices: tuple[ModelPrice, ...] = ()
    looks: tuple[tuple[int, float, float], ...] = ()  # size, boundary and alpha of each; none for fixed stopping
    # With `pass_fail`, the name of its interval, so that a later release could have another and keep this record's.
    pass_fail_rule: Literal["blended-wilson"] | None = None

    def price_list(self) -> PriceList:
        """Return the frozen list prices, with the user's [prices] over them."""
        return PriceList(self.prices, self.experiment.prices)

    def required_blobs(self, store: BlobStore) -> Iterator[str]:
        """Yield the hash of every blob that the record must retain for this registration."""
        yield from self.experiment.file_hashes()
        for tree in {*self.experiment.tree_hashes(), *(t for arms in self.starts.values() for t in arms.values())}:
            yield from referenced_blobs(tree, store)

    def all_warnings(self) -> list[StoredFinding]:
        """List the warnings about the design, and then those of each task's calibration."""
        return [*self.warnings, *(w for calibration in self.calibrations.values() for w in calibration.warnings)]

    def task_fingerprint(self, name: str) -> str:
        """Return a hash of all that decides a score on this task. References only serve to make the key."""
        task = self.experiment.task(name).replace(references=(), folder="")
        return task.fingerprint() + self.calibrations[name].key.fingerprint()

    def arm_fingerprint(self, name: str) -> str:
        """Return a hash of all that decides how this arm works."""
        experiment = self.experiment
        shared = [experiment.tools, experiment.sandbox == "none", experiment.simulated]
        if experiment.judge:  # so that no result mixes two judges
            shared.append(experiment.judge.scoring_fingerprint())
        if experiment.ablation:  # the seed decides which sections each trial has
            shared += [experiment.ablation.treatment_fingerprint(), str(experiment.design.seed)]
        return digest_json([experiment.arm(name).treatment_fingerprint(), *shared])


def comparable_scales(experiment: Experiment, calibrations: Mapping[str, TaskCalibration]) -> dict[str, MetricScale]:
    """Return the scale of every metric that this experiment can compare, by name."""
    layers = {layer for calibration in calibrations.values() for layer in calibration.key.layers}
    decided = [experiment.decision.metric, *experiment.decision.guards]
    built_in = {name: scale for name in (*decided, *COST_METRICS, "uptake") if (scale := built_in_scale(name))}
    scores = sorted(layers)
    if judge := experiment.rubric_judge:
        scores += [JUDGE, *(f"{JUDGE}.{name}" for name in judge.rubric.dimensions)]
    return dict.fromkeys(scores, SCORE_SCALE) | built_in | experiment.metrics
