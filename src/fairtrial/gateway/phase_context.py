"""Runs a route's callbacks one at a time, in order, off the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fairtrial.core.disk__1_disk import is_disk_full_error
from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.usage import Exchange
from fairtrial.gateway.interface import GatewayConfig
from fairtrial.gateway.interface__1_tap import GatewayStatus


class CallbackThread:
    def __init__(self, route: GatewayConfig, tap: GatewayStatus) -> None:
        self._route, self._tap = route, tap
        self._worker = ThreadPoolExecutor(1, "gateway-journal")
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
