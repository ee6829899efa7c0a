"""Settles the names of arms and tasks, and which arm is the control."""

from collections import defaultdict

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import escape_unprintable, join_names
from fairtrial.importers.observations import ImportedResults, quote_value
from fairtrial.importers.options import AnalyzeOptions, normalise_text

_MAX_ARM_NAME_LENGTH = 1000


def normalise_arm_names(reading: ImportedResults) -> dict[tuple[str, ...], str]:
    """Gives each level its first spelling, and returns the name of each arm."""
    first: dict[tuple[int, str], str] = {}
    settled: dict[tuple[str, ...], tuple[str, ...]] = {}
    arms: dict[str, tuple[str, ...]] = {}
    respelt = []
    for one in reading.trials:
        if one.levels not in settled:
            if len(whole := "+".join(one.levels)) > _MAX_ARM_NAME_LENGTH:
                raise BadInput(
                    f"{one.where}: the arm {quote_value(whole)} is over the limit of {_MAX_ARM_NAME_LENGTH:,} characters. "
                    "Shorten its name, or check --arm or --factor."
                )
            levels = tuple(
                first.setdefault((at, name.casefold()), escape_unprintable(name)) for at, name in enumerate(one.levels)
            )
            settled[one.levels] = levels
            if arms.setdefault("+".join(levels), levels) != levels:
                raise BadInput(f"{one.where}: two arms would be named {quote_value('+'.join(levels))}. Rename a level.")
            if len(arms) > limits.ARMS:
                raise BadInput(f"{one.where}: that is over the limit of {limits.ARMS} arms. Check --arm or --factor.")
            if levels != one.levels:
                respelt.append(f"{quote_value('+'.join(one.levels))} ({one.where}) as {quote_value('+'.join(levels))}")
        one.levels = settled[one.levels]
    if respelt:
        reading.add_finding("spelling", f"Read {join_names(respelt, 3)}. If they are different arms, rename one.")
    return {levels: name for name, levels in arms.items()}


def normalise_task_names(reading: ImportedResults, arms: int) -> None:
    """Names that differ only in case are one task, unless every arm has each of them, as it would two IDs."""
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for one in reading.trials:
        spellings[one.task.casefold()].setdefault(one.task, one.where)
    doubtful = {key: list(names) for key, names in spellings.items() if len(names) > 1}
    if not doubtful:
        return
    having = defaultdict(set)
    for one in reading.trials:
        having[one.task].add(one.levels)
    merged = {key for key, names in doubtful.items() if any(len(having[name]) < arms for name in names)}
    for one in reading.trials:
        if (key := one.task.casefold()) in merged:
            one.task = doubtful[key][0]
    cases = [
        f"{quote_value(names[0])} and {quote_value(names[1])} ({spellings[key][names[1]]}) as "
        + ("one task" if key in merged else "two tasks")
        for key, names in doubtful.items()
    ]
    reading.add_finding("spelling", f"Read {join_names(cases, 3)}. If that is wrong, rename them.")


def resolve_control_arm(arms: list[str], request: AnalyzeOptions) -> str:
    """Empty for a factorial that names none. It is never guessed: the headline would depend on the guess."""
    choices = join_names([quote_value(arm) for arm in arms], 20)
    if len(arms) < 2:
        raise BadInput(f"There is only one arm, {choices}. Give the results of another, or check --arm.")
    if request.control is None:
        if request.factors:
            return ""
        raise BadInput(f"Name the arm that the others are compared with: --control, and one of {choices}.")
    for arm in arms:
        if arm.casefold() == normalise_text(request.control).casefold():
            return arm
    raise BadInput(f"--control {quote_value(request.control)} is not an arm. The arms are {choices}.")
