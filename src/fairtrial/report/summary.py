"""Builds the full form of a result, and what `status` and `run --pilot` print."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import fmean

from fairtrial.analysis.correctness import describe_correctness
from fairtrial.analysis.phrases import (
    HOW_TO_START,
    describe_scope,
    describe_trade_off,
    format_effect_with_unit,
    label_score,
)
from fairtrial.analysis.pilot import PilotSummary
from fairtrial.analysis.result import ArmSummary, Comparison, Effect, Interaction, Result, RuleResult
from fairtrial.core.metrics import is_judged, label_metric
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.report import rates, wording
from fairtrial.report.ablation import build_ablation_section, describe_findings, write_headline
from fairtrial.report.ablation_checks import build_ablation_checks_section
from fairtrial.report.check_sections import build_checks_section, build_triggers_section
from fairtrial.report.document import Bullets, Element, Heading, Paragraph, TextTable, build_section
from fairtrial.report.end_states import build_end_states_section
from fairtrial.report.rule_rows import tally_rules
from fairtrial.report.selection import SelectionSummary, build_selection_section, summarise_selection
from fairtrial.report.view import build_view
from fairtrial.report.wording import format_number

_MAX_RULE_ROWS = 12
_ARM_TABLE_METRICS = ("seconds", "cost_usd", "cache_neutral_cost_usd", "tool_calls", "uptake")
_POOLED_COUNT_NOTE = (
    "A percentage is the mean score, in which tasks weigh equally{also}. "
    "A pooled count adds up the passes of all trials, so a task with more {tests} weighs more in it."
)


def build_result_document(result: Result, *, with_command: bool = True) -> Iterator[Element]:
    """Yield the full form of a result, with the verdicts first, and with or without the command for a follow-up."""
    view, selection = build_view(result), summarise_selection(result)
    yield from _build_headline(view, selection)
    if view.sections:
        yield from build_ablation_section(view)
    # Where there are rules, they are what the reader came for.
    checks, has_rules = build_checks_section(view), any(treatment.rules for treatment in view.treatments)
    if has_rules:
        yield from checks
    yield from build_section("What this shows", Bullets(view.shows))
    if view.follow_up:
        yield Paragraph(view.follow_up.advice.removesuffix("" if with_command else HOW_TO_START))
    yield from build_section("What it does not show", Bullets(view.does_not_show))
    yield from build_section("Findings", Bullets([f"{f.code}: {f.message}" for f in view.findings]))
    yield from build_triggers_section(view)
    if not has_rules:
        yield from checks
    yield from build_ablation_checks_section(view)
    yield from build_score_sections(view)
    yield from build_effects_sections(view)
    if selection:
        yield from build_selection_section(selection)
    yield from build_closing_sections(view)
    yield from build_section("Amendments", Bullets(list(_describe_amendments(view))))


def _build_headline(result: Result, selection: SelectionSummary | None) -> Iterator[Element]:
    yield Heading(result.name, level=1)
    yield Paragraph(result.question)
    if result.simulated:
        yield Paragraph(wording.SIMULATED_NOTICE, strong=True)
    if warning := wording.describe_ceiling_or_floor(result):
        yield Paragraph(warning, strong=True)
    if result.sections:
        yield Paragraph(f"{write_headline(result)}. {describe_findings(result)}", strong=True)
    elif selection and selection.chosen is None:
        yield Paragraph("Verdict: incomplete.", strong=True)
    elif len(result.arms) == 1:
        yield from _build_single_arm_headline(result)
    for comparison in result.comparisons:
        yield from _build_verdict(result, comparison)
    if tally := tally_rules(result):
        yield Paragraph(tally)
    if selection:
        yield Paragraph(selection.sentence)
    if asked := wording.describe_question(result):
        yield Paragraph(asked)
    if result.task_choice:
        yield Paragraph(result.task_choice.summary)
    if result.saved.trials:
        yield Paragraph(wording.describe_savings(result))
    if result.stopped:
        yield Paragraph(f"The run stopped because {result.stopped}. Run it again to resume.")
    if not result.publishable:
        yield Paragraph(f"Not publishable as a result: it is {join_names(result.unpublishable_because)}.")


def _build_verdict(result: Result, comparison: Comparison) -> Iterator[Element]:
    yield Paragraph(wording.describe_verdict(result, comparison), strong=True)
    if correctness := describe_correctness(result, comparison):
        yield Paragraph(correctness, strong=True)
    if trade_off := describe_trade_off(result, comparison):
        yield Paragraph(trade_off, strong=True)
    if figures := wording.describe_figures(result, comparison):
        yield Paragraph(figures)


def build_score_sections(result: Result) -> Iterator[Element]:
    """Yield the sections on each arm's means, and on any end states and model-judged scores."""
    if result.trials:  # while a variant is being chosen, there are none that decide
        yield from _build_arms_section(result)
        yield from build_end_states_section(result)
    yield from _build_judged_scores_section(result)


