"""Writes the sentences on what a result does not show."""

import math
from collections.abc import Iterator

from fairtrial.analysis.correctness import decides_on_checks
from fairtrial.analysis.phrases import (
    choose_bounded_metric,
    describe_scope,
    find_interval_side,
    format_margin,
    has_one_arm,
    name_arm,
    name_metric_of,
)
from fairtrial.analysis.result import Comparison, Result, Rule
from fairtrial.analysis.task_choice import list_task_choice_limitations
from fairtrial.analysis.task_kinds import TaskKind, classify_tasks, name_remedy
from fairtrial.core.metrics import is_judged
from fairtrial.core.text import join_names
from fairtrial.model.experiment import Arm, Experiment

_LIMITATIONS_BY_FINDING = {
    "low-uptake": "What the treatment does when it is used: the agent often did not use it.",
    "idle-method": "What a method does when it acts: in some trials it never did.",
    "undelivered": "What the treatment does when it arrives: in some trials it did not.",
    "ended-early": "What the work costs once a skill is loaded: trials that test only triggering were ended there.",
    "cost-estimated": "A cost that was measured throughout: where an answer had no token count, it was estimated.",
    "post-hoc": "A test of the rule that was registered: the rule changed after scores existed.",
    "amended-after-data": "A first try: an arm or a task was amended after scores existed.",
}


def list_limitations(result: Result, experiment: Experiment | None) -> Iterator[str]:
    """Yield a sentence for each thing that the result does not show. `experiment` is None for imported results."""
    rule, is_alone = result.decision, has_one_arm(result)
    kind = classify_tasks(experiment.tasks if experiment else ())
    if result.simulated:
        yield "Anything about a real agent: this one was simulated."
    if any(map(is_judged, result.model_judged)):
        yield "That work with a high model-judged score runs, or that people would rate it so: a model only read it."
    if any(check.model_judged for check in result.checks) or any(c.model_judged for c in result.ablation_checks):
        yield "That people would decide the model-judged checks as the judge did."
    if is_alone:
        yield f"That any part of {name_arm(result.arms[0].name)} helps: there is no other arm to compare it with."
    for comparison in result.comparisons:
        yield from _list_verdict_limitations(result, comparison)
    yield from _list_ablation_and_selection_limitations(result)
    if rule.asks != "difference" and not is_alone:
        yield f"What a two-sided test would say. {describe_one_sided_price(rule)}{_explain_shown_confidence(result)}"
    if rule.pass_fail:
        yield "Any change in partial credit: a trial that was short of the best score counts as a fail."
    yield from _list_rule_limitations(result)
    yield from _list_scope_limitations(result, kind)
    if result.task_choice:
        yield from list_task_choice_limitations(result.task_choice)
    if experiment is None:
        yield "A pre-registered test: the metric, the control and the margin were chosen with the data at hand."
    elif not is_alone:
        yield from _list_design_limitations(experiment, result)
    yield from _list_limitations_from_findings(result, "checks" if decides_on_checks(result) else kind)


def _list_rule_limitations(result: Result) -> Iterator[str]:
    """Yield what a verdict on checks, and the readings of a treatment's rules, might wrongly be taken to mean."""
    if decides_on_checks(result) and not has_one_arm(result):
        yield f"That more tasks get solved: the verdict is on {result.decision.metric}, and not on the hidden tests."
    if rules := [rule for treatment in result.treatments for rule in treatment.rules]:
        yield (
            "What one rule does alone, or whether following it is worth it: the treatment was tested whole, and a "
            "reading says only whether a check passed. Nothing is known of a rule that has no check."
        )
    if any(rule.reading == "followed-anyway" and not rule.in_control for rule in rules):
        yield "That a rule which is followed anyway can be cut at no loss: no arm had the file without it."


