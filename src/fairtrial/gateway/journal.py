"""Runs a route's callbacks one at a time, in order, off the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fairtrial.core.disk import lacks_room
from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.usage import Exchange
from fairtrial.gateway.route import Route
from fairtrial.gateway.tap import Tap


class Journal:
    def __init__(self, route: Route, tap: Tap) -> None:
        self._route, self._tap = route, tap
        self._worker = ThreadPoolExecutor(1, "gateway-journal")
        self._error: BaseException | None = None

    def record(self, exchange: Exchange) -> None:
        self._worker.submit(self._record, exchange)

    async def may_spend(self) -> bool:
        return await asyncio.wrap_future(self._worker.submit(self._route.may_spend))

    def crash(self, error: BaseException) -> None:
        """Ends the phase, so that nothing is spent unrecorded, and keeps the error for `close`."""
        self._error = self._error or error
        kind = FaultKind.DISK_FULL if lacks_room(error) else FaultKind.INTERRUPTED
        self._tap.abort(Fault(kind=kind, detail=f"the gateway stopped on {type(error).__name__}"))

    def close(self) -> None:
        self._worker.shutdown()
        if self._error:
            raise self._error

    def _record(self, exchange: Exchange) -> None:
        try:
            self._route.on_exchange(exchange)
        except BaseException as error:
            self.crash(error)
