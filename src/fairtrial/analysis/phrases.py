"""Puts estimates and margins into words, and writes what a result shows and does not show."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from fairtrial.analysis.result import Comparison, Finding, Result, Rule, Scale
from fairtrial.analysis.scaling import SATURATION_TOLERANCE
from fairtrial.analysis.task_kinds import TaskKind, classify_tasks, name_remedy
from fairtrial.core.metrics import PRIMARY, is_judged, label_metric
from fairtrial.core.text import format_count, join_names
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


def format_effect(value: float, scale: Scale) -> str:
    """Format a signed difference, or a ratio, without its unit."""
    if scale.range is None:
        return f"{value:.3g}"
    return f"{value * 100:+.1f}" if scale.range == (0, 1) else f"{value:+.3g}"


def format_unit(scale: Scale) -> str:
    """Return the unit that follows a formatted effect: " times", " points" or nothing."""
    if scale.range is None:
        return " times"
    return " points" if scale.range == (0, 1) else ""


def format_effect_size(value: float, scale: Scale) -> str:
    """Format the size of a difference, or of a ratio's distance from 1, with its unit."""
    if scale.range is None:
        return f"{abs(value - 1) * 100:.3g}%" if value < 10 else f"{value:.3g} times"
    return f"{round(abs(value) * 100, 1):g} points" if scale.range == (0, 1) else f"{abs(value):.3g}"


def format_margin(margin: float, scale: Scale) -> str:
    """Format a margin as an effect of that size, in the metric's own units."""
    return format_effect_size(margin * (scale.range[1] - scale.range[0]) if scale.range else 1 + margin, scale)


def format_share_range(interval: tuple[float, float]) -> str:
    """Format the interval of a share as "10% to 45%", rounded outwards so that it never looks narrower than it is."""
    low, high = (round(100 * end, 6) for end in interval)
    return f"{math.floor(low)}% to {math.ceil(high)}%"


def label_score(metric: str, model_judged: Sequence[str]) -> str:
    """Return a metric's name for display, marked if a model judged it, or some of the checks that count in it."""
    return f"{metric} (model-judged)" if metric in model_judged else label_metric(metric)


def name_arm(arm: str) -> str:
    """Return an arm's name for use in a sentence, in quotes if it would read as part of that sentence."""
    return f"“{arm}”" if arm.lower() in ("with", "without") else arm


def _name_metric_of(arm: str, metric: str) -> str:
    """Return the words for an arm's metric, as in "new's mean primary"."""
    return f"{arm}'s {metric}" if name_arm(arm) == arm else f"the {metric} of {name_arm(arm)}"


def has_one_arm(result: Result) -> bool:
    """Return whether an experiment only measures one set-up, and compares nothing."""
    return len(result.arms) == 1 and result.selection is None and not result.sections


def describe_scope(result: Result) -> str:
    """Return the words for where a verdict holds, such as "on these 4 tasks"."""
    tasks = len({trial.task for trial in result.trials})
    if not result.registered:  # there, a task that only one arm ran is compared with nothing
        ran = Counter(task for task, _ in {(t.task, t.arm) for t in result.trials if t.status == "graded"})
        tasks = sum(arms > 1 for arms in ran.values())
    if result.decision.scope == "these-tasks":
        return "on this task" if tasks == 1 else f"on these {tasks} tasks"
    return "on tasks like this one" if tasks == 1 else f"on tasks like these {tasks}"


def choose_bounded_metric(rule: Rule) -> str | None:
    """Return the metric whose ceiling or floor matters. For a decision on a cost, that is a guard, or else primary."""
    names = (name for name in (rule.metric, *rule.guards, PRIMARY) if name in rule.scales)
    return next((name for name in names if rule.scales[name].range), None)


def get_ceiling_or_floor_finding(result: Result) -> Finding | None:
    """Return the finding that every arm is at the ceiling or at the floor, if there is one."""
    return next((finding for finding in result.findings if finding.code in ("ceiling", "floor")), None)


def detect_ceiling_or_floor(result: Result, comparison: Comparison) -> str | None:
    """Return "ceiling" or "floor" if both arms of a finished comparison are there, and were not told apart there."""
    metric = choose_bounded_metric(result.decision)
    if metric is None or comparison.verdict == "incomplete":
        return None
    if metric == comparison.metric and (comparison.verdict in ("better", "worse") or hides_harm(result, comparison)):
        return None
    if finding := get_ceiling_or_floor_finding(result):
        return finding.code
    scale = result.decision.scales[metric]
    assert scale.range
    low, high = scale.range
    ends = {"floor": low, "ceiling": high} if scale.better == "higher" else {"floor": high, "ceiling": low}
    means = [arm.means.get(metric) for arm in result.arms if arm.name in (comparison.arm, comparison.control)]
    for name, end in ends.items():
        if means and all(mean is not None and abs(mean - end) <= SATURATION_TOLERANCE * (high - low) for mean in means):
            return name
    return None


