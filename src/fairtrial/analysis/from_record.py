"""Builds a Table from a record's history. No other module of `analysis` reads the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from fairtrial.analysis.ablation import assess_sections
from fairtrial.analysis.costs import CostMetrics, estimate_cost_metrics, price_usage, sum_cost_metrics
from fairtrial.analysis.result import (
    Amendment,
    Comparison,
    Halving,
    Judged,
    Note,
    Reason,
    Rule,
    Scale,
    SeatAudit,
    Selection,
    Spend,
    Trial,
    TrialCheck,
)
from fairtrial.analysis.scaling import apply_pass_fail
from fairtrial.analysis.selection import compute_halving
from fairtrial.analysis.table import AmendmentFacts, RunFacts, Table
from fairtrial.analysis.verdicts import compare_arms, is_finished
from fairtrial.checks.judge_verdicts import choose_deciding_reason
from fairtrial.core.faults import Fault
from fairtrial.core.globs import name_matches
from fairtrial.model.declared_models import find_declared_model
from fairtrial.model.experiment import Experiment, Phase, Seat, Task
from fairtrial.model.outcome import Grade, PhaseOutcome, TrialOutcome
from fairtrial.model.prices import PriceList
from fairtrial.model.registration import Registration, comparable_scales
from fairtrial.model.schedule import PlannedTrial, list_variants, plan_pilot, plan_trials
from fairtrial.record.contents import CHECK_QUOTES_FILE, JUDGE_QUOTES_FILE
from fairtrial.record.entries import AmendmentDetails, HalvingEntry, RunEntry, StoredVerdict
from fairtrial.record.history import Attempt, History, total_spend

if TYPE_CHECKING:
    from fairtrial.analysis.pilot import PilotSummary

_QUOTES_BY_CHECK = TypeAdapter(dict[str, tuple[str, ...]])


def build_table(history: History) -> Table:
    """Return the Table of a record: every planned trial as it now stands, under the registered rule."""
    experiment, rule = history.registration.experiment, build_rule(history.registration)
    planned = plan_trials(experiment)
    if not experiment.design.select:
        return _build_table(history, rule, [arm.name for arm in experiment.arms], planned)
    selection = _read_selection(history)
    arms = [arm.name for arm in experiment.arms if arm.name in (rule.control, *history.running_variants)]
    deciding = [trial for trial in planned if trial.halving is None and trial.arm in (rule.control, selection.chosen)]
    table = _build_table(history, rule, arms, deciding)
    return replace(table, selection=selection, selection_table=_build_selection_table(history, rule, planned))


def _read_selection(history: History) -> Selection:
    # The ledger sorts keys, so the arms are put back in the user's order. One that an amendment removed comes last.
    order = {name: index for index, name in enumerate(list_variants(history.registration.experiment))}
    halvings = []
    for entry in history.halvings:
        arms = sorted(entry.means, key=lambda arm: (order.get(arm, len(order)), arm))
        halvings.append(Halving(means={arm: entry.means[arm] for arm in arms}, kept=entry.kept))
    running = history.running_variants
    return Selection(
        chosen=running[0] if len(running) == 1 else None,
        dropped=tuple(arm for halving in halvings for arm in halving.means if arm not in halving.kept),
        halvings=tuple(halvings),
    )


def _build_selection_table(history: History, rule: Rule, planned: Sequence[PlannedTrial]) -> Table | None:
    """Return the Table of the selection trials that have begun or are due, or None if there is none."""
    known = [t for t in planned if t.halving and (history.counted_attempts(t.id) or history.is_allocated(t))]
    if not known:
        return None
    experiment = history.registration.experiment
    # A cost's stand-in draws on the first look that holds it, so with these no later trial changes a halving.
    step = experiment.design.selection_repeats
    looks = tuple((size, 0.0, 0.0) for size in range(step, known[-1].repeat + step, step))
    rule = replace(rule, scope="these-tasks", looks=looks, guards={})
    table = _build_table(history, rule, list_variants(experiment), known)
    # A trial that was begun, and whose arm was dropped when the halvings were taken again, will never be finished.
    due = {trial.id for trial in known if history.is_allocated(trial)}
    trials = (t if t.status == "graded" or t.id in due else replace(t, status="unneeded") for t in table.trials)
    return replace(table, trials=tuple(trials))


def compute_due_halving(table: Table) -> HalvingEntry | None:
    """Return the ledger entry for a selection's next halving, or None if none is due or a value for it is missing."""
    if not (table.selection and table.selection_table) or table.selection.chosen:
        return None
    number, running = len(table.selection.halvings) + 1, [arm for arm in table.arms if arm != table.rule.control]
    halving = compute_halving(table.selection_table, running, number)
    return HalvingEntry(number=number, means=halving.means, kept=halving.kept) if halving else None


