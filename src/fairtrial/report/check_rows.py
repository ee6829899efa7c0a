"""Arranges a result's checks for every form of the report: a row for each, in order of what matters, with examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairtrial.analysis.phrases import name_arm
from fairtrial.analysis.result import CheckResult, Result, Trial, TrialCheck
from fairtrial.core.text import format_count, join_names
from fairtrial.report import wording

_LEADING_ROWS, _MAX_UNFOLDED_ROWS = 10, 15
_MEANINGS = {
    "hurts": "It passed less often than in the control, by more than chance explains.",
    "helps": "It passed more often than in the control, by more than chance explains.",
    "ignored": "It mostly failed throughout.",
    "unclear": "These trials cannot tell. The more checks there are, the more trials each needs.",
    "followed-anyway": "It mostly passed, in the control too.",
    "model-judged": "A model decided it, and can be wrong.",
    "in no score": "Some arm lacks the skill or the server to pass it, so it is not compared.",
}
READING_ORDER = ("hurts", "helps", "ignored", "unclear", "followed-anyway")
_MAX_TASKS_NAMED = 8


class CheckedTrial(NamedTuple):
    """A trial, and its outcome on one check."""

    trial: Trial
    check: TrialCheck

    @property
    def has_grounds(self) -> bool:
        """Whether there is a reason or a quote to show."""
        return bool(self.check.reason or self.check.evidence)


@dataclass(frozen=True)
class CheckRow:
    """One check across all arms."""

    check: CheckResult  # that of the arm whose reading matters most
    by_arm: dict[str, CheckResult]  # with two or more arms, the control has none
    counts: dict[str, tuple[int, int]]  # each arm's passes and trials, the control first
    outcomes: list[CheckedTrial]  # in launch order

    @property
    def labels(self) -> list[str]:
        """What a reader must know of the check: that it is model-judged, or in no score."""
        return list_labels(model_judged=self.check.model_judged, scored=self.check.scored)

    @property
    def description(self) -> str:
        """The guidance that the check stands for or, with none, what passing means."""
        return self.check.rule or self.check.statement

    def choose_examples(self) -> list[CheckedTrial]:
        """Return each arm's first fail and first pass that have grounds to show."""
        first: dict[tuple[str, bool], CheckedTrial] = {}
        for outcome in self.outcomes:
            if outcome.has_grounds:
                first.setdefault((outcome.trial.arm, outcome.check.passed), outcome)
        return [first[arm, passed] for arm in self.counts for passed in (False, True) if (arm, passed) in first]

    def choose_main_example(self) -> CheckedTrial | None:
        """Return the example that best shows the reading: the arm's pass if it gains, and otherwise its fail."""
        gains = _compute_gain(self.check) > 0
        own = (each for each in self.choose_examples() if each.trial.arm == self.check.arm)
        return next((each for each in own if each.check.passed == gains), None)

    def describe_failing_tasks(self, arm: str) -> str:
        """Return a sentence on where an arm failed a check that several tasks share, or nothing if it never did."""
        own = [(trial.task, check.passed) for trial, check in self.outcomes if trial.arm == arm]
        ran, failed = Counter(task for task, _ in own), Counter(task for task, passed in own if not passed)
        if len(self.check.tasks) < 2 or not failed:
            return ""
        tasks = [f"{task} ({fails} of {ran[task]})" for task, fails in failed.most_common()]
        return f"{name_arm(arm)} failed it on {join_names(tasks, _MAX_TASKS_NAMED)}."


def list_labels(*, model_judged: bool, scored: bool) -> list[str]:
    """Return those of the labels "model-judged" and "in no score" that a check has."""
    return [label for label, applies in (("model-judged", model_judged), ("in no score", not scored)) if applies]


def list_check_rows(result: Result) -> list[CheckRow]:
    """Return a row for each check that some trial was graded on, with those that matter most first."""
    by_name: dict[str, dict[str, CheckResult]] = defaultdict(dict)
    for check in result.checks:
        by_name[check.name][check.arm] = check
    outcomes = defaultdict(list)
    for trial in result.trials:
        for outcome in trial.checks:
            outcomes[outcome.name].append(CheckedTrial(trial, outcome))
    rows = []
    for name, by_arm in by_name.items():
        foremost = min(by_arm.values(), key=_rank)
        # An arm that stopped early was compared with fewer of the control's trials.
        of_control = [check.control_passed for check in by_arm.values() if check.control_passed]
        counts = {result.decision.control: max(of_control, key=lambda each: each[1])} if of_control else {}
        counts |= {arm: check.passed for arm, check in by_arm.items()}
        rows.append(CheckRow(foremost, by_arm, counts, outcomes[name]))
    return sorted(rows, key=lambda row: _rank(row.check))


def count_leading_rows(rows: Sequence[CheckRow]) -> int:
    """Return how many checks are shown before the rest are folded or left out."""
    return len(rows) if len(rows) <= _MAX_UNFOLDED_ROWS else _LEADING_ROWS


