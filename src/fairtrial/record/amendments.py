"""Works out what has changed since the registration, and which finished trials a change sets aside.

A change of price needs a reason only if the decision is on cost and scores exist.
"""

import tomllib
from typing import Any

from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.core.metrics import is_judged
from fairtrial.core.text import decode_text_file
from fairtrial.model.experiment import Experiment
from fairtrial.model.outcome import ENDED_EARLY_FLAG
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import list_variants, plan_pilot, plan_trials
from fairtrial.record.entries import AmendmentDetails
from fairtrial.record.history import History
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore


def changed_inputs(old: Experiment, new: Experiment, blobs: BlobStore) -> list[str]:
    """List the input files that differ between two versions of an experiment, naming each file within a folder."""
    changed: set[str] = set()
    for name in old.inputs.keys() | new.inputs.keys():
        before, after = old.inputs.get(name), new.inputs.get(name)
        if before != after and name.endswith("/") and before and after:
            paths = tree.changed_files(tree.load_tree(before, blobs), tree.load_tree(after, blobs))
            changed.update(name + path for path in paths)
        elif before != after:
            changed.add(name)
    return sorted(changed)


def is_operational_change(old: Experiment, new: Experiment, blobs: BlobStore, has_data: bool) -> bool:
    """Return whether only limits, seats or prices have changed, so that the amendment needs no reason."""
    files = (blobs.read(experiment.inputs[EXPERIMENT_FILE]) for experiment in (old, new))
    before, after = (tomllib.loads(decode_text_file(data, EXPERIMENT_FILE)) for data in files)
    if has_data and _decision_rule_changes(old.replace(design=new.design), new):
        return False  # a price has changed, and the decision is on cost
    # A key elsewhere, in `env` for instance, can be named "seats" too.
    same_arms = [arm.treatment_fingerprint() for arm in old.arms] == [arm.treatment_fingerprint() for arm in new.arms]
    same_tasks = old.tasks == new.tasks and old.judge_fingerprint() == new.judge_fingerprint()
    same_keys = _without_operational_keys(before) == _without_operational_keys(after)
    return same_arms and same_tasks and same_keys and before != after


