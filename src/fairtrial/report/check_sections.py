"""Builds the text and Markdown reports' sections on checks and on triggering."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Result
from fairtrial.core.text import format_count, shorten_to_line
from fairtrial.report import check_rows, rates, wording
from fairtrial.report.check_rows import CheckedTrial, CheckRow, format_passes, show_reading
from fairtrial.report.citations import split_quote
from fairtrial.report.document import Bullets, Details, Element, Heading, Paragraph, Quote, TextOnly, TextTable

_TEXT_EXAMPLES, _TEXT_QUOTE_LENGTH = 3, 200
_MAX_MARKDOWN_ROWS = 300
_MAX_MARKDOWN_EVIDENCE = 150_000  # characters. GitHub refuses a job summary of over a megabyte


def build_triggers_section(result: Result) -> Iterator[Element]:
    """Yield each arm's miss rate and false-trigger rate, unless the headline has them."""
    if not (found := rates.list_rates_below_headline(result)):
        return
    yield Heading("Triggering")
    rows = [(rate.title, rate.arm, rate.counts, wording.format_share(rate.value), rate.span) for rate in found]
    yield TextTable(("rate", "arm", "count", "share", wording.name_interval(result)), rows)
    yield Paragraph(rates.TRIGGER_NOTE)


def build_checks_section(result: Result) -> Iterator[Element]:
    """Yield the checks that matter most, with examples. Markdown folds the rest, and text points to them."""
    if not (rows := check_rows.list_check_rows(result)):
        return
    shown = check_rows.count_leading_rows(rows)
    leading, rest = rows[:shown], rows[shown:_MAX_MARKDOWN_ROWS]
    with_evidence = rows[: min(check_rows.count_rows_within(rows, _MAX_MARKDOWN_EVIDENCE), _MAX_MARKDOWN_ROWS)]
    yield Heading("Check by check")
    yield Paragraph(f"{check_rows.summarise_checks(result, rows)} {check_rows.describe_readings_status(rows)}")
    yield _build_table(result, leading)
    if meanings := check_rows.explain_readings(rows):
        yield Bullets([f"{term}: {meaning}" for term, meaning in meanings])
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
    yield Paragraph(f"For {more}each trial's evidence: fairtrial report --out report.html")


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
