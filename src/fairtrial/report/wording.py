"""Formats the numbers and writes the sentences that the text, Markdown and HTML reports share."""

from collections import Counter
from collections.abc import Iterable

from fairtrial.analysis import phrases
from fairtrial.analysis.correctness import decides_on_checks, shows_loss_on_tests
from fairtrial.analysis.phrases import (
    describe_scope,
    format_effect,
    format_effect_with_unit,
    format_margin,
    format_share_range,
    label_score,
    name_arm,
)
from fairtrial.analysis.result import Comparison, Result, Rule, Scale, Trial
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import format_count, join_names
from fairtrial.core.text import format_dollars as format_dollars

SIMULATED_NOTICE = (
    "SIMULATED: the agent is a scripted stand-in, so these simulated figures say nothing about a real agent."
)
# Good work that is only a reply has these flags too. Each is given with the finding that says when it did matter.
_FINDING_BY_REPLY_FLAG = {"no-change": "no-change", "question": "questions"}


def format_percent(share: float) -> str:
    """Format a share from 0 to 1 as a percentage."""
    return f"{share * 100:.4g}%"


def format_share(share: float) -> str:
    """Format a share as a whole percentage. Only none and all are shown as 0% and 100%."""
    whole = f"{share:.0%}"
    if whole in ("0%", "100%") and 1e-9 < share < 1 - 1e-9:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return whole


def format_span(interval: tuple[float, float] | None) -> str:
    """Format a share's interval as "10% to 45%", or as nothing if there is none."""
    return format_share_range(interval) if interval else ""


def name_interval(result: Result) -> str:
    """Return what a rate's interval is called, such as "95% interval"."""
    return f"{format_percent(1 - result.decision.alpha)} interval"


def format_rate(result: Result, share: float, interval: tuple[float, float] | None) -> str:
    """Format a share with any interval, as in "25% (95% interval 10% to 45%)"."""
    return format_share(share) + (f" ({name_interval(result)} {format_span(interval)})" if interval else "")


def list_shown_flags(result: Result, trial: Trial) -> list[str]:
    """Return a trial's flags, less those that only say that its work was a reply."""
    if not trial.checks:
        return list(trial.flags)
    found = {finding.code for finding in result.findings}
    harmless = [flag for flag, code in _FINDING_BY_REPLY_FLAG.items() if code not in found]
    return [flag for flag in trial.flags if flag not in harmless]


def format_number(value: float | None) -> str:
    """Format a number to three significant digits, or whole from 1,000 up. None gives "unknown"."""
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def format_metric_value(value: float | None, scale: Scale) -> str:
    """Format a metric's value: as a percentage if the metric runs from 0 to 1, and otherwise as a number."""
    return f"{value:.1%}" if value is not None and scale.range == (0, 1) else format_number(value)


def describe_spend(result: Result) -> str:
    """Return a sentence on what the experiment cost, and on how many requests have no known price."""
    spend = result.spend
    if spend.usd is None and not spend.known_usd:
        return "The spend is unknown."
    spent = f"{format_dollars(spend.known_usd)} at list prices, counting rehearsals, tries and discarded attempts."
    if spend.unpriced_requests:
        return f"Spent at least {spent} The cost of {format_count(spend.unpriced_requests, 'request')} is unknown."
    return f"Spent {spent}"


def format_p_value(p: float) -> str:
    """Format a p-value to two significant digits, as in "p = 0.031"."""
    return f"p = {p:.2g}"


def describe_ceiling_or_floor(result: Result) -> str:
    """Return a sentence warning that every arm scored at the ceiling or at the floor, or "" if they did not."""
    finding = phrases.get_ceiling_or_floor_finding(result)
    if finding is None or not empties_a_tie(result, finding.code):
        return ""
    return f"{finding.code.capitalize()}: {finding.message}"


def empties_a_tie(result: Result, limit: str) -> bool:
    """Return whether a tie at the "ceiling" or the "floor" says little. At a ceiling, a loss has room to show."""
    return not (limit == "ceiling" and result.decision.asks == "no-loss")