def sort_interval_ends(interval: tuple[float, float], scale: Scale) -> tuple[float, float]:
    """Return the end of an interval that is worst for the arm, and then the end that is best."""
    return (interval[1], interval[0]) if scale.better == "lower" else interval


def find_interval_side(result: Result, comparison: Comparison) -> Literal["better", "worse"] | None:
    """Return the side of no effect on which a comparison's whole interval lies, if it lies on one."""
    if comparison.interval is None:
        return None
    scale = result.decision.scales[comparison.metric]
    (low, high), no_effect = comparison.interval, float(scale.range is None)
    if low <= no_effect <= high:
        return None
    return "better" if (low > no_effect) == (scale.better == "higher") else "worse"


def hides_harm(result: Result, comparison: Comparison) -> bool:
    """Return whether the verdict is "no-gain" while the interval shows harm, for which that question has no verdict."""
    return comparison.verdict == "no-gain" and find_interval_side(result, comparison) == "worse"


def has_small_p(comparison: Comparison) -> bool:
    """Return whether a comparison's p is at most the alpha of its look."""
    return (comparison.p or 0) <= 1 - (comparison.confidence or 0)


def lacks_small_p(result: Result, comparison: Comparison) -> bool:
    """Return whether a comparison's p is too large for a rule that needs a small one, as a one-sided rule does not."""
    # With `pass_fail`, whether p was needed depends on the counts, and the verdict is what tells.
    was_decided = comparison.verdict in ("better", "worse") and "broken" not in comparison.guards.values()
    return result.decision.asks == "difference" and not was_decided and not has_small_p(comparison)


def format_effect_span(interval: tuple[float, float], scale: Scale) -> str:
    """Format an interval that lies on one side of no effect as "between 3 and 20 points"."""
    ends = interval if interval[0] > float(scale.range is None) else interval[::-1]
    nearest, farthest = (format_effect_size(end, scale) for end in ends)
    return f"between {nearest.removesuffix(' points')} and {farthest}"


def describe_trade_off(result: Result, comparison: Comparison) -> str:
    """Return what an arm costs and the most that it loses, if that is what a one-sided question was about, or ""."""
    rule, score = result.decision, choose_bounded_metric(result.decision)
    is_about_saving = rule.asks == "no-loss" or (rule.asks == "gain" and rule.metric == "cost_usd")
    if not is_about_saving or comparison.verdict == "incomplete":
        return ""
    if detect_ceiling_or_floor(result, comparison) == "floor":  # there, nothing could have been lost
        return ""
    by_metric = {each.metric: each for each in (*result.secondary, comparison) if each.arm == comparison.arm}
    margins = {rule.metric: rule.margin, **rule.guards}
    if score not in margins or score not in by_metric or not (interval := by_metric[score].interval):
        return ""
    loses = _describe_largest_loss(interval, rule.scales[score], margins[score])
    if score != PRIMARY or score in result.model_judged or len(margins) > 1:
        loses += f" on {label_score(score, result.model_judged)}"
    subject = f"Against {name_arm(comparison.control)}, {name_arm(comparison.arm)}"
    if (cost := by_metric.get("cost_usd")) and cost.estimate is not None:
        times = "about" if f"{cost.estimate:.2g}" == "1" else f"{float(f'{cost.estimate:.2g}'):g} times"
        return f"{subject} costs {times} as much, and {loses}."
    means = [arm.means.get("cost_usd") for arm in result.arms if arm.name in (comparison.arm, comparison.control)]
    if None not in means and 0 in means:
        return f"{subject} {loses}. There is no ratio of costs, since {'one' if any(means) else 'each'} cost nothing."
    return f"{subject} {loses}. How their costs compare is unknown."


