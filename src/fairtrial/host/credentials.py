"""Finds the address and the real key or login behind each seat. Keys go to the gateway, and never into a sandbox.

A saved login is looked for in CLAUDE_CONFIG_DIR or CODEX_HOME, if they are set. `run` warns if it expires within 12
hours, and once it has expired, `run --wait` goes on when the operator has signed in again. If ANTHROPIC_BASE_URL or
OPENAI_BASE_URL names another server, the run needs a key for that server. A seat's `key_command` runs again after five
minutes or a refusal.

`gemini`, `opencode`, `copilot`, `mini-swe-agent` and `aider` refuse a seat's `token_env`, so their logins need the
provider's hosts in the arm's `network`.
"""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from fairtrial.agents.base import Agent, AgentLogin, ProviderDefaults
from fairtrial.agents.registry import AGENTS
from fairtrial.config.schema import expand_variables, referenced_variables
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import format_duration, output_tail
from fairtrial.core.values import Command
from fairtrial.model.experiment import Phase, Seat

_KEY_LIFE_SECONDS = 300
_KEY_COMMAND_SECONDS = 60
_LOGIN_WARNING_SECONDS = 12 * 3600


@dataclass(frozen=True, repr=False)
class SeatAccess:
    """A seat's address, the way to get its key, and the headers to send with it."""

    base_url: str
    key: Callable[[bool], str | None]  # True asks for a fresh one
    headers: Mapping[str, str] = field(default_factory=dict)
    subscription: bool = False


class NoCredential(BadInput):
    """Raised when a seat has no key, login or address. An arm that may call its provider directly can go on."""


