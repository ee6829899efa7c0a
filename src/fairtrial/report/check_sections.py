"""Builds the text and Markdown reports' sections on rules, checks and triggering."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Result
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.report import check_rows, rates, rule_rows, wording
from fairtrial.report.check_rows import CheckedTrial, CheckRow, format_passes, show_reading
from fairtrial.report.citations import split_quote
from fairtrial.report.document import (
    Bullets,
    Details,
    Element,
    Entries,
    Entry,
    Heading,
    Paragraph,
    Quote,
    TextOnly,
    TextTable,
)
from fairtrial.report.rule_rows import RuleRow

_TEXT_EXAMPLES, _TEXT_QUOTE_LENGTH = 3, 200
_MAX_MARKDOWN_ROWS = 300
_MAX_CHECKS_OF_RULE, _MAX_RULE_LENGTH = 20, 500
_MAX_MARKDOWN_EVIDENCE = 150_000  # characters. GitHub refuses a job summary of over a megabyte


def build_triggers_section(result: Result) -> Iterator[Element]:
    """Yield each arm's miss rate and false-trigger rate, unless the headline has them."""
    if not (found := rates.list_rates_below_headline(result)):
        return
    yield Heading("Triggering")
    rows = [(rate.title, rate.arm, rate.counts, wording.format_share(rate.value), rate.span) for rate in found]
    yield TextTable(("rate", "arm", "count", "share", wording.name_interval(result)), rows, may_split=True, keys=2)
    yield Paragraph(rates.TRIGGER_NOTE)


def build_checks_section(result: Result) -> Iterator[Element]:
    """Yield the treatment's rules with their checks, then the other checks, and then what the treatment costs."""
    rows = check_rows.list_check_rows(result)
    rules, others = rule_rows.split_by_rule(result, rows)
    room = _MAX_MARKDOWN_EVIDENCE // 2 if rules and others else _MAX_MARKDOWN_EVIDENCE
    if rules:
        yield from _build_rules(result, rules, room)
    if others:
        yield Heading(rule_rows.OTHER_CHECKS_TITLE if rules else "Check by check")
        opening = f"{check_rows.summarise_checks(result, others)} {check_rows.describe_readings_status(others)}"
        yield Paragraph(rule_rows.OTHER_CHECKS_NOTE if rules else opening)
        yield from _build_checks(result, others, room, check_rows.explain_readings(rows))
    elif rules:
        if meanings := check_rows.explain_readings(rows):
            yield _list_meanings(meanings)
        yield TextOnly(list(_describe_examples_briefly([], 0)))
    if costs := list(rule_rows.build_cost_elements(result)):
        yield from (Heading("What the treatment costs"), *costs)


def _build_rules(result: Result, rules: Sequence[RuleRow], room: int) -> Iterator[Element]:
    shown = rules[: rule_rows.MAX_RULES_SHOWN]
    yield Heading("Rule by rule")
    yield Paragraph(rule_rows.introduce_rules(result))
    yield Entries([_describe_rule(result, rule) for rule in shown])
    if left := len(rules) - len(shown):
        yield Paragraph(f"And {format_count(left, 'more rule')}, left to the JSON report.")
    yield from map(Paragraph, rule_rows.list_next_steps(result))
    rows = [row for rule in shown for row in rule.checks]
    yield from (_build_details(result, row) for row in rows[: check_rows.count_rows_within(rows, room)])


def _describe_rule(result: Result, rule: RuleRow) -> Entry:
    outcomes = rule_rows.list_outcomes(result, rule)
    label = ", ".join(f"{each.reading} in {arm}" if arm else each.reading for arm, each in outcomes)
    lines = [_describe_check_of_rule(result, rule, row) for row in rule.checks[:_MAX_CHECKS_OF_RULE]]
    if left := len(rule.checks) - len(lines):
        lines.append(f"And {format_count(left, 'more check')}.")
    lines += (f"{arm}: {each.advice}" if arm else each.advice for arm, each in outcomes)
    return Entry(label, f"“{shorten_to_line(rule.text, _MAX_RULE_LENGTH)}”", lines)


def _describe_check_of_rule(result: Result, rule: RuleRow, row: CheckRow) -> str:
    """Return a line such as "lint (on 2 of 6 tasks): old 3/10, new 9/10"."""
    notes = list(filter(None, [*row.labels, rule_rows.describe_check_tasks(result, row)]))
    counts = []
    for arm, passes in row.counts.items():
        # The rule's own reading says it all, if it has one check and every arm has the rule.
        is_said = len(rule.checks) == 1 and arm in rule.by_arm
        reading = show_reading(row.by_arm[arm]) if arm in row.by_arm and not is_said else ""
        counts.append(f"{arm} {format_passes(passes)}" + (f" ({reading})" if reading else ""))
    return f"{row.check.name}{f' ({join_names(notes)})' if notes else ''}: {', '.join(counts)}"


