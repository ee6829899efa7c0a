"""Writes the first part of the short form: the verdict, with its scope, its estimate and each arm's level."""

import math
from collections import Counter
from collections.abc import Iterator

from fairtrial.analysis import phrases
from fairtrial.analysis.correctness import compute_mean_at_last_look, describe_hidden_tests, shows_loss_on_tests
from fairtrial.analysis.phrases import describe_scope, format_effect, label_score, name_arm
from fairtrial.analysis.result import Comparison, Result
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import format_count, join_names
from fairtrial.report import rates, wording
from fairtrial.report.answer.parts import Line, Part, build_table
from fairtrial.report.selection import SelectionSummary

_MAX_ROWS = 20


def build_verdict(result: Result, selection: SelectionSummary | None) -> Part:
    """Return the verdict of any kind of result, as `build_view` gives it."""
    if result.sections:
        return _build_for_sections(result)
    if selection and selection.chosen is None:
        return Part("Verdict", f"incomplete. {selection.sentence}")
    if len(result.arms) == 1:
        return _build_for_one_arm(result)
    if not result.comparisons:
        return _build_without_control(result)
    if len(result.comparisons) > 1 or result.effects:
        return _build_for_many_arms(result)
    (comparison,) = result.comparisons
    lines = list(_describe_comparison(result, comparison))
    if selection:
        lines.append(selection.sentence)
    lines += _describe_triggers(result)
    return Part("Verdict", wording.describe_verdict(result, comparison).removeprefix("Verdict: "), lines)


def build_verdict_without_scores(result: Result, selection: SelectionSummary | None) -> Part:
    """Return how far an unfinished run has come. It has no score, which would invite stopping at a good moment."""
    progress = selection.sentence if selection and not selection.chosen else f"{wording.describe_progress(result)}."
    return Part("Verdict", f"incomplete. {progress} Scores are held back, so that they cannot sway when you stop.")


def _describe_comparison(result: Result, comparison: Comparison) -> Iterator[str]:
    yield _describe_levels(result, comparison)
    if comparison.p is not None:
        estimate, interval = wording.format_estimate(result, comparison)
        what = "Difference" if comparison.scale == "difference" else "Ratio of typical trials"
        when = " at the last finished look" if comparison.verdict == "incomplete" else ""
        why = _explain_confidence(result, comparison) if comparison.interval else ""
        yield f"{what}{when}: {estimate} ({interval}{why})."
    if comparison.stopped_early == "futile":
        yield "It stopped early because more trials were unlikely to show a difference."
    if comparison.verdict == "incomplete":
        return
    hidden_tests = describe_hidden_tests(result, comparison)
    for metric, status in comparison.guards.items():
        if not (hidden_tests and metric == PRIMARY):
            yield _describe_guard(result, comparison.arm, metric, status)
    if hidden_tests:
        yield hidden_tests


def _describe_levels(result: Result, comparison: Comparison) -> str:
    """Return both arms' means, over the trials that the estimate rests on wherever those can be told."""
    metric, arms = comparison.metric, (comparison.arm, comparison.control)
    scale, by_name = result.decision.scales[metric], {arm.name: arm for arm in result.arms}
    means, note = [by_name[arm].means.get(metric) for arm in arms], ""
    if comparison.verdict == "incomplete":
        note = ", so far"
    elif comparison.scale == "difference" and not _differ_by_estimate(means, comparison):
        at_look: list[float | None] = []
        if comparison.stopped_early:
            at_look = [compute_mean_at_last_look(result, comparison, arm, metric) for arm in arms]
        if at_look and _differ_by_estimate(at_look, comparison):
            means = at_look
        else:
            note = ", over all trials and not only as they were compared"
    levels = (f"{name_arm(a)} {wording.format_metric_value(mean, scale)}" for a, mean in zip(arms, means, strict=True))
    what = "Pass rate on" if result.decision.pass_fail and scale.range == (0, 1) else "Mean"
    return f"{what} {label_score(metric, result.model_judged)}: {', '.join(levels)}{note}."


