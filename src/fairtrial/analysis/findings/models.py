"""Cases in which the models that did the work are not simply those that the arms declare."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from fairtrial.analysis.findings.audited import flagged
from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import join_names
from fairtrial.gateway.model_names import is_requested_model, is_same_model_name, resolve_seat_alias
from fairtrial.model.declared_models import declare_different_models
from fairtrial.model.experiment import Experiment


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if table.registration is None:
        return
    yield from _aliases(table)
    yield from _unchecked_alias_changes(table, table.registration.experiment)
    yield from _served(table, table.registration.experiment)
    if which := flagged(table, "model-switched"):
        yield Finding(
            code="model-switched",
            message=f"The agent went on with another model partway through its main conversation in {which}. They are "
            "all counted. Each trial's `usage` shows what each model did.",
        )


def _aliases(table: Table) -> Iterator[Finding]:
    prices = table.run.prices
    said: dict[str, None] = {}
    for outcome in table.run.outcomes.values():
        for phase in outcome.phases:
            for names in phase.models:
                if names.requested and not is_requested_model(names.requested, names.served):
                    price = f", priced as {names.requested}" if prices.uses_requested_price(names.served) else ""
                    said[f"{names.served} for {names.requested} on the seat {phase.seat}{price}"] = None
    if said:
        yield Finding(
            code="model-alias",
            message=f"Through a seat's alias or a deployment, another name answered: {'; '.join(said)}. "
            "Nothing shows that the two are one model.",
        )


def _unchecked_alias_changes(table: Table, experiment: Experiment) -> Iterator[Finding]:
    """Find a changed alias where the record does not say what answered, as the first release's does not."""
    if not table.run.seat_settings:
        return
    sent: dict[tuple[str, str], set[str]] = defaultdict(set)  # (seat, declared model) -> the names that were sent
    unchecked = set()
    for trial in table.graded:
        declared = {phase.name: phase.model for phase in experiment.arm(trial.arm).phases}
        for phase in table.run.outcomes[trial.id].phases:
            seat = table.run.seat_settings[trial.id].get(phase.seat or "")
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


def _served(table: Table, experiment: Experiment) -> Iterator[Finding]:
    served = table.run.served_models
    phases = {(arm.name, phase.name): phase for arm in experiment.arms for phase in arm.phases}
    for (arm, phase), models in served.items():
        if not all(is_same_model_name(models[0], model) for model in models):
            yield Finding(
                code="model-changed",
                message=f"The trials of {arm} were not all served by one model in phase {phase}: {join_names(models)}.",
            )
    for one, other in combinations(served, 2):
        if (
            one[1] == other[1]
            and set(served[one]) == set(served[other])
            and declare_different_models(phases[one], phases[other])
        ):
            yield Finding(
                code="same-model",
                message=f"{one[0]} and {other[0]} declare different models, but both were served by "
                f"{join_names(served[one])}. The result says nothing about a difference between models.",
            )