def describe_question(result: Result) -> str:
    """Return the sentences on which one-sided question was asked and what it cannot say, or "" if none was."""
    rule = result.decision
    if rule.asks == "difference" or phrases.has_one_arm(result):
        return ""
    arm = "the chosen variant" if result.selection else "each arm"
    if len(result.comparisons) == 1:
        arm = name_arm(result.comparisons[0].arm)
    control, margin = name_arm(rule.control), format_margin(rule.margin, rule.scales[rule.metric])
    if rule.asks == "gain":
        unless = ", unless a guard is broken" if rule.guards else ""
        return (
            f"Asked: is {arm} better than {control}? This one-sided question never gives the verdict worse{unless}, "
            "and cannot show that the two are the same."
        )
    return (
        f"Asked: does {arm} lose less than {margin} against {control}? This one-sided question never gives the "
        "verdict better, and cannot show that the two are the same."
    )


def describe_pass_fail(rule: Rule) -> str:
    """Return a sentence on how `pass_fail` counts a trial."""
    scores = join_names([metric for metric in (rule.metric, *rule.guards) if rule.scales[metric].range])
    return f"Pass or fail: on {scores}, a trial passes only with the best score, and any other counts as the worst."


def describe_verdict(result: Result, comparison: Comparison) -> str:
    """Return the sentences that state one arm's verdict against the control."""
    opening, _, rest = _state_verdict(result, comparison).partition(". ")
    sentence = f"{opening}{qualify_verdict(result, comparison)}. {rest}"
    if limit := phrases.detect_ceiling_or_floor(result, comparison):
        metric = phrases.choose_bounded_metric(result.decision)
        meaning = "a tie on it says little" if empties_a_tie(result, limit) else "harder tasks may yet show a loss"
        sentence += f" Both are at the {limit} on {metric}, so {meaning}."
    return sentence


def label_verdict(result: Result, comparison: Comparison) -> str:
    """Return a verdict's name, with any harm or small loss that the name leaves out."""
    if comparison.verdict in ("no-gain", "no-loss") and phrases.find_interval_side(result, comparison) == "worse":
        return f"{comparison.verdict} with {'harm' if comparison.verdict == 'no-gain' else 'a small loss'}"
    return comparison.verdict or ""


def summarise_verdicts(result: Result) -> str:
    """Return one sentence that counts how many arms got each verdict against the control."""
    verdicts = Counter(label_verdict(result, comparison) for comparison in result.comparisons)
    counts = join_names([f"{number} {verdict}" for verdict, number in verdicts.most_common()])
    arms = format_count(verdicts.total(), "arm")
    return f"{arms} against {name_arm(result.decision.control)}, {describe_scope(result)}: {counts}."


def qualify_verdict(result: Result, comparison: Comparison) -> str:
    """Return the words that follow a verdict on checks, such as " on the checks", or "" for any other verdict."""
    if not decides_on_checks(result) or comparison.verdict == "incomplete":
        return ""
    if comparison.guards.get(PRIMARY) == "broken":
        return " on the hidden tests"
    is_on_checks = comparison.verdict != "inconclusive" and "broken" not in comparison.guards.values()
    loss = ", with a loss on the hidden tests" if shows_loss_on_tests(result, comparison) else ""
    return (" on the checks" if is_on_checks else "") + loss


def _state_verdict(result: Result, comparison: Comparison) -> str:
    arm, control, rule = name_arm(comparison.arm), name_arm(comparison.control), result.decision
    scale, on, where = rule.scales[rule.metric], _name_deciding_metric(result), _describe_average(result)
    margin = format_margin(rule.margin, scale)
    guards = f", and loses {_describe_allowed_losses(result, rule.guards)}" if rule.guards else ""
    loss = ""
    if comparison.interval and phrases.find_interval_side(result, comparison) == "worse":
        loss = phrases.format_effect_span(comparison.interval, scale)
    match comparison.verdict:
        case "better":
            return f"Verdict: better. {arm} beats {control}{on}{where}{guards}."
        case "worse":
            broken = [_name_guard(result, m) for m, state in comparison.guards.items() if state == "broken"]
            return f"Verdict: worse. {arm} loses to {control}{f' on {join_names(broken)}' if broken else on}{where}."
        case "equivalent":
            return f"Verdict: equivalent. {arm} is within {margin} of {control}{on}{where}{guards}."
        case "no-gain" if loss:
            return f"Verdict: no-gain, and the interval shows harm. {arm} loses to {control} by {loss}{on}{where}."
        case "no-gain":
            sentence = f"Verdict: no-gain. Any gain of {arm} over {control} is less than {margin}{on}{where}."
            return sentence + _warn_of_likely_harm(result, comparison)
        case "no-loss":
            small = f" There is a small loss, of {loss}." if loss else ""
            return f"Verdict: no-loss. {arm} loses less than {margin} against {control}{on}{where}{guards}.{small}"
        case "inconclusive":
            return f"Verdict: inconclusive. These trials {_describe_open_question(result, comparison)}."
    return f"Verdict: incomplete. {arm} against {control}: {describe_progress(result)}."