def _build_table(history: History, rule: Rule, arms: Sequence[str], planned: Sequence[PlannedTrial]) -> Table:
    experiment, prices = history.registration.experiment, history.price_list()
    trials = tuple(apply_pass_fail(trial, rule) for trial in _read_trials(planned, history, prices))
    has_stand_ins = history.cost_rules != 1  # the first release had none, and its verdicts must stay as they were
    return Table(
        name=experiment.name,
        question=experiment.question,
        rule=rule,
        arms=tuple(arms),
        trials=trials,
        levels={arm.name: arm.levels for arm in experiment.arms if arm.levels},
        sections=experiment.ablation.sections if experiment.ablation else (),
        waits_for_trials=True,
        absent_is_worst=True,
        replaces_zero_costs=has_stand_ins,
        cost_estimates=_estimate_unknown_costs(trials, history, prices) if has_stand_ins else None,
        registration=history.registration,
        read_run=partial(_read_run, history, trials),
    )


def read_pilot_trials(history: History) -> list[Trial]:
    """Return the planned trials of a record's pilot, as they now stand."""
    trials = _read_trials(plan_pilot(history.registration.experiment), history, history.price_list())
    rule = build_rule(history.registration)
    return [apply_pass_fail(trial, rule) for trial in trials]


def read_one_trial(history: History, planned: PlannedTrial) -> Trial:
    """Return one trial as a result has it, with the quotes that show its checks' outcomes."""
    experiment = history.registration.experiment
    task = experiment.task(planned.task)
    trial = _read_trial(planned, task, history, history.price_list())
    if attempt := history.graded_attempt(planned.id):
        quotes = _read_check_quotes(history, attempt, task)
        trial = replace(trial, checks=tuple(replace(each, evidence=quotes.get(each.name, ())) for each in trial.checks))
    if not experiment.decision.pass_fail:
        return trial
    rule = build_rule(history.registration)
    # A `try` registers a single task, which may lack a deciding layer.
    return apply_pass_fail(trial, rule) if {rule.metric, *rule.guards} <= rule.scales.keys() else trial


def build_rule(registration: Registration) -> Rule:
    """Return the decision rule that a registration fixes."""
    experiment = registration.experiment
    design, decision = experiment.design, experiment.decision
    scales = comparable_scales(experiment, registration.calibrations)
    return Rule(
        **decision.model_dump(),
        **design.model_dump(include={"control", "scope", "stopping", "futility"}),
        seed=design.seed or 0,
        scales={name: Scale(**dict(scale)) for name, scale in scales.items()},
        looks=registration.looks or experiment.replace(design=design.replace(stopping="fixed")).plan_looks(),
    )


def _estimate_unknown_costs(trials: Sequence[Trial], history: History, prices: PriceList) -> dict[str, CostMetrics]:
    """Return estimated costs for each trial that had an answer with no token count."""
    estimates = {}
    for trial in trials:
        if all(usage.output_tokens is not None for usage in trial.usage):
            continue
        if (attempt := history.graded_attempt(trial.id)) and attempt.outcome:
            answered = [spent for each in history.counted_attempts(trial.id) for spent in each.requests if spent.ok]
            counted = [spent.size for spent in answered if spent.tokens]
            uncounted = [spent.size for spent in answered if not spent.tokens]
            # Where the uncounted requests were the larger ones, in bytes, the estimate is scaled up to match.
            scale = max(1.0, fmean(uncounted) / max(fmean(counted), 1)) if counted and uncounted else 1.0
            estimates[trial.id] = estimate_cost_metrics(attempt.outcome.phases, scale, prices)
    return estimates


def _read_trials(planned: Sequence[PlannedTrial], history: History, prices: PriceList) -> list[Trial]:
    tasks = {task.name: task for task in history.registration.experiment.tasks}
    return [_read_trial(trial, tasks[trial.task], history, prices) for trial in planned]


