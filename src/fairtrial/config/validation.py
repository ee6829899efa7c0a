"""Checks a loaded experiment before it is frozen: refuses what cannot be measured, and warns of a weak design."""

import re
from collections.abc import Iterator, Mapping

from fairtrial.agents.registry import AGENTS
from fairtrial.config.reachability import underpowered_warnings
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.globs import name_matches
from fairtrial.core.metrics import CODE_MEASURES, COST_METRICS, PRIMARY, is_built_in, is_judged
from fairtrial.core.text import format_count, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.gateway.model_names import is_requested_model, is_same_model_name
from fairtrial.model.experiment import Experiment, HarborSettings, Phase, Task
from fairtrial.model.registration import TaskCalibration, comparable_scales
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import EMPTY_FOLDER, load_tree, read_entry_text

_LFS_POINTER = re.compile(r"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n(.*\n)*?oid sha256:[0-9a-f]{64}")
_LFS_POINTER_BYTES = 1024  # Git LFS takes nothing longer for a pointer
_SUBMODULE_PATH = re.compile(r'^\s*path\s*=\s*"?(.+?)"?\s*$', re.MULTILINE)


def task_git_content_warnings(inputs: Mapping[str, str], task: Task, blobs: BlobStore) -> Iterator[StoredFinding]:
    """Warn of Git LFS pointers and empty submodules in a task's starting tree or suite, which are among `inputs`."""
    yield from _git_content_warnings(inputs, f"{task.name}: the starting tree", task.repo, blobs)
    if task.suite and task.suite.tests:
        yield from _git_content_warnings(inputs, f"{task.name}: the suite", task.suite.tests, blobs)


def arm_git_content_warnings(experiment: Experiment, blobs: BlobStore) -> Iterator[StoredFinding]:
    """Warn of Git LFS pointers and empty submodules in the arms' files and skills."""
    for arm in experiment.arms:
        for stored in dict.fromkeys([*arm.files, *arm.skills.values(), *(plugin.files for plugin in arm.plugins)]):
            yield from _git_content_warnings(experiment.inputs, f"A folder of the arm {arm.name}", stored, blobs)


def _git_content_warnings(
    inputs: Mapping[str, str], what: str, stored: str, blobs: BlobStore
) -> Iterator[StoredFinding]:
    tree = load_tree(stored, blobs)
    texts = {path: read_entry_text(entry, blobs, _LFS_POINTER_BYTES) for path, entry in tree.items()}
    if pointers := sorted(path for path, text in texts.items() if text and _LFS_POINTER.match(text)):
        yield StoredFinding(
            code="lfs-pointers",
            message=f"{what} holds {format_count(len(pointers), 'Git LFS pointer')} ({join_names(pointers, 3)}), so "
            "trials will not have the content. If they need it, name a folder in which `git lfs pull` has run, and "
            "not a commit.",
        )
    empty = {path for path, entry in tree.items() if entry == EMPTY_FOLDER}
    # A commit has no other kind of empty folder, and the .gitmodules that names one may lie above the exported path.
    if not any(re.search("@.+:", name) and found == stored for name, found in inputs.items()):
        modules = read_entry_text(tree[".gitmodules"], blobs) if ".gitmodules" in tree else None
        empty &= set(_SUBMODULE_PATH.findall(modules or ""))
    if empty:
        yield StoredFinding(
            code="empty-submodules",
            message=f"{what} has an empty folder in place of {format_count(len(empty), 'submodule')} "
            f"({join_names(sorted(empty), 3)}). If trials need the content, name a folder in which "
            "`git submodule update --init --recursive` has run, and not a commit.",
        )


def check_deciding_metrics(experiment: Experiment, calibrations: Mapping[str, TaskCalibration]) -> None:
    """Raise BadInput if the decision or a guard is on a metric that some trial could never have."""
    decision, scales = experiment.decision, comparable_scales(experiment, calibrations)
    keys = {task.name: calibrations[task.name].key for task in experiment.tasks}
    given = {task: (*key.layers, *key.metrics) for task, key in keys.items()}
    for name in (decision.metric, *decision.guards):
        where = _describe_deciding_key(experiment, name)
        from_suites = name == PRIMARY or any(name in names for names in given.values())
        for task in experiment.tasks:
            if from_suites and not task.is_graded:
                raise BadInput(f"{task.folder} has no suite. Add tests/, or suite.command or [checks] in task.toml.")
            if from_suites and name not in given[task.name] and task.checks:
                raise BadInput(f"{where}, {_explain_missing_layer(task, name)}")
            if from_suites and name not in given[task.name]:
                raise BadInput(f"{where}, which the suite of {task.name} does not give. Add it there.")
        if is_judged(name) and name not in scales:
            fix = (
                suggest_spelling(name, filter(is_judged, scales))
                if experiment.rubric_judge
                else "Add a [judge] table, and a rubric.toml."
            )
            raise BadInput(f"{where}, which no judge gives. {fix}")
        if name not in scales:
            declare = f"To decide on a number of your own, add [metrics.{name}] with better and, if it has one, range."
            raise BadInput(f"{where}, which is not a known metric. {suggest_spelling(name, scales)} {declare}")
        if is_built_in(name) and not is_judged(name) and name not in CODE_MEASURES:
            _check_metric_is_measured(name, experiment, where)
    if layers := experiment.metrics.keys() & {layer for c in calibrations.values() for layer in c.key.layers}:
        raise BadInput(f"experiment.toml: metrics.{min(layers)} is a layer, whose scale is fixed. Remove the table.")


