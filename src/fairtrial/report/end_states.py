"""Builds the report's table of end states, which a command reports as metrics named `ended.STEP.STATE`."""

import re
from collections import Counter, defaultdict

from fairtrial.analysis.result import Result, Trial
from fairtrial.report.document import Element, Paragraph, TextTable, build_section

_END_STATE_METRIC = re.compile(r"ended\.(?P<step>.+)\.(?P<state>[^.]+)")
_MAX_STEPS = 12  # an agent can write the metrics file too
_NOTE = (
    "Each count is of graded trials, by the state that the arm's own command reported. "
    "A step that never ran is not reported. These trials all count, whatever their state."
)


def build_end_states_section(result: Result) -> list[Element]:
    """Return the section that counts how each step ended in each arm, or nothing if no command reported that."""
    graded = [trial for trial in result.trials if trial.status == "graded"]
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))  # by step, then by arm
    for trial in graded:
        for step, state in _read_end_states(trial).items():
            counts[step][trial.arm][state] += 1
    if not counts:
        return []
    sizes, steps = Counter(trial.arm for trial in graded), sorted(counts)
    rows = [
        (step, arm.name, _describe_states(counts[step][arm.name], sizes[arm.name]))
        for step in steps[:_MAX_STEPS]
        for arm in result.arms
        if sizes[arm.name]
    ]
    left_out = f" Only {_MAX_STEPS} of {len(steps)} steps are shown." if len(steps) > _MAX_STEPS else ""
    table = TextTable(("step", "arm", "ended as"), rows, ends_in_prose=True)
    return build_section("End states", table, Paragraph(_NOTE + left_out))


def _read_end_states(trial: Trial) -> dict[str, str]:
    """Return each step's state in a trial. Where several phases gave a step different ones, they are joined."""
    states = defaultdict(list)
    for name, value in sorted(trial.metrics.items()):
        if value and (match := _END_STATE_METRIC.fullmatch(name)):
            states[match["step"]].append(match["state"])
    return {step: " and ".join(names) for step, names in states.items()}


def _describe_states(states: Counter[str], trials: int) -> str:
    commonest_first = sorted(states.items(), key=lambda item: (-item[1], item[0]))
    counts = [*commonest_first, ("not reported", trials - states.total())]
    return ", ".join(f"{state} {number}" for state, number in counts if number)
