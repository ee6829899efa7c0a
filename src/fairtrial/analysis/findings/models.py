"""Findings on what the providers did and charged: which models answered, on which seats, and how sure the costs are."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from fairtrial.analysis.costs import is_unpriced, is_zero_cost
from fairtrial.analysis.findings import describe_flagged, describe_trial_counts
from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names
from fairtrial.gateway.model_names import is_requested_model, is_same_model_name, resolve_seat_alias
from fairtrial.model.declared_models import declare_different_models
from fairtrial.model.experiment import Experiment


def find_model_mismatches(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn where the models that did the work are not simply those that the arms declare."""
    if table.registration is None:
        return
    yield from _check_aliased_answers(table)
    if table.run_facts.seat_settings:
        yield from _check_alias_changes(table, table.registration.experiment)
    yield from _check_served_models(table, table.registration.experiment)
    if which := describe_flagged(table, "model-switched"):
        yield Finding(
            code="model-switched",
            message=f"The agent went on with another model partway through its main conversation in {which}. They are "
            "all counted. Each trial's `usage` shows what each model did.",
        )


def _check_aliased_answers(table: Table) -> Iterator[Finding]:
    cases = []
    for phase in (phase for outcome in table.run_facts.outcomes.values() for phase in outcome.phases):
        for names in phase.models:
            if names.requested and not is_requested_model(names.requested, names.served):
                price = (
                    f", priced as {names.requested}"
                    if table.run_facts.prices.uses_requested_price(names.served)
                    else ""
                )
                cases.append(f"{names.served} for {names.requested} on the seat {phase.seat}{price}")
    if cases:
        yield Finding(
            code="model-alias",
            message="Through a seat's alias or a deployment, another name answered: "
            f"{'; '.join(dict.fromkeys(cases))}. Nothing shows that the two are one model.",
        )


def _check_alias_changes(table: Table, experiment: Experiment) -> Iterator[Finding]:
    """Warn of a changed alias where the record does not say what answered, as the first release's does not."""
    sent: dict[tuple[str, str], set[str]] = defaultdict(set)  # (seat, declared model) -> the names that were sent
    unchecked = set()
    for trial in table.graded:
        declared = {phase.name: phase.model for phase in experiment.arm(trial.arm).phases}
        for phase in table.run_facts.outcomes[trial.id].phases:
            seat = table.run_facts.seat_settings[trial.id].get(phase.seat or "")
            if seat and (model := declared.get(phase.name)):
                sent[phase.seat or "", model].add(resolve_seat_alias(model, seat.models))
                if phase.usage and not phase.models:
                    unchecked.add((phase.seat or "", model))
    for seat_name, model in sorted(unchecked):
        if len(names := sorted(sent[seat_name, model])) > 1:
            yield Finding(
                code="alias-changed",
                message=f"The `models` of the seat {seat_name} changed between trials, so {model} was sent as "
                f"{join_names(names)}. The verdict may be about that change.",
            )


def _check_served_models(table: Table, experiment: Experiment) -> Iterator[Finding]:
    """Warn of an arm that was served by several models, and of arms that should differ but were served by the same."""
    served = table.run_facts.served_models
    phases = {(arm.name, phase.name): phase for arm in experiment.arms for phase in arm.phases}
    for (arm, phase), models in served.items():
        if not all(is_same_model_name(models[0], model) for model in models):
            trials = "The trials" if table.sections else f"The trials of {arm}"
            message = f"{trials} were not all served by one model in phase {phase}: {join_names(models)}."
            yield Finding(code="model-changed", message=message)
    for one, other in combinations(served, 2):
        served_alike = one[1] == other[1] and set(served[one]) == set(served[other])
        if served_alike and declare_different_models(phases[one], phases[other]):
            yield Finding(
                code="same-model",
                message=f"{one[0]} and {other[0]} declare different models, but both were served by "
                f"{join_names(served[one])}. The result says nothing about a difference between models.",
            )


