"""The state that one phase's requests share: its callback thread, and the failures that the agent has not retried.

A broken stream is no fault if the agent repeats the request, with the same model and no new prompt, and is answered.
The gap before that retry is kept off the arm's clock for up to 120 seconds, and five breaks in a row end the phase. A
side request may fail without a fault, unless the cause is a bad key, a spent quota or another model's answer.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairtrial.core.errors import is_disk_full_error
from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.usage import Api, Exchange
from fairtrial.gateway.interface import GatewayConfig, GatewayStatus
from fairtrial.gateway.request import ModelRequest
from fairtrial.gateway.upstream import UpstreamClient

_MAX_CONSECUTIVE_FAILURES = 5
_MAX_RETRY_GAP_SECONDS = 120.0  # an agent that never asks again must still reach its time limit


class CallbackThread:
    """Runs a phase's callbacks, such as `on_exchange` and `may_spend`, one at a time, in order, off the event loop."""

    def __init__(self, config: GatewayConfig, status: GatewayStatus) -> None:
        self._config, self._status = config, status
        self._worker = ThreadPoolExecutor(1, "gateway-callbacks")
        self._error: BaseException | None = None

    def record_exchange(self, exchange: Exchange) -> None:
        """Queue a finished request and its answer for the `on_exchange` callback."""
        self._worker.submit(self._call_on_exchange, exchange)

    def report_wait(self, reason: FaultKind, seconds: float) -> None:
        """Queue the `on_wait` callback. It is only for show, so an error in it is dropped."""
        self._worker.submit(self._config.on_wait, reason, seconds)

    async def may_spend(self) -> bool:
        """Return whether the budget allows another request, once every earlier exchange has been recorded."""
        return await asyncio.wrap_future(self._worker.submit(self._config.may_spend))

    async def is_needless(self, api: Api, body: dict[str, Any]) -> bool:
        """Return whether the phase has no use for a request's answer, once every earlier exchange has been recorded."""
        ask = self._config.is_needless
        return ask is not None and await asyncio.wrap_future(self._worker.submit(ask, api, body))

    def abort_on_error(self, error: BaseException) -> None:
        """End the phase, so that nothing is spent unrecorded, and keep the error for `close` to raise."""
        self._error = self._error or error
        kind = FaultKind.DISK_FULL if is_disk_full_error(error) else FaultKind.INTERRUPTED
        self._status.abort_phase(Fault(kind=kind, detail=f"the gateway stopped on {type(error).__name__}"))

    def close(self) -> None:
        """Wait for the queued callbacks, and raise the first error that was kept."""
        self._worker.shutdown()
        if self._error:
            raise self._error

    def _call_on_exchange(self, exchange: Exchange) -> None:
        try:
            self._config.on_exchange(exchange)
        except BaseException as error:
            self.abort_on_error(error)


class _FailedRequest(NamedTuple):
    request: ModelRequest
    fault: Fault
    time: float


class UnrecoveredFailures:
    """Tracks provider failures that reached the agent. Each is a fault unless the agent retries and is answered."""

    def __init__(self, status: GatewayStatus) -> None:
        self._status = status
        self._failures: list[_FailedRequest] = []
        self._tools_seen = False
        self._consecutive_failures = 0

    def is_auxiliary_request(self, request: ModelRequest) -> bool:
        """Return whether a request is auxiliary, such as for a title: it offers no tools, though others have."""
        return self._tools_seen and not request.has_tools

    def note_request(self, request: ModelRequest) -> None:
        """Restart the arm's clock, which a failure stopped, now that the agent has sent another request."""
        self._tools_seen |= request.has_tools
        for failure in self._failures:
            if not self.is_auxiliary_request(request) or self.is_auxiliary_request(failure.request):
                self._end_retry_wait(failure.time)

    def note_answer(self, request: ModelRequest, asked_at: float) -> None:
        """Forget the earlier failures of which this answered request is a retry."""
        self._failures = [old for old in self._failures if old.time > asked_at or not request.is_retry_of(old.request)]
        if not self.is_auxiliary_request(request):
            self._consecutive_failures = 0

    def note_failure(self, request: ModelRequest, fault: Fault) -> None:
        """Remember a failed request, unless auxiliary, and stop the arm's clock. Too many in a row end the phase."""
        if self.is_auxiliary_request(request):
            return
        now = time.monotonic()
        self._failures.append(_FailedRequest(request, fault, now))
        self._status.begin_wait(now, now)
        asyncio.get_running_loop().call_later(_MAX_RETRY_GAP_SECONDS, self._end_retry_wait, now)
        self._consecutive_failures += 1
        if self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
            self._status.abort_phase(fault)

    def abort_if_any_remain(self) -> None:
        """Fault the phase, at its end, if a failed request that was not auxiliary was never retried with success."""
        for failure in self._failures:
            self._end_retry_wait(failure.time)
            if not self.is_auxiliary_request(failure.request):
                self._status.abort_phase(failure.fault)
        self._failures.clear()

    def _end_retry_wait(self, began: float) -> None:
        self._status.end_wait(began, time.monotonic())


@dataclass(frozen=True)
class PhaseContext:
    """The settings, status and helpers that all the gateway's requests in one phase share."""

    config: GatewayConfig
    status: GatewayStatus
    upstream: UpstreamClient
    callbacks: CallbackThread
    unrecovered: UnrecoveredFailures
