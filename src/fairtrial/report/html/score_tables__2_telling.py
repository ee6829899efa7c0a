"""Which hidden tests told the arms apart."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction

from fairtrial.analysis.result import Result
from fairtrial.record.history import History


@dataclass(frozen=True)
class PassCountsByArm:
    task: str
    test: str
    passed: dict[str, tuple[int, int]]  # by arm: the trials that passed it, of those graded
    gap: Fraction


@dataclass(frozen=True)
class DiscriminatingTests:
    rows: list[PassCountsByArm]  # the widest gap first
    tests: int
    always: int
    never: int


def find_discriminating_tests(result: Result, history: History) -> DiscriminatingTests:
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
            rows.append(PassCountsByArm(task, test, passed, max(shares) - min(shares)))
    return DiscriminatingTests(
        sorted((row for row in rows if row.gap), key=lambda row: -row.gap),
        tests=len(rows),
        always=sum(all(passes == trials for passes, trials in row.passed.values()) for row in rows),
        never=sum(not any(passes for passes, _ in row.passed.values()) for row in rows),
    )
