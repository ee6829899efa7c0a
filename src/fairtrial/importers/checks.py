"""Checks imported trials: unifies their names, refuses values that cannot be right, and warns of what is left out."""

import re
from collections import Counter, defaultdict
from typing import Literal

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import escape_unprintable, format_count, join_names
from fairtrial.importers.options import AnalyzeOptions, normalise_text
from fairtrial.importers.results import ImportedResults, ImportedTrial, quote_value

_MAX_ARM_NAME_LENGTH = 1000
# The first that some arm's name fits finds the control: no treatment at all, a baseline, or an older version.
_CONTROL_NAMES = (
    re.compile(r"\b(without|w/o|no ?(skills?|plugins?|mcp|tools?))\b"),
    re.compile(r"\b(control|baseline)\b|^(base|plain|vanilla|bare|none)$"),
    re.compile(r"^(old|before|previous|original)\b"),
)
_TREATMENT_NAME = re.compile(r"\b(with|new|after|treatment|candidate)\b")
TrialsByArmAndTask = dict[str, dict[str, list[ImportedTrial]]]  # arm -> task -> its rows
_Scope = Literal["these-tasks", "similar-tasks"]


def normalise_arm_names(results: ImportedResults) -> dict[tuple[str, ...], str]:
    """Give each level its first spelling, and return the name of the arm for each combination of levels."""
    first: dict[tuple[int, str], str] = {}
    normalised: dict[tuple[str, ...], tuple[str, ...]] = {}
    arms: dict[str, tuple[str, ...]] = {}
    respelt = []
    for trial in results.trials:
        if trial.levels not in normalised:
            if len(whole := "+".join(trial.levels)) > _MAX_ARM_NAME_LENGTH:
                raise BadInput(
                    f"{trial.where}: the arm {quote_value(whole)} is over the limit of {_MAX_ARM_NAME_LENGTH:,} "
                    "characters. Shorten its name, or check --arm or --factor."
                )
            levels = tuple(
                first.setdefault((at, name.casefold()), escape_unprintable(name))
                for at, name in enumerate(trial.levels)
            )
            normalised[trial.levels] = levels
            if arms.setdefault("+".join(levels), levels) != levels:
                raise BadInput(
                    f"{trial.where}: two arms would be named {quote_value('+'.join(levels))}. Rename a level."
                )
            if len(arms) > limits.ARMS:
                raise BadInput(f"{trial.where}: that is over the limit of {limits.ARMS} arms. Check --arm or --factor.")
            if levels != trial.levels:
                respelt.append(
                    f"{quote_value('+'.join(trial.levels))} ({trial.where}) as {quote_value('+'.join(levels))}"
                )
        trial.levels = normalised[trial.levels]
    if respelt:
        results.add_finding("spelling", f"Read {join_names(respelt, 3)}. If they are different arms, rename one.")
    return {levels: name for name, levels in arms.items()}


def normalise_task_names(results: ImportedResults, arms: int) -> None:
    """Merge task names that differ only in case, unless every arm has each of them, as it would two IDs."""
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for trial in results.trials:
        spellings[trial.task.casefold()].setdefault(trial.task, trial.where)
    variants = {key: list(names) for key, names in spellings.items() if len(names) > 1}
    if not variants:
        return
    arms_with = defaultdict(set)
    for trial in results.trials:
        arms_with[trial.task].add(trial.levels)
    merged = {key for key, names in variants.items() if any(len(arms_with[name]) < arms for name in names)}
    for trial in results.trials:
        if (key := trial.task.casefold()) in merged:
            trial.task = variants[key][0]
    cases = [
        f"{quote_value(names[0])} and {quote_value(names[1])} ({spellings[key][names[1]]}) as "
        + ("one task" if key in merged else "two tasks")
        for key, names in variants.items()
    ]
    results.add_finding("spelling", f"Read {join_names(cases, 3)}. If that is wrong, rename them.")


def resolve_control_arm(arms: list[str], options: AnalyzeOptions, results: ImportedResults) -> str:
    """Return the arm that --control names or a tool's results imply, or "" for a factorial that names none."""
    choices = join_names([quote_value(arm) for arm in arms], 20)
    if len(arms) < 2:
        raise BadInput(f"There is only one arm, {choices}. Give the results of another, or check --arm.")
    if options.control is None:
        if options.factors:
            return ""
        if results.has_table or not (chosen := _choose_control_arm(arms, results.first_arm_is_control)):
            raise BadInput(f"Name the arm that the others are compared with: --control, and one of {choices}.")
        control, reason = chosen
        message = f"The control is {quote_value(control)}, {reason}. Choose another with --control."
        results.add_finding("chosen-control", message)
        return control
    for arm in arms:
        if arm.casefold() == normalise_text(options.control).casefold():
            return arm
    raise BadInput(f"--control {quote_value(options.control)} is not an arm. The arms are {choices}.")


