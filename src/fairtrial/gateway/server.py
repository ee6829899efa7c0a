"""The gateway's thread, and its face to the synchronous code that runs trials."""

import asyncio
import socket
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import aiohttp

from fairtrial.gateway.interface import GatewayConfig
from fairtrial.gateway.interface__1_tap import GatewayStatus
from fairtrial.gateway.phase_context import CallbackThread
from fairtrial.gateway.proxy import CONNECT_TIMEOUT
from fairtrial.gateway.server__1_door import PhaseListener

__all__ = ["Gateway", "GatewayConfig", "GatewayStatus"]

T = TypeVar("T")


class Gateway:
    """One thread serves every trial on this machine."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        # Wide, so that one seat's slow key command holds up no other seat.
        self._loop.set_default_executor(ThreadPoolExecutor(256, "gateway-key"))
        self._thread = threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True)
        self._thread.start()
        self._session = self._run_on_loop(_create_http_session())

    def close(self) -> None:
        self._run_on_loop(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def serve_phase(self, route: GatewayConfig, listener: socket.socket) -> Iterator[GatewayStatus]:
        """The tap is final only after the block: failures that were never made good become its fault then."""
        tap = GatewayStatus(route.timeout)
        with closing(CallbackThread(route, tap)) as journal:
            door = PhaseListener(route, tap, journal, self._session)
            self._run_on_loop(door.open(listener))
            try:
                yield tap
            finally:
                self._run_on_loop(door.close())

    def _run_on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


async def _create_http_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