def build_closing_sections(result: Result) -> Iterator[Element]:
    """Yield the sections on the other metrics and the seats."""
    yield from build_section("Other metrics, with no verdict", _build_secondary_metrics_table(result), folded=True)
    yield from build_section("Seats", _build_seats_table(result), Paragraph(wording.describe_spend(result)))


def build_study_rules_section(result: Result) -> list[Element]:
    """Return the section on what two published studies' descriptive rules would say, if they say anything."""
    caution = Paragraph(
        "Two published studies used these descriptive rules. "
        "They often name a winner between identical arms, so do not quote them as the verdict."
    )
    rules = TextTable(
        ("rule", "arm", "task", "conclusion"), list(_list_descriptive_rule_rows(result.rules)), may_split=True, keys=3
    )
    return build_section("Descriptive rules, for comparison only", caution, rules, folded=True)


def _build_single_arm_headline(result: Result) -> Iterator[Element]:
    for rate in rates.list_headline_rates(result):
        figure = f"{rate.title}: {wording.format_rate(result, rate.value, rate.interval)}."
        yield Paragraph(f"{figure} {rate.meaning}", strong=True)
    yield Paragraph(rates.describe_single_arm(result))


def _build_arms_section(result: Result) -> list[Element]:
    is_alone = len(result.arms) == 1
    also, tests = "" if is_alone else ", as they do in the verdict", "tests or checks" if result.checks else "tests"
    notes = [Paragraph(_POOLED_COUNT_NOTE.format(also=also, tests=tests))] if any(a.passed for a in result.arms) else []
    if result.decision.pass_fail:
        notes.append(Paragraph(wording.describe_pass_fail(result.decision)))
    if late := wording.describe_late_trials(result):
        notes.append(Paragraph(late))
    title = "The arm" if is_alone else "Arms"
    if result.sections or result.selection:
        title = "All trials together" if result.sections else "Arms, in the trials that decide"
    return build_section(title, _build_arms_table(result), *notes)


def _build_arms_table(result: Result) -> TextTable:
    found = {layer for arm in result.arms for layer in arm.passed}
    layers = sorted(found, key=lambda layer: (layer != result.decision.metric, layer))
    names = dict.fromkeys((result.decision.metric, *result.decision.guards, *_ARM_TABLE_METRICS))
    others = [name for name in names if name not in layers and any(a.means.get(name) is not None for a in result.arms)]
    rows = []
    for arm in result.arms:
        trials = (trial for trial in result.trials if trial.arm == arm.name)
        flags = Counter(flag for trial in trials for flag in wording.list_shown_flags(result, trial))
        label = f"{arm.name} (control)" if arm.name == result.decision.control and len(result.arms) > 1 else arm.name
        scores = [_format_layer_score(arm, layer) for layer in layers]
        means = [format_number(arm.means.get(name)) for name in others]
        rows.append([label, str(arm.trials), *scores, *means, _format_counts(flags)])
    labels = [label_score(name, result.model_judged) for name in (*layers, *others)]
    header = ("arm", "trials", *labels, "flags")
    if result.sections:
        return TextTable(header[1:], [row[1:] for row in rows], may_split=True)
    return TextTable(header, rows, may_split=True)