def _warn_of_likely_harm(result: Result, comparison: Comparison) -> str:
    """Return a sentence if the estimate is a loss beyond the margin. A run on a gain can stop before that is sure."""
    rule, scale = result.decision, result.decision.scales[comparison.metric]
    estimate, is_lower_better = comparison.estimate, scale.better == "lower"
    if estimate is None:
        return ""
    if scale.range:
        loss = (estimate if is_lower_better else -estimate) / (scale.range[1] - scale.range[0])
    else:
        loss = (estimate if is_lower_better else 1 / estimate) - 1
    if round(loss, 9) < rule.margin:
        return ""
    size = phrases.format_effect_size(estimate, scale)
    return f" It may do harm: the estimate is a loss of {size}, though that is not certain."


def describe_progress(result: Result) -> str:
    """Return words such as "3 of 40 trials graded so far"."""
    graded = sum(trial.status == "graded" for trial in result.trials)
    return f"{graded} of {format_count(len(result.trials), 'trial')} graded so far"


def _name_deciding_metric(result: Result) -> str:
    """Return words such as " on typical seconds", or nothing for the usual metric."""
    rule = result.decision
    if rule.scales[rule.metric].range is None:
        return f" on typical {rule.metric}"
    label = label_score(rule.metric, result.model_judged)
    return "" if label == PRIMARY else f" on {label}"


def _describe_average(result: Result) -> str:
    """Return words such as ", on average on these 4 tasks"."""
    scope = describe_scope(result)
    return f", {'' if scope.endswith(('this task', 'this one')) else 'on average '}{scope}"


def _describe_allowed_losses(result: Result, guards: Iterable[str]) -> str:
    rule = result.decision
    margins = {metric: format_margin(rule.guards[metric], rule.scales[metric]) for metric in guards}
    return join_names([f"less than {most} on {_name_guard(result, m)}" for m, most in margins.items()])


def _name_guard(result: Result, metric: str) -> str:
    if metric == PRIMARY and decides_on_checks(result):
        return "the hidden tests"
    return label_score(metric, result.model_judged)


def _describe_open_question(result: Result, comparison: Comparison) -> str:
    """Return what the trials of an inconclusive comparison cannot tell, as the rest of "These trials ..."."""
    arm, control, rule = name_arm(comparison.arm), name_arm(comparison.control), result.decision
    on, where = _name_deciding_metric(result), _describe_average(result)
    if undecided := [metric for metric, status in comparison.guards.items() if status == "undecided"]:
        return (
            f"cannot tell whether {arm} loses {_describe_allowed_losses(result, undecided)} against {control}{where}, "
            f"so its figure{on or ' on primary'} decides nothing"
        )
    if rule.asks == "gain":
        return f"cannot tell whether {arm} is better than {control}{on}{where}"
    if rule.asks == "no-loss":
        margin = format_margin(rule.margin, rule.scales[rule.metric])
        return f"cannot tell whether {arm} loses less than {margin} against {control}{on}{where}"
    if side := _find_side_shown_by_interval_only(result, comparison):
        return f"suggest that {arm} is {side} than {control}{on}{where}, but do not rule out chance"
    return f"cannot tell whether {arm} is better than {control}, worse or the same{on}{where}"


def _find_side_shown_by_interval_only(result: Result, comparison: Comparison) -> str | None:
    """Return "better" or "worse" if the whole interval lies on that side but the p is too large for a verdict."""
    return phrases.find_interval_side(result, comparison) if phrases.lacks_small_p(result, comparison) else None


