"""`freeze` and `amend`."""

import platform
import secrets
from collections.abc import Sequence
from importlib import metadata

from fairtrial.agents.registry import AGENTS
from fairtrial.api.calibrating import calibrate_judge, calibrate_tasks, calibration_failure, complete_tasks, problems_of
from fairtrial.api.reporting import publish
from fairtrial.api.session import Session
from fairtrial.api.warnings import input_warnings
from fairtrial.core.disk import needing_room
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.line_endings import conversion_message
from fairtrial.core.secret_scan import Scan, refuse_secrets
from fairtrial.core.text import listed
from fairtrial.core.version import VERSION
from fairtrial.design.load import FILE
from fairtrial.design.missing_content import missing_from_arms
from fairtrial.design.model import Experiment
from fairtrial.design.prices import Price, PriceList
from fairtrial.design.scales import check_decidable
from fairtrial.design.starts import starting_trees
from fairtrial.design.warnings import design_warnings
from fairtrial.record import entries
from fairtrial.record.amendments import changed_inputs, describe_amendment, only_logistics
from fairtrial.record.contents import converted_inputs
from fairtrial.record.record import DOCUMENT, PAGE, Writer
from fairtrial.record.registration import Registration
from fairtrial.report.document import as_markdown
from fairtrial.report.preregistration import preregistration
from fairtrial.running.budget import check_priced
from fairtrial.stats.looks import plan_looks
from fairtrial.trial.methods import install_methods
from fairtrial.trial.preparation import method_versions
from fairtrial.trial.readiness import agent_phases, check_images, install_agents, take_secrets
from fairtrial.trial.secret_inputs import check_inputs


def freeze(session: Session, record: Writer) -> None:
    """Registers the design, or checks that it is still the one that was registered."""
    if not record.frozen:
        registration = registration_for(session, None)
        document = document_for(session, registration, [])
        record.register(entries.Freeze(registration=registration, document=document), session.blobs)
        session.progress.say(f"Froze the design: {record.folder / DOCUMENT}")
        for warning in registration.all_warnings():
            session.progress.say(f"Warning ({warning.code}): {warning.message}")
        return
    frozen = record.history.registration.experiment
    changed = changed_inputs(frozen, session.experiment, session.blobs)
    if converted := converted_inputs(session.place.root, frozen.inputs, changed, session.blobs):
        raise CheckFailed(conversion_message(converted))
    if changed == [FILE] and only_logistics(frozen, session.experiment, session.blobs, record.history.has_data()):
        amend(session, record, "Limits, seats or prices changed.")
        session.progress.say("Logged a change of limits, seats or prices. No trial is set aside.")
    elif changed:
        raise CheckFailed(
            f"Changed since the design was frozen: {listed(changed, 20)}.\n"
            'Put it back, or log the change with: fairtrial amend --reason "..."\n'
            "An amendment to an arm or a task sets aside the blocks that it touches, and they run again. "
            "If only a suite was wrong, `fairtrial regrade` keeps the trials."
        )


def amend(session: Session, record: Writer, reason: str) -> entries.Amendment | None:
    """None if nothing has changed."""
    reason = check_reason(session, reason)
    history = record.history
    changed = changed_inputs(history.registration.experiment, session.experiment, session.blobs)
    if not changed:
        if history.attempts and not (record.folder / PAGE).exists():
            publish(record)  # a crash came between the amendment and its page
        return None
    registration = registration_for(session, history.registration)
    amendment = describe_amendment(history, registration, changed, reason)
    document = document_for(session, registration, [*(earlier for _, earlier in history.amendments), amendment])
    record.register(entries.Amend(registration=registration, document=document, amendment=amendment), session.blobs)
    if record.history.attempts:
        publish(record)  # the page must not go on showing trials that no longer count
    return amendment


def check_reason(session: Session, reason: str) -> str:
    if not reason.strip():
        raise BadInput("--reason is empty. Say why the design changed: readers of the result will see it.")
    take_secrets(session.experiment, session.host, required=False)
    reason = session.host.scrub(reason.encode(errors="replace")).decode()
    refuse_secrets(reason, Scan.CODE, "--reason", "Leave it out.")
    return reason