def _list_ablation_and_selection_limitations(result: Result) -> Iterator[str]:
    if result.selection and result.selection.chosen:
        chosen = name_arm(result.selection.chosen)
        yield f"That {chosen} is the best variant, or how the others compare with the control: only it was tested."
    if not result.sections:
        return
    if any(section.verdict == "not-found" for section in result.sections):
        yield (
            "That a section that was not found is useless: its interval says what is still possible. "
            "Two sections that repeat each other, or that need each other, are harder to find."
        )
    yield "What a section does alone, or in the whole file: its effect is that with a random half of the others."
    yield "That the file as a whole helps, or that it would do as well if cut down. Compare the two versions to see."
    if len(result.decision.looks) > 1 and any(section.verdict in ("helps", "hurts") for section in result.sections):
        yield "The exact size of an effect that was found: an estimate from the first look to show it runs high."


def _list_limitations_from_findings(result: Result, kind: TaskKind) -> Iterator[str]:
    rule, is_alone = result.decision, has_one_arm(result)
    for code in dict.fromkeys(finding.code for finding in result.findings):
        if code in ("ceiling", "floor") and result.sections:
            why = f"so {name_remedy(kind, code)} may show one" if code == "ceiling" else "where no effect can show"
            yield f"That no section matters: the trials were at the {code}, {why}."
        elif code == "ceiling" and rule.asks == "no-loss" and not is_alone:
            yield f"That nothing is lost with {name_remedy(kind, code)}: every arm was at the ceiling on these."
        elif code in ("ceiling", "floor") and not is_alone:
            # The remedy for a floor depends on its cause, which the finding gives.
            why = (
                f"so {name_remedy(kind, code)} may tell them apart"
                if code == "ceiling"
                else "where no difference can show"
            )
            yield f"That the arms are equally good: every arm was at the {code}, {why}."
        elif code in _LIMITATIONS_BY_FINDING:
            yield _LIMITATIONS_BY_FINDING[code]


def _list_verdict_limitations(result: Result, comparison: Comparison) -> Iterator[str]:
    """Yield what a reader might wrongly take one arm's verdict to mean."""
    rule, arm, control = result.decision, name_arm(comparison.arm), name_arm(comparison.control)
    margin, side = format_margin(rule.margin, rule.scales[rule.metric]), find_interval_side(result, comparison)
    undecided = [metric for metric, status in comparison.guards.items() if status == "undecided"]
    if comparison.verdict in ("inconclusive", "no-gain") and undecided:
        yield f"That {arm} loses little on {join_names(undecided)}: that guard is undecided."
    elif comparison.verdict == "inconclusive" and rule.asks == "gain":
        yield f"That {arm} gains nothing: a gain of {margin} is still possible."
    elif comparison.verdict == "inconclusive" and rule.asks == "no-loss":
        yield f"That {arm} loses little: a loss of {margin} is still possible."
    elif comparison.verdict == "inconclusive":
        yield f"That {arm} and {control} are the same: a difference of {margin} is still possible."
    if comparison.verdict == "no-gain" and side is None:
        yield f"That {arm} is harmless, or gains nothing at all: a loss is still possible, and so is a small gain."
    if comparison.verdict == "no-loss" and side is None:
        yield f"That {arm} is as good as {control}: a loss of less than {margin} is still possible."
    if comparison.stopped_early == "decided":
        bias = "runs high" if rule.asks == "difference" else "leans towards its verdict"
        yield f"The exact size of {name_metric_of(comparison.arm, 'effect')}: an estimate from an early stop {bias}."


def describe_one_sided_price(rule: Rule) -> str:
    """Return the sentences on what a one-sided question gives up in return for needing fewer trials."""
    alpha, level, usual = (f"{100 * share:.6g}%" for share in (rule.alpha, 1 - 2 * rule.alpha, 1 - rule.alpha))
    overall = " over all its looks and comparisons" if not math.isclose(rule.looks[-1][2], 2 * rule.alpha) else ""
    return (
        f"A one-sided question saves trials by using a {level} interval{overall}, not a {usual} one. Between identical "
        f"arms it says {'better' if rule.asks == 'gain' else 'worse'} in up to {alpha} of runs, where the default "
        "question does so in up to half as many."
    )