def _build_secondary_metrics_table(result: Result) -> TextTable:
    guards = {comparison.arm: comparison.guards for comparison in result.comparisons}
    usual, rows = wording.name_interval(result), []
    for other in result.secondary:
        estimate, interval = wording.format_estimate(result, other)
        guard = guards[other.arm].get(other.metric, "")
        label = label_score(other.metric, result.model_judged)
        rows.append([label, other.arm, estimate, interval.removeprefix(f"{usual} "), f"{other.p_adjusted:.2g}", guard])
    # A guard has the interval that decided it, whose confidence may differ and is then in its cell.
    header = ["metric", "arm", "estimate", usual, "Holm p", "guard"]
    if not result.decision.guards:
        header, rows = header[:-1], [row[:-1] for row in rows]
    return TextTable(header, rows, may_split=True, keys=2)


def _build_seats_table(result: Result) -> TextTable:
    rows = []
    for seat in result.seats:
        trials, failed, faults = map(_format_counts, (seat.trials, seat.failed_tries, seat.faults))
        spend = wording.format_dollars(seat.spend_usd)
        rows.append((seat.name, trials or "0", str(seat.requests), failed, faults, spend))
    return TextTable(("seat", "trials", "requests", "failed tries", "faults", "spend"), rows, may_split=True)


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {number}" for name, number in sorted(counts.items()))


def _format_layer_score(arm: ArmSummary, layer: str) -> str:
    mean = arm.means.get(layer)
    if mean is None or layer not in arm.passed:
        return ""
    return f"{mean:.1%} (pooled {round(arm.passed[layer][0], 2):.10g}/{arm.passed[layer][1]:.10g})"


def _list_descriptive_rule_rows(rules: tuple[RuleResult, ...]) -> Iterator[tuple[str, ...]]:
    if len(rules) <= _MAX_RULE_ROWS:
        yield from ((rule.rule, rule.arm, rule.task or "all", rule.conclusion) for rule in rules)
        return
    for (rule, arm, conclusion), tasks in Counter((r.rule, r.arm, r.conclusion) for r in rules).items():
        yield rule, arm, format_count(tasks, "task") if rule == "noise-floor" else "all", conclusion


def _describe_amendments(result: Result) -> Iterator[str]:
    for amendment in result.amendments:
        when = "after scores existed" if amendment.after_data else "before any score"
        aside = f" {format_count(amendment.set_aside, 'trial')} set aside." if amendment.set_aside else ""
        aside += f" {format_count(amendment.regraded, 'trial')} graded again." if amendment.regraded else ""
        changed = join_names(amendment.changed) or "nothing"
        yield f"{amendment.time}, {when}: {amendment.reason} (changed: {changed}).{aside}"


def build_effects_sections(result: Result) -> Iterator[Element]:
    """Yield the report's sections on a factorial design's main effects and interactions, if it has any."""
    if not result.effects:
        return
    yield Heading("Main effects")
    which = "tasks with a value in every cell" if not result.registered else "tasks"
    late = "" if len(result.decision.looks) == 1 else " They use the last look that every arm reached."
    metric = label_score(result.decision.metric, result.model_judged)
    yield Paragraph(f"Means of {metric} weigh {which}, and the other factors' levels, equally.{late}")
    for effect in result.effects:
        yield from _describe_main_effect(result, effect)
    if result.interactions:
        yield Heading("Interactions")
    for interaction in result.interactions:
        yield from _describe_interaction(result, interaction)