def _describe_largest_loss(interval: tuple[float, float], scale: Scale, margin: float) -> str:
    """Return words such as "loses at most 16 points", from the bad end of a score's interval, rounded up."""
    worst, best = (-end if scale.better == "higher" else end for end in sort_interval_ends(interval, scale))
    if worst <= 0:
        return "loses nothing"
    least = f"at least {format_effect_size(best, scale)} and " if best > 0 else ""
    whole_points = math.ceil(round(100 * worst, 6))
    # Rounding up must not carry a loss that is inside the margin beyond it.
    if scale.range == (0, 1) and not worst < margin < whole_points / 100:
        return f"loses {least}at most {format_count(whole_points, 'point')}"
    return f"loses {least}at most {format_effect_size(worst, scale)}"


def list_supported_claims(result: Result) -> Iterator[str]:
    """Yield a sentence for each thing that the result shows."""
    for comparison in result.comparisons:
        if comparison.verdict != "incomplete":
            if trade_off := describe_trade_off(result, comparison):
                yield trade_off
            yield from _describe_effect(result, comparison)
            yield from _describe_guards(result, comparison)
            yield from _describe_cost_ratio(result, comparison)
    if has_one_arm(result):
        yield from _describe_only_arm(result)
    yield from _describe_sections(result)
    for effect in result.effects:
        if effect.conclusion == "differs":
            yield f"That {effect.factor} matters, averaged over the other factors."


def _describe_sections(result: Result) -> Iterator[str]:
    """Yield the effect of each section of an ablation that was found, and the most that any other could have."""
    rule, where = result.decision, describe_scope(result)
    scale = rule.scales[rule.metric]
    what = f"mean {label_score(rule.metric, result.model_judged)}" if scale.range else f"typical {rule.metric}"
    for section in result.sections:
        if section.verdict in ("helps", "hurts") and section.interval:
            moves = "raises" if section.interval[0] > float(scale.range is None) else "lowers"
            span = format_effect_span(section.interval, scale)
            yield f"The section “{section.name}” {moves} the {what} by {span} {where}."
    rest = [section.interval for section in result.sections if section.verdict == "not-found"]
    if rest and result.complete and len(intervals := [each for each in rest if each]) == len(rest):
        lows, highs = zip(*intervals, strict=True)
        width = scale.range[1] - scale.range[0] if scale.range else math.inf
        if max(-min(lows), max(highs)) < width:
            which = "No section" if len(rest) == len(result.sections) else "No other section"
            up, down = format_effect_size(max(highs), scale), format_effect_size(min(lows), scale)
            yield f"{which} raises the {what} by more than {up}, or lowers it by more than {down}, {where}."


def _describe_only_arm(result: Result) -> Iterator[str]:
    (arm,) = result.arms
    for rates in result.triggers:
        for interval, does, should in (
            (rates.miss_interval, "fails to load", "should"),
            (rates.false_trigger_interval, "loads", "should not"),
        ):
            if interval:
                span = format_share_range(interval)
                yield f"The agent {does} {rates.skill} on {span} of prompts like those that {should} load it."
    for metric, (low, high) in arm.intervals.items():
        is_share = result.decision.scales[metric].range == (0, 1)
        span = format_share_range((low, high)) if is_share else f"{low:.3g} to {high:.3g}"
        yield f"The mean {label_score(metric, result.model_judged)} is {span} {describe_scope(result)}."


def _describe_effect(result: Result, comparison: Comparison) -> Iterator[str]:
    if comparison.interval is None:
        return
    arm, control, metric = name_arm(comparison.arm), name_arm(comparison.control), comparison.metric
    scale, where = result.decision.scales[metric], describe_scope(result)
    (low, high), no_effect = comparison.interval, float(scale.range is None)
    label = label_score(metric, result.model_judged)
    what = f"typical {metric}" if scale.range is None else f"mean {label}"
    subject = _name_metric_of(comparison.arm, what)
    other = f"{control}'s" if control == comparison.control else f"that of {control}"
    if low > no_effect or high < no_effect:
        direction = "higher" if low > no_effect else "lower"
        hedge = "The interval alone suggests this: " if lacks_small_p(result, comparison) else ""
        nearest, farthest = (low, high) if low > no_effect else (high, low)
        span = f"{format_effect_size(nearest, scale)} to {format_effect_size(farthest, scale)}"
        sentence = f"{hedge}{subject} is {direction} than {other} {where}, by {span}."
        yield sentence if arm == comparison.arm else sentence[0].upper() + sentence[1:]
        return
    width = scale.range[1] - scale.range[0] if scale.range else float("inf")
    ruled_out = [
        f"more than {format_effect_size(end, scale)} {direction}"
        for end, direction in ((high, "higher"), (low, "lower"))
        if abs(end) < width
    ]
    if ruled_out:
        yield f"It rules out that {subject} is {' or '.join(ruled_out)} than {other} {where}."
    else:
        yield (
            f"A difference of any size in {label} between {arm} and {control} remains possible: "
            "there are too few trials or tasks."
        )


