"""Finds weaknesses in a design, such as too few trials, which `freeze` prints and records as warnings."""

from collections.abc import Iterator

from fairtrial.config.reachability import DesignShape, reachable_verdicts
from fairtrial.core.text import format_count, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.gateway.model_names import is_requested_model, is_same_model_name
from fairtrial.model.experiment import Experiment, HarborSettings, Phase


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
    yield from judge_warnings(experiment)
    if not reachable_verdicts(shape := DesignShape.from_experiment(experiment)):
        enough = shape.grow_until(lambda size: "better" in reachable_verdicts(size))
        remedy = f" Even the clearest gain needs {enough.describe_size()}." if enough else ""
        yield StoredFinding(
            code="underpowered",
            message=f"With {format_count(shape.trials, 'trial')}, this design cannot reach any verdict, whatever the "
            f"trials score.{remedy} See what a likely gain needs with: fairtrial plan",
        )


def judge_warnings(experiment: Experiment) -> Iterator[StoredFinding]:
    """Warn if the judge is the model of some arms and not of others. As the model of all, it favours none."""
    if experiment.judge is None:
        return
    judge = experiment.judge.phase
    # For each arm: whether the judge's model works in all of its phases, in some, or in none.
    shares = {
        arm.name: frozenset(_use_same_model(judge, phase) for phase in arm.phases if _has_model(phase))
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


def _has_model(phase: Phase) -> bool:
    """Return whether a phase can reach a model. A command inherits `model` from [defaults], but needs a seat too."""
    return bool(phase.agent or phase.seats)


def _use_same_model(one: Phase, other: Phase) -> bool:
    if not (_has_model(one) and _has_model(other)):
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
