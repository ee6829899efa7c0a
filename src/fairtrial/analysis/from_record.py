"""Reads a record's history into a Table."""

from collections.abc import Sequence

from fairtrial.analysis.costs import estimate_cost_metrics, price_usage, sum_cost_metrics
from fairtrial.analysis.from_record__1_judged import _read_judged_scores
from fairtrial.analysis.result import Rule, Scale, Trial
from fairtrial.analysis.table import Table
from fairtrial.model.prices import PriceList
from fairtrial.model.registration__1_registration import Registration
from fairtrial.model.scales import comparable_scales
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_trials
from fairtrial.record.history import History
from fairtrial.stats.looks import plan_looks


def build_table(history: History) -> Table:
    experiment, prices = history.registration.experiment, history.price_list()
    trials = tuple(_read_trial(slot, history, prices) for slot in plan_trials(experiment))
    return Table(
        name=experiment.name,
        question=experiment.question,
        rule=build_rule(history.registration),
        arms=tuple(arm.name for arm in experiment.arms),
        trials=trials,
        history=history,
        levels={arm.name: arm.levels for arm in experiment.arms if arm.levels},
        estimates=_estimate_unknown_costs(trials, history, prices),
    )


def read_pilot_trials(history: History) -> list[Trial]:
    prices = history.price_list()
    return [_read_trial(slot, history, prices) for slot in plan_pilot(history.registration.experiment)]


def build_rule(registration: Registration) -> Rule:
    experiment = registration.experiment
    design, decision = experiment.design, experiment.decision
    scales = comparable_scales(experiment, registration.calibrations)
    return Rule(
        control=design.control,
        metric=decision.metric,
        margin=decision.margin,
        alpha=decision.alpha,
        scope=design.scope,
        stopping=design.stopping,
        seed=design.seed or 0,
        scales={name: Scale(**dict(scale)) for name, scale in scales.items()},
        looks=registration.looks
        or plan_looks(experiment.stage_count, decision.alpha / experiment.contrast_count, sequential=False),
        guards=decision.guards,
        futility=design.futility,
    )


def _estimate_unknown_costs(
    trials: Sequence[Trial], history: History, prices: PriceList
) -> dict[str, dict[str, float | None]]:
    found = {}
    for trial in trials:
        attempt = (
            history.graded_attempt(trial.id) if any(usage.output_tokens is None for usage in trial.usage) else None
        )
        if attempt and attempt.outcome:
            requests = [spent for each in history.counted_attempts(trial.id) for spent in each.requests]
            found[trial.id] = estimate_cost_metrics(attempt.outcome.phases, requests, prices)
    return found


def _read_trial(slot: PlannedTrial, history: History, prices: PriceList) -> Trial:
    attempt = history.graded_attempt(slot.id)
    outcome = attempt.outcome if attempt else None
    phases = outcome.phases if outcome else ()
    usage = tuple(price_usage(phases, prices))
    return Trial(
        id=slot.id,
        arm=slot.arm,
        task=slot.task,
        repeat=slot.repeat,
        status=history.trial_status(slot.id),
        attempts=len(history.counted_attempts(slot.id)),
        metrics=outcome.metrics | sum_cost_metrics(phases, usage) if outcome else {},
        seats={phase.name: phase.seat for phase in phases if phase.seat},
        usage=usage,
        passed=dict(outcome.grade.layers) if outcome and outcome.grade else {},
        flags=outcome.flags if outcome else (),
        judged=_read_judged_scores(attempt, slot.task, history.registration) if attempt else None,
    )