def _explain_shown_confidence(result: Result) -> str:
    """Return a sentence on why a one-sided verdict's own interval has another confidence than the overall one."""
    overall = 1 - 2 * result.decision.alpha
    shown = {each.confidence for each in result.comparisons if each.confidence}
    if all(math.isclose(confidence, overall) for confidence in shown):
        return ""
    levels = join_names([f"{100 * confidence:.4g}%" for confidence in sorted(shown)])
    return (
        f" The interval beside the verdict is a {levels} one, so that those of every look, arm and guard hold "
        f"together at {100 * overall:.6g}%."
    )


def _list_scope_limitations(result: Result, kind: TaskKind) -> Iterator[str]:
    """Yield what lies beyond the metrics that were measured, and the tasks that they were measured on."""
    rule, is_alone = result.decision, has_one_arm(result)
    if kind == "triggering":
        yield "That the skill improves the work: these tasks test only whether it is loaded."
    elif not is_alone and (score := choose_bounded_metric(rule)) and score not in (rule.metric, *rule.guards):
        yield f"That the work is as good: the verdict is on {rule.metric} alone, with no guard on {score}."
    if rule.scope == "these-tasks":
        beyond = "other tasks, or about coding in general" if kind == "code" else "other tasks"
        if result.triggers:  # their intervals are always for prompts like these
            beyond += ", apart from the trigger rates"
        claim = "the scores hold" if is_alone else "the verdict holds"
        yield f"Anything about {beyond}: {claim} only {describe_scope(result)}."
    else:
        yield "Anything about tasks unlike these. It treats them as a fair sample of the tasks that you care about."
    if result.triggers:
        yield "How a skill triggers on prompts unlike these. Its intervals count a prompt once, however often it ran."


def _list_design_limitations(experiment: Experiment, result: Result) -> Iterator[str]:
    """Yield what the design cannot tell: the effect of what every arm shared, or of settings that changed together."""
    constant = []
    served = [set(arm.models) for arm in result.arms if arm.models]
    for key in ("agent", "model"):
        uses = [{(phase.name, getattr(phase, key)) for phase in arm.phases} for arm in experiment.arms]
        values = [{value for _, value in used if value} for used in uses]
        if key == "model" and served and not set.intersection(*served):
            continue  # whatever they declare, no model served them all
        for value in sorted(set.intersection(*values)):
            phases = sorted({name for used in uses for name, other in used if other == value})
            is_everywhere = all(found == {value} for found in values)
            constant.append(f"the {key} {value}" + ("" if is_everywhere else f" (in {join_names(phases)})"))
    if constant:
        unit = "trial" if result.sections else "arm"
        yield f"What {join_names(constant)} contributed, or what another would do: every {unit} had the same."
    control = experiment.arm(experiment.design.control)
    for arm in experiment.arms:
        if result.selection and arm.name != result.selection.chosen:
            continue
        if not arm.levels and len(changes := _list_changed_settings(control, arm)) > 1:
            yield f"Which part of {name_arm(arm.name)} matters: its {join_names(changes)} changed together."


def _list_changed_settings(control: Arm, arm: Arm) -> list[str]:
    def settings(arm: Arm) -> dict[str, object]:
        found: dict[str, object] = {
            "phases and prompts": [(p.prompt, p.produces, p.continue_on_failure) for p in arm.phases],
            "agent": {(p.agent, p.agent_version, p.command, p.args) for p in arm.phases},
            "model": {(p.model, p.base_url) for p in arm.phases},
            "timeout": {p.timeout for p in arm.phases},
            "starting files": (arm.remove, arm.files),
        }
        keys = ("prompt_suffix", "setup", "skills", "plugins", "mcp", "env", "network", "mounts", "reply")
        return found | {key: getattr(arm, key) for key in keys}

    before = settings(control)
    return [name for name, value in settings(arm).items() if value != before[name]]