def _choose_control_arm(arms: list[str], is_ordered: bool) -> tuple[str, str] | None:
    """Return the control and the reason for it, or None if that is in doubt. No score has a part in the choice.

    The first of these rules that applies chooses it:

    - The arm whose name has `without` or `no_skill`. Failing that, one named as `baseline`, `control`, `plain` or
      `vanilla`, and then one that begins with `old`, `before` or `previous`. If two fit equally, the user must choose.
    - The only arm that is not named like a treatment, with `with`, `new` or `after`.
    - The first of two arms, or promptfoo's first column. Among more arms, the user must choose.
    """
    words = {arm: re.sub("[_-]", " ", arm.casefold()) for arm in arms}
    for pattern in _CONTROL_NAMES:
        if named := [arm for arm in arms if pattern.search(words[arm])]:
            return (named[0], "by its name") if len(named) == 1 else None
    others = [arm for arm in arms if not _TREATMENT_NAME.search(words[arm])]
    if len(others) == 1:
        return others[0], "as the only arm that is not named like a treatment"
    # Between two arms the choice only sets the sign. Among more, it decides which comparisons are made.
    return (arms[0], "because it comes first") if len(arms) == 2 or is_ordered else None


def check_metric_values(results: ImportedResults, options: AnalyzeOptions) -> None:
    """Refuse a value outside the range of the metric, and warn of values that are missing or suspect."""
    metric, bounds, missing = options.metric, options.scale.range, []
    for trial in results.trials:
        value = trial.metrics[metric]
        if value is None:
            missing.append(trial)
        elif bounds and not bounds[0] <= value <= bounds[1]:
            raise BadInput(
                f"{trial.where}: {metric} is {value:.15g}, outside its range of {bounds[0]:g} to {bounds[1]:g}. "
                "Correct it, give the lowest and highest possible values with --range LO HI, or use --cost for a cost."
            )
        elif not bounds and not 1e-100 < value < 1e100:
            raise BadInput(
                f"{trial.where}: {metric} is {value:g}, but a cost is compared as a ratio, so it must be positive and "
                "finite. Leave it empty if it is unknown, or add --range 0 CAP to compare differences."
            )
    if len(missing) == len(results.trials) and missing[0].fault:
        raise BadInput(
            f"No trial has a valid {metric}. The first is {missing[0].where} ({missing[0].fault}). Put that right and "
            "run them again, or choose another --metric."
        )
    if bounds and bounds[1] >= 10 and all(0 <= (trial.metrics[metric] or 0) <= 1 for trial in results.trials):
        results.add_finding(
            "narrow-values",
            f"Every {metric} lies from 0 to 1, though its range goes to {bounds[1]:g}, so any difference looks small. "
            "If they are shares (a spreadsheet stores 85% as 0.85), drop --range.",
        )
    if errored := [trial for trial in results.trials if trial.error]:
        results.add_finding(
            "scored-errors",
            f"The harness scored {format_count(len(errored), 'trial')} in spite of an error "
            f"({_count_by_arm(errored)}), first at {errored[0].where} ({errored[0].error}). They count here, as they "
            "do there. If the machine or the provider caused the errors, the scores are unfair to that arm: run those "
            "trials again.",
        )
    if missing:
        places = [f"{trial.where} ({trial.fault})" if trial.fault else trial.where for trial in missing[:3]]
        if len(missing) > 3:
            places.append("and more")
        results.add_finding(
            "missing-values",
            f"There is no valid {metric} for {format_count(len(missing), 'trial')} ({_count_by_arm(missing)}): "
            f"{'; '.join(places)}. They are left out, not counted as 0, which flatters an arm that caused them. "
            "Run them again, or fill in the values.",
        )


def _count_by_arm(trials: list[ImportedTrial]) -> str:
    return join_names([f"{n:,} of {arm}" for arm, n in Counter("+".join(trial.levels) for trial in trials).items()])