def registration_for(session: Session, earlier: Registration | None) -> Registration:
    with needing_room(session.scratch):  # a test that failed for lack of it must not shape the key
        return _registration_for(session, earlier)


def _registration_for(session: Session, earlier: Registration | None) -> Registration:
    failed = complete_tasks(session)
    experiment = session.experiment
    if experiment.design.seed is None:
        seed = earlier.experiment.design.seed if earlier else secrets.randbelow(2**31)
        experiment = experiment.but(design=experiment.design.but(seed=seed))
    starts = starting_trees(experiment, session.blobs)
    take_secrets(experiment, session.host, required=False)
    check_inputs(experiment, session.host, session.blobs, earlier.experiment if earlier else None)
    prices = _prices(experiment, earlier)
    if experiment.limits.budget_usd:
        check_priced(experiment, PriceList(prices, experiment.prices))
    if experiment.decision.is_on("cost_usd"):
        check_priced(experiment.but(judge=None), PriceList(prices, experiment.prices), "The decision is on cost")
    agents = install_agents(experiment, earlier.agents if earlier else {}, session.host, session.progress.say)
    agents |= install_methods(experiment, earlier.agents if earlier else {}, session.host, session.progress.say)
    # As with agents, the version that was first frozen stands.
    frozen = earlier.versions if earlier else {}
    supplied = {key: frozen.get(key, version) for key, version in method_versions(experiment, session.host).items()}
    same_sandbox = earlier and earlier.experiment.sandbox == experiment.sandbox
    known = (
        {t.fingerprint(): earlier.calibrations[t.name] for t in earlier.experiment.tasks}
        if earlier and same_sandbox
        else {}
    )
    fresh = calibrate_tasks(session, [task for task in experiment.tasks if task.fingerprint() not in known], failed)
    if problems := problems_of(fresh):
        raise calibration_failure(problems)
    calibrations = {task.name: fresh.get(task.name) or known[task.fingerprint()] for task in experiment.tasks}
    check_decidable(experiment, calibrations)
    check_images(experiment, agents, session.host)
    calibrations = calibrate_judge(session, calibrations, earlier.calibrations if earlier else {}, agents)
    if problems := problems_of(calibrations):
        raise calibration_failure(problems)
    versions = {
        "fairtrial": VERSION,
        "python": platform.python_version(),
        "pytest": metadata.version("pytest"),
        **{key: installed.version for key, installed in agents.items()},
        **supplied,
    }
    return Registration(
        experiment=experiment,
        calibrations=calibrations,
        starts=starts,
        versions=versions,
        agents=agents,
        prices=prices,
        looks=_looks(experiment),
        warnings=(
            *design_warnings(experiment),
            *input_warnings(experiment, session.blobs),
            *missing_from_arms(experiment, session.blobs),
        ),
    )


def _prices(experiment: Experiment, earlier: Registration | None) -> tuple[Price, ...]:
    """An amendment may add prices, but those that were frozen stand."""
    prices = earlier.prices if earlier else ()
    if not experiment.seats:
        return prices
    from fairtrial.design.price_library import library_prices

    models = [phase.model for arm in experiment.runners for phase in arm.phases if phase.model]
    models += [alias for seat in experiment.seats.values() for alias in seat.models.values()]
    providers = (AGENTS[p.agent].provider(p.model, p.args) for p in agent_phases(experiment) if p.agent)
    addresses = [place.base_url for place in (*experiment.seats.values(), *providers) if place and place.base_url]
    known = {price.model for price in prices}
    return (*prices, *(price for price in library_prices(models, addresses) if price.model not in known))


def _looks(experiment: Experiment) -> tuple[tuple[int, float, float], ...]:
    if experiment.design.stopping == "fixed":
        return ()
    return plan_looks(experiment.stages, experiment.decision.alpha / experiment.contrasts, sequential=True)


def document_for(session: Session, registration: Registration, amendments: Sequence[entries.Amendment]) -> str:
    return session.blobs.put(as_markdown(preregistration(registration, amendments, session.blobs)).encode())