def _differ_by_estimate(means: list[float | None], comparison: Comparison) -> bool:
    arm, control = means
    if arm is None or control is None or comparison.estimate is None:
        return True  # nothing is shown that could seem to disagree
    return math.isclose(arm - control, comparison.estimate, abs_tol=1e-6)


def _explain_confidence(result: Result, comparison: Comparison) -> str:
    """Return words such as ", set for 4 looks", if an interval's confidence is not the usual one."""
    rule = result.decision
    if math.isclose(comparison.confidence or 0, 1 - rule.alpha):
        return ""
    counts = {"comparison": len(result.comparisons), "look": len(rule.looks)}
    reasons = ["a one-sided question"] if rule.asks != "difference" else []
    reasons += [format_count(number, noun) for noun, number in counts.items() if number > 1]
    reasons += [format_count(len(rule.guards), "guard")] if rule.guards else []
    return f", set for {join_names(reasons)}" if reasons else ""


def _describe_guard(result: Result, arm: str, metric: str, status: str) -> str:
    found = (other for other in result.secondary if (other.arm, other.metric) == (arm, metric))
    estimate, interval = next((wording.format_estimate(result, other) for other in found), ("", ""))
    figures = f", at {estimate} ({interval})" if estimate else ""
    return f"Guard on {label_score(metric, result.model_judged)}: {status}{figures}."


def _describe_triggers(result: Result) -> Iterator[str]:
    by_title: dict[str, list[str]] = {}
    for rate in rates.list_rates_below_headline(result):
        span = f" ({rate.span})" if rate.span else ""
        by_title.setdefault(rate.title, []).append(f"{name_arm(rate.arm)} {wording.format_share(rate.value)}{span}")
    yield from (f"{title}: {join_names(figures)}." for title, figures in by_title.items())


def _build_for_one_arm(result: Result) -> Part:
    lines = [
        f"{rate.title}: {wording.format_rate(result, rate.value, rate.interval)}. {rate.meaning}"
        for rate in rates.list_headline_rates(result)
    ]
    text = rates.describe_single_arm(result)
    return Part("Verdict", f"none. {text}" if result.complete else text.replace("Incomplete:", "incomplete.", 1), lines)


def _build_without_control(result: Result) -> Part:
    """Return the main effects and the cells of an imported factorial, where no arm is compared with another."""
    rule = result.decision
    scale = rule.scales[rule.metric]
    rows = [(arm.name, wording.format_metric_value(arm.means.get(rule.metric), scale)) for arm in result.arms]
    lines: list[Line] = [*_describe_main_effects(result), build_table(("arm", "mean"), rows[:_MAX_ROWS])]
    if left := len(rows[_MAX_ROWS:]):
        lines.append(f"And {format_count(left, 'more arm')} in --full.")
    about = f"{label_score(rule.metric, result.model_judged)}, {describe_scope(result)}; {scale.better} is better"
    return Part("Verdict", f"none for an arm, since no control was named. The means are of {about}.", lines)


def _build_for_many_arms(result: Result) -> Part:
    rule, text = result.decision, wording.summarise_verdicts(result)
    scale, by_name = rule.scales[rule.metric], {arm.name: arm for arm in result.arms}
    if any(comparison.verdict == "incomplete" for comparison in result.comparisons):
        text = f"incomplete, with {wording.describe_progress(result)}. {text}"

    def describe_arm(name: str) -> list[str]:
        level = wording.format_metric_value(by_name[name].means.get(rule.metric), scale)
        return [name, level]

    ranked = sorted(result.comparisons, key=lambda each: -phrases.measure_gain(result, each))
    rows = [[*describe_arm(rule.control), "", "", "control"]]
    for each in ranked[:_MAX_ROWS]:
        estimate, _ = wording.format_estimate(result, each)
        interval = " to ".join(format_effect(end, scale) for end in each.interval or ())
        rows.append([*describe_arm(each.arm), estimate, interval, wording.label_verdict(result, each)])
    effect = "difference" if scale.range else "typical ratio"
    lines: list[Line] = [
        *_describe_main_effects(result),
        build_table(("arm", "mean", effect, "interval", "verdict"), rows),
    ]
    if left := len(ranked[_MAX_ROWS:]):
        lines.append(f"The {format_count(left, 'arm')} with the lowest estimates are left to --full.")
    lines.append(_explain_table(result))
    return Part("Verdict", text, [*lines, *_list_exceptions(result), *_describe_triggers(result)])


