"""Lends the operator's credentials to another machine, which holds them in memory for one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairtrial.config.names import referenced_variables
from fairtrial.core.secrets import Scrubber
from fairtrial.host.credentials import Keyring, NoCredential, SeatAccess
from fairtrial.host.host import Host
from fairtrial.model.experiment import Experiment, Phase, Seat

_CacheKey = tuple[object, ...]


@dataclass(frozen=True, repr=False)
class ForwardedCredentials:
    """All but the keys themselves, which are asked for as they are used, since they can expire."""

    variables: dict[str, str]  # those that arms read
    secrets: dict[str, str]  # value -> the name by which it is scrubbed
    seats: dict[_CacheKey, tuple[int, str, dict[str, str], bool]]  # number, base_url, headers, subscription


class CredentialForwarder:
    def __init__(self, experiment: Experiment, host: Host) -> None:
        found: dict[_CacheKey, SeatAccess] = {}
        for arm in experiment.arms_and_judge:
            for phase, name in [(step, seat) for step in arm.phases for seat in step.seats]:
                if access := host.seat_access(phase, name, experiment.seats[name], arm.network):
                    found[Keyring.cache_key(name, phase)] = access
        self._keys = [access.key for access in found.values()]
        self.credentials = ForwardedCredentials(
            {name: host.environ[name] for arm in experiment.arms_and_judge for name in referenced_variables(arm.env)},
            dict(host.keyring.secrets),
            {use: (n, a.base_url, dict(a.headers), a.subscription) for n, (use, a) in enumerate(found.items())},
        )

    def key(self, number: int, fresh: bool) -> str | None:
        return self._keys[number](fresh)


class ForwardedKeyring(Keyring):
    def __init__(self, loan: ForwardedCredentials, scrub: Scrubber, fetch: Callable[[int, bool], str | None]) -> None:
        super().__init__(loan.variables, Path(), scrub)
        self._loan, self._fetch = loan, fetch
        for secret, name in loan.secrets.items():
            self._remember_secret(name, secret)

    def seat_access(self, name: str, seat: Seat, phase: Phase) -> SeatAccess:
        if (lent := self._loan.seats.get(self.cache_key(name, phase))) is None:
            raise NoCredential(f"The driver has no credential for the seat {name}.")
        number, base_url, headers, subscription = lent
        return SeatAccess(base_url, partial(self._key, name, number), headers, subscription)

    def _key(self, name: str, number: int, fresh: bool) -> str | None:
        key = self._fetch(number, fresh)
        self._remember_secret(name, key or "")
        return key
