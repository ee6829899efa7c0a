"""Writes the short form's last part: the one step that follows from a result, its command, and the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fairtrial.analysis import phrases
from fairtrial.analysis.correctness import shows_loss_on_tests
from fairtrial.analysis.phrases import HOW_TO_START, name_arm
from fairtrial.analysis.result import Comparison, Result, Trial
from fairtrial.core.text import join_names
from fairtrial.report import wording
from fairtrial.report.answer.caveats import INVALIDATING
from fairtrial.report.answer.location import Location, choose_unused_name, join_command, shorten_path
from fairtrial.report.answer.parts import Line, Part, Verbatim

Action = Literal["run", "follow-up", "show", "export", "init"]
# action -> the words that lead to its command
_LEAD_INS: dict[Action, str] = {
    "run": "To resume it",
    "follow-up": "To copy it into a new experiment",
    "show": "To read one such trial",
    "export": "To share the record",
    "init": "To start an experiment of your own",
}


@dataclass(frozen=True)
class _Step:
    """What to do about a result, and the kind of command that begins it."""

    advice: str
    action: Action
    trial: str = ""  # the one to show
    lead_in: str = ""  # in place of the action's usual one


def build_next_step(
    result: Result, location: Location | None, *, with_page: bool = True, is_full: bool = False
) -> Part:
    """Return what to do next. With no `location`, as in what is shared, the command names no path of this machine."""
    step = _choose_step(result)
    if not result.registered:  # it has no record for a command to read
        step = _Step(step.advice, "init", lead_in="To test it in a registered experiment")
    lead_in = step.lead_in or _LEAD_INS[step.action]
    if step.action == "init" or (location and (location.is_experiment or step.action in ("show", "export"))):
        command = _write_command(step, location)
    else:
        lead_in, command = f"{lead_in}, in the experiment's folder", _write_command(step, None)
    lines: list[Line] = [Verbatim(command), *(_point_to_page(result, location, is_full) if with_page else ())]
    return Part("Next", f"{step.advice} {lead_in}:", lines)


def _write_command(step: _Step, location: Location | None) -> str:
    where = location.list_arguments() if location else []
    match step.action:
        case "run":
            return join_command("run", *where, *(location.run_flags if location else ()))
        case "show":
            return join_command("show", step.trial, *where)
        case "export":
            return join_command("export", *where, "--out", choose_unused_name("record", ".zip"))
        case "init":
            return join_command("init", choose_unused_name("my-experiment"))
    if location is None:
        return join_command("init", "follow-up", "--from", "./")
    earlier = [shorten_path(location.root), *location.list_record_flag()]
    return join_command("init", choose_unused_name("follow-up"), "--from", *earlier)


def _point_to_page(result: Result, location: Location | None, is_full: bool) -> Iterator[Line]:
    more = "" if is_full else "--full prints more. "
    if not result.registered:
        yield f"{more}For the page, add: --format html > page.html"
    elif location and result.complete and (page := location.find_page()):  # an unfinished run's may be out of date
        yield Verbatim(page, label=f"{more}The page:")
    elif location:
        command = join_command("report", *location.list_arguments(), "--out", choose_unused_name("report", ".html"))
        yield Verbatim(command, label=f"{more}For the page:")


def _choose_step(result: Result) -> _Step:
    if not result.registered and any(each.verdict == "incomplete" for each in result.comparisons):
        return _Step("Too few trials can be paired for a verdict. Add the missing results.", "init")
    if not result.registered and not result.comparisons:
        return _Step("For a verdict on each arm, name one with --control.", "init")
    if result.registered and not result.complete:
        return _choose_for_unfinished(result)
    codes = {finding.code for finding in result.findings}
    if code := next((code for code in INVALIDATING if code in codes), None):
        advice = f"Do not act on this result until {code} is settled."
        flagged = (trial for trial in result.trials if code in trial.flags)
        return next((_Step(advice, "show", trial.id) for trial in flagged), _Step(advice, "follow-up"))
    is_decided = any(comparison.verdict in ("better", "worse") for comparison in result.comparisons)
    if "floor" in codes:
        return _show_worst_trial(result, "Find out why almost every trial failed before you pay for more.")
    if "ceiling" in codes and wording.empties_a_tie(result, "ceiling") and not is_decided:
        return _Step("Make the tasks or the checks harder, since more of these would show little.", "follow-up")
    wins = any(each.verdict in ("better", "no-loss") for each in result.comparisons)
    hurts = any(section.verdict == "hurts" for section in result.sections)
    if result.follow_up and not (wins or hurts):
        return _Step(result.follow_up.advice.removesuffix(HOW_TO_START), "follow-up", lead_in="To set it up")
    if result.simulated:
        return _Step("A simulated result decides nothing.", "init")
    if result.sections:
        return _choose_for_sections(result)
    if not result.comparisons:
        return _choose_for_one_arm(result)
    return _choose_for_comparisons(result)


def _choose_for_unfinished(result: Result) -> _Step:
    if not result.stopped:
        return _Step("The run has not ended.", "run", lead_in="If it is not going on now, resume it")
    is_by_choice = result.stopped.startswith("it was ")  # paused or interrupted
    lead_in = "" if is_by_choice else "Once that is dealt with, resume it"
    return _Step(f"The run stopped because {result.stopped.rstrip('.')}.", "run", lead_in=lead_in)


def _choose_for_sections(result: Result) -> _Step:
    names = {v: [f"“{s.name}”" for s in result.sections if s.verdict == v] for v in ("helps", "hurts")}
    if names["hurts"]:
        advice = f"Take out {join_names(names['hurts'])}, and compare the shorter file with the whole one."
    elif names["helps"]:
        advice = f"Keep {join_names(names['helps'])}. Before you cut the rest, compare the two versions."
    else:
        advice = "Before you cut any section, compare the shorter file with the whole one."
    return _Step(advice, "export")


def _choose_for_one_arm(result: Result) -> _Step:
    rule, scale = result.decision, result.decision.scales[result.decision.metric]
    if scale.range and result.arms[0].means.get(rule.metric) == scale.range[scale.better == "higher"]:
        return _Step("Every trial had the best score. Add another arm to see what the set-up adds.", "follow-up")
    return _show_worst_trial(result, "See what went wrong in the trials that did worst.")


def _choose_for_comparisons(result: Result) -> _Step:
    control = name_arm(result.decision.control)
    ranked = sorted(result.comparisons, key=lambda each: -phrases.measure_gain(result, each))
    if winners := [each for each in ranked if each.verdict in ("better", "no-loss")]:
        return _choose_for_winners(result, winners)
    if harmful := [each for each in ranked if each.verdict == "worse" or phrases.hides_harm(result, each)]:
        worst = harmful[-1]
        metric = next((name for name, status in worst.guards.items() if status == "broken"), worst.metric)
        return _show_worst_trial(
            result, f"Keep {control}, and see where {name_arm(worst.arm)} lost.", worst.arm, metric
        )
    if any(each.verdict == "inconclusive" for each in ranked):
        return _Step("Run more trials, in a new experiment.", "follow-up")
    if all(each.verdict == "equivalent" for each in ranked):
        return _Step("Choose whichever arm is cheaper or simpler, since none differs by enough to matter.", "export")
    return _Step(f"Keep {control}, since nothing gains enough to matter.", "export")


def _choose_for_winners(result: Result, winners: Sequence[Comparison]) -> _Step:
    best, arm = winners[0], name_arm(winners[0].arm)
    if shows_loss_on_tests(result, best):
        advice = f"Weigh the loss on the hidden tests before you use {arm}."
        return _show_worst_trial(result, advice, best.arm, "primary")
    if len(winners) > 1:
        names = join_names([name_arm(each.arm) for each in winners], 3)
        return _Step(f"Choose among {names}, which were not compared with each other.", "export")
    if best.verdict == "no-loss":
        return _Step(f"Use {arm}, if what it saves is worth a loss within the margin.", "export")
    worth = "the gain is worth its cost" if best.scale == "difference" else "its work is good enough"
    rules = [rule for each in result.treatments if each.arm == best.arm for rule in each.rules]
    mend = " Mend any rule that hurts or is ignored." if any(r.reading in ("hurts", "ignored") for r in rules) else ""
    return _Step(f"Use {arm}, if {worth}.{mend}", "export")


def _show_worst_trial(result: Result, advice: str, arm: str | None = None, metric: str | None = None) -> _Step:
    """Return a step that shows the trial which did worst on a metric, of one arm or of any."""
    metric = metric or phrases.choose_bounded_metric(result.decision) or result.decision.metric
    sign = 1 if result.decision.scales[metric].better == "higher" else -1

    def score(trial: Trial) -> float:
        value = trial.metrics.get(metric)
        return float("-inf") if value is None else sign * value

    trials = (trial for trial in result.trials if trial.status == "graded" and arm in (None, trial.arm))
    return _Step(advice, "show", min(trials, key=score).id)
