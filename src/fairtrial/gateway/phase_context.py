"""Runs a route's callbacks one at a time, in order, off the event loop.

Failures that reached the agent. Each is a fault unless the agent asks again and is answered.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from fairtrial.core.errors import is_disk_full_error
from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.usage import Exchange
from fairtrial.gateway.interface import GatewayConfig, GatewayStatus
from fairtrial.gateway.request import ModelRequest
from fairtrial.gateway.upstream import UpstreamClient

MAX_CONSECUTIVE_FAILURES = 5
MAX_RETRY_GAP_SECONDS = 120.0  # an agent that never asks again must still reach its time limit


class CallbackThread:
    def __init__(self, route: GatewayConfig, tap: GatewayStatus) -> None:
        self._route, self._tap = route, tap
        self._worker = ThreadPoolExecutor(1, "gateway-callbacks")
        self._error: BaseException | None = None

    def record_exchange(self, exchange: Exchange) -> None:
        self._worker.submit(self._call_on_exchange, exchange)

    async def may_spend(self) -> bool:
        return await asyncio.wrap_future(self._worker.submit(self._route.may_spend))

    def abort_on_error(self, error: BaseException) -> None:
        """Ends the phase, so that nothing is spent unrecorded, and keeps the error for `close`."""
        self._error = self._error or error
        kind = FaultKind.DISK_FULL if is_disk_full_error(error) else FaultKind.INTERRUPTED
        self._tap.abort_phase(Fault(kind=kind, detail=f"the gateway stopped on {type(error).__name__}"))

    def close(self) -> None:
        self._worker.shutdown()
        if self._error:
            raise self._error

    def _call_on_exchange(self, exchange: Exchange) -> None:
        try:
            self._route.on_exchange(exchange)
        except BaseException as error:
            self.abort_on_error(error)


class _FailedRequest(NamedTuple):
    request: ModelRequest
    fault: Fault
    time: float


class UnrecoveredFailures:
    def __init__(self, tap: GatewayStatus) -> None:
        self._tap = tap
        self._failures: list[_FailedRequest] = []
        self._tools_seen = False
        self._consecutive_failures = 0

    def is_auxiliary_request(self, question: ModelRequest) -> bool:
        """Such as a title: the work does not depend on it."""
        return self._tools_seen and not question.has_tools

    def note_request(self, question: ModelRequest) -> None:
        self._tools_seen |= question.has_tools
        for debt in self._failures:
            if not self.is_auxiliary_request(question) or self.is_auxiliary_request(debt.request):
                self._end_retry_wait(debt.time)

    def note_answer(self, question: ModelRequest, asked_at: float) -> None:
        self._failures = [
            debt for debt in self._failures if debt.time > asked_at or not question.is_retry_of(debt.request)
        ]
        if not self.is_auxiliary_request(question):
            self._consecutive_failures = 0

    def note_failure(self, question: ModelRequest, fault: Fault) -> None:
        if self.is_auxiliary_request(question):
            return
        now = time.monotonic()
        self._failures.append(_FailedRequest(question, fault, now))
        self._tap.begin_wait(now, now)
        asyncio.get_running_loop().call_later(MAX_RETRY_GAP_SECONDS, self._end_retry_wait, now)
        self._consecutive_failures += 1
        if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
            self._tap.abort_phase(fault)

    def abort_if_any_remain(self) -> None:
        for debt in self._failures:
            self._end_retry_wait(debt.time)
            if not self.is_auxiliary_request(debt.request):
                self._tap.abort_phase(debt.fault)
        self._failures.clear()

    def _end_retry_wait(self, began: float) -> None:
        self._tap.end_wait(began, time.monotonic())


@dataclass(frozen=True)
class PhaseContext:
    """What the requests of one phase share."""

    config: GatewayConfig
    status: GatewayStatus
    upstream: UpstreamClient
    callbacks: CallbackThread
    unrecovered: UnrecoveredFailures
