"""How each metric is compared: which way is better, and whether as a difference or as a ratio."""

from collections.abc import Collection, Mapping

from fairtrial.config.schema import MetricKeys
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.globs import name_matches
from fairtrial.core.metrics import CODE_MEASURES, COST_METRICS, JUDGE, PRIMARY, is_built_in, is_judged
from fairtrial.model.experiment import Experiment, MetricScale
from fairtrial.model.registration import TaskCalibration

SCORE_SCALE = MetricScale(better="higher", range=(0.0, 1.0))
# A ratio needs a positive value, so a lower one counts as this. For a count it is a half.
_RATIO_FLOORS = {"seconds": 0.001, "cost_usd": 1e-6, "cache_neutral_cost_usd": 1e-6}


def built_in_scale(name: str) -> MetricScale | None:
    kind = name.rpartition(".")[2]
    if kind in COST_METRICS:
        return MetricScale(better="lower", floor=_RATIO_FLOORS.get(kind, 0.5))
    return SCORE_SCALE if kind == "uptake" else None


def resolve_metric_scale(name: str, keys: MetricKeys) -> MetricScale:
    where, usual = f"experiment.toml: metrics.{name}", built_in_scale(name)
    if is_judged(name):
        raise BadInput(f"{where} is model-judged, and its scale is fixed. Remove the table.")
    better = keys.better or (usual.better if usual else None)
    if better is None:
        raise BadInput(f'{where} must say which way is better. Add better = "lower" or "higher".')
    if keys.range is None:
        return MetricScale(better=better, floor=keys.floor or (usual.floor if usual else None))
    low, high = keys.range
    if not 0 < high - low < float("inf") or keys.floor:
        raise BadInput(f"{where}.range must be [lowest, highest], and a metric with a range takes no floor.")
    return MetricScale(better=better, range=(low, high))


def comparable_scales(experiment: Experiment, calibrations: Mapping[str, TaskCalibration]) -> dict[str, MetricScale]:
    """Every metric that this experiment can compare."""
    layers = {layer for calibration in calibrations.values() for layer in calibration.key.layers}
    decided = [experiment.decision.metric, *experiment.decision.guards]
    built_in = {name: scale for name in (*decided, *COST_METRICS, "uptake") if (scale := built_in_scale(name))}
    judge = experiment.judge
    judged = dict.fromkeys(
        [JUDGE, *(f"{JUDGE}.{name}" for name in judge.rubric.dimensions)] if judge else [], SCORE_SCALE
    )
    return dict.fromkeys(sorted(layers), SCORE_SCALE) | judged | built_in | experiment.metrics


def is_ratio(name: str, declared: Mapping[str, MetricScale]) -> bool:
    return (declared.get(name) or built_in_scale(name) or SCORE_SCALE).range is None


def check_deciding_metrics(experiment: Experiment, calibrations: Mapping[str, TaskCalibration]) -> None:
    """Refuses a decision or a guard on a metric that some trial could never have."""
    decision, scales = experiment.decision, comparable_scales(experiment, calibrations)
    for name in (decision.metric, *decision.guards):
        where = f"experiment.toml: decision.{'metric' if name == decision.metric else 'guards'} has '{name}'"
        keys = {task.name: calibrations[task.name].key for task in experiment.tasks}
        given = {task: (*key.layers, *key.metrics) for task, key in keys.items()}
        from_suites = name == PRIMARY or any(name in names for names in given.values())
        for task in experiment.tasks:
            if from_suites and task.suite is None:
                raise BadInput(f"{task.folder} has no suite. Add tests/, or suite.command in task.toml.")
            if from_suites and name not in given[task.name]:
                raise BadInput(f"{where}, which the suite of {task.name} does not give. Add it there.")
        if is_judged(name) and name not in scales:
            fix = (
                suggest_spelling(name, list(filter(is_judged, scales))) if experiment.judge else "Add a [judge] table."
            )
            raise BadInput(f"{where}, which no judge gives. {fix}")
        if name not in scales:
            declare = f"To decide on a number of your own, add [metrics.{name}] with better and, if it has one, range."
            raise BadInput(f"{where}, which is not a known metric. {suggest_spelling(name, scales)} {declare}")
        if is_built_in(name) and not is_judged(name) and name not in CODE_MEASURES:
            _check_metric_is_measured(name, experiment, where)
    if layers := experiment.metrics.keys() & {layer for c in calibrations.values() for layer in c.key.layers}:
        raise BadInput(f"experiment.toml: metrics.{min(layers)} is a layer, whose scale is fixed. Remove the table.")


def check_rubric_test_globs(experiment: Experiment, calibrations: Mapping[str, TaskCalibration]) -> None:
    """A misspelt glob would hide every disagreement between the judge and the tests."""
    ids = {test for calibration in calibrations.values() for test in calibration.key.test_ids()}
    for name, requirement in experiment.judge.rubric.requirements.items() if experiment.judge else ():
        for glob in requirement.tests:
            if not any(name_matches([glob], test) for test in ids):
                example = f"One test's ID is {min(ids)}." if ids else "No suite names its tests, so remove it."
                raise BadInput(f"The rubric's requirements.{name}.tests has '{glob}', which matches no test. {example}")


def _check_metric_is_measured(name: str, experiment: Experiment, where: str) -> None:
    phase, _, kind = name.rpartition(".")
    needs_model: Collection[str] = set(COST_METRICS) - {"seconds"}
    for arm in experiment.arms:
        phases = [step for step in arm.phases if phase in ("", step.name)]
        if not phases:
            raise BadInput(f"{where}, but the arm {arm.name} has no phase '{phase}'. Decide on {kind} instead.")
        if kind in needs_model and not any(step.seats for step in phases):
            raise BadInput(f"{where}, which is unknown for the arm {arm.name}: it has no model. Give it a seat.")
    if kind == "uptake" and not any(
        arm.uptake or arm.skills or arm.mcp or any(m.proof for m in arm.methods) for arm in experiment.arms
    ):
        raise BadInput(f"{where}, but no arm says what shows it. Give the treated arm an `uptake`.")