def _explain_table(result: Result) -> str:
    rule, means = result.decision, {arm.name: arm.means.get(result.decision.metric) for arm in result.arms}
    confidence = wording.format_percent(1 - rule.alpha * (1 if rule.asks == "difference" else 2))
    text = (
        f"On {label_score(rule.metric, result.model_judged)}, {rule.scales[rule.metric].better} is better. "
        f"The intervals hold together with {confidence} confidence."
    )
    differences = (each for each in result.comparisons if each.scale == "difference")
    if not all(_differ_by_estimate([means[each.arm], means[each.control]], each) for each in differences):
        text += " A mean counts all of an arm's trials, and a difference only those that were compared."
    return text


def _list_exceptions(result: Result) -> Iterator[str]:
    """Yield what the table of arms has no column for: guards, losses on the hidden tests, and empty ties."""
    arms: dict[str, list[str]] = {}
    for each in (comparison for comparison in result.comparisons if comparison.verdict != "incomplete"):
        notes = [f"The guard on {metric} is {status}" for metric, status in each.guards.items() if status != "held"]
        if shows_loss_on_tests(result, each):
            notes.append("The hidden tests show a loss")
        if (limit := phrases.detect_ceiling_or_floor(result, each)) and wording.empties_a_tie(result, limit):
            notes.append(f"Both arms are at the {limit}, so a tie says little,")
        for note in notes:
            arms.setdefault(note, []).append(name_arm(each.arm))
    yield from (f"{note} for {join_names(names)}." for note, names in arms.items())


def _describe_main_effects(result: Result) -> Iterator[str]:
    scale = result.decision.scales[result.decision.metric]
    for effect in result.effects:
        levels = [f"{level} {wording.format_metric_value(mean, scale)}" for level, mean in effect.means.items()]
        found = "its levels differ" if effect.conclusion == "differs" else "its levels were not shown to differ"
        yield f"Factor {effect.factor}: {found} ({join_names(levels)})."


def _build_for_sections(result: Result) -> Part:
    from fairtrial.report import ablation

    if result.complete:
        text = f"{ablation.write_headline(result)}, {describe_scope(result)}."
    else:
        text = f"incomplete. {wording.describe_progress(result)}."
    found = sorted(ablation.list_section_rows(result), key=lambda row: row.section.verdict not in ("helps", "hurts"))
    rows = [(row.section.name, row.verdict, row.estimate, row.interval) for row in found[:_MAX_ROWS]]
    lines: list[Line] = [build_table(("section", "verdict", "effect", "interval"), rows)]
    if left := Counter(row.verdict for row in found[_MAX_ROWS:]):
        lines.append(f"Left to --full: {join_names([f'{number} {verdict}' for verdict, number in left.items()])}.")
    rule = result.decision
    scale, metric = rule.scales[rule.metric], label_score(rule.metric, result.model_judged)
    level = wording.format_metric_value(result.arms[0].means.get(rule.metric), scale)
    note = f"An effect is on {metric}, whose mean was {level}; {scale.better} is better."
    note += f" The intervals hold together with {wording.format_percent(1 - rule.alpha)} confidence."
    if any(section.verdict == "not-found" for section in result.sections):
        note += " A section that was not found may still matter."
    return Part("Verdict", text, [*lines, note])