def _read_trial(planned: PlannedTrial, task: Task, history: History, prices: PriceList) -> Trial:
    attempt = history.graded_attempt(planned.id)
    outcome = attempt.outcome if attempt else None
    phases = outcome.phases if outcome else ()
    usage = tuple(price_usage(phases, prices))
    return Trial(
        id=planned.id,
        arm=planned.arm,
        task=planned.task,
        repeat=planned.repeat,
        status=history.trial_status(planned.id),
        attempts=len(history.counted_attempts(planned.id)),
        metrics=outcome.metrics | sum_cost_metrics(phases, usage) if outcome else {},
        seats={phase.name: phase.seat for phase in phases if phase.seat},
        usage=usage,
        passed=dict(outcome.grade.layers) if outcome and outcome.grade else {},
        flags=outcome.flags if outcome else (),
        judged=_read_judged_scores(attempt, planned.task, history.registration) if attempt else None,
        checks=tuple(_read_checks(task, outcome.grade)) if outcome and outcome.grade else (),
        stage="selection" if planned.halving else "deciding",
        sections=_name_sections(planned, history.registration.experiment),
    )


def _name_sections(planned: PlannedTrial, experiment: Experiment) -> tuple[str, ...] | None:
    if experiment.ablation is None or planned.sections is None:
        return None
    return tuple(experiment.ablation.sections[position].name for position in planned.sections)


def _read_checks(task: Task, grade: Grade) -> Iterator[TrialCheck]:
    """Yield each check that a grade has an outcome for. Their quotes are in files, which only a result reads."""
    for check in task.checks:
        if outcome := grade.checks.get(check.name):
            reason = choose_deciding_reason(check, outcome).text if outcome.reasons else ""
            yield TrialCheck(name=check.name, passed=outcome.passed, reason=reason)


def _read_check_quotes(history: History, attempt: Attempt, task: Task) -> dict[str, tuple[str, ...]]:
    """Return the quotes that show each check's outcome, less those whose file is withheld, changed or malformed."""
    quotes: dict[str, tuple[str, ...]] = {}
    for file, is_judges in ((CHECK_QUOTES_FILE, False), (JUDGE_QUOTES_FILE, True)):
        names = [check.name for check in task.checks if (check.kind == "judge") == is_judges]
        if names and (data := history.read_evidence(attempt, file)):
            with suppress(ValidationError):
                found = _QUOTES_BY_CHECK.validate_json(data)
                quotes |= {name: found[name] for name in names if name in found}
    return quotes


def _read_judged_scores(attempt: Attempt, task: str, registration: Registration) -> Judged | None:
    """Return a trial's judgement, beside what its tests say of the same requirements."""
    judge, outcome = registration.experiment.judge, attempt.outcome
    if judge is None or outcome is None or (judgement := outcome.judgement) is None:
        return None
    tested, ids = {}, registration.calibrations[task].key.test_and_check_ids()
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


def _read_run(history: History, trials: Sequence[Trial]) -> RunFacts:
    graded = [trial for trial in trials if trial.status == "graded"]
    attempts = {trial.id: attempt for trial in graded if (attempt := history.graded_attempt(trial.id))}
    outcomes = {trial: attempt.outcome for trial, attempt in attempts.items() if attempt.outcome}
    runs = [line.entry for line in history.events if isinstance(line.entry, RunEntry)]
    tasks = {task.name: task for task in history.registration.experiment.tasks}
    return RunFacts(
        outcomes=outcomes,
        check_quotes={t.id: _read_check_quotes(history, attempts[t.id], tasks[t.task]) for t in graded if t.checks},
        faults={t.id: [fault.kind for fault in _list_faults(history.counted_attempts(t.id))] for t in trials},
        seat_settings=_read_seat_settings(history, attempts),
        served_models=_read_served_models(history.registration.experiment, graded, outcomes),
        prices=history.price_list(),
        unsandboxed_attempts=sum(each.sandbox == "none" and not each.set_aside for each in history.all_attempts()),
        rebuilt_tasks=frozenset(task for run in runs for task in run.rebuilt),
        amendments=tuple(_read_amendment(time, details) for time, details in history.amendments),
        spend=summarise_spend(history),
        seat_audits=tuple(_audit_seats(history)),
        stop_reason=history.find_stop_reason(),
        replayable=history.replayable(),
        blobs=history.blobs,
    )


def _list_faults(attempts: Sequence[Attempt]) -> list[Fault]:
    return [attempt.outcome.fault for attempt in attempts if attempt.outcome and attempt.outcome.fault]


def _read_seat_settings(history: History, attempts: dict[str, Attempt]) -> dict[str, dict[str, Seat]]:
    """Return the seats as registered when each trial ran, or nothing if no alias can have changed."""
    registrations = [registration for _, registration in history.registrations]
    has_aliases = any(seat.models for each in registrations for seat in each.experiment.seats.values())
    if not (history.amendments and has_aliases):
        return {}
    seats = {registration.fingerprint(): registration.experiment.seats for registration in registrations}
    return {trial: seats.get(attempt.registration_fingerprint, {}) for trial, attempt in attempts.items()}


