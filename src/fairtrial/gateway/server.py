"""The gateway's thread, and its face to the synchronous code that runs trials.

One phase's listener. Sends each request to the model, to a listed host, or away.
"""

import asyncio
import socket
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import aiohttp
from aiohttp import web
from yarl import URL

from fairtrial.core import limits
from fairtrial.core.faults import FaultError
from fairtrial.gateway.completion import CompletionHandler, make_error_response
from fairtrial.gateway.interface import GatewayConfig, GatewayStatus
from fairtrial.gateway.phase_context import CallbackThread, PhaseContext, UnrecoveredFailures
from fairtrial.gateway.proxy import CONNECT_TIMEOUT, AllowListProxy, is_loopback
from fairtrial.gateway.request import ModelRequest, match_allowed_endpoint
from fairtrial.gateway.upstream import NETWORK_ERRORS, UpstreamClient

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
            provider = UpstreamClient(route, tap, self._session)
            line = PhaseContext(route, tap, provider, journal, UnrecoveredFailures(tap))
            door = PhaseListener(line, AllowListProxy(route, tap, self._session))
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


class PhaseListener:
    def __init__(self, line: PhaseContext, tunnels: AllowListProxy) -> None:
        self._line, self._tunnels = line, tunnels
        self._transports: set[asyncio.Transport] = set()
        self._completions: set[asyncio.Task[Any]] = set()
        self._pipes: set[asyncio.Task[Any]] = set()
        self._closed = False

    async def open(self, listener: socket.socket) -> None:
        self._http = web.Server(self._handle_request, handler_cancellation=True, auto_decompress=False, access_log=None)
        loop = asyncio.get_running_loop()
        start = loop.create_unix_server if listener.family == socket.AF_UNIX else loop.create_server
        self._server = await start(lambda: _ProtocolSniffer(self), sock=listener)

    async def close(self) -> None:
        self._closed = True
        self._server.close()
        for transport in self._transports:
            transport.abort()  # each completion under way sees a hang-up, and reads on for its usage
        for pipe in self._pipes:
            pipe.cancel()
        await asyncio.gather(*self._completions, *self._pipes, return_exceptions=True)
        self._line.unrecovered.abort_if_any_remain()

    def track_connection(self, transport: asyncio.Transport) -> None:
        self._transports = {transport, *(other for other in self._transports if not other.is_closing())}
        if self._closed:
            transport.abort()

    def choose_protocol(self, opening: bytes) -> asyncio.Protocol:
        if not b"CONNECT ".startswith(opening[:8]):
            return self._http()

        def tunnel(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            _start_tracked_task(self._tunnels.serve_connect_tunnel(reader, writer), self._pipes)

        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), tunnel)

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        line = self._line
        known = line.upstream.has_placeholder_key(request)
        if not request.raw_path.startswith("/"):
            target = URL(request.raw_path, encoded=True)
            if not (known and is_loopback(target.host or "")):  # a client may send model requests by its proxy too
                return await self._tunnels.forward_http_request(request, target)
        if request.headers.get("upgrade", "").lower() == "websocket":
            return make_error_response(426, "The gateway speaks only HTTP.")
        endpoint = match_allowed_endpoint(request.method, request.path)
        if not known:
            return make_error_response(401, "Send $FAIRTRIAL_API_KEY as the key.")
        if endpoint is None or line.config.base_url is None:
            return make_error_response(404, "The gateway passes on only completions, token counts and model lists.")
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        data = bytearray()
        async for chunk in request.content.iter_any():
            data += chunk
            if len(data) > limits.REQUEST_BYTES:
                line.status.request_too_long = True
                line.status.last_refusal = f"The request is over {limits.format_megabytes(limits.REQUEST_BYTES)}."
                return make_error_response(413, line.status.last_refusal)
        if self._closed:
            return make_error_response(503, "The phase is over.")
        encoding = request.headers.get("content-encoding", "")
        question = ModelRequest(endpoint, bytes(data), encoding, line.config.model_aliases)
        if endpoint.api is None:
            return await self._forward_unmetered(request, question)
        if not line.config.allows_web_tools:
            line.status.removed_tools.update(question.remove_web_tools())
        completion = CompletionHandler(line, endpoint.api, request, question)
        task = _start_tracked_task(completion.run(), self._completions)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            completion.handle_agent_hang_up(task)
            raise

    async def _forward_unmetered(self, request: web.BaseRequest, question: ModelRequest) -> web.Response:
        provider = self._line.upstream
        with suppress(FaultError, *NETWORK_ERRORS):
            async with await provider.send(request, question, provider.url_index) as response:
                data = await provider.read_scrubbed_body(response)
                return web.Response(
                    status=response.status, body=data, headers=provider.filter_response_headers(response)
                )
        return make_error_response(502, "The provider did not answer.")


class _ProtocolSniffer(asyncio.Protocol):
    """Picks a connection's protocol from its first bytes, since aiohttp has no public way to serve CONNECT."""

    def __init__(self, door: PhaseListener) -> None:
        self._door = door

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._door.track_connection(transport)

    def data_received(self, data: bytes) -> None:
        protocol = self._door.choose_protocol(data)
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        protocol.data_received(data)


def _start_tracked_task(work: Coroutine[Any, Any, T], tasks: set[asyncio.Task[Any]]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
