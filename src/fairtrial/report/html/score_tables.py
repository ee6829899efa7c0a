"""Computes the HTML report's tables of judge scores, of tests that told the arms apart, and of factorial cells."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import fmean
from typing import NamedTuple

from fairtrial.analysis.result import ArmSummary, Judged, Result, Trial
from fairtrial.record.folder import Record
from fairtrial.record.history import History
from fairtrial.report.html.asciicast import CastRenderer, Recording
from fairtrial.report.html.evidence import read_recording

_MAX_JUDGED_TRIALS = 300
_MAX_RUBRIC_ITEMS = 60
_SHADE_LEVELS = 5
_MAX_CELL_RECORDINGS = 36


class MeanWithCount(NamedTuple):
    """A mean, and the number of trials that had a value for it."""

    value: float
    trials: int


def average_by_arm(values: Iterable[tuple[str, float | None]]) -> dict[str, MeanWithCount]:
    """Return each arm's mean of these (arm, value) pairs, skipping values that are None."""
    known = defaultdict(list)
    for arm, value in values:
        if value is not None:
            known[arm].append(value)
    return {arm: MeanWithCount(fmean(numbers), len(numbers)) for arm, numbers in known.items()}


@dataclass(frozen=True)
class RequirementsTable:
    """The judge's pass, partial or fail mark for each trial and requirement of one task."""

    requirements: list[str]
    left_out: int  # how many requirements do not fit
    rows: list[tuple[Trial, Judged]]


@dataclass(frozen=True)
class JudgeSection:
    """The HTML report's section on the model judge: each arm's mean scores, and each trial's marks."""

    overall: dict[str, MeanWithCount]
    dimensions: dict[str, dict[str, MeanWithCount]]
    agreement: dict[str, MeanWithCount]
    tasks: dict[str, RequirementsTable]
    judged: int  # trials with marks on requirements
    listed: int  # those of them that `tasks` shows
    unjudged: int  # graded trials with no judgement
    compared: int  # marks that have a test to compare with
    disagreements: int


def build_judge_section(result: Result, shown: Sequence[Trial]) -> JudgeSection | None:
    """Summarise the judge's scores by arm, and list its marks for the `shown` trials. Return None if it judged none."""
    every = _select_judged(result.trials)
    if not every:
        return None
    names = list(dict.fromkeys(name for _, judged in every for name in judged.dimensions))[:_MAX_RUBRIC_ITEMS]
    listed = [(trial, judged) for trial, judged in _select_judged(shown) if judged.requirements][:_MAX_JUDGED_TRIALS]
    arm_order = {arm.name: n for n, arm in enumerate(result.arms)}
    tasks = defaultdict(list)
    for trial, judged in sorted(listed, key=lambda row: (row[0].task, arm_order[row[0].arm], row[0].repeat)):
        tasks[trial.task].append((trial, judged))
    return JudgeSection(
        overall=average_by_arm((trial.arm, trial.metrics.get("judge")) for trial, _ in every),
        dimensions={name: average_by_arm((t.arm, j.dimensions.get(name)) for t, j in every) for name in names},
        agreement=average_by_arm((trial.arm, judged.agreement) for trial, judged in every),
        tasks={task: _build_requirements_table(rows) for task, rows in tasks.items()},
        judged=sum(bool(judged.requirements) for _, judged in every),
        listed=len(listed),
        unjudged=sum(trial.status == "graded" for trial in result.trials) - len(every),
        compared=sum(len(judged.tested.keys() & judged.requirements.keys()) for _, judged in every),
        disagreements=sum(len(judged.disagrees) for _, judged in every),
    )


def _select_judged(trials: Sequence[Trial]) -> list[tuple[Trial, Judged]]:
    return [(trial, trial.judged) for trial in trials if trial.status == "graded" and trial.judged]


def _build_requirements_table(rows: list[tuple[Trial, Judged]]) -> RequirementsTable:
    names = list(dict.fromkeys(name for _, judged in rows for name in judged.requirements))
    return RequirementsTable(names[:_MAX_RUBRIC_ITEMS], len(names[_MAX_RUBRIC_ITEMS:]), rows)


