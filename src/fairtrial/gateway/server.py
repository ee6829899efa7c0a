"""The gateway's server: one event loop in a thread, and for each phase a listener that routes its connections."""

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
    """The proxy server between agents and their models. Its one thread serves every trial on this machine."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        # Wide, so that one seat's slow key command holds up no other seat.
        self._loop.set_default_executor(ThreadPoolExecutor(256, "gateway-key"))
        self._thread = threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True)
        self._thread.start()
        self._session = self._run_on_loop(_create_http_session())

    def close(self) -> None:
        """Close the connections to providers and stop the thread."""
        self._run_on_loop(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def serve_phase(self, config: GatewayConfig, listening_socket: socket.socket) -> Iterator[GatewayStatus]:
        """Serve one phase's requests on a socket during a `with` block, and yield their status.

        The status is final only after the block, when a failure that was never retried becomes its fault.
        """
        status = GatewayStatus(config.timeout)
        with closing(CallbackThread(config, status)) as callbacks:
            upstream = UpstreamClient(config, status, self._session)
            phase = PhaseContext(config, status, upstream, callbacks, UnrecoveredFailures(status))
            listener = _PhaseListener(phase, AllowListProxy(config, status, self._session))
            self._run_on_loop(listener.open(listening_socket))
            try:
                yield status
            finally:
                self._run_on_loop(listener.close())

    def _run_on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


async def _create_http_session() -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT)
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())


class _PhaseListener:
    """Accepts one phase's connections, and sends each request to the model or an allowed host, or refuses it."""

    def __init__(self, phase: PhaseContext, proxy: AllowListProxy) -> None:
        self._phase, self._proxy = phase, proxy
        self._transports: set[asyncio.Transport] = set()
        self._completions: set[asyncio.Task[Any]] = set()
        self._tunnels: set[asyncio.Task[Any]] = set()
        self._closed = False

    async def open(self, listening_socket: socket.socket) -> None:
        self._http = web.Server(self._handle_request, handler_cancellation=True, auto_decompress=False, access_log=None)
        loop = asyncio.get_running_loop()
        start = loop.create_unix_server if listening_socket.family == socket.AF_UNIX else loop.create_server
        self._server = await start(lambda: _ProtocolSniffer(self), sock=listening_socket)

    async def close(self) -> None:
        self._closed = True
        self._server.close()
        for transport in self._transports:
            transport.abort()  # each completion under way sees a hang-up, and reads on for its usage
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(*self._completions, *self._tunnels, return_exceptions=True)
        self._phase.unrecovered.abort_if_any_remain()

    def track_connection(self, transport: asyncio.Transport) -> None:
        self._transports = {transport, *(other for other in self._transports if not other.is_closing())}
        if self._closed:
            transport.abort()

    def choose_protocol(self, first_bytes: bytes) -> asyncio.Protocol:
        if not b"CONNECT ".startswith(first_bytes[:8]):
            return self._http()

        def start_tunnel(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            _start_tracked_task(self._proxy.serve_connect_tunnel(reader, writer), self._tunnels)

        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), start_tunnel)

    async def _handle_request(self, http_request: web.BaseRequest) -> web.StreamResponse:
        phase = self._phase
        has_key = phase.upstream.has_placeholder_key(http_request)
        if not http_request.raw_path.startswith("/"):
            target = URL(http_request.raw_path, encoded=True)
            if not (has_key and is_loopback(target.host or "")):  # a client may send model requests by its proxy too
                return await self._proxy.forward_http_request(http_request, target)
        if http_request.headers.get("upgrade", "").lower() == "websocket":
            return make_error_response(426, "The gateway speaks only HTTP.")
        endpoint = match_allowed_endpoint(http_request.method, http_request.path)
        if not has_key:
            return make_error_response(401, "Send $FAIRTRIAL_API_KEY as the key.")
        if endpoint is None or phase.config.base_url is None:
            return make_error_response(404, "The gateway passes on only completions, token counts and model lists.")
        if http_request.headers.get("expect", "").lower() == "100-continue":
            await http_request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        data = bytearray()
        async for chunk in http_request.content.iter_any():
            data += chunk
            if len(data) > limits.REQUEST_BYTES:
                phase.status.request_too_long = True
                phase.status.last_refusal = f"The request is over {limits.format_megabytes(limits.REQUEST_BYTES)}."
                return make_error_response(413, phase.status.last_refusal)
        if self._closed:
            return make_error_response(503, "The phase is over.")
        encoding = http_request.headers.get("content-encoding", "")
        request = ModelRequest(endpoint, bytes(data), encoding, phase.config.model_aliases)
        if endpoint.api is None:
            return await self._forward_unmetered(http_request, request)
        if not phase.config.allows_web_tools:
            phase.status.removed_tools.update(request.remove_web_tools())
        completion = CompletionHandler(phase, endpoint.api, http_request, request)
        task = _start_tracked_task(completion.run(), self._completions)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            completion.handle_agent_hang_up(task)
            raise

    async def _forward_unmetered(self, http_request: web.BaseRequest, request: ModelRequest) -> web.Response:
        upstream = self._phase.upstream
        with suppress(FaultError, *NETWORK_ERRORS):
            async with await upstream.send(http_request, request, upstream.url_index) as response:
                data = await upstream.read_scrubbed_body(response)
                return web.Response(status=response.status, body=data, headers=upstream.scrub_headers(response))
        return make_error_response(502, "The provider did not answer.")


class _ProtocolSniffer(asyncio.Protocol):
    """Picks a connection's protocol from its first bytes, since aiohttp has no public way to serve CONNECT."""

    def __init__(self, listener: _PhaseListener) -> None:
        self._listener = listener

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._listener.track_connection(transport)

    def data_received(self, data: bytes) -> None:
        protocol = self._listener.choose_protocol(data)
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        protocol.data_received(data)


def _start_tracked_task(work: Coroutine[Any, Any, T], tasks: set[asyncio.Task[Any]]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
