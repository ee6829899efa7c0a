"""Settles the names of arms and tasks, and which arm is the control.

Refuses values that cannot be right, and says what a comparison leaves out.
"""

from collections import Counter, defaultdict
from typing import Literal

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import escape_unprintable, format_count, join_names
from fairtrial.importers.observations import ImportedResults, ImportedTrial, quote_value
from fairtrial.importers.options import AnalyzeOptions, normalise_text

_MAX_ARM_NAME_LENGTH = 1000
TrialsByArmAndTask = dict[str, dict[str, list[ImportedTrial]]]  # arm -> task -> its rows
Scope = Literal["these-tasks", "similar-tasks"]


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


def check_metric_values(reading: ImportedResults, request: AnalyzeOptions) -> None:
    metric, bounds, missing = request.metric, request.scale.range, []
    for one in reading.trials:
        value = one.metrics[metric]
        if value is None:
            missing.append(one)
        elif bounds and not bounds[0] <= value <= bounds[1]:
            raise BadInput(
                f"{one.where}: {metric} is {value:.15g}, outside its range of {bounds[0]:g} to {bounds[1]:g}. Correct "
                "it, give the lowest and highest possible values with --range LO HI, or use --cost for a cost."
            )
        elif not bounds and not 1e-100 < value < 1e100:
            raise BadInput(
                f"{one.where}: {metric} is {value:g}, but a cost is compared as a ratio, so it must be positive and "
                "finite. Leave it empty if it is unknown, or add --range 0 CAP to compare differences."
            )
    if bounds and bounds[1] >= 10 and all(0 <= (one.metrics[metric] or 0) <= 1 for one in reading.trials):
        reading.add_finding(
            "narrow-values",
            f"Every {metric} lies from 0 to 1, though its range goes to {bounds[1]:g}, so any difference looks small. "
            "If they are shares (a spreadsheet stores 85% as 0.85), drop --range.",
        )
    if errored := [one for one in reading.trials if one.error]:
        reading.add_finding(
            "scored-errors",
            f"The harness scored {format_count(len(errored), 'trial')} in spite of an error ({join_names(_describe_counts_by_arm(errored))}), "
            f"first at {errored[0].where} ({errored[0].error}). They count here, as they do there. If the machine or "
            "the provider caused the errors, the scores are unfair to that arm: run those trials again.",
        )
    if missing:
        arms = _describe_counts_by_arm(missing)
        places = [one.where + f" ({one.fault})" * bool(one.fault) for one in missing]
        reading.add_finding(
            "missing-values",
            f"There is no valid {metric} for {format_count(len(missing), 'trial')} ({join_names(arms)}): {'; '.join(places[:3])}"
            f"{'; and more' * (len(places) > 3)}. They are left out, not counted as 0, which flatters an arm that "
            "caused them. Run them again, or fill in the values.",
        )


def _describe_counts_by_arm(observations: list[ImportedTrial]) -> list[str]:
    return [f"{n:,} of {arm}" for arm, n in Counter("+".join(one.levels) for one in observations).items()]


def check_duplicates_and_task_versions(reading: ImportedResults) -> None:
    seen: dict[tuple[tuple[str, ...], str, str], ImportedTrial] = {}
    versions: dict[str, ImportedTrial] = {}
    twice, changed = [], {}
    for one in reading.trials:
        if one.repeat_id and (first := seen.setdefault((one.levels, one.task, one.repeat_id), one)) is not one:
            twice.append(f"{one.where} has the same arm, task and repeat as {first.where}")
        if one.task_version and (first := versions.setdefault(one.task, one)).task_version != one.task_version:
            changed[one.task] = f"{quote_value(one.task)} ({first.where} against {one.where})"
    if twice:
        reading.add_finding(
            "duplicate-rows",
            f"{twice[0]} ({format_count(len(twice), 'such row')} in all). Each counts as a trial, so copies make the "
            "result look surer than it is. Remove any copies.",
        )
    if changed:
        reading.add_finding(
            "task-changed",
            f"These tasks were not the same in every trial: {join_names(list(changed.values()), 3)}. A difference may "
            "come from that. Run every arm on one version.",
        )


def choose_scope(cells: TrialsByArmAndTask, control: str, request: AnalyzeOptions, reading: ImportedResults) -> Scope:
    """The scope, with a finding for every task that a comparison under it cannot use."""
    sizes = {
        arm: {task: sum(one.metrics[request.metric] is not None for one in rows) for task, rows in tasks.items()}
        for arm, tasks in cells.items()
    }
    repeated = all(size != 1 for tasks in sizes.values() for size in tasks.values())
    within = request.scope == "these-tasks" if request.scope else repeated
    # With no control, only main effects are tested, and they need one value of every arm.
    least = 2 if within and control else 1
    first: dict[str, ImportedTrial] = {}
    for one in reading.trials:
        first.setdefault(one.task, one)
    short = {arm: [task for task in first if sizes[arm].get(task, 0) < least] for arm in cells}
    lacks = f"has {'fewer than two values' if least == 2 else 'no value'} of {request.metric}"
    remedy = "Add the missing results" + (", or use --scope similar-tasks." if least == 2 and not repeated else ".")

    def lack(arm: str) -> str:
        places = [
            f"{quote_value(task)} (see {cells[arm].get(task, [first[task]])[0].where})" for task in short[arm][:3]
        ]
        return f"{arm} {lacks} for {len(short[arm]):,} of {format_count(len(first), 'task')}: {', '.join(places)}"

    for group in [(control, arm) for arm in cells if arm != control] if control else [tuple(cells)]:
        if len({task for arm in group for task in short[arm]}) == len(first):
            worst = max(group, key=lambda arm: len(short[arm]))
            raise BadInput(f"No task can compare {join_names(group)}. {lack(worst)}. {remedy}")
    for arm in filter(short.get, cells):
        reading.add_finding(
            "unpaired-tasks", f"{lack(arm)}. Every comparison with {arm} leaves those tasks out. {remedy}"
        )
    return "these-tasks" if within else "similar-tasks"


def check_full_factorial(arms: list[tuple[str, ...]], request: AnalyzeOptions, source: str) -> None:
    full = 1
    for factor, levels in zip(request.factors, zip(*arms, strict=True), strict=False):
        full *= len(set(levels))
        if len(set(levels)) < 2:
            raise BadInput(f"{source}: {factor} has only one level, {quote_value(levels[0])}. Drop --factor {factor}.")
    if request.factors and len(arms) < full:
        raise BadInput(
            f"{source} has {len(arms)} of the {full:,} combinations of {join_names(request.factors)}, so one factor's "
            "effect cannot be told from another's. Add the others, or name each set-up in a column and use --arm."
        )
