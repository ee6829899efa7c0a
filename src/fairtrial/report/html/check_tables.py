"""Gathers what the HTML report shows of checks: their rows, each task's prompt, and the prompts that misfired."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from fairtrial.analysis.result import Result, Trial
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.model.experiment import Check, Task
from fairtrial.record.contents import CHECK_QUOTES_FILE, JUDGE_QUOTES_FILE, find_latest_evidence
from fairtrial.record.folder import Record
from fairtrial.report import check_rows
from fairtrial.report.check_rows import CheckRow
from fairtrial.report.rule_rows import RuleRow, split_by_rule
from fairtrial.trees.untrusted_blobs import UntrustedBlobStore

_MAX_ROWS = 500
_MAX_EVIDENCE_CHARACTERS = 400_000
_MAX_MARKS = 6_000
_MAX_PROMPT_LENGTH = 1_500


class CheckedTask(NamedTuple):
    """A task that has checks: the start of its instruction, and its checks by name."""

    prompt: str
    checks: dict[str, Check]


class MisfiredPrompt(NamedTuple):
    """A task on which a skill was missed, or was loaded when it should not have been."""

    task: str
    check: Check
    counts: dict[str, tuple[int, int]]  # each arm's wrong trials, and all its trials
    first: Trial  # that went wrong


@dataclass(frozen=True)
class ChecksSection:
    """The HTML report's section on checks. Each limit keeps the rows that matter most."""

    rows: list[CheckRow]  # those of the rules first
    rules: list[RuleRow]
    others: list[CheckRow]  # those that stand for no rule of a treatment
    arms: list[str]  # the control first
    listed: int  # how many of the rows are drawn
    with_examples: int
    with_marks: int  # how many have a mark for each of their trials


def build_checks_section(result: Result) -> ChecksSection | None:
    """Return the section on checks, or None if no trial was graded on one."""
    rules, others = split_by_rule(result, check_rows.list_check_rows(result))
    if not (rows := [*(row for rule in rules for row in rule.checks), *others]):
        return None
    listed, marks, with_marks = min(len(rows), _MAX_ROWS), 0, 0
    for row in rows[:listed]:
        if (marks := marks + len(row.outcomes)) > _MAX_MARKS:
            break
        with_marks += 1
    with_examples = check_rows.count_rows_within(rows[:listed], _MAX_EVIDENCE_CHARACTERS)
    return ChecksSection(rows, rules, others, check_rows.list_arm_names(result), listed, with_examples, with_marks)


def read_checked_tasks(record: Record | None) -> dict[str, CheckedTask]:
    """Return each task that has checks, by name."""
    if record is None:
        return {}
    blobs = UntrustedBlobStore(record.folder / "blobs")
    return {
        task.name: CheckedTask(_read_prompt(task, blobs), {check.name: check for check in task.checks})
        for task in record.history.registration.experiment.tasks
        if task.checks
    }


def _read_prompt(task: Task, blobs: UntrustedBlobStore) -> str:
    try:
        text = blobs.read(task.instruction).decode(errors="replace").replace("\r\n", "\n").strip()
    except (BadInput, CheckFailed, OSError):
        return ""
    return text if len(text) <= _MAX_PROMPT_LENGTH else text[:_MAX_PROMPT_LENGTH] + "…"


def find_trials_lacking_quotes(result: Result, record: Record | None) -> set[str]:
    """Return the IDs of the trials whose checks have quotes that this copy of the record lacks, as an export may."""
    if record is None:
        return set()
    history, lacking = record.history, set()
    for trial in result.trials:
        if trial.checks and (attempt := history.graded_attempt(trial.id)) and attempt.outcome:
            for name in (CHECK_QUOTES_FILE, JUDGE_QUOTES_FILE):
                if find_latest_evidence(attempt.outcome.files, name) and history.read_evidence(attempt, name) is None:
                    lacking.add(trial.id)
    return lacking


def list_misfired_prompts(result: Result, tasks: dict[str, CheckedTask]) -> list[MisfiredPrompt]:
    """Return the tasks on which a `skill` check failed in an arm that has the skill, with the most fails first."""
    measured = {(rates.arm, rates.skill) for rates in result.triggers}
    outcomes: dict[tuple[str, str], list[tuple[Trial, bool]]] = {}
    for trial in result.trials:
        for outcome in trial.checks:
            check = tasks[trial.task].checks.get(outcome.name) if trial.task in tasks else None
            if check and check.kind == "skill" and (trial.arm, check.value) in measured:
                outcomes.setdefault((trial.task, check.name), []).append((trial, outcome.passed))
    found = []
    for (task, name), trials in sorted(outcomes.items()):
        if wrong := [trial for trial, passed in trials if not passed]:
            fails, ran = Counter(trial.arm for trial in wrong), Counter(trial.arm for trial, _ in trials)
            counts = {arm: (fails[arm], number) for arm, number in ran.items()}
            found.append(MisfiredPrompt(task, tasks[task].checks[name], counts, wrong[0]))
    return sorted(found, key=lambda prompt: -sum(fails for fails, _ in prompt.counts.values()))