def check_deciding_layers(experiment: Experiment) -> None:
    """Raise BadInput if a task that only checks grade lacks a deciding layer. This needs no calibration."""
    layers = {task.name: {layer for check in task.checks for layer in check.layers} for task in experiment.tasks}
    for name in (experiment.decision.metric, *experiment.decision.guards):
        if name == PRIMARY or any(name in given for given in layers.values()):
            for task in experiment.tasks:
                if task.checks and not task.suite and name not in layers[task.name]:
                    raise BadInput(f"{_describe_deciding_key(experiment, name)}, {_explain_missing_layer(task, name)}")


def _describe_deciding_key(experiment: Experiment, name: str) -> str:
    return f"experiment.toml: decision.{'metric' if name == experiment.decision.metric else 'guards'} has '{name}'"


def _explain_missing_layer(task: Task, layer: str) -> str:
    if unscored := [check.name for check in task.checks if not check.layers]:
        return (
            f"which no check of {task.name} gives. Some arm lacks the skill or the server that {join_names(unscored)} "
            "looks for, so that is in no score. Add a check on the result or, to test triggering alone, give every "
            "arm the skill. One arm is enough."
        )
    return f'which no test or check of {task.name} gives. Give one of its checks layer = "{layer}".'


def check_rubric_test_globs(experiment: Experiment, calibrations: Mapping[str, TaskCalibration]) -> None:
    """Raise BadInput if a rubric's glob matches no test, which would hide where judge and tests disagree."""
    if experiment.judge is None:
        return
    ids = {test for calibration in calibrations.values() for test in calibration.key.test_and_check_ids()}
    for name, requirement in experiment.judge.rubric.requirements.items():
        for glob in requirement.tests:
            if not any(name_matches([glob], test) for test in ids):
                example = f"One test's ID is {min(ids)}." if ids else "No suite names its tests, so remove it."
                raise BadInput(f"The rubric's requirements.{name}.tests has '{glob}', which matches no test. {example}")


def _check_metric_is_measured(name: str, experiment: Experiment, where: str) -> None:
    phase, _, kind = name.rpartition(".")
    for arm in experiment.arms:
        phases = [step for step in arm.phases if phase in ("", step.name)]
        if not phases:
            raise BadInput(f"{where}, but the arm {arm.name} has no phase '{phase}'. Decide on {kind} instead.")
        if kind in COST_METRICS and kind != "seconds" and not any(step.seats for step in phases):
            raise BadInput(f"{where}, which is unknown for the arm {arm.name}: it has no model. Give it a seat.")
    rules = (a.uptake or a.skills or a.mcp or a.plugins or any(m.proof for m in a.methods) for a in experiment.arms)
    if kind == "uptake" and not any(rules):
        raise BadInput(f"{where}, but no arm says what shows it. Give the treated arm an `uptake`.")


def design_warnings(experiment: Experiment) -> Iterator[StoredFinding]:
    """Warn of an arm that is never told the task, limits unlike Harbor's, a biased judge, and too few trials."""
    for arm in experiment.arms:
        if not any("{instruction}" in phase.prompt for phase in arm.phases):
            yield StoredFinding(
                code="no-instruction",
                message=f"No prompt of the arm {arm.name} holds {{instruction}}, so its agent is never told the task.",
            )
    if names := [t.name for t in experiment.tasks if t.harbor and _differs_from_harbor_limits(t.harbor, experiment)]:
        yield StoredFinding(
            code="harbor-limits",
            message=f"Harbor gives the agent another timeout or network on {join_names(names)}. Here each arm's own "
            "apply, so the scores may differ from Harbor's. To match them, set limits.timeout and the arms' network.",
        )
    yield from _triggering_warnings(experiment)
    yield from judge_warnings(experiment)
    yield from underpowered_warnings(experiment)


def _triggering_warnings(experiment: Experiment) -> Iterator[StoredFinding]:
    agents = {phase.agent for arm in experiment.arms for phase in arm.phases}
    names = [name for name, agent in AGENTS.items() if name in agents and not agent.shows_skill_descriptions]
    if names and any(task.tests_only_triggering for task in experiment.tasks):
        yield StoredFinding(
            code="unseen-descriptions",
            message=f"In the release that fairtrial is tested with, {join_names(names)} shows its model a skill's name "
            'and not its description, so triggering says nothing of a description. To test one, use "claude-code".',
        )


def judge_warnings(experiment: Experiment) -> Iterator[StoredFinding]:
    """Warn if the judge is the model of some arms and not of others. As the model of all, it favours none."""
    if experiment.judge is None:
        return
    judge = experiment.judge.phase
    # For each arm: whether the judge's model works in all of its phases, in some, or in none.
    shares = {
        arm.name: frozenset(_use_same_model(judge, phase) for phase in arm.phases if phase.has_model)
        for arm in experiment.arms
    }
    own = [name for name, share in shares.items() if True in share]
    if own and len(set(shares.values())) > 1:
        model = judge.model or f"the default model of {judge.agent}"
        yield StoredFinding(
            code="judge-is-a-contestant",
            message=f"The judge, {model}, also does work in {join_names(own)}, and the arms differ in model. A model "
            "may favour its own work. Under [judge], name a model that no arm uses.",
        )


def _use_same_model(one: Phase, other: Phase) -> bool:
    if not (one.has_model and other.has_model):
        return False
    if not (one.model and other.model):
        return one.model == other.model and one.agent is not None and one.agent == other.agent
    first, second = one.model, other.model
    return is_same_model_name(first, second) or is_requested_model(first, second) or is_requested_model(second, first)


def _differs_from_harbor_limits(harbor: HarborSettings, experiment: Experiment) -> bool:
    return any(
        (arm.network == "open") != harbor.online or harbor.timeout not in (None, sum(p.timeout for p in arm.phases))
        for arm in experiment.arms
    )