def _describe_guards(result: Result, comparison: Comparison) -> Iterator[str]:
    for metric, status in comparison.guards.items():
        loss = format_margin(result.decision.guards[metric], result.decision.scales[metric])
        label = label_score(metric, result.model_judged)
        if status == "held":
            yield f"{name_arm(comparison.arm)} loses less than {loss} on {label}."
        elif status == "broken":
            yield f"{name_arm(comparison.arm)} is worse on {label}, which was guarded."


def _describe_cost_ratio(result: Result, comparison: Comparison) -> Iterator[str]:
    ratios = {other.metric: other for other in result.secondary if other.arm == comparison.arm}
    for metric, verb, much in (("cost_usd", "costs", "much"), ("seconds", "takes", "long")):
        if comparison.metric == metric:
            return
        if (ratio := ratios.get(metric)) and ratio.estimate is not None:
            interval = f" (from {ratio.interval[0]:.3g} to {ratio.interval[1]:.3g})" if ratio.interval else ""
            times = "just" if f"{ratio.estimate:.3g}" == "1" else f"{ratio.estimate:.3g} times"
            yield (
                f"A typical trial of {name_arm(ratio.arm)} {verb} {times} as {much} as one of "
                f"{name_arm(ratio.control)}{interval}."
            )
            return


def list_limitations(result: Result, experiment: Experiment | None) -> Iterator[str]:
    """Yield a sentence for each thing that the result does not show. `experiment` is None for imported results."""
    rule, is_alone = result.decision, has_one_arm(result)
    kind = classify_tasks(experiment.tasks if experiment else ())
    if result.simulated:
        yield "Anything about a real agent: this one was simulated."
    if any(map(is_judged, result.model_judged)):
        yield "That work with a high model-judged score runs, or that people would rate it so: a model only read it."
    if any(check.model_judged for check in result.checks) or (result.sections and _has_judged_checks(result)):
        yield "That people would decide the model-judged checks as the judge did."
    if is_alone:
        yield f"That any part of {name_arm(result.arms[0].name)} helps: there is no other arm to compare it with."
    for comparison in result.comparisons:
        yield from _list_verdict_limitations(result, comparison)
    yield from _list_ablation_and_selection_limitations(result)
    if rule.asks != "difference" and not is_alone:
        yield f"What a two-sided test would say. {describe_one_sided_price(rule)}"
    if rule.pass_fail:
        yield "Any change in partial credit: a trial that was short of the best score counts as a fail."
    yield from _list_scope_limitations(result, kind)
    if experiment is None:
        yield "A pre-registered test: the metric, the control and the margin were chosen with the data at hand."
    elif not is_alone:
        yield from _list_design_limitations(experiment, result)
    yield from _list_limitations_from_findings(result, kind)


def _has_judged_checks(result: Result) -> bool:
    return any(check.reason for trial in result.trials for check in trial.checks)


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
            yield f"That no section matters: the trials were at the {code}, so {name_remedy(kind, code)} may show one."
        elif code == "ceiling" and rule.asks == "no-loss" and not is_alone:
            yield f"That nothing is lost with {name_remedy(kind, code)}: every arm was at the ceiling on these."
        elif code in ("ceiling", "floor") and not is_alone:
            remedy = name_remedy(kind, code)
            yield f"That the arms are equally good: every arm was at the {code}, so {remedy} may tell them apart."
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
        yield f"The exact size of {_name_metric_of(comparison.arm, 'effect')}: an estimate from an early stop {bias}."


def describe_one_sided_price(rule: Rule) -> str:
    """Return the sentences on what a one-sided question gives up in return for needing fewer trials."""
    alpha, level, usual = (f"{100 * share:.6g}%" for share in (rule.alpha, 1 - 2 * rule.alpha, 1 - rule.alpha))
    overall = " over all its looks and comparisons" if not math.isclose(rule.looks[-1][2], 2 * rule.alpha) else ""
    return (
        f"A one-sided question saves trials by using a {level} interval{overall}, not a {usual} one. Between identical "
        f"arms it says {'better' if rule.asks == 'gain' else 'worse'} in up to {alpha} of runs, where the default "
        "question does so in up to half as many."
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
