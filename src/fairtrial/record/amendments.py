"""Works out what has changed since the registration, and which finished trials a change sets aside."""

import tomllib
from typing import Any

from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.core.metrics import is_judged
from fairtrial.core.text import decode_text_file
from fairtrial.model.experiment import Experiment
from fairtrial.model.outcome import ENDED_EARLY_FLAG
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import plan_pilot, plan_trials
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
    return AmendmentDetails(
        reason=reason,
        changed=tuple(changed),
        after_data=after_data,
        set_aside=tuple(trial for trial in _invalidated_trials(history, new) if history.counted_attempts(trial)),
        post_hoc=_decision_rule_changes(old.experiment, new.experiment) if after_data else (),
    )


def _invalidated_trials(history: History, new: Registration) -> list[str]:
    """List the trials that `new` invalidates. Whole blocks go, so that a block's arms always ran side by side."""
    old, cut_short = history.registration, _find_tasks_cut_short(history, new.experiment)
    old_arms, new_arms = ({arm.name: r.arm_fingerprint(arm.name) for arm in r.experiment.arms} for r in (old, new))
    old_tasks, new_tasks = ({t.name: r.task_fingerprint(t.name) for t in r.experiment.tasks} for r in (old, new))
    arms_hold = new_arms.items() <= old_arms.items()
    still_planned = {trial.id for trial in (*plan_trials(new.experiment), *plan_pilot(new.experiment))}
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
        return keys | {"the set of arms": arms, "the set of tasks": tasks}

    before, after = rule(old), rule(new)
    return tuple(key for key in before if before[key] != after.get(key, before[key]))
