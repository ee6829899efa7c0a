"""Reads the [judge] table of experiment.toml, and the rubric file that it names."""

import os

from fairtrial.config.arms import SeatResolver, resolve_phase
from fairtrial.config.factors import inherit_keys
from fairtrial.config.inputs import InputReader, parse_toml
from fairtrial.config.schema import ExperimentFile, RubricFile, RunnerKeys, check_simple_name
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import JUDGE, is_built_in
from fairtrial.model.experiment import Arm, Experiment, Judge, Rubric, RubricDimension, RubricRequirement
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore

_MAX_RUBRIC_ITEMS = 100


def load_judge(file: ExperimentFile, reader: InputReader, seats: SeatResolver) -> Judge | None:
    """Return the Judge that [judge] describes, or None. If it names no rubric, there need be none."""
    if (keys := file.judge) is None:
        return None
    where = "experiment.toml: judge"
    if os.path.isabs(keys.rubric):
        raise BadInput(f"{where}.rubric is an absolute path. Write it relative to the experiment's folder.")
    # An arm's command does the task, so it could not also judge it.
    defaults = file.defaults.explicit_values()
    shared = {key: value for key, value in defaults.items() if key in RunnerKeys.model_fields and key != "command"}
    own = {key: value for key, value in keys.explicit_values().items() if key in RunnerKeys.model_fields}
    if not {"agent", "command"} & (runner := inherit_keys(shared, own)).keys():
        raise BadInput(f'{where} has nothing to run. Give it a command, or an agent such as agent = "chat".')
    name, rubric = os.path.normpath(keys.rubric), Rubric()
    if "rubric" in keys.model_fields_set or reader.exists(reader.root, name):
        rubric = parse_rubric(reader.read_file(reader.root / name, limits.CONFIG_BYTES), name)
    return Judge(
        phase=resolve_phase(JUDGE, runner | {"timeout": keys.timeout}, where, file, seats),
        rubric=rubric,
        repeats=keys.repeats,
        start=tree.store_tree({}, reader.blobs),
        sees_reply=keys.sees_reply,
    )


def require_judge_has_work(experiment: Experiment) -> None:
    """Raise BadInput if there is a judge, but neither a rubric nor a `judge` check."""
    has_checks = any(task.checks_of_kind("judge") for task in experiment.tasks)
    if experiment.judge and not (experiment.rubric_judge or has_checks):
        raise BadInput("rubric.toml is missing, and no task has a `judge` check. Create one, or remove [judge].")


def keep_frozen_view(experiment: Experiment, frozen: Experiment, blobs: BlobStore) -> Experiment:
    """Keep the reply from a judge that was frozen before judges saw it, unless [judge] now sets `sees_reply`."""
    # Otherwise an unfinished run would go on with another judge than it began with.
    if experiment.judge is None or frozen.judge is None or frozen.judge.sees_reply is not None:
        return experiment
    keys = parse_toml(blobs.read(experiment.inputs["experiment.toml"]), "experiment.toml", ExperimentFile).judge
    if keys and "sees_reply" in keys.model_fields_set:
        return experiment
    return experiment.replace(judge=experiment.judge.replace(sees_reply=None))


def parse_rubric(data: bytes, name: str) -> Rubric:
    """Parse a rubric file. Raise BadInput if a name, a scale or the number of items is invalid."""
    file = parse_toml(data, name, RubricFile)
    if not 0 < len(file.dimensions) + len(file.requirements) <= _MAX_RUBRIC_ITEMS:
        raise BadInput(f"{name} needs from 1 to {_MAX_RUBRIC_ITEMS} tables of [dimensions.NAME] or [requirements.ID].")
    for dimension, keys in file.dimensions.items():
        if is_built_in(check_simple_name(dimension, f"{name}: dimensions")):
            raise BadInput(f"{name}: dimensions.{dimension} has the name of a built-in metric. Rename it.")
        if not 0 < keys.scale[1] - keys.scale[0] <= 1000:
            raise BadInput(f"{name}: dimensions.{dimension}.scale must be [worst, best], rising, such as [1, 5].")
    for requirement in file.requirements:
        if check_simple_name(requirement, f"{name}: requirements") in file.dimensions:
            raise BadInput(f"{name}: '{requirement}' is both a dimension and a requirement. Rename one.")
    return Rubric(
        dimensions={key: RubricDimension(**keys.model_dump()) for key, keys in file.dimensions.items()},
        requirements={key: RubricRequirement(**keys.model_dump()) for key, keys in file.requirements.items()},
    )


def reject_phases_named_judge(arms: tuple[Arm, ...]) -> None:
    """Raise BadInput if an arm has a phase named `judge`, since seats, requests and metrics are kept by phase name."""
    for arm in arms:
        if any(phase.name.partition(".")[0] == JUDGE for phase in arm.phases):
            raise BadInput(f"experiment.toml: the arm {arm.name} has a phase named {JUDGE}, as [judge] is. Rename it.")
