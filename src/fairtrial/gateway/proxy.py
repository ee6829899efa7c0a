"""The HTTP proxy through which an agent reaches its arm's allowed hosts, and the operator's proxy and TLS settings."""

import asyncio
import base64
import ipaddress
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cache
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from fairtrial.gateway.interface import GatewayConfig, GatewayStatus

CONNECT_TIMEOUT = 30.0
HOP_HEADERS = frozenset(
    ("host", "connection", "keep-alive", "transfer-encoding", "content-length", "te", "upgrade", "expect")
) | {"proxy-authorization", "proxy-connection"}
_MAX_REFUSED_HOSTS = 100


def get_proxy_and_tls_options(url: URL, environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the `proxy` and `ssl` arguments for an aiohttp request to `url`, from the operator's variables."""
    tls = _get_ssl_context(environ.get("SSL_CERT_FILE", "")) if url.scheme == "https" else True
    return {"proxy": choose_outbound_proxy(url, environ), "ssl": tls}


def choose_outbound_proxy(url: URL, environ: Mapping[str, str]) -> URL | None:
    """Return the operator's proxy for `url`, from HTTP_PROXY, HTTPS_PROXY and NO_PROXY, or None to go direct."""

    def setting(name: str) -> str:
        return environ.get(name) or environ.get(name.upper(), "")

    host, proxy = url.host or "", setting(f"{url.scheme}_proxy")
    exempt = setting("no_proxy").lower().replace(",", " ").split()
    if not proxy or is_loopback(host) or any(_matches_no_proxy_entry(entry, host, url.port) for entry in exempt):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address."""
    return host == "localhost" or _is_in_network(host, "127.0.0.0/8") or _is_in_network(host, "::1")


@cache  # connections are pooled by context
def _get_ssl_context(certificates: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if certificates:
        try:
            context.load_verify_locations(certificates)
        except OSError as error:
            raise OSError(f"SSL_CERT_FILE cannot be read: {error}") from error
    return context


def _matches_no_proxy_entry(entry: str, host: str, port: int | None) -> bool:
    domain = "." + entry.lstrip("*.")
    in_domain = f".{host}".endswith(domain) or f".{host}:{port}".endswith(domain)
    return entry == "*" or in_domain or _is_in_network(host, entry)


def _is_in_network(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


def is_host_allowed(host: str, port: int | None, hosts: tuple[str, ...]) -> bool:
    """Return whether a host and port match one of `hosts`, such as "host", "host:port" or "*.example.com"."""
    host = f"[{host}]" if ":" in host else host.lower().rstrip(".")
    return any(
        name.endswith(entry[1:]) if entry.startswith("*.") else name == entry
        for entry in map(str.lower, hosts)
        for name in (host, f"{host}:{port}")
    )


class AllowListProxy:
    """An HTTP proxy that reaches only the hosts that an arm allows. It never sees the real key."""

    def __init__(self, config: GatewayConfig, status: GatewayStatus, session: aiohttp.ClientSession) -> None:
        self._config, self._status, self._session = config, status, session

    async def serve_connect_tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer a CONNECT request: relay bytes to and from its host if that is allowed, and refuse it otherwise."""
        with closing(writer):
            try:
                target = URL("https://" + (await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
                if not self._check_host_allowed(target):
                    writer.write(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
                    return
                remote_reader, remote_writer = await asyncio.wait_for(self._open_connection(target), CONNECT_TIMEOUT)
            except (OSError, EOFError, ValueError, IndexError, asyncio.LimitOverrunError):
                writer.write(b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n")
                return
            with closing(remote_writer):
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                await asyncio.gather(_copy_stream(reader, remote_writer), _copy_stream(remote_reader, writer))

    async def forward_http_request(self, request: web.BaseRequest, target: URL) -> web.StreamResponse:
        """Forward a plain HTTP request if its host is allowed, and stream the response back."""
        if not self._check_host_allowed(target):
            return web.Response(status=403, text=f"{target.host} is not in this arm's `network`.\n")
        reply = web.StreamResponse()
        dropped = HOP_HEADERS - {"content-length"}
        try:
            async with self._session.request(
                request.method,
                target,
                headers=[(name, value) for name, value in request.headers.items() if name.lower() not in dropped],
                data=request.content if request.body_exists else None,
                skip_auto_headers=("accept-encoding", "content-type"),
                auto_decompress=False,
                allow_redirects=False,
                **get_proxy_and_tls_options(target, self._config.environ),
            ) as response:
                reply.set_status(response.status)
                reply.headers.extend((k, v) for k, v in response.headers.items() if k.lower() not in HOP_HEADERS)
                reply.content_length = response.content_length
                await reply.prepare(request)
                async for chunk in response.content.iter_any():
                    await reply.write(chunk)
        except (aiohttp.ClientError, OSError, ValueError):
            if not reply.prepared:
                return web.Response(status=502, text=f"{target.host} did not answer.\n")
            if request.transport:
                request.transport.close()
        return reply

    def _check_host_allowed(self, target: URL) -> bool:
        host, refused = target.host or "", self._status.refused_hosts
        listed = is_host_allowed(host, target.port, self._config.allowed_hosts)
        if not listed and host not in refused and len(refused) < _MAX_REFUSED_HOSTS:
            refused.append(host)
        return listed

    async def _open_connection(self, target: URL) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        proxy = choose_outbound_proxy(target, self._config.environ)
        if proxy is None:
            return await asyncio.open_connection(target.host, target.port)
        tls = _get_ssl_context(self._config.environ.get("SSL_CERT_FILE", "")) if proxy.scheme == "https" else None
        reader, writer = await asyncio.open_connection(proxy.host, proxy.port, ssl=tls)
        try:
            address = f"{target.host_subcomponent}:{target.port}"
            head = f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n"
            if proxy.user:
                login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
                head += f"Proxy-Authorization: Basic {login}\r\n"
            writer.write(f"{head}\r\n".encode())
            if (await reader.readuntil(b"\r\n\r\n")).split()[1] != b"200":
                raise ConnectionRefusedError
        except BaseException:
            writer.close()
            raise
        return reader, writer


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):  # either end may vanish, and TLS cannot half close
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
        return
    writer.close()