def _list_meanings(meanings: Sequence[tuple[str, str]]) -> Bullets:
    return Bullets([f"{term}: {meaning}" for term, meaning in meanings])


def _build_checks(
    result: Result, rows: Sequence[CheckRow], room: int, meanings: Sequence[tuple[str, str]]
) -> Iterator[Element]:
    """Yield the checks that matter most, with examples. Markdown folds the rest, and text points to them."""
    shown = check_rows.count_leading_rows(rows)
    leading, rest = rows[:shown], rows[shown:_MAX_MARKDOWN_ROWS]
    with_evidence = rows[: min(check_rows.count_rows_within(rows, room), _MAX_MARKDOWN_ROWS)]
    yield _build_table(result, leading)
    if meanings:
        yield _list_meanings(meanings)
    yield TextOnly(list(_describe_examples_briefly(leading, len(rows) - shown)))
    yield from (_build_details(result, row) for row in with_evidence[:shown])
    if rest:
        details = (_build_details(result, row) for row in with_evidence[shown:])
        content: list[Element] = [_build_table(result, rest), *details]
        if left := len(rows) - len(with_evidence):
            content.append(Paragraph(f"The details of {format_count(left, 'check')} are left to the JSON report."))
        yield Details(format_count(len(rows) - shown, "more check"), content)


def _build_table(result: Result, rows: Sequence[CheckRow]) -> TextTable:
    arms = check_rows.list_arm_names(result)
    columns = [("check", [row.check.name for row in rows])]
    for arm in arms:
        cells = [format_passes(row.counts.get(arm)) for row in rows]
        if len(arms) > 2:
            readings = (show_reading(row.by_arm[arm]) if arm in row.by_arm else "" for row in rows)
            cells = [f"{cell} {reading}" for cell, reading in zip(cells, readings, strict=True)]
        columns.append((arm if len(arms) > 1 else "passed", cells))
    if len(arms) == 1:
        columns.append((wording.name_interval(result), [wording.format_span(row.check.interval) for row in rows]))
    if len(arms) <= 2 and any(cells := [show_reading(row.check) for row in rows]):
        columns.append(("reading", cells))
    labels = (f"({', '.join(row.labels)}) " if row.labels else "" for row in rows)
    columns.append(("what it checks", [label + row.description for label, row in zip(labels, rows, strict=True)]))
    header, by_column = zip(*columns, strict=True)
    return TextTable(header, list(zip(*by_column, strict=True)), ends_in_prose=True)


def _describe_examples_briefly(rows: Sequence[CheckRow], left_out: int) -> Iterator[Element]:
    """Yield the first few checks' main examples, and where the rest are."""
    examples = [(row, each) for row in rows if row.check.scored and (each := row.choose_main_example())]
    explained = {row.check.name for row, _ in examples[:_TEXT_EXAMPLES]}
    for row, example in examples[:_TEXT_EXAMPLES]:
        check, parts = example.check, [f"{row.check.name}: {_describe_outcome(example)}."]
        if not check.passed:
            parts.append(row.describe_failing_tasks(example.trial.arm))
        if check.reason:
            parts.append(f"The judge: {shorten_to_line(check.reason, _TEXT_QUOTE_LENGTH)}")
        if check.evidence:
            _, quote = split_quote(check.evidence[0], row.check.model_judged)
            parts.append(f"Evidence: “{shorten_to_line(quote, _TEXT_QUOTE_LENGTH)}”")
        yield Paragraph(" ".join(parts))
    for row in rows:  # a miss has no evidence to quote
        failing = row.describe_failing_tasks(row.check.arm) if len(row.counts) == 1 else ""
        if failing and row.check.name not in explained:
            yield Paragraph(f"{row.check.name}: {failing}")
    more = f"the other {format_count(left_out, 'check')} and " if left_out else ""
    yield Paragraph(f"For {more}each trial's evidence, in the experiment's folder: fairtrial report --out report.html")


def _describe_outcome(example: CheckedTrial) -> str:
    return f"{'Passed' if example.check.passed else 'Failed'} in {example.trial.id}"


def _build_details(result: Result, row: CheckRow) -> Details:
    content: list[Element] = [Paragraph(f"Passes when: {row.check.statement}")]
    figures = [check_rows.describe_check_figures(result, row), *map(row.describe_failing_tasks, row.counts)]
    content.append(Paragraph(" ".join(figures)))
    for example in row.choose_examples():
        content.append(Paragraph(_describe_outcome(example), strong=True))
        if example.check.reason:
            content.append(Paragraph(f"The judge: {example.check.reason}"))
        for quote in example.check.evidence:
            content.append(Quote(": ".join(filter(None, split_quote(quote, row.check.model_judged)))))
    return Details(f"{row.check.name}: the evidence", content)