def _read_served_models(
    experiment: Experiment, graded: Sequence[Trial], outcomes: dict[str, TrialOutcome]
) -> dict[tuple[str, str], list[str]]:
    if not experiment.seats:
        return {}
    phases = {(arm.name, phase.name): phase for arm in experiment.arms for phase in arm.phases}
    served = defaultdict(list)
    for trial in graded:
        for outcome in outcomes[trial.id].phases:
            key = trial.arm, outcome.name
            if key in phases and (model := _find_main_model(phases[key], outcome)):
                served[key].append(model)
    return {key: list(dict.fromkeys(models)) for key, models in served.items()}


def _find_main_model(phase: Phase, outcome: PhaseOutcome) -> str:
    if outcome.models:
        return (find_declared_model(phase, outcome.models) or outcome.models[0]).served
    # A direct call to a provider, or the first release's record, shows only how often each model answered.
    return max(outcome.usage, key=lambda model: len(outcome.usage[model]), default="")


def _read_amendment(time: str, details: AmendmentDetails) -> AmendmentFacts:
    summary = Amendment(
        time=time,
        reason=details.reason,
        changed=details.changed,
        after_data=details.after_data,
        set_aside=len(details.set_aside),
        regraded=details.regraded,
        verdict_before={stored.arm: stored.verdict for stored in details.before},
        verdict_after={stored.arm: stored.verdict for stored in details.after},
    )
    return AmendmentFacts(summary, details.post_hoc, describe_regrade_verdicts(details))


def _audit_seats(history: History) -> Iterator[SeatAudit]:
    graded = []  # the arm and the seats of each graded trial, whether it selects or decides
    for trial in plan_trials(history.registration.experiment):
        if (attempt := history.graded_attempt(trial.id)) and attempt.outcome:
            graded.append((trial.arm, {phase.seat for phase in attempt.outcome.phases}))
    attempts, all_requests, prices = history.all_attempts(), history.all_requests(), history.price_list()
    seats = {seat for attempt in attempts for seat in attempt.seats.values()}
    seats.update(spent.seat for spent in all_requests if spent.seat)
    for seat in sorted(seats):
        requests = [spent for spent in all_requests if spent.seat == seat]
        yield SeatAudit(
            name=seat,
            trials=dict(Counter(arm for arm, used in graded if seat in used)),
            requests=len(requests),
            failed_tries=dict(Counter(kind.value for spent in requests for kind in spent.failures)),
            faults=dict(Counter(fault.kind.value for fault in _list_faults(attempts) if fault.seat == seat)),
            spend_usd=total_spend(requests, prices).usd,
        )


def summarise_spend(history: History) -> Spend:
    """Return what all the requests in a record have cost."""
    whole = total_spend(history.all_requests(), history.price_list())
    metered = whole.is_metered or history.would_show_any_spend()
    return Spend(
        usd=whole.usd if metered else None,
        known_usd=whole.known,
        requests=whole.requests,
        unpriced_requests=whole.unknown + whole.cut_short,
    )


def current_verdicts(table: Table) -> tuple[StoredVerdict, ...]:
    """Return each arm's or section's verdict and estimate as they now stand, in the form that the ledger stores."""
    if table.sections:
        return tuple(
            StoredVerdict(arm=s.name, verdict=s.verdict, estimate=s.estimate, interval=s.interval)
            for s in assess_sections(table).sections
        )
    return tuple(
        StoredVerdict(arm=c.arm, verdict=c.verdict or "", estimate=c.estimate, interval=c.interval)
        for c in compare_arms(table)
    )


def describe_regrade_verdicts(regrade: AmendmentDetails) -> str:
    """Return a sentence for each arm that gives its verdict before and after a regrade."""
    arms = zip(regrade.before, regrade.after, strict=False)
    return " ".join(f"The verdict on {old.arm} was {old.verdict} before, and {new.verdict} after." for old, new in arms)


def analyse_if_finished(history: History) -> tuple[Table, tuple[Comparison, ...]] | None:
    """Return a record's Table and comparisons, or None while it needs more trials."""
    # A design that was fitted to interim scores would void the verdict of the run under way.
    table = build_table(history)
    comparisons = compare_arms(table)
    return (table, comparisons) if is_finished(table, comparisons) else None


def read_pilot(history: History) -> "PilotSummary":
    """Return the summary of the pilot in a record."""
    from fairtrial.analysis.pilot import summarise_pilot

    registration = history.registration
    return summarise_pilot(build_rule(registration), read_pilot_trials(history), registration.experiment)
