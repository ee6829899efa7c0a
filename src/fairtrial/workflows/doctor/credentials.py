"""Checks that an experiment's keys, logins and variables are there, without showing or using one."""

from collections.abc import Iterator
from functools import partial

from fairtrial.config.schema import referenced_variables
from fairtrial.core.errors import BadInput
from fairtrial.host.host import Host
from fairtrial.model.experiment import Arm, Experiment, Phase
from fairtrial.workflows.doctor.check import ExperimentCheck, try_check


def check_credentials(experiment: Experiment, host: Host) -> Iterator[ExperimentCheck]:
    """Yield a check of each seat and each variable of the arms and the judge."""
    for arm in experiment.arms_and_judge:
        for name in referenced_variables(arm.env):
            yield try_check(f"variable {name}", partial(_read_variable, host, name, arm))
        for phase in arm.phases:
            for seat in phase.seats:
                yield try_check(f"seat {seat}", partial(_find_credential, experiment, host, arm, phase, seat))
    for warning in host.keyring.expiry_warnings():
        yield ExperimentCheck("login", False, warning.removeprefix("Warning: "), required=False)


def _find_credential(experiment: Experiment, host: Host, arm: Arm, phase: Phase, name: str) -> str:
    seat = experiment.seats[name]
    access = host.seat_access(phase, name, seat, arm.network)
    if access is None:
        return "It has no key here, so the agent is left to call its provider by itself."
    if access.subscription:
        if all(map(host.keyring.has_expired_login, phase.seats)):
            raise BadInput(f"Its login has expired. Sign in to {phase.agent} again, or start it once to renew it.")
        return f"There is a login for {phase.agent}."
    if key := access.key(False):
        return "Its key_command gives a key." if seat.key_command else f"{host.keyring.secrets[key]} is set."
    return "It has the values of its headers." if access.headers else "It names no key, so none is sent."


def _read_variable(host: Host, name: str, arm: Arm) -> str:
    host.keyring.read_variable(name, f"env of the arm {arm.name}")
    return "It is set."