def format_estimate(result: Result, comparison: Comparison) -> tuple[str, str]:
    """Return a comparison's estimated effect and its confidence interval, as two strings."""
    scale = result.decision.scales[comparison.metric]
    if comparison.estimate is None:
        return "", "" if comparison.p is None else "no ratio, since one arm had none"
    estimate = format_effect_with_unit(comparison.estimate, scale)
    if comparison.interval is None:
        return estimate, "no interval, since nothing varied"
    low, high = (format_effect(edge, scale) for edge in comparison.interval)
    return estimate, f"{format_percent(comparison.confidence or 0)} interval {low} to {high}"


def describe_figures(result: Result, comparison: Comparison) -> str:
    """Return the sentences that give a comparison's estimate, interval and p-value, with any caveats."""
    rule, parts = result.decision, []
    if comparison.p is not None:
        estimate, interval = format_estimate(result, comparison)
        what = "Difference in" if comparison.scale == "difference" else "Ratio of typical"
        look = f"; look {len(comparison.looks)} of {len(rule.looks)}" if len(rule.looks) > 1 else ""
        label = label_score(rule.metric, result.model_judged)
        parts.append(
            f"{what} {label}: {estimate} ({interval}; {format_p_value(comparison.p)}; "
            f"{format_count(comparison.blocks, 'block')}{look})."
        )
    if comparison.p is not None and comparison.scale == "ratio":
        totals = {
            arm.name: f"{format_number(arm.totals.get(rule.metric))} in {format_count(arm.trials, 'trial')}"
            for arm in result.arms
        }
        arm, control = comparison.arm, comparison.control
        parts.append(f"In total: {totals[arm]} of {arm}, against {totals[control]} of {control}.")
    if note := _explain_p(result, comparison):
        parts.append(note)
    if comparison.stopped_early == "futile":
        parts.append("It stopped early because more trials were unlikely to show a difference.")
    if comparison.bounds:
        low, high = (format_effect(edge, rule.scales[rule.metric]) for edge in comparison.bounds)
        parts.append(f"The missing trials could put the estimate anywhere between {low} and {high}.")
    return " ".join(parts)


def _explain_p(result: Result, comparison: Comparison) -> str:
    """Return a sentence on the part that p had in a verdict, where a reader could mistake it, or ""."""
    rule, is_small = result.decision, phrases.has_small_p(comparison)
    if comparison.p is None:
        return ""
    if rule.asks != "difference" or not (is_small or phrases.lacks_small_p(result, comparison)):
        return "The interval alone decides, and the p is only shown."
    undecided = "undecided" in comparison.guards.values()
    if comparison.verdict != "inconclusive" or (rule.pass_fail and undecided):
        return ""
    if is_small and not undecided:
        also = "" if rule.pass_fail else "also "
        return f"The p is small, but a verdict {also}needs an interval that lies wholly on one side."
    if _find_side_shown_by_interval_only(result, comparison):
        return (
            "The interval lies wholly on one side, but a verdict also needs a p of at most "
            f"{1 - (comparison.confidence or 1):.2g}. "
            "The p comes from a separate test, which shuffles the arms' labels and so needs enough trials."
        )
    return ""


def describe_savings(result: Result, *, with_dollars: bool = True) -> str:
    """Return a sentence on how many trials, and how much money, stopping early saved."""
    usd = "" if result.saved.usd is None or not with_dollars else f", worth about {format_dollars(result.saved.usd)}"
    return f"Stopping early saved {result.saved.trials:,} of {format_count(len(result.trials), 'trial')}{usd}."


def describe_late_trials(result: Result) -> str:
    """Return a sentence on the trials that ended after the look that decided, or "" if there are none."""
    if not result.comparisons:
        return ""
    early = [comparison for comparison in result.comparisons if comparison.stopped_early]
    used = {comparison.arm: comparison.looks[-1].size for comparison in early}
    if len(early) == len(result.comparisons):
        used[result.decision.control] = max(used.values(), default=0)
    tasks = {task: number for number, task in enumerate(dict.fromkeys(trial.task for trial in result.trials), 1)}
    is_by_round = result.decision.scope == "these-tasks"
    graded = (trial for trial in result.trials if trial.status == "graded" and trial.arm in used)
    late = sum((trial.repeat if is_by_round else tasks[trial.task]) > used[trial.arm] for trial in graded)
    if not (early and late):
        return ""
    return (
        f"The arms' means count {format_count(late, 'trial')} from beyond the look that decided. "
        "The verdict and the checks do not, so their figures differ a little."
    )