def _rank(check: CheckResult) -> tuple[bool, int, float, float, str]:
    """Sort by reading, then by the gap between the arms, then by how often the check failed."""
    # One that some arm could not pass has a wide gap that says nothing, and so comes last.
    order = READING_ORDER.index(check.reading)
    return not check.scored, order, -abs(_compute_gain(check)), _compute_rate(check.passed), check.name


def _compute_gain(check: CheckResult) -> float:
    if check.control_passed is None or not (check.passed[1] and check.control_passed[1]):
        return 0.0
    return round(_compute_rate(check.passed) - _compute_rate(check.control_passed), 9)


def _compute_rate(counts: tuple[int, int]) -> float:
    return counts[0] / counts[1] if counts[1] else 1.0


def list_arm_names(result: Result) -> list[str]:
    """Return the arms' names, the control first."""
    return sorted((arm.name for arm in result.arms), key=lambda name: name != result.decision.control)


def summarise_checks(result: Result, rows: Sequence[CheckRow]) -> str:
    """Return the sentences that introduce the table of checks."""
    which = "the check" if len(rows) == 1 else f"each of {len(rows):,} checks, with those that matter most first"
    parts = [f"The trials that passed {which}."]
    if not result.complete:
        parts.append("The run is unfinished, so these are only the counts so far.")
    elif len(rows) > 1:
        readings = Counter(show_reading(check) for row in rows for check in row.by_arm.values())
        if tally := [f"{readings[reading]:,} {reading}" for reading in READING_ORDER if readings[reading]]:
            parts.append(f"Readings: {', '.join(tally)}.")
    if result.complete and result.triggers and result.decision.scope == "these-tasks":
        parts.append("Unlike a trigger rate's, a check's interval holds only on its own tasks.")
    if count_leading_rows(rows) < len(rows):
        parts.append(_tally_bare_counts(result, [row for row in rows if row.check.scored]))
    return " ".join(filter(None, parts))


def _tally_bare_counts(result: Result, rows: Sequence[CheckRow]) -> str:
    """Return a sentence that sums up a list too long to read, in which every reading may well be unclear."""
    counts = {}
    if len(result.arms) == 2:
        gains = [_compute_gain(row.check) for row in rows]
        counts["passed more often than in the control"] = sum(gain > 0 for gain in gains)
        counts["passed less often than in the control"] = sum(gain < 0 for gain in gains)
    counts["always passed"] = sum(all(passes == trials for passes, trials in row.counts.values()) for row in rows)
    counts["never passed"] = sum(not any(passes for passes, _ in row.counts.values()) for row in rows)
    parts = [f"{number:,} {what}" for what, number in counts.items() if number]
    return f"By the bare counts, which may be chance, {join_names(parts)}." if parts else ""


def show_reading(check: CheckResult) -> str:
    """Return a check's reading, or nothing if it is unclear only because nothing was compared."""
    return "" if check.reading == "unclear" and check.p_adjusted is None else check.reading


def explain_readings(rows: Sequence[CheckRow]) -> list[tuple[str, str]]:
    """Return each reading and label that these rows have, with its meaning."""
    used = {show_reading(check) for row in rows for check in row.by_arm.values()}
    used.update(label for row in rows for label in row.labels)
    return [(term, meaning) for term, meaning in _MEANINGS.items() if term in used]


def describe_readings_status(rows: Sequence[CheckRow]) -> str:
    """Return the sentence that says that readings decide nothing, or nothing if these rows have none."""
    has_readings = any(show_reading(check) for row in rows for check in row.by_arm.values())
    return "A reading is secondary, and is no verdict." if has_readings else ""


def format_passes(counts: tuple[int, int] | None) -> str:
    """Format passes and trials as "3/4", or as nothing if there is no trial."""
    return f"{counts[0]}/{counts[1]}" if counts and counts[1] else ""


def describe_check_figures(result: Result, row: CheckRow) -> str:
    """Return the sentences that give each arm's rate on a check, with its interval and any p-value."""
    parts = []
    for arm, check in row.by_arm.items():
        rate = wording.format_rate(result, _compute_rate(check.passed), check.interval)
        if check.p_adjusted is not None:
            p = wording.format_p_value(check.p_adjusted)
            rate += f", against the control's {format_passes(check.control_passed)} (adjusted {p})"
        parts.append(f"Pass rate{f' of {name_arm(arm)}' if len(result.arms) > 1 else ''}: {rate}.")
    if tasks := row.check.tasks:
        parts.append(f"Its task is {tasks[0]}." if len(tasks) == 1 else f"It is pooled over {len(tasks):,} tasks.")
    if (late := len(row.outcomes) - sum(trials for _, trials in row.counts.values())) > 0:
        parts.append(f"The rates leave out {format_count(late, 'trial')} with no pair, or beyond the last look.")
    return " ".join(parts)


def count_rows_within(rows: Sequence[CheckRow], characters: int) -> int:
    """Return how many of the first rows have their examples within this many characters."""
    for number, row in enumerate(rows):
        characters -= 300 + len(row.check.statement) + len(row.check.rule)
        characters -= sum(100 + len(c.reason) + sum(map(len, c.evidence)) for _, c in row.choose_examples())
        if characters < 0:
            return number
    return len(rows)
