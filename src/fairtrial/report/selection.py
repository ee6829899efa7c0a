"""Words the choice of the best of several variants, whose trials are kept apart from those that decide."""

from dataclasses import dataclass

from fairtrial.analysis.phrases import label_score, name_arm
from fairtrial.analysis.result import Result, Trial
from fairtrial.core.text import format_count
from fairtrial.report import wording
from fairtrial.report.document import Element, Heading, Paragraph, TextTable


@dataclass(frozen=True)
class SelectionSummary:
    """What the reports say of a selection."""

    chosen: str | None
    variants: list[str]  # the chosen one first, and then those that lasted longest
    trials: list[Trial]  # of the selection alone
    graded: int
    sentence: str  # for the first screen
    elements: list[Element]  # the table of halvings, with its notes


def summarise_selection(result: Result) -> SelectionSummary | None:
    """Return how a variant was chosen, from the whole result, or None if the design chooses none."""
    if (selection := result.selection) is None:
        return None
    trials = [trial for trial in result.trials if trial.stage == "selection"]
    graded = sum(trial.status == "graded" for trial in trials)
    names = {*(trial.arm for trial in trials), *(arm.name for arm in result.arms), *selection.dropped}
    variants = sorted(names - {result.decision.control})
    variants.sort(key=lambda arm: -sum(arm in halving.kept for halving in selection.halvings))
    control = name_arm(result.decision.control)
    if selection.chosen is None:
        sentence = (
            f"One of {len(variants)} variants is still being chosen, with {format_count(graded, 'selection trial')} "
            f"graded so far. It will then be compared with {control} on fresh trials."
        )
    else:
        sentence = (
            f"{name_arm(selection.chosen)} was chosen from {len(variants)} variants in {graded:,} selection trials. "
            f"The verdict is on fresh trials against {control}, and does not show that it is the best of them."
        )
    elements: list[Element] = [_build_halvings_table(result, variants, trials), Paragraph(_explain_halvings(result))]
    return SelectionSummary(selection.chosen, variants, trials, graded, sentence, elements)


def _build_halvings_table(result: Result, variants: list[str], trials: list[Trial]) -> TextTable:
    assert result.selection
    halvings, scale, rows = result.selection.halvings, result.decision.scales[result.decision.metric], []
    for arm in variants:
        means = [wording.format_metric_value(h.means[arm], scale) if arm in h.means else "" for h in halvings]
        dropped_at = next((number for number, halving in enumerate(halvings, 1) if arm not in halving.kept), None)
        if dropped_at:
            fate = f"dropped at halving {dropped_at}"
        else:
            fate = "chosen" if arm == result.selection.chosen else "still running"
        rows.append((arm, fate, *means, str(sum(trial.arm == arm and trial.status == "graded" for trial in trials))))
    steps = (f"halving {number}" for number in range(1, len(halvings) + 1))
    return TextTable(("variant", "outcome", *steps, "trials"), rows, may_split=True)


def _explain_halvings(result: Result) -> str:
    rule = result.decision
    mean = "mean" if rule.scales[rule.metric].range else "typical"
    return (
        f"Each halving keeps the better half by {mean} {label_score(rule.metric, result.model_judged)} so far, and "
        "the seed breaks ties. These figures flatter whichever variant was kept, and a dropped one was not shown to be "
        "worse. Outside this section, the selection trials count only in the spend, the seats, the faults and the "
        "findings."
    )


def build_selection_section(summary: SelectionSummary) -> list[Element]:
    """Return the text and Markdown reports' section on the selection."""
    return [Heading("Selection, which is in no verdict"), *summary.elements]