def _without_operational_keys(file: dict[str, Any]) -> Any:
    def without_seats(table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        kept = {k: v for k, v in table.items() if not (k == "seats" and isinstance(v, list | str))}
        return {key: inner for key, value in kept.items() if (inner := without_seats(value)) != {} or not value}

    rest = {key: value for key, value in file.items() if key not in ("limits", "seats", "prices")}
    return without_seats(rest), file.get("limits", {}).get("timeout")


def describe_amendment(history: History, new: Registration, changed: list[str], reason: str) -> AmendmentDetails:
    """Return what amending to `new` entails: the trials set aside, and the rules changed after scores existed."""
    old, after_data = history.registration, history.has_graded_trial()
    reopens = _reopens_selection(history, new)
    invalidated = _invalidated_trials(history, new, reopens)
    return AmendmentDetails(
        reason=reason,
        changed=tuple(changed),
        after_data=after_data,
        set_aside=tuple(trial for trial in invalidated if history.counted_attempts(trial)),
        post_hoc=_decision_rule_changes(old.experiment, new.experiment) if after_data else (),
        reopens_selection=reopens and bool(history.halvings),
    )


def _reopens_selection(history: History, new: Registration) -> bool:
    """Return whether `new` undoes a selection's halvings, or changes who is compared by adding or ending one."""
    old = history.registration
    before, after = old.experiment, new.experiment
    if not (before.design.select or after.design.select):
        return False
    if (before.design.select, before.design.control) != (after.design.select, after.design.control):
        return True
    if not _list_arm_fingerprints(new).items() <= _list_arm_fingerprints(old).items():
        return True
    if not history.is_selecting:
        # The verdict rests on fresh trials, so it holds however its arm was chosen. Choosing again would waste them.
        return not set(history.running_variants) <= set(list_variants(after))

    def basis(registration: Registration) -> object:
        design, decision = registration.experiment.design, registration.experiment.decision
        scale = registration.experiment.metrics.get(decision.metric)
        rule = design.seed, design.selection_repeats, decision.metric, decision.pass_fail, scale
        return rule, _list_arm_fingerprints(registration), _list_task_fingerprints(registration)

    return basis(old) != basis(new) or bool(_find_tasks_cut_short(history, after))


def _list_arm_fingerprints(registration: Registration) -> dict[str, str]:
    return {arm.name: registration.arm_fingerprint(arm.name) for arm in registration.experiment.arms}


def _list_task_fingerprints(registration: Registration) -> dict[str, str]:
    return {task.name: registration.task_fingerprint(task.name) for task in registration.experiment.tasks}


def _invalidated_trials(history: History, new: Registration, reopens_selection: bool) -> list[str]:
    """List the trials that `new` invalidates. Whole blocks go, so that a block's arms always ran side by side."""
    old, cut_short = history.registration, _find_tasks_cut_short(history, new.experiment)
    old_arms, new_arms = map(_list_arm_fingerprints, (old, new))
    old_tasks, new_tasks = map(_list_task_fingerprints, (old, new))
    arms_hold = new_arms.items() <= old_arms.items()
    still_planned = {trial.id for trial in (*plan_trials(new.experiment), *plan_pilot(new.experiment))}
    if reopens_selection and new_arms.keys() != {old.experiment.design.control, *history.running_variants[:1]}:
        # The control's trials would not have run beside those of the arms that it is now to be compared with.
        still_planned -= {trial.id for trial in plan_trials(new.experiment) if trial.halving is None}
    control = old.experiment.design.control
    control_holds = new_arms.get(control) == old_arms[control]  # which is all that the pilot ran
    return [
        trial.id
        for trials, holds in ((plan_trials(old.experiment), arms_hold), (plan_pilot(old.experiment), control_holds))
        for trial in trials
        if trial.task in cut_short
        or not (holds and trial.id in still_planned and new_tasks[trial.task] == old_tasks[trial.task])
    ]


def _find_tasks_cut_short(history: History, new: Experiment) -> set[str]:
    """Return the tasks with a trial that was ended early, and that `new` needs whole, as for a decision on cost."""
    old = history.registration.experiment
    tasks = {task.name for task in old.tasks if old.may_end_early(task)}
    tasks -= {task.name for task in new.tasks if new.may_end_early(task)}
    trials = (trial for trial in (*plan_trials(old), *plan_pilot(old)) if trial.task in tasks)
    attempts = ((trial.task, history.graded_attempt(trial.id)) for trial in trials)
    return {task for task, each in attempts if each and each.outcome and ENDED_EARLY_FLAG in each.outcome.flags}


def _decision_rule_changes(old: Experiment, new: Experiment) -> tuple[str, ...]:
    """Name each thing that differs between the two and could sway the verdict, such as "decision.margin"."""

    def rule(experiment: Experiment) -> dict[str, Any]:
        tables = {"design": experiment.design, "decision": experiment.decision}
        keys = {f"{name}.{k}": v for name, table in tables.items() for k, v in table.model_dump().items()}
        # Dropping a losing arm or an awkward task chooses the result as surely as moving the margin.
        arms, tasks = {arm.name for arm in experiment.arms}, {task.name for task in experiment.tasks}
        for name in (experiment.decision.metric, *experiment.decision.guards):
            keys[f"metrics.{name}"] = experiment.metrics.get(name)
            if name.endswith("cost_usd"):
                keys["prices"] = experiment.prices
            in_layer = (name in check.layers for task in experiment.tasks for check in task.checks_of_kind("judge"))
            if experiment.judge and (is_judged(name) or any(in_layer)):
                keys["the judge"] = experiment.judge.scoring_fingerprint()
        sections = {section.name for section in experiment.ablation.sections} if experiment.ablation else set()
        return keys | {"the set of arms": arms, "the set of tasks": tasks, "the set of sections": sections}

    before, after = rule(old), rule(new)
    return tuple(key for key in before if before[key] != after.get(key, before[key]))
