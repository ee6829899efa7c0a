"""Forwards the operator's credentials to a cluster's worker, which holds them in memory for one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairtrial.config.schema import referenced_variables
from fairtrial.core.secrets import Scrubber
from fairtrial.host.credentials import Keyring, NoCredential, SeatAccess
from fairtrial.host.host import Host
from fairtrial.model.experiment import Experiment, Phase, Seat

_CacheKey = tuple[object, ...]


@dataclass(frozen=True, repr=False)
class ForwardedCredentials:
    """The variables, secrets and seat addresses sent to a worker. Keys can expire, so it asks for each at its use."""

    variables: dict[str, str]  # those that arms read
    secrets: dict[str, str]  # value -> the name by which it is scrubbed
    seats: dict[_CacheKey, tuple[int, str, dict[str, str], bool]]  # number, base_url, headers, subscription


class CredentialForwarder:
    """Collects on the driver the credentials that an experiment needs, and supplies keys when a worker asks."""

    def __init__(self, experiment: Experiment, host: Host) -> None:
        found: dict[_CacheKey, SeatAccess] = {}
        for arm in experiment.arms_and_judge:
            for phase, name in [(step, seat) for step in arm.phases for seat in step.seats]:
                if access := host.seat_access(phase, name, experiment.seats[name], arm.network):
                    found[Keyring.cache_key(name, phase)] = access
        self._keys = [access.key for access in found.values()]
        names = [name for arm in experiment.arms_and_judge for name in referenced_variables(arm.env)]
        variables = {name: host.environ[name] for name in names}
        seats = {use: (n, a.base_url, dict(a.headers), a.subscription) for n, (use, a) in enumerate(found.items())}
        self.credentials = ForwardedCredentials(variables, dict(host.keyring.secrets), seats)

    def fetch_key(self, number: int, fresh: bool) -> str | None:
        """Return the key of the seat with this number in `credentials`, fetched anew if `fresh`."""
        return self._keys[number](fresh)


class ForwardedKeyring(Keyring):
    """A worker's keyring, which holds what the driver forwarded and asks the driver for each key."""

    def __init__(
        self, credentials: ForwardedCredentials, scrub: Scrubber, fetch: Callable[[int, bool], str | None]
    ) -> None:
        super().__init__(credentials.variables, Path(), scrub)
        self._credentials, self._fetch = credentials, fetch
        for secret, name in credentials.secrets.items():
            self._remember_secret(name, secret)

    def seat_access(self, name: str, seat: Seat, phase: Phase) -> SeatAccess:
        if (forwarded := self._credentials.seats.get(self.cache_key(name, phase))) is None:
            raise NoCredential(f"The driver has no credential for the seat {name}.")
        number, base_url, headers, subscription = forwarded
        return SeatAccess(base_url, partial(self._fetch_key, name, number), headers, subscription)

    def _fetch_key(self, name: str, number: int, fresh: bool) -> str | None:
        key = self._fetch(number, fresh)
        self._remember_secret(name, key or "")
        return key
