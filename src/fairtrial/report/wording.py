"""Formats the numbers and writes the sentences that the text, Markdown and HTML reports share."""

from fairtrial.analysis import phrases
from fairtrial.analysis.phrases import (
    describe_scope,
    format_effect,
    format_margin,
    format_share_range,
    format_unit,
    label_score,
    name_arm,
)
from fairtrial.analysis.result import Comparison, Result, Trial
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import format_count, join_names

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


def format_dollars(usd: float | None) -> str:
    """Format an amount in US dollars, to two significant digits if it is under ten cents. None gives "unknown"."""
    if usd is None:
        return "unknown"
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.2g}"


def describe_spend(result: Result) -> str:
    """Return a sentence on what the experiment cost, and on how many requests have no known price."""
    spend = result.spend
    if spend.usd is None and not spend.known_usd:
        return "The spend is unknown."
    spent = f"{format_dollars(spend.known_usd)} at list prices, counting rehearsals and discarded attempts."
    if spend.unpriced_requests:
        return f"Spent at least {spent} The cost of {format_count(spend.unpriced_requests, 'request')} is unknown."
    return f"Spent {spent}"


def format_p_value(p: float) -> str:
    """Format a p-value to two significant digits, as in "p = 0.031"."""
    return f"p = {p:.2g}"


def describe_ceiling_or_floor(result: Result) -> str:
    """Return a sentence warning that every arm scored at the ceiling or at the floor, or "" if they did not."""
    finding = phrases.get_ceiling_or_floor_finding(result)
    return f"{finding.code.capitalize()}: {finding.message}" if finding else ""


def describe_verdict(result: Result, comparison: Comparison) -> str:
    """Return the sentences that state one arm's verdict against the control."""
    sentence = _state_verdict(result, comparison)
    if limit := phrases.detect_ceiling_or_floor(result, comparison):
        metric = phrases.choose_bounded_metric(result.decision)
        sentence += f" Both are at the {limit} on {metric}, so a tie on it says little."
    return sentence


def _state_verdict(result: Result, comparison: Comparison) -> str:
    arm, control = name_arm(comparison.arm), name_arm(comparison.control)
    where, rule = describe_scope(result), result.decision
    scale, graded = rule.scales[rule.metric], sum(trial.status == "graded" for trial in result.trials)
    if scale.range is None:
        on = f" on typical {rule.metric}"
    else:
        label = label_score(rule.metric, result.model_judged)
        on = "" if label == PRIMARY else f" on {label}"
    where = f", {'' if where.endswith(('this task', 'this one')) else 'on average '}{where}"
    losses = {
        m: f"less than {format_margin(loss, rule.scales[m])} on {label_score(m, result.model_judged)}"
        for m, loss in rule.guards.items()
    }
    guards = f", and loses {join_names(list(losses.values()))}" if losses else ""
    broken = [
        label_score(metric, result.model_judged) for metric, status in comparison.guards.items() if status == "broken"
    ]
    if undecided := [metric for metric, status in comparison.guards.items() if status == "undecided"]:
        question = f"whether {arm} loses {join_names([losses[m] for m in undecided])} against {control}{where}"
        question += f", so its figure{on or ' on primary'} decides nothing"
    else:
        question = f"whether {arm} is better than {control}, worse or the same{on}{where}"
    inconclusive = f"cannot tell {question}"
    if not undecided and (side := _find_side_shown_by_interval_only(result, comparison)):
        inconclusive = f"suggest that {arm} is {side} than {control}{on}{where}, but do not rule out chance"
    margin = format_margin(rule.margin, scale)
    return {
        "better": f"Verdict: better. {arm} beats {control}{on}{where}{guards}.",
        "worse": f"Verdict: worse. {arm} loses to {control}{f' on {join_names(broken)}' if broken else on}{where}.",
        "equivalent": f"Verdict: equivalent. {arm} is within {margin} of {control}{on}{where}{guards}.",
        "inconclusive": f"Verdict: inconclusive. These trials {inconclusive}.",
        "incomplete": f"Verdict: incomplete. {arm} against {control}: {graded} of "
        f"{format_count(len(result.trials), 'trial')} graded so far.",
    }[comparison.verdict or "incomplete"]


def _find_side_shown_by_interval_only(result: Result, comparison: Comparison) -> str | None:
    """Return "better" or "worse" if the whole interval lies on that side but the p is too large for a verdict."""
    if comparison.interval is None or (comparison.p or 0) <= 1 - (comparison.confidence or 0):
        return None
    (low, high), no_effect = comparison.interval, 1 if comparison.scale == "ratio" else 0
    if low <= no_effect <= high:
        return None
    return "better" if (low > no_effect) == (result.decision.scales[comparison.metric].better == "higher") else "worse"


def format_estimate(result: Result, comparison: Comparison) -> tuple[str, str]:
    """Return a comparison's estimated effect and its confidence interval, as two strings."""
    scale = result.decision.scales[comparison.metric]
    if comparison.estimate is None:
        return "", "" if comparison.p is None else "no ratio, since one arm had none"
    estimate = format_effect(comparison.estimate, scale) + format_unit(scale)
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
    alpha, undecided = 1 - (comparison.confidence or 1), "undecided" in comparison.guards.values()
    if comparison.verdict == "inconclusive" and not undecided and (comparison.p or 1) <= alpha:
        parts.append("The p is small, but a verdict also needs an interval that lies wholly on one side.")
    if comparison.verdict == "inconclusive" and _find_side_shown_by_interval_only(result, comparison):
        parts.append(
            f"The interval lies wholly on one side, but a verdict also needs a p of at most {alpha:.2g}. "
            "The p comes from a separate test, which shuffles the arms' labels and so needs enough trials."
        )
    if comparison.stopped_early == "futile":
        parts.append("It stopped early because more trials were unlikely to show a difference.")
    if comparison.bounds:
        low, high = (format_effect(edge, rule.scales[rule.metric]) for edge in comparison.bounds)
        parts.append(f"The missing trials could put the estimate anywhere between {low} and {high}.")
    return " ".join(parts)


def describe_savings(result: Result) -> str:
    """Return a sentence on how many trials, and how much money, stopping early saved."""
    usd = "" if result.saved.usd is None else f", worth about {format_dollars(result.saved.usd)}"
    return f"Stopping early saved {result.saved.trials:,} of {format_count(len(result.trials), 'trial')}{usd}."


def describe_late_trials(result: Result) -> str:
    """Return a sentence on the trials that ended after the look that decided, or "" if there are none."""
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