class Keyring:
    """Finds and caches the credentials of seats, and tells the scrubber of each secret that it reads."""

    def __init__(self, environ: Mapping[str, str], root: Path, scrub: Scrubber) -> None:
        self._environ, self._root, self._scrub = environ, root, scrub
        self._known: dict[tuple[object, ...], SeatAccess] = {}
        self.secrets: dict[str, str] = {}  # value -> the name by which it is scrubbed
        self._logins: dict[str, AgentLogin] = {}  # by seat

    @staticmethod
    def cache_key(seat: str, phase: Phase) -> tuple[object, ...]:
        """Return the key under which a seat's credential is cached. Phases that agree in it share one."""
        return seat, phase.agent, phase.model, phase.args

    def seat_access(self, name: str, seat: Seat, phase: Phase) -> SeatAccess:
        """Return the address and credential that a phase uses on a seat. Raise BadInput if there are none."""
        known = self.cache_key(name, phase)
        if known not in self._known:
            self._known[known] = self._find_access(name, seat, phase)
        return self._known[known]

    def read_variable(self, name: str, where: str) -> str:
        """Return an environment variable's value, and treat it as a secret. Raise BadInput if it is not set."""
        if not (value := self._environ.get(name, "").strip()):
            raise BadInput(f"experiment.toml: {where} reads the variable {name}, which is not set. Export it.")
        self._remember_secret(name, value)
        return value

    def expand_variables(self, table: Mapping[str, str]) -> dict[str, str]:
        """Return `table` with each ${NAME} replaced by the operator's environment variable."""
        return expand_variables(table, self._environ)

    def expiry_warnings(self) -> Iterator[str]:
        """Yield a warning for each login in use that would not last through a night."""
        for seat, login in self._logins.items():
            left = (login.expires() or 0) - time.time()
            if 0 < left < _LOGIN_WARNING_SECONDS:
                yield (
                    f"Warning: the login of the seat {seat} expires in {format_duration(max(left // 60, 1) * 60)}, and "
                    "fairtrial never renews one. For a longer run, sign in again first."
                )

    def has_expired_login(self, seat: str) -> bool:
        """Return whether a seat that has been looked up signs in with a login whose time has run out."""
        expires = self._logins[seat].expires() if seat in self._logins else None
        return expires is not None and expires <= time.time()

    def _remember_secret(self, name: str, secret: str) -> None:
        if secret not in self.secrets:
            self._scrub.add(name, secret)
            self.secrets[secret] = name

    def _find_access(self, name: str, seat: Seat, phase: Phase) -> SeatAccess:
        """Find a seat's credential: from its key command, its token, a variable or else a saved login."""
        where, agent = f"the seat {name}", AGENTS.get(phase.agent or "")
        provider = (agent and agent.get_default_provider(phase.model, phase.args)) or ProviderDefaults("", ())
        for needed in referenced_variables(seat.headers):
            self.read_variable(needed, where)
        headers = expand_variables(seat.headers, self._environ)
        address = seat.base_url or self._exported_address(provider)
        base_url = (address or provider.base_url).rstrip("/")
        if not base_url:
            raise NoCredential(f"experiment.toml: {where} has no base_url, and {phase.agent} has no usual one. Add it.")
        if seat.key_command:
            fetch = partial(self._run_key_command, seat.key_command, where)
            return SeatAccess(base_url, self._cached_key(name, fetch), headers)
        if agent and seat.token_env:
            return self._login_access(name, seat, agent, provider, headers)
        variable = seat.api_key_env or seat.token_env
        if not variable and (bearer := self._bearer_variable(seat, provider)):
            authorization = {"authorization": f"Bearer {self.read_variable(bearer, where)}"}
            return SeatAccess(base_url, lambda _: None, authorization | headers)
        if variable := variable or self._first_set(provider.key_env):
            key = self.read_variable(variable, where)
            return SeatAccess(base_url, lambda _: key, headers)
        if agent is None or seat.base_url:
            return SeatAccess(base_url, lambda _: None, headers)
        if address and not _is_same_server(address, provider.base_url):
            keys = " or ".join([*provider.bearer_env, *provider.key_env])
            raise NoCredential(
                f"{self._first_set(provider.base_url_env)} points at {urlsplit(address).hostname}, and there is no key "
                f"for that address. A subscription's login goes only to its maker. Export {keys}, or unset the address."
            )
        return self._login_access(name, seat, agent, provider, headers)

    def _exported_address(self, provider: ProviderDefaults) -> str:
        return self._environ.get(self._first_set(provider.base_url_env) or "", "").strip()

    def _bearer_variable(self, seat: Seat, provider: ProviderDefaults) -> str | None:
        """Name the variable that holds a bearer token for the seat's address, if one is set and no key comes first."""
        exported = self._exported_address(provider)
        if seat.base_url and exported and not _is_same_server(seat.base_url, exported):
            return None  # the token belongs to the exported address
        if seat.base_url and not exported and self._first_set(provider.key_env):
            return None
        return self._first_set(provider.bearer_env)

    def _login_access(
        self, name: str, seat: Seat, agent: Agent, provider: ProviderDefaults, headers: dict[str, str]
    ) -> SeatAccess:
        """Sign in with a login. It goes to its maker, unless one seat names both the token and another address."""
        variable = seat.token_env or self._first_set(provider.token_env)
        given_token = self.read_variable(variable, f"the seat {name}") if variable else None
        login = agent.find_subscription_login(given_token, self._environ)
        if login is None and seat.token_env:
            raise BadInput(f"experiment.toml: the seat {name} has token_env, which {agent.name} cannot use. Use a key.")
        if login is None:
            variables = " or ".join([*provider.key_env, *provider.token_env])
            raise NoCredential(f"{agent.name} has no key or login here. Export {variables}, or give the arm a seat.")
        for value in login.headers.values():
            self._remember_secret(name, value)
        base_url = (seat.base_url or login.base_url or provider.base_url).rstrip("/")
        self._logins[name], token = login, self._cached_key(name, login.token)

        def key(was_refused: bool) -> str:
            found = token(was_refused)
            if was_refused and (expires := login.expires()) is not None and expires <= time.time():
                remedy = f"sign in to {agent.name} again, or start it once to renew it"
                raise FaultError(FaultKind.EXPIRED_LOGIN, remedy)
            return found

        return SeatAccess(base_url, key, {**login.headers, **headers}, subscription=True)

    def _first_set(self, names: tuple[str, ...]) -> str | None:
        return next((name for name in names if self._environ.get(name, "").strip()), None)

    def _cached_key(self, name: str, fetch: Callable[[], str]) -> Callable[[bool], str]:
        """Return a function that gives a key, and fetches it again when it is old or has been refused."""
        # The first fetch is now, so that a broken one is bad input and not a fault.
        lock, key, fetched = threading.Lock(), fetch(), time.monotonic()
        self._remember_secret(name, key)

        def current(fresh: bool) -> str:
            nonlocal key, fetched
            with lock:
                if fresh or time.monotonic() - fetched > _KEY_LIFE_SECONDS:
                    fetched = time.monotonic()
                    try:
                        key = fetch()
                    except BadInput:
                        return key  # if it has expired, the provider will say so, and the run will stop
                    self._remember_secret(name, key)
                return key

        return current

    def _run_key_command(self, command: Command, where: str) -> str:
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        try:
            done = subprocess.run(
                argv, cwd=self._root, stdin=subprocess.DEVNULL, capture_output=True, timeout=_KEY_COMMAND_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise BadInput(f"experiment.toml: key_command of {where} failed: {error}. Fix it.") from None
        words = done.stdout.decode(errors="replace").split()
        if done.returncode or len(words) != 1:
            said = output_tail(self._scrub(done.stderr), lines=2) or f"exit {done.returncode}"
            raise BadInput(f"experiment.toml: key_command of {where} must print one key and exit 0 ({said}).")
        return words[0]


def _is_same_server(one: str, other: str) -> bool:
    return urlsplit(one.lower())[:2] == urlsplit(other.lower())[:2]