@dataclass(frozen=True)
class PassCountsByArm:
    """How many trials of each arm passed one hidden test."""

    task: str
    test: str
    passed: dict[str, tuple[int, int]]  # by arm: the trials that passed it, of those graded
    gap: Fraction


@dataclass(frozen=True)
class DiscriminatingTests:
    """The hidden tests whose pass rates differ between arms, with counts of those that always or never passed."""

    rows: list[PassCountsByArm]  # the widest gap first. With one arm, the gap is from passing every time
    tests: int
    always: int  # tests that every trial passed
    never: int


def find_discriminating_tests(result: Result, history: History) -> DiscriminatingTests:
    """Find the hidden tests that the arms passed at different rates, or that an only arm missed, widest gap first."""
    graded: dict[str, Counter[str]] = defaultdict(Counter)
    missed: Counter[tuple[str, str, str]] = Counter()
    for trial in result.trials:
        attempt = history.graded_attempt(trial.id)
        if attempt and attempt.outcome and (grade := attempt.outcome.grade):
            graded[trial.task][trial.arm] += 1
            missed.update((trial.task, test, trial.arm) for test in grade.missed)
    rows = []
    for task, arms in sorted(graded.items()):
        for test in history.registration.calibrations[task].key.test_ids():
            passed = {arm: (trials - missed[task, test, arm], trials) for arm, trials in arms.items()}
            shares = [Fraction(*counts) for counts in passed.values()]
            best = max(shares) if len(result.arms) > 1 else 1
            rows.append(PassCountsByArm(task, test, passed, best - min(shares)))
    return DiscriminatingTests(
        sorted((row for row in rows if row.gap), key=lambda row: -row.gap),
        tests=len(rows),
        always=sum(all(passes == trials for passes, trials in row.passed.values()) for row in rows),
        never=sum(not any(passes for passes, _ in row.passed.values()) for row in rows),
    )


@dataclass(frozen=True)
class FactorialGrid:
    """A factorial design's arms as a table by factor level, each cell shaded by its mean."""

    row_factors: list[str]
    column_factor: str
    columns: list[str]
    rows: dict[tuple[str, ...], dict[str, tuple[ArmSummary, int]]]  # each cell with its shade


def read_cell_recordings(
    result: Result, trials: Sequence[Trial], record: Record | None
) -> dict[str, tuple[Trial, Recording | str]]:
    """Return one terminal recording for each arm of a factorial: the first in launch order, whatever its score."""
    found: dict[str, tuple[Trial, Recording | str]] = {}
    if record and any(arm.levels for arm in result.arms):
        renderer = CastRenderer()
        for trial in trials:
            if trial.arm not in found and (made := read_recording(record, trial.id, renderer)):
                found[trial.arm] = trial, made[1] if len(found) < _MAX_CELL_RECORDINGS else "Left to the trial's view."
    return found


def build_factorial_grid(result: Result) -> FactorialGrid | None:
    """Return the arms as a shaded table by factor level, or None if the design is not factorial."""
    arms, metric = [arm for arm in result.arms if arm.levels], result.decision.metric
    if not arms:
        return None
    *row_factors, column_factor = arms[0].levels
    scale = result.decision.scales[metric]
    # Shading by the metric's range, not the cells', keeps a trivial difference from looking large.
    low, high = scale.range or (0, max(arm.means.get(metric) or 0 for arm in arms) or 1)
    rows: dict[tuple[str, ...], dict[str, tuple[ArmSummary, int]]] = {}
    for arm in arms:
        mean = arm.means.get(metric)
        share = 0 if mean is None else min(max((mean - low) / (high - low), 0), 1)
        row = rows.setdefault(tuple(arm.levels[factor] for factor in row_factors), {})
        row[arm.levels[column_factor]] = (arm, round(share * _SHADE_LEVELS))
    columns = list(dict.fromkeys(arm.levels[column_factor] for arm in arms))
    return FactorialGrid(row_factors, column_factor, columns, rows)
