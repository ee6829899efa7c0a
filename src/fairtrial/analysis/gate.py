"""Decides whether a result lets a change through CI, and says what loss could have gone unseen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fairtrial.analysis import phrases
from fairtrial.analysis.phrases import name_arm
from fairtrial.analysis.result import Comparison, Result, Scale
from fairtrial.core.text import join_names

GateRequirement = Literal["no-harm", "not-worse", "better"]
GateOutcome = Literal["passed", "failed", "undecided"]

_EXIT_CODES: dict[GateOutcome, int] = {"passed": 0, "failed": 1, "undecided": 4}
_PASSED_BECAUSE: dict[GateRequirement, str] = {
    "no-harm": "No harm was detected, which does not show that there is none.",
    "not-worse": "Any loss is smaller than the registered rule allows.",
    "better": "Every arm is better than the control.",
}
_ABLATION_CANNOT_PASS = (
    "No section has been shown to hurt, but an ablation does not compare the file with a control, and so never passes. "
    "To gate a change, compare the new file with the old one."
)


@dataclass(frozen=True, kw_only=True)
class Gate:
    """The decision of `fairtrial gate`, with its exit code and its reasons."""

    require: GateRequirement
    outcome: GateOutcome
    exit_code: int
    reasons: tuple[str, ...]
    could_have_missed: tuple[str, ...]  # for a finished result that shows no harm


def evaluate_gate(result: Result, require: GateRequirement) -> Gate:
    """Decide whether a result meets a CI requirement: passed, failed or undecided."""
    outcome: GateOutcome
    missed: tuple[str, ...] = ()
    if worse := [c for c in result.comparisons if c.verdict == "worse" or phrases.hides_harm(result, c)]:
        outcome, reasons = "failed", [_describe_harm(result, comparison) for comparison in worse]
    elif hurting := [section.name for section in result.sections if section.verdict == "hurts"]:
        outcome, reasons = "failed", [f"The section “{name}” hurts." for name in hurting]
    elif result.sections:
        outcome, reasons = "undecided", [_ABLATION_CANNOT_PASS]
    elif phrases.has_one_arm(result):
        outcome, reasons = "undecided", ["A gate needs a comparison, and there is one arm. Add another under [arms]."]
    elif not (result.complete and result.comparisons):
        outcome, reasons = "undecided", ["The experiment is unfinished, and an unfinished one never passes."]
    else:
        unmet = [reason for each in result.comparisons for reason in _list_unmet_requirements(result, each, require)]
        outcome, reasons = ("undecided", unmet) if unmet else ("passed", _explain_pass(result, require))
        reasons = [*_describe_ceilings(result), *reasons]
        missed = tuple(loss for each in result.comparisons for loss in _describe_possible_losses(result, each))
    code = _EXIT_CODES[outcome]
    return Gate(require=require, outcome=outcome, exit_code=code, reasons=tuple(reasons), could_have_missed=missed)


def _explain_pass(result: Result, require: GateRequirement) -> list[str]:
    small_losses = [
        f"{name_arm(each.arm)} has a small loss against {name_arm(each.control)}, inside the margin."
        for each in result.comparisons
        if each.verdict == "no-loss" and phrases.find_interval_side(result, each) == "worse"
    ]
    if all(each.verdict == "no-loss" for each in result.comparisons):  # which says more than that no harm was seen
        return [*small_losses, _PASSED_BECAUSE["not-worse"]]
    if require == "better" and result.selection:
        return [f"The chosen variant, {name_arm(result.selection.chosen or '')}, is better than the control."]
    return [*small_losses, "No other harm was detected." if small_losses else _PASSED_BECAUSE[require]]


def _describe_harm(result: Result, comparison: Comparison) -> str:
    if phrases.hides_harm(result, comparison):
        return (
            f"The whole interval shows that {name_arm(comparison.arm)} is worse than "
            f"{name_arm(comparison.control)} on "
            f"{phrases.label_score(comparison.metric, result.model_judged)}. The verdict is no-gain only because "
            'asks = "gain" has no verdict for harm.'
        )
    metrics = [metric for metric, status in comparison.guards.items() if status == "broken"] or [comparison.metric]
    labels = [phrases.label_score(metric, result.model_judged) for metric in metrics]
    return f"{comparison.arm} is worse than {comparison.control} on {join_names(labels)}."


def _describe_ceilings(result: Result) -> Iterator[str]:
    metric = phrases.choose_bounded_metric(result.decision)
    for comparison in result.comparisons:
        if phrases.detect_ceiling_or_floor(result, comparison) != "ceiling":
            continue
        both = f"{comparison.arm} and {comparison.control} are both at the ceiling on {metric}"
        if result.decision.asks == "no-loss":
            yield f"{both}. A loss on these tasks could have shown, but not one on harder tasks."
        else:
            yield f"{both}, so neither a gain nor a loss on harder tasks could have shown."


def _list_unmet_requirements(result: Result, comparison: Comparison, require: GateRequirement) -> Iterator[str]:
    rule, bounded = result.decision, phrases.choose_bounded_metric(result.decision)
    if phrases.detect_ceiling_or_floor(result, comparison) == "floor":
        # A broken set-up looks like this, and no change can do harm where there is nothing to lose.
        yield (
            f"{comparison.arm} and {comparison.control} are both at the floor on {bounded}, where no loss could have "
            "shown. Check that the agent works, and that the control can pass some of the tests or checks."
        )
        return
    if require == "better" and rule.asks == "no-loss":
        yield (
            f'{name_arm(comparison.arm)} cannot be shown better, since asks = "no-loss" never gives that verdict. '
            'Require not-worse, or run an experiment with asks = "gain".'
        )
    elif require == "better" and comparison.verdict != "better":
        yield f"{comparison.arm} was not shown to be better than {comparison.control}: it is {comparison.verdict}."
    allowed = {m: loss for m, loss in rule.guards.items() if comparison.guards.get(m) != "held"}
    if not _rules_out_loss(comparison, rule.margin, rule.scales[rule.metric]):
        allowed = {rule.metric: rule.margin} | allowed
    # The worse an arm is, the sooner this question stops, and so the fewer trials there are to show the harm.
    if require == "no-harm" and comparison.verdict == "no-gain" and comparison.stopped_early and allowed:
        yield (
            f"The run stopped once {name_arm(comparison.arm)} showed no gain, before it could show or rule out harm. "
            'To test for harm, run an experiment with asks = "no-loss".'
        )
    if require == "not-worse":
        for metric, loss in allowed.items():
            most = phrases.format_margin(loss, rule.scales[metric])
            label = phrases.label_score(metric, result.model_judged)
            yield f"{comparison.arm} was not shown to lose less than {most} on {label}."


def _rules_out_loss(comparison: Comparison, margin: float, scale: Scale) -> bool:
    if comparison.interval is None:
        return False
    end, _ = phrases.sort_interval_ends(comparison.interval, scale)
    if scale.range is None:
        return end < 1 + margin if scale.better == "lower" else end > 1 / (1 + margin)
    allowed = margin * (scale.range[1] - scale.range[0])
    return end < allowed if scale.better == "lower" else end > -allowed


def _describe_possible_losses(result: Result, comparison: Comparison) -> Iterator[str]:
    others = {other.metric: other.interval for other in result.secondary if other.arm == comparison.arm}
    intervals = {comparison.metric: comparison.interval} | {metric: others.get(metric) for metric in comparison.guards}
    arm, control, where = comparison.arm, comparison.control, phrases.describe_scope(result)
    for metric, interval in intervals.items():
        scale = result.decision.scales[metric]
        what = f"typical {metric}" if scale.range is None else metric
        if interval is None:
            yield f"{arm}'s {what} has no interval, so the size of a possible loss is unknown."
            continue
        (end, _), no_effect = phrases.sort_interval_ends(interval, scale), float(scale.range is None)
        loss, direction = (end - no_effect, "higher") if scale.better == "lower" else (no_effect - end, "lower")
        if loss > 0:
            # Unlike a percentage, "12 times" is the whole ratio and not the excess.
            size = phrases.format_effect_size(end, scale)
            gap = f"{size} as high as" if size.endswith("times") else f"{size} {direction} than"
            yield f"{arm}'s {what} could be up to {gap} {control}'s {where}."
