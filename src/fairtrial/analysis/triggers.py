"""Computes how often each arm missed a skill that a prompt should load, and loaded one that it should not.

An interval counts each prompt once. With no miss on ten prompts, the miss rate is 0% to 31% at any number of repeats.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, TriggerRates
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import is_finished, select_trials_at_last_look
from fairtrial.model.experiment import Arm, Check, Experiment
from fairtrial.stats.rates import rate_interval

_Errors = dict[str, list[bool]]  # task -> whether each of its trials did the wrong thing


def summarise_triggers(table: Table, comparisons: Sequence[Comparison]) -> tuple[TriggerRates, ...]:
    """Return the rates of each skill that a check names, in each arm that has it. They get intervals at the end."""
    if table.registration is None:
        return ()
    return tuple(_summarise_skills(table, table.registration.experiment, comparisons))


def group_skill_checks(experiment: Experiment) -> dict[tuple[str, bool], dict[str, Check]]:
    """Return, for each (skill, whether it should load), the check of each task that says so."""
    groups: dict[tuple[str, bool], dict[str, Check]] = defaultdict(dict)
    for task in experiment.tasks:
        for check in task.checks_of_kind("skill"):
            groups[str(check.value), check.expect].setdefault(task.name, check)
    return dict(groups)


def _summarise_skills(
    table: Table, experiment: Experiment, comparisons: Sequence[Comparison]
) -> Iterator[TriggerRates]:
    if not (groups := group_skill_checks(experiment)):
        return
    errors: dict[tuple[str, str, bool], _Errors] = defaultdict(lambda: defaultdict(list))
    counted = {t.id for each in comparisons for t in select_trials_at_last_look(table, each)}
    for trial in table.graded:
        if comparisons and trial.id not in counted:
            continue
        passed = {check.name: check.passed for check in trial.checks}
        for (skill, should_load), checks in groups.items():
            if (check := checks.get(trial.task)) and check.name in passed:
                errors[trial.arm, skill, should_load][trial.task].append(not passed[check.name])
    alpha = table.rule.alpha if is_finished(table, comparisons) else None
    for skill in dict.fromkeys(skill for skill, _ in groups):
        rates = [
            _compute_rates(arm, skill, errors[arm, skill, True], errors[arm, skill, False], alpha) for arm in table.arms
        ]
        # A check that expects a skill counts in a score only if every arm has that skill.
        if not any(check.layers for check in groups.get((skill, True), {}).values()):
            rates = [each for each in rates if _has_skill(experiment.arm(each.arm), each)] or rates
        yield from (each for each in rates if each.missed[1] or each.false_triggers[1])


def _has_skill(arm: Arm, rates: TriggerRates) -> bool:
    """Return whether an arm declares the skill or was seen to load it, as one from its files or its set-up may be."""
    in_plugins = {name for plugin in arm.plugins for s in plugin.skills for name in (s, f"{plugin.name}:{s}")}
    was_loaded = rates.missed[0] < rates.missed[1] or rates.false_triggers[0] > 0
    return rates.skill in arm.skills or rates.skill in in_plugins or was_loaded


def _compute_rates(arm: str, skill: str, misses: _Errors, false_triggers: _Errors, alpha: float | None) -> TriggerRates:
    missed, miss_rate, miss_interval = _measure_errors(misses, alpha)
    triggered, false_trigger_rate, false_trigger_interval = _measure_errors(false_triggers, alpha)
    return TriggerRates(
        arm=arm,
        skill=skill,
        missed=missed,
        miss_rate=miss_rate,
        miss_interval=miss_interval,
        false_triggers=triggered,
        false_trigger_rate=false_trigger_rate,
        false_trigger_interval=false_trigger_interval,
    )


def _measure_errors(
    errors: _Errors, alpha: float | None
) -> tuple[tuple[int, int], float | None, tuple[float, float] | None]:
    """Return the errors and trials, their ratio, and its interval if there is an alpha."""
    by_task = list(errors.values())
    wrong, trials = sum(map(sum, by_task)), sum(map(len, by_task))
    if not trials:
        return (0, 0), None, None
    # Whatever the scope, the prompts stand for all that people will type, and repeating one does not make it two.
    return (wrong, trials), wrong / trials, rate_interval(by_task, "across", alpha) if alpha else None
