"""The sections on a factorial's main effects and interactions."""

from collections import Counter
from collections.abc import Iterator

from fairtrial.analysis.phrases import describe_scope, format_effect, format_unit
from fairtrial.analysis.result import Effect, Interaction, Result
from fairtrial.core.metrics import label_metric
from fairtrial.report import wording
from fairtrial.report.document import Element, Heading, Paragraph, TextTable


def build_effects_sections(result: Result) -> Iterator[Element]:
    if not result.effects:
        return
    yield Heading("Main effects")
    which = "tasks with a value in every cell" if not result.registered else "tasks"
    late = "" if len(result.decision.looks) == 1 else " They use the last look that every arm reached."
    metric = label_metric(result.decision.metric)
    yield Paragraph(f"Means of {metric} weigh {which}, and the other factors' levels, equally.{late}")
    for effect in result.effects:
        yield from _describe_main_effect(result, effect)
    if result.interactions:
        yield Heading("Interactions")
    for interaction in result.interactions:
        yield from _describe_interaction(result, interaction)


def _describe_main_effect(result: Result, effect: Effect) -> Iterator[Element]:
    figures = f"{wording.p_value(effect.p)}; Holm {wording.p_value(effect.p_adjusted)}"
    if effect.conclusion == "differs":
        yield Paragraph(f"{effect.factor}: differs. Its levels differ {_describe_effect_scope(result)} ({figures}).")
    else:
        yield Paragraph(f"{effect.factor}: inconclusive. These trials do not show that its levels differ ({figures}).")
        if effect.p_adjusted <= result.decision.alpha:
            yield Paragraph("A small p is not enough: a level's interval must show it too, allowing for every look.")
    against = {contrast.arm: wording.estimate_words(result, contrast) for contrast in effect.contrasts}
    rows = [(level, wording.number(mean), *against.get(level, ("control", ""))) for level, mean in effect.means.items()]
    ratio = result.decision.scales[result.decision.metric].range is None
    yield TextTable(
        (effect.factor, *(("geometric mean", "ratio") if ratio else ("mean", "difference")), "interval"), rows
    )


def _describe_effect_scope(result: Result) -> str:
    """The effects may rest on fewer tasks than the result lists, and then must not claim its count."""
    if result.decision.scope == "similar-tasks":
        return "on tasks like these"
    return describe_scope(result) if result.registered else "on the tasks that have every cell"


def _describe_interaction(result: Result, interaction: Interaction) -> Iterator[Element]:
    name, scale = " × ".join(interaction.factors), result.decision.scales[result.decision.metric]
    if interaction.p is not None and interaction.p_adjusted is not None:
        figures = f"{wording.p_value(interaction.p)}; Holm {wording.p_value(interaction.p_adjusted)}"
        yield Paragraph(f"{name}: {figures}, with no verdict.")
    elif _has_single_trial_cell(result):
        yield Paragraph(
            f"{name}: at one trial a cell, an interaction cannot be told from noise, so there is no p "
            "and no cell can be singled out. Run two or more repeats."
        )
    else:
        yield Paragraph(f"{name}: there is no p. It needs two or more repeats a cell, and values or tasks that vary.")
    rows = [(cell, format_effect(value, scale) + format_unit(scale)) for cell, value in interaction.residuals.items()]
    yield TextTable(("cell", "residual after the main effects"), rows)


def _has_single_trial_cell(result: Result) -> bool:
    return 1 in Counter((trial.arm, trial.task) for trial in result.trials if trial.status == "graded").values()
