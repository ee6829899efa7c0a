"""The settings that a phase gives the gateway, and the status that it reads back.

This is light to import, so that a run with no model never loads the HTTP library.
"""

import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.usage import Api, Exchange

_SLOW_STEP_SECONDS = 1.0


@dataclass(frozen=True)
class GatewayConfig:
    """The gateway's settings for one phase: the provider's address and key, the allowed hosts, and callbacks."""

    base_url: str | None  # None: no model, only tunnels
    get_key: Callable[[bool], str | None] = field(default=lambda fresh: None, repr=False)  # True: the last was refused
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    model_aliases: Mapping[str, str] = field(default_factory=dict)  # the agent's name: the seat's alias
    allowed_hosts: tuple[str, ...] = ()  # "host", "host:port" or "*.example.com"
    first_retry_seconds: float = 1.0  # it doubles with each retry
    timeout: float = math.inf  # the phase's
    allows_web_tools: bool = False  # those that run at the provider
    should_stop: Callable[[], bool] = lambda: False  # the whole run is being cancelled
    may_spend: Callable[[], bool] = lambda: True
    is_needless: Callable[[Api, dict[str, Any]], bool] | None = (
        None  # given a request: end the phase, and do not send it
    )
    on_exchange: Callable[[Exchange], None] = lambda exchange: None
    on_wait: Callable[[FaultKind, float], None] = lambda reason, seconds: None  # before the pause between two tries
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)  # for proxies and certificates
    placeholder: str = field(default_factory=lambda: f"placeholder-{secrets.token_hex(12)}")


class GatewayStatus:
    """What the gateway has seen during one phase. The gateway's thread writes it and the trial's thread reads it."""

    def __init__(self, timeout: float = math.inf) -> None:
        self.fault: Fault | None = None  # once set, the phase should be ended and not scored
        self.ended_early = False  # a request was found needless, so the phase should be ended and scored
        self.refused_hosts: list[str] = []
        self.answer_count = 0  # complete answers
        self.request_too_long = False  # a request was refused for its size, which is the arm's own failure
        self.last_refusal = ""
        self.longest_stall = 0.0  # in seconds; 0 if the provider never stalled
        self.wrong_address_error = ""  # an error which suggests that no model's API is at the seat's address
        self.removed_tools: set[str] = set()
        self._deadline = time.monotonic() + timeout
        self._lock = threading.Lock()
        self._finished_waits: list[tuple[float, float]] = []
        self._open_waits: dict[object, tuple[float, float]] = {}  # when it began, and the length from which it counts

    def count_waited_seconds(self) -> float:
        """Return the seconds lost to failed tries and the pauses between them. Overlaps count once."""
        with self._lock:
            now = time.monotonic()
            under_way = [(start, now) for start, shortest in self._open_waits.values() if now - start >= shortest]
            spans = sorted([*self._finished_waits, *under_way])
        total, reached = 0.0, float("-inf")
        for start, end in spans:
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total

    def is_out_of_time(self) -> bool:
        """Return whether the phase may have timed out. This clock starts a little before the phase's own."""
        return time.monotonic() - self.count_waited_seconds() >= self._deadline

    def abort_phase(self, fault: Fault) -> None:
        """Set the fault that ends the phase, unless one is already set."""
        self.fault = self.fault or fault

    def begin_wait(self, owner: object, since: float, shortest: float = 0.0) -> None:
        """Start a wait that is kept off the arm's clock if it outlasts `shortest`. Each owner has one at a time."""
        with self._lock:
            self._open_waits.setdefault(owner, (since, shortest))

    def end_wait(self, owner: object, until: float) -> None:
        """End the wait that `owner` began, if there is one."""
        with self._lock:
            start, shortest = self._open_waits.pop(owner, (until, 0.0))
            if until - start > shortest:
                self._finished_waits.append((start, until))

    @contextmanager
    def count_as_wait_if_slow(self) -> Iterator[None]:
        """Keep the time of a `with` block off the arm's clock if it is slow, as asking a distant driver can be."""
        owner = object()
        self.begin_wait(owner, time.monotonic(), _SLOW_STEP_SECONDS)
        try:
            yield
        finally:
            self.end_wait(owner, time.monotonic())
