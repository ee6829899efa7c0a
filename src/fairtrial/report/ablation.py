"""Words an ablation for every form of the report: which sections help or hurt, and what each costs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.analysis.phrases import describe_scope, format_effect, format_effect_with_unit, label_score
from fairtrial.analysis.result import Result, SectionResult
from fairtrial.core.text import format_count, join_names
from fairtrial.report import wording
from fairtrial.report.document import Element, Heading, Paragraph, TextTable

_COST_NAMES = {"cost_usd": "cost", "seconds": "time"}
_MAX_SECTIONS_NAMED = 8


@dataclass(frozen=True)
class SectionRow:
    """One section's figures, in words. Each is empty if there is none yet."""

    section: SectionResult
    verdict: str
    estimate: str
    interval: str
    cost: str


def list_section_rows(result: Result) -> list[SectionRow]:
    """Return a row for each section, in the order of the file."""
    scale, rows = result.decision.scales[result.decision.metric], []
    for section in result.sections:
        estimate = interval = ""
        if section.estimate is not None:
            estimate = format_effect_with_unit(section.estimate, scale)
            ends = [format_effect(end, scale) for end in section.interval or ()]
            interval = " to ".join(ends) or "no interval"
        rows.append(
            SectionRow(section, section.verdict.replace("-", " "), estimate, interval, _format_cost(result, section))
        )
    return rows


def _format_cost(result: Result, section: SectionResult) -> str:
    """Return words such as "cost ×1.08 (1.01 to 1.15)", unless the cost is unknown or is itself the effect."""
    if (cost := section.cost) is None or cost.metric == result.decision.metric:
        return ""
    interval = f" ({cost.interval[0]:.2f} to {cost.interval[1]:.2f})" if cost.interval else ""
    return f"{_COST_NAMES.get(cost.metric, cost.metric)} ×{cost.estimate:.2f}{interval}"


def write_headline(result: Result) -> str:
    """Return a few words that count the findings, such as "Of 8 sections, 1 helps and 2 hurt"."""
    if not result.complete:
        return "Incomplete"
    verdicts = Counter(section.verdict for section in result.sections)
    found = [f"{verdicts[each]} {_agree(each, verdicts[each])}" for each in ("helps", "hurts") if verdicts[each]]
    return f"Of {len(result.sections)} sections, {join_names(found) or 'none was found to help or hurt'}"


def _agree(verdict: str, sections: int) -> str:
    """Return "helps" or "hurts" as the verb for this many sections."""
    return verdict if sections == 1 else verdict.removesuffix("s")


def choose_tone(result: Result) -> str:
    """Return the verdict whose colour the headline has."""
    verdicts = {section.verdict for section in result.sections}
    return next((each for each in ("incomplete", "hurts", "helps") if each in verdicts), "inconclusive")


def describe_findings(result: Result) -> str:
    """Return the sentences that name the sections that help and those that hurt, and say what "not found" means."""
    parts, found = [] if result.complete else [f"{wording.describe_progress(result)}."], []
    for verdict in ("helps", "hurts"):
        if names := [f"“{section.name}”" for section in result.sections if section.verdict == verdict]:
            found.append(f"{join_names(names, _MAX_SECTIONS_NAMED)} {_agree(verdict, len(names))}")
    if found:
        parts.append(f"{', and '.join(found)}, {describe_scope(result)}.")
    if any(section.verdict == "not-found" for section in result.sections):
        parts.append("A section that was not found may still matter: its interval says by how much.")
    return " ".join(parts)


def explain_effects(result: Result) -> str:
    """Return the sentence on what a section's effect is."""
    rule = result.decision
    scale, metric = rule.scales[rule.metric], label_score(rule.metric, result.model_judged)
    mean, versus = ("mean", "minus") if scale.range else ("typical", "divided by")
    return (
        f"An effect is the {mean} {metric} with a section {versus} that without it, while a random half of the other "
        f"sections is present; {scale.better} is better."
    )


def explain_figures(result: Result) -> str:
    """Return the sentences on the sections' intervals and costs, and on how many blocks they rest on."""
    blocks = sorted({section.blocks for section in result.sections if section.blocks})
    if not blocks:
        return "There is no estimate or interval until a look has all of its trials."
    confidence = wording.format_percent(1 - result.decision.alpha)
    parts = [f"The effects' intervals are widened so that all hold together with {confidence} confidence."]
    if len(blocks) > 1:
        parts.append(_describe_blocks(result, blocks[-1]))
    else:
        parts.append(f"They are from {format_count(blocks[0], 'block')} of two trials.")
    if any(_format_cost(result, section) for section in result.sections):
        parts.append(
            "A cost is that of a typical trial with the section, divided by that of one without it. It has no verdict, "
            "and its interval is not widened, so some will exclude 1 by chance."
        )
    elif not any(section.cost for section in result.sections):
        parts.append("What each section adds to a trial's cost is unknown.")
    return " ".join(parts)


def build_ablation_section(result: Result) -> Iterator[Element]:
    """Yield the text and Markdown reports' table of the sections."""
    yield Heading("Section by section")
    rows = list_section_rows(result)
    columns = {
        "section": [row.section.name for row in rows],
        "verdict": [row.verdict for row in rows],
        "effect": [row.estimate for row in rows],
        "interval": [row.interval for row in rows],
        "characters": [f"{row.section.characters:,}" for row in rows],
        "cost": [row.cost for row in rows],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    yield TextTable(list(columns), list(zip(*columns.values(), strict=True)), may_split=True)
    yield Paragraph(f"{explain_effects(result)} {explain_figures(result)}")


def _describe_blocks(result: Result, most: int) -> str:
    """Return a sentence on which sections' figures are from an earlier look than the rest."""
    early = [f"“{section.name}” ({section.blocks})" for section in result.sections if section.blocks < most]
    return (
        f"They are from {most} blocks of two trials, or from fewer for a section that an earlier look settled: "
        f"{join_names(early, _MAX_SECTIONS_NAMED)}."
    )
