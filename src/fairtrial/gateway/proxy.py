"""The way out: the company's proxy and certificates."""

import ipaddress
import ssl
from collections.abc import Mapping
from functools import cache
from typing import Any

from yarl import URL

CONNECT_TIMEOUT = 30.0
HOP_BY_HOP_HEADERS = frozenset(
    ("host", "connection", "keep-alive", "transfer-encoding", "content-length", "te", "upgrade", "expect")
) | {"proxy-authorization", "proxy-connection"}


def get_proxy_and_tls_options(url: URL, environ: Mapping[str, str]) -> dict[str, Any]:
    """As arguments of an aiohttp request."""
    return {
        "proxy": choose_outbound_proxy(url, environ),
        "ssl": _get_ssl_context(environ) if url.scheme == "https" else True,
    }


def choose_outbound_proxy(url: URL, environ: Mapping[str, str]) -> URL | None:
    def setting(name: str) -> str:
        return environ.get(name) or environ.get(name.upper(), "")

    host, proxy = url.host or "", setting(f"{url.scheme}_proxy")
    exempt = setting("no_proxy").lower().replace(",", " ").split()
    if not proxy or is_loopback(host) or any(_matches_no_proxy_entry(entry, host, url.port) for entry in exempt):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def is_loopback(host: str) -> bool:
    return host == "localhost" or _is_in_network(host, "127.0.0.0/8") or _is_in_network(host, "::1")


def _get_ssl_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    return _create_ssl_context(environ.get("SSL_CERT_FILE", ""))


@cache  # connections are pooled by context
def _create_ssl_context(certificates: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if certificates:
        try:
            context.load_verify_locations(certificates)
        except OSError as error:
            raise OSError(f"SSL_CERT_FILE cannot be read: {error}") from error
    return context


def _matches_no_proxy_entry(entry: str, host: str, port: int | None) -> bool:
    domain = "." + entry.lstrip("*.")
    return (
        entry == "*" or f".{host}".endswith(domain) or f".{host}:{port}".endswith(domain) or _is_in_network(host, entry)
    )


def _is_in_network(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
