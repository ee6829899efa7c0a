"""Reads a record's history into a Table.

A trial's judgement beside what its tests say of the same requirements.

The seat audit, and what the whole experiment has spent.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairtrial.analysis.costs import estimate_cost_metrics, price_usage, sum_cost_metrics
from fairtrial.analysis.result import Comparison, Judged, Note, Reason, Rule, Scale, SeatAudit, Spend, Trial
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import compare_arms
from fairtrial.core.globs import name_matches
from fairtrial.model.prices import PriceList
from fairtrial.model.registration import Registration
from fairtrial.model.scales import comparable_scales
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_trials
from fairtrial.record.entries import AmendmentDetails, RunEntry, StopEntry, StoredVerdict
from fairtrial.record.history import Attempt, History, total_spend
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


def _read_judged_scores(attempt: Attempt, task: str, registration: Registration) -> Judged | None:
    judge, outcome = registration.experiment.judge, attempt.outcome
    if judge is None or outcome is None or (judgement := outcome.judgement) is None:
        return None
    tested, ids = {}, registration.calibrations[task].key.test_ids()
    for name, requirement in judge.rubric.requirements.items():
        if outcome.grade and (tests := [test for test in ids if name_matches(requirement.tests, test)]):
            tested[name] = "pass" if outcome.grade.missed.keys().isdisjoint(tests) else "fail"
    return Judged(
        dimensions=dict(judgement.dimensions),
        requirements=dict(judgement.requirements),
        tested=tested,
        disagrees=tuple(n for n, mark in tested.items() if {mark, judgement.requirements.get(n)} == {"pass", "fail"}),
        agreement=judgement.agreement,
        architecture=judgement.architecture,
        reasons=tuple(
            Reason(
                repeat=reason.repeat,
                about=reason.about,
                given=reason.given,
                text=reason.text,
                citations=tuple(f"{cited.path}:{cited.first}-{cited.last}" for cited in reason.citations),
            )
            for reason in judgement.reasons
        ),
        notes=tuple(Note(time=time, text=note.text, about=note.about) for time, note in attempt.notes),
    )


def audit_seats(table: Table, history: History) -> Iterator[SeatAudit]:
    attempts, prices = history.all_attempts(), history.price_list()
    faults = [attempt.outcome.fault for attempt in attempts if attempt.outcome and attempt.outcome.fault]
    every = history.all_requests()
    for seat in sorted(
        {seat for attempt in attempts for seat in attempt.seats.values()} | {s.seat for s in every if s.seat}
    ):
        requests = [spent for spent in every if spent.seat == seat]
        yield SeatAudit(
            name=seat,
            trials=dict(Counter(trial.arm for trial in table.graded if seat in trial.seats.values())),
            requests=len(requests),
            failed_tries=dict(Counter(kind.value for spent in requests for kind in spent.failures)),
            faults=dict(Counter(fault.kind.value for fault in faults if fault.seat == seat)),
            spend_usd=total_spend(requests, prices).usd,
        )


def summarise_spend(history: History) -> Spend:
    whole = total_spend(history.all_requests(), history.price_list())
    # With no gateway, or in a record with graded trials and no request, what was spent is not known.
    metered = whole.requests > 0 or (bool(history.registration.experiment.seats) and not history.has_graded_trial())
    return Spend(
        usd=whole.usd if metered else None,
        known_usd=whole.known,
        requests=whole.requests,
        unpriced_requests=whole.unknown + whole.cut_short,
    )


def read_stop_reason(history: History) -> str | None:
    last = next((line.entry for line in reversed(history.events) if isinstance(line.entry, RunEntry | StopEntry)), None)
    return last.reason or None if isinstance(last, StopEntry) else None


def current_verdicts(table: Table) -> tuple[StoredVerdict, ...]:
    return tuple(
        StoredVerdict(arm=c.arm, verdict=c.verdict or "", estimate=c.estimate, interval=c.interval)
        for c in compare_arms(table)
    )


def describe_regrade_verdicts(regrade: AmendmentDetails) -> str:
    pairs = zip(regrade.before, regrade.after, strict=False)
    return " ".join(
        f"The verdict on {old.arm} was {old.verdict} before, and {new.verdict} after." for old, new in pairs
    )


def analyse_if_finished(history: History) -> tuple[Table, tuple[Comparison, ...]] | None:
    """None for a run under way: a design that was fitted to interim scores would void its verdict."""
    table = build_table(history)
    comparisons = compare_arms(table)
    return None if any(comparison.verdict == "incomplete" for comparison in comparisons) else (table, comparisons)