def check_duplicates(results: ImportedResults) -> None:
    """Warn of rows that repeat another, and of trials that were pooled though their task or agent differs."""
    seen: dict[tuple[tuple[str, ...], str, str], ImportedTrial] = {}
    versions: dict[str, ImportedTrial] = {}
    agents: dict[tuple[str, ...], ImportedTrial] = {}
    twice, changed, mixed = [], {}, {}
    for trial in results.trials:
        key = trial.levels, trial.task, trial.repeat_id
        if trial.repeat_id and (first := seen.setdefault(key, trial)) is not trial:
            twice.append(f"{trial.where} has the same arm, task and repeat as {first.where}")
        if trial.task_version and (first := versions.setdefault(trial.task, trial)).task_version != trial.task_version:
            changed[trial.task] = f"{quote_value(trial.task)} ({first.where} against {trial.where})"
        if trial.agent and (first := agents.setdefault(trial.levels, trial)).agent != trial.agent:
            mixed[trial.levels] = join_names([f"{quote_value(each.agent)} ({each.where})" for each in (first, trial)])
    for levels, both in mixed.items():
        message = f"The arm {'+'.join(levels)} joins jobs that ran {both}. Run all of an arm's jobs with one agent."
        results.add_finding("several-agents", message)
    if len(results.joined_files) > 1:
        results.add_finding(
            "joined-files",
            f"Arms of the same name in {join_names(results.joined_files, 3)} count as one arm. If the treatment "
            "changed between the files, or one repeats another's cached answers, analyse them one at a time.",
        )
    if twice:
        results.add_finding(
            "duplicate-rows",
            f"{twice[0]} ({format_count(len(twice), 'such row')} in all). Each counts as a trial, so copies make the "
            "result look surer than it is. Remove any copies.",
        )
    if changed:
        results.add_finding(
            "task-changed",
            f"These tasks were not the same in every trial: {join_names(list(changed.values()), 3)}. A difference may "
            "come from that. Run every arm on one version.",
        )


def choose_scope(cells: TrialsByArmAndTask, control: str, options: AnalyzeOptions, results: ImportedResults) -> _Scope:
    """Return the scope of the verdict, and warn of every task that a comparison under it cannot use."""
    sizes = {
        arm: {task: sum(trial.metrics[options.metric] is not None for trial in rows) for task, rows in tasks.items()}
        for arm, tasks in cells.items()
    }
    repeated = all(size != 1 for tasks in sizes.values() for size in tasks.values())
    within = options.scope == "these-tasks" if options.scope else repeated
    # With no control, only main effects are tested, and they need one value of every arm.
    min_values = 2 if within and control else 1
    first: dict[str, ImportedTrial] = {}
    for trial in results.trials:
        first.setdefault(trial.task, trial)
    short = {arm: [task for task in first if sizes[arm].get(task, 0) < min_values] for arm in cells}
    lacks = f"has {'fewer than two values' if min_values == 2 else 'no value'} of {options.metric}"
    otherwise = ", or use --scope similar-tasks" if min_values == 2 and not repeated else ""
    remedy = f"Add the missing results{otherwise}."

    def describe_gaps(arm: str) -> str:
        places = []
        for task in short[arm][:3]:
            faults = [f"{trial.where}: {trial.fault}" for trial in cells[arm].get(task, ()) if trial.fault]
            place = faults[0] if faults else cells[arm].get(task, [first[task]])[0].where
            places.append(f"{quote_value(task)} (see {place})")
        return f"{arm} {lacks} for {len(short[arm]):,} of {format_count(len(first), 'task')}: {', '.join(places)}"

    compared = [(control, arm) for arm in cells if arm != control] if control else [tuple(cells)]
    for group in compared:
        if len({task for arm in group for task in short[arm]}) == len(first):
            worst = max(group, key=lambda arm: len(short[arm]))
            raise BadInput(f"No task can compare {join_names(group)}. {describe_gaps(worst)}. {remedy}")
    for arm in filter(short.get, cells):
        message = f"{describe_gaps(arm)}. Every comparison with {arm} leaves those tasks out. {remedy}"
        results.add_finding("unpaired-tasks", message)
    return "these-tasks" if within else "similar-tasks"


def check_full_factorial(arms: list[tuple[str, ...]], options: AnalyzeOptions, source: str) -> None:
    """Raise BadInput unless every factor varies, and every combination of levels is present."""
    full = 1
    for factor, levels in zip(options.factors, zip(*arms, strict=True), strict=False):
        full *= len(set(levels))
        if len(set(levels)) < 2:
            raise BadInput(f"{source}: {factor} has only one level, {quote_value(levels[0])}. Drop --factor {factor}.")
    if options.factors and len(arms) < full:
        raise BadInput(
            f"{source} has {len(arms)} of the {full:,} combinations of {join_names(options.factors)}, so one factor's "
            "effect cannot be told from another's. Add the others, or name each set-up in a column and use --arm."
        )
