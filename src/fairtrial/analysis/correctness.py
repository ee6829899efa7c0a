"""Sets the hidden tests beside a verdict that is on checks, so that "better" is not read as more tasks solved."""

from statistics import fmean

from fairtrial.analysis import phrases
from fairtrial.analysis.phrases import format_effect, format_effect_size, format_margin, name_arm
from fairtrial.analysis.result import Comparison, Result
from fairtrial.analysis.scaling import SATURATION_TOLERANCE
from fairtrial.core.metrics import PRIMARY


def decides_on_checks(result: Result) -> bool:
    """Return whether the verdict is on checks alone, in an experiment whose hidden tests have a score of their own."""
    rule = result.decision
    has_tests = PRIMARY in rule.scales and PRIMARY not in result.check_layers
    return rule.metric in result.check_layers and has_tests and rule.scales[PRIMARY].range == (0, 1)


def get_tests_comparison(result: Result, comparison: Comparison) -> Comparison | None:
    """Return how an arm did on the hidden tests, if its verdict is on checks and is given."""
    if not decides_on_checks(result) or comparison.verdict == "incomplete":
        return None
    return next((other for other in result.secondary if (other.arm, other.metric) == (comparison.arm, PRIMARY)), None)


def shows_loss_on_tests(result: Result, comparison: Comparison) -> bool:
    """Return whether the whole interval shows a loss on the hidden tests. A guard holds even so, if that is small."""
    tests = get_tests_comparison(result, comparison)
    return tests is not None and phrases.find_interval_side(result, tests) == "worse"


def describe_correctness(result: Result, comparison: Comparison) -> str:
    """Return the sentences on the hidden tests that go with a verdict on checks, or "" for any other verdict."""
    figures = describe_hidden_tests(result, comparison)
    return figures and f"The checks measure how the work was done, and not whether the task was solved. {figures}"


def describe_hidden_tests(result: Result, comparison: Comparison) -> str:
    """Return how both arms did on the hidden tests, if the verdict is on checks, and otherwise nothing."""
    tests = get_tests_comparison(result, comparison)
    if tests is None or tests.estimate is None or tests.interval is None:
        return ""
    scale, arm, control = result.decision.scales[PRIMARY], name_arm(tests.arm), name_arm(tests.control)
    means = [compute_mean_at_last_look(result, comparison, name, PRIMARY) for name in (tests.arm, tests.control)]
    low, high = (format_effect(end, scale) for end in tests.interval)
    what = "solved {:.0%} of its tries" if result.decision.pass_fail else "scored {:.0%}"
    parts = [
        f"On the hidden tests ({PRIMARY}), {arm} {what.format(means[0])} and {control} {means[1]:.0%}: "
        f"{format_effect(tests.estimate, scale)} points "
        f"({100 * (tests.confidence or 0):.4g}% interval {low} to {high}).",
    ]
    status = comparison.guards.get(PRIMARY)
    if max(means) <= SATURATION_TOLERANCE:
        parts.append("Both arms almost always failed them, so a loss had no room to show.")
    elif shows_loss_on_tests(result, comparison):
        allowed = ""
        if status == "held":
            allowed = (
                f", though under the {format_margin(result.decision.guards[PRIMARY], scale)} that the guard allows"
            )
        parts.append(f"That is a loss in correctness{allowed}.")
    elif tests.interval[0] < 0:
        possible = f"loss of up to {format_effect_size(tests.interval[0], scale)} is still possible."
        parts.append(f"The estimate is a loss, and a {possible}" if round(tests.estimate, 9) < 0 else f"A {possible}")
    if status is None:
        parts.append("No guard is on them, so they had no part in the verdict.")
    return " ".join(parts)


def compute_mean_at_last_look(result: Result, comparison: Comparison, arm: str, metric: str) -> float:
    """Return an arm's mean score, less any trials that were still running when a look decided."""
    trials = [trial for trial in result.trials if trial.stage == "deciding"]
    size = comparison.looks[-1].size
    if result.decision.scope == "these-tasks":
        trials = [trial for trial in trials if trial.repeat <= size]
    else:
        tasks = set(list(dict.fromkeys(trial.task for trial in trials))[:size])
        trials = [trial for trial in trials if trial.task in tasks]
    # A look has as many trials on each task, and the comparison gives the worst score to one that reported none.
    return fmean(trial.metrics.get(metric) or 0.0 for trial in trials if trial.arm == arm)