def _describe_main_effect(result: Result, effect: Effect) -> Iterator[Element]:
    figures = f"{wording.format_p_value(effect.p)}; Holm {wording.format_p_value(effect.p_adjusted)}"
    if effect.conclusion == "differs":
        yield Paragraph(f"{effect.factor}: differs. Its levels differ {_describe_effect_scope(result)} ({figures}).")
    else:
        yield Paragraph(f"{effect.factor}: inconclusive. These trials do not show that its levels differ ({figures}).")
        if effect.p_adjusted <= result.decision.alpha:
            yield Paragraph("A small p is not enough: a level's interval must show it too, allowing for every look.")
    against = {contrast.arm: wording.format_estimate(result, contrast) for contrast in effect.contrasts}
    rows = [(level, format_number(mean), *against.get(level, ("control", ""))) for level, mean in effect.means.items()]
    is_ratio = result.decision.scales[result.decision.metric].range is None
    columns = ("geometric mean", "ratio") if is_ratio else ("mean", "difference")
    yield TextTable((effect.factor, *columns, "interval"), rows)


def _describe_effect_scope(result: Result) -> str:
    """Return a phrase for the tasks that a main effect covers, which may be fewer than the result lists."""
    if result.decision.scope == "similar-tasks":
        return "on tasks like these"
    return describe_scope(result) if result.registered else "on the tasks that have every cell"


def _describe_interaction(result: Result, interaction: Interaction) -> Iterator[Element]:
    name, scale = " × ".join(interaction.factors), result.decision.scales[result.decision.metric]
    if interaction.p is not None and interaction.p_adjusted is not None:
        figures = f"{wording.format_p_value(interaction.p)}; Holm {wording.format_p_value(interaction.p_adjusted)}"
        yield Paragraph(f"{name}: {figures}, with no verdict.")
    elif 1 in Counter((trial.arm, trial.task) for trial in result.trials if trial.status == "graded").values():
        yield Paragraph(
            f"{name}: at one trial a cell, an interaction cannot be told from noise, so there is no p "
            "and no cell can be singled out. Run two or more repeats."
        )
    else:
        yield Paragraph(f"{name}: there is no p. It needs two or more repeats a cell, and values or tasks that vary.")
    rows = [(cell, format_effect_with_unit(value, scale)) for cell, value in interaction.residuals.items()]
    yield TextTable(("cell", "residual after the main effects"), rows)


def _build_judged_scores_section(result: Result) -> Iterator[Element]:
    judged = [(trial, trial.judged) for trial in result.trials if trial.judged]
    if not judged:
        return
    names = filter(is_judged, result.model_judged)  # a layer with a `judge` check is in the table of arms
    rows = [(name, *(format_number(arm.means.get(name)) for arm in result.arms)) for name in names]
    agreements = [[j.agreement for t, j in judged if t.arm == a.name and j.agreement is not None] for a in result.arms]
    rows.append(("agreement with itself", *(format_number(fmean(each) if each else None) for each in agreements)))
    notes = [
        f"Note on {trial.id}{f', {note.about}' if note.about else ''} ({note.time}): {shorten_to_line(note.text, 2000)}"
        for trial, found in judged
        for note in found.notes
    ]
    table = TextTable(("from 0 to 1", *(arm.name for arm in result.arms)), rows, may_split=True)
    yield from build_section("Model-judged scores", table, Bullets(notes))


def build_pilot_document(pilot: PilotSummary) -> Iterator[Element]:
    """Yield what `run --pilot` prints: the control's mean score on each task, and any findings."""
    if pilot.simulated:
        yield Paragraph(wording.SIMULATED_NOTICE, strong=True)
    yield Paragraph(
        "A pilot of the control alone, or of an ablation's whole file. It counts as spend, and never enters the result."
    )
    rows = [(t.task, str(t.trials), wording.format_number(t.mean), t.saturated or "") for t in pilot.tasks]
    yield TextTable(("task", "trials", label_metric(pilot.metric), "saturated"), rows)
    if pilot.findings:
        yield Bullets([f"{finding.code}: {finding.message}" for finding in pilot.findings])
    yield Paragraph("`fairtrial plan` now uses these rates and costs. Log any change to a task with `fairtrial amend`.")
