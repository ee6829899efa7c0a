"""Builds the section on an ablation's checks, for every form of the report."""

from collections.abc import Iterator

from fairtrial.analysis.result import AblationCheck, Result
from fairtrial.core.text import format_count
from fairtrial.report import wording
from fairtrial.report.check_rows import format_passes
from fairtrial.report.document import Element, Entries, Entry, Heading, Paragraph

_MAX_CHECKS_SHOWN = 100


def build_ablation_checks_section(result: Result) -> Iterator[Element]:
    """Yield each check's pass rate and the sections that move it, with the checks that some section moves first."""
    if not result.ablation_checks:
        return
    checks = sorted(result.ablation_checks, key=lambda c: (not _list_moves(c), c.passed[0] / c.passed[1], c.name))
    yield Heading("Check by check")
    opening = "The trials that passed each check, whichever sections they had."
    if result.complete:
        yield Paragraph(
            f"{opening} A section is named if it moves the check by more than chance explains, allowing for every "
            "check, section and look. That is secondary, and is no verdict. One that is not named may still matter."
        )
    else:
        yield Paragraph(f"{opening} The run is unfinished, so these are only the counts so far.")
    yield Entries([_describe_check(result, check) for check in checks[:_MAX_CHECKS_SHOWN]])
    if left := len(checks[_MAX_CHECKS_SHOWN:]):
        yield Paragraph(f"And {format_count(left, 'more check')}, left to the JSON report.")


def _describe_check(result: Result, check: AblationCheck) -> Entry:
    rate = wording.format_rate(result, check.passed[0] / check.passed[1], check.interval)
    about = ("(model-judged) " if check.model_judged else "") + check.statement
    return Entry(check.name, f"{format_passes(check.passed)}, {rate}", [about, *_list_moves(check)])


def _list_moves(check: AblationCheck) -> list[str]:
    return [
        f"“{effect.section}” {effect.reading}: {format_passes(effect.passed_with)} with it, "
        f"{format_passes(effect.passed_without)} without (adjusted {wording.format_p_value(effect.p_adjusted)})."
        for effect in check.sections
        if effect.reading != "not-found"
    ]