def find_provider_differences(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of differences on the provider's side, such as seats and model releases, that the design did not intend."""
    if table.registration is None:
        return
    phases = {(arm.name, phase.name): phase for arm in table.registration.experiment.arms for phase in arm.phases}
    pools = {key: phase.seats for key, phase in phases.items()}
    seats: dict[tuple[object, ...], set[str]] = defaultdict(set)
    releases: dict[str, set[str]] = defaultdict(set)
    for trial in table.graded:
        for phase, seat in trial.seats.items():
            seats[trial.task, trial.repeat, pools.get((trial.arm, phase))].add(seat)
        for usage in trial.usage:
            if dated := re.fullmatch(r"(.*)-(\d{8}|\d{4}-\d\d-\d\d)", usage.model):
                releases[dated[1]].add(usage.model)
    if split := {block[:2] for block, used in seats.items() if len(used) > 1}:
        message = f"In {format_count(len(split), 'block')}, a seat ran out or changed, so the arms did not share one."
        yield Finding(code="split-seats", message=message)
    declared = {phase.model for phase in phases.values()}
    for names in releases.values():
        if len(names) > 1 and not names <= declared:
            yield Finding(code="model-drift", message=f"One model name was answered by {join_names(sorted(names))}.")
    if which := describe_flagged(table, "web-tool-removed"):
        yield Finding(
            code="web-tool-removed",
            message=f"The agent offered its model a tool that reaches the web from the provider's side in {which}. "
            'The gateway took it out, since it would pass the sandbox by. To allow it, set network = "open".',
        )
    if trials := sum("agent-reported-tokens" in trial.flags for trial in table.graded):
        yield Finding(
            code="agent-reported-tokens",
            message=f"In {format_count(trials, 'trial')} the agent called its provider directly, so tokens and cost "
            "are its own account, which may leave out side requests.",
        )


def find_odd_costs(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of costs that were zero or unknown, and so were compared by a stand-in."""
    rule = table.rule
    deciding = [metric for metric in (rule.metric, *rule.guards) if rule.scales[metric].range is None]
    for metric in dict.fromkeys([*deciding, "cost_usd"]):
        paying = {trial.arm for trial in table.graded if trial.metrics.get(metric)}
        if zero := [trial.id for trial in table.graded if trial.arm in paying and is_zero_cost(trial, metric)]:
            replaced = (zero[0], metric) in table.stand_ins
            how = "at most half of its arm's smallest" if replaced else "the metric's floor, which can distort it"
            yield Finding(
                code="zero-cost",
                message=f"{metric} is 0 in {format_count(len(zero), 'trial')} ({join_names(zero, 3)}). A ratio cannot "
                f"take a 0, so there it counts as {how}. The arms' means use the 0.",
            )
            break  # the other costs are nearly always 0 in the same trials
    for metric in deciding:
        with_stand_in = (trial for trial in table.graded if (trial.id, metric) in table.stand_ins)
        estimated = Counter(trial.arm for trial in with_stand_in if not is_zero_cost(trial, metric))
        if which := describe_trial_counts(table, estimated):
            yield Finding(
                code="cost-estimated",
                message=f"{metric} is unknown in {which}, since an answer came with no token count. The verdict uses "
                "an estimate from the same trial's other requests, or else from its arm's other trials.",
            )


def find_price_gaps(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of models that answered but have no price, which leaves every cost that includes them unknown."""
    if models := sorted({usage.model for trial in table.graded for usage in trial.usage if is_unpriced(usage)}):
        yield Finding(
            code="unpriced",
            message=f'No price is known for {join_names(models)}, so costs are unknown. Add [prices."{models[0]}"] to '
            "experiment.toml and run again: finished trials are priced too.",
        )


def find_unmetered_costs(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of arms that could have called a model where the gateway cannot count it."""
    if table.registration is None:
        return
    metered = set()
    for trial in table.graded:
        if any(trial.metrics.get(f"{phase}.output_tokens") is not None for phase in trial.seats):
            metered.add(trial.arm)
    arms, unconfined = table.registration.experiment.arms, table.run_facts.unsandboxed_attempts > 0
    if names := [arm.name for arm in arms if arm.name in metered and (unconfined or arm.network != "model")]:
        names = ["The agent"] if table.sections else names
        yield Finding(
            code="unmetered",
            message=f"{join_names(names)} could reach other hosts than the gateway, so tokens and cost may be too low: "
            "a call to a model made that way, by a command or a tool, is not counted. To rule that out, run in a "
            'sandbox with network = "model".',
        )
