"""Groups the checks under the treatment's rules, and words what the treatment costs, for every form of the report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairtrial.analysis.correctness import shows_loss_on_tests
from fairtrial.analysis.phrases import hides_harm, name_arm
from fairtrial.analysis.result import Comparison, CostDifference, Result, RuleReading, TreatmentResult
from fairtrial.core.text import format_count, join_names
from fairtrial.report import wording
from fairtrial.report.check_rows import READING_ORDER, CheckRow
from fairtrial.report.document import Element, Paragraph, TextTable

MAX_RULES_SHOWN = 100
OTHER_CHECKS_TITLE = "Other checks"
OTHER_CHECKS_NOTE = "These stand for no rule that the treatment has word for word."
_COST_NAMES = {"all_input_tokens": "input tokens", "cost_usd": "dollars", "seconds": "seconds"}


@dataclass(frozen=True)
class RuleRow:
    """One rule of a treatment, with the checks that stand for it."""

    text: str
    by_arm: dict[str, RuleReading]  # only the arms that have the rule
    checks: list[CheckRow]


def split_by_rule(result: Result, rows: Sequence[CheckRow]) -> tuple[list[RuleRow], list[CheckRow]]:
    """Return the treatments' rules with their checks, those that matter most first, and then the other checks."""
    rules: dict[str, RuleRow] = {}
    for treatment in result.treatments:
        for rule in treatment.rules:
            rules.setdefault(rule.rule, RuleRow(rule.rule, {}, [])).by_arm[treatment.arm] = rule
    others: list[CheckRow] = []
    for row in rows:
        (rules[row.check.rule].checks if row.check.rule in rules else others).append(row)
    return sorted(rules.values(), key=_rank), others


def _rank(rule: RuleRow) -> int:
    return min(READING_ORDER.index(each.reading) for each in rule.by_arm.values())


def list_outcomes(result: Result, rule: RuleRow) -> list[tuple[str, RuleReading]]:
    """Return each arm's reading of a rule, after its name if there are several. An unfinished run has none."""
    if not result.complete:
        return []
    return [(arm if len(result.treatments) > 1 else "", each) for arm, each in rule.by_arm.items()]


def tally_rules(result: Result) -> str:
    """Return a sentence that counts the rules by their readings, or "" unless one treatment's rules have any."""
    if not result.complete or len(result.treatments) != 1 or not (rules := result.treatments[0].rules):
        return ""
    counts, parts = Counter[str](rule.reading for rule in rules), []
    for reading in (each for each in READING_ORDER if counts[each]):
        is_one = counts[reading] == 1
        if reading in ("helps", "hurts"):
            parts.append(f"{counts[reading]} {reading if is_one else reading.removesuffix('s')}")
        else:
            parts.append(f"{counts[reading]} {'is' if is_one else 'are'} {reading.replace('-', ' ')}")
    return f"Of {format_count(len(rules), 'rule')} with a check, {join_names(parts)}."


def introduce_rules(result: Result) -> str:
    """Return the sentences that stand above the rules."""
    opening = "Each rule of the treatment that has a check, with the trials that passed."
    if not result.complete:
        return f"{opening} The run is unfinished, so these are only the counts so far."
    opening += " A reading is secondary, and is no verdict."
    if worse := [name_arm(each.arm) for each in result.comparisons if _shows_harm(result, each)]:
        opening += f" As a whole, {join_names(worse)} did harm. Weigh that before you keep a rule."
    return opening


def _shows_harm(result: Result, comparison: Comparison) -> bool:
    return comparison.verdict == "worse" or hides_harm(result, comparison) or shows_loss_on_tests(result, comparison)


def describe_check_tasks(result: Result, row: CheckRow) -> str:
    """Return words such as "on 2 of 6 tasks", or "" for a check that every task has."""
    tasks = len({trial.task for trial in result.trials})
    return f"on {len(row.check.tasks):,} of {tasks:,} tasks" if len(row.check.tasks) < tasks else ""


def list_next_steps(result: Result) -> list[str]:
    """Return how to settle the unclear rules and how to test a cut, each once."""
    return list(dict.fromkeys(step for treatment in result.treatments for step in treatment.next_steps))


def build_cost_elements(result: Result) -> Iterator[Element]:
    """Yield each treatment's size and what it adds to a trial's costs. One with no guidance of its own has none."""
    treatments = [each for each in result.treatments if each.files or each.files is None or each.rules]
    for treatment in treatments:
        yield Paragraph(_describe_size(treatment, result.decision.control))
        if result.complete:
            header = ("mean of a trial", result.decision.control, treatment.arm, "difference")
            yield TextTable((*header, wording.name_interval(result)), list(map(_format_cost, treatment.costs)))
    if not treatments:
        return
    if not result.complete:
        yield Paragraph("What it adds to a trial's cost is measured once the run is finished.")
        return
    note = (
        "A difference includes any work that the rules cause, and has no verdict. Input tokens include cached ones. "
        "An interval can miss a rare runaway trial."
    )
    if any(finding.code == "cost-at-least" for finding in result.findings):
        note += " Some trials were ended during an answer, whose tokens and dollars are left out."
    yield Paragraph(note)


def _describe_size(treatment: TreatmentResult, control: str) -> str:
    arm = name_arm(treatment.arm)
    if treatment.files is None:
        return f"This copy of the record lacks the files of {arm}, so their size and their rules are unknown."
    sentence = f"The arm {arm} has {_list_files(treatment.files) or 'no file of its own'}"
    if treatment.control_files:
        return f"{sentence}, where {name_arm(control)} has {_list_files(treatment.control_files)}."
    return f"{sentence}."


def _list_files(files: dict[str, int]) -> str:
    return f"{format_count(sum(files.values()), 'character')} in {join_names(list(files))}" if files else ""


def _format_cost(cost: CostDifference) -> tuple[str, ...]:
    name = _COST_NAMES[cost.metric]
    if cost.mean is None or cost.control_mean is None or cost.difference is None:
        return name, "unknown", "unknown", "unknown", ""
    interval = " to ".join(map(_format_signed, cost.interval)) if cost.interval else "none: nothing varied"
    return name, *map(wording.format_number, (cost.control_mean, cost.mean)), _format_signed(cost.difference), interval


def _format_signed(value: float) -> str:
    return f"{'+' if value > 0 else ''}{wording.format_number(value)}"
