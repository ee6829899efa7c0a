"""Sends a request to the seat's endpoint with the real key, and keeps that key out of what comes back."""

import asyncio
import re
from urllib.parse import quote, unquote

import aiohttp
from aiohttp import web
from yarl import URL

from fairtrial.core import limits
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.secrets import Scrubber
from fairtrial.gateway.interface import GatewayConfig, GatewayStatus
from fairtrial.gateway.proxy import CONNECT_TIMEOUT, HOP_BY_HOP_HEADERS, get_proxy_and_tls_options
from fairtrial.gateway.request import list_candidate_urls
from fairtrial.gateway.request__1_question import ModelRequest

STREAM_READ_TIMEOUT = 280.0  # under five minutes, so that the gateway notices before an agent's own limit does
UNSTREAMED_READ_TIMEOUT = 1800.0  # a plain answer is silent until it is complete
NETWORK_ERRORS = (aiohttp.ClientError, OSError, ValueError)

_KEY_HEADERS = {"authorization", "x-api-key", "x-goog-api-key", "api-key"}
_DROPPED_REQUEST_HEADERS = HOP_BY_HOP_HEADERS | {"accept-encoding", "content-encoding"}
_DROPPED_RESPONSE_HEADERS = HOP_BY_HOP_HEADERS | {"content-encoding", "set-cookie"}


class UpstreamClient:
    def __init__(self, route: GatewayConfig, tap: GatewayStatus, session: aiohttp.ClientSession) -> None:
        self._route, self._tap, self._session = route, tap, session
        self.url_index = 0  # which of a request's candidate URLs last answered
        self.scrub = Scrubber()
        # A seat's header may be a secret or an ordinary word, so it is taken out of errors but not out of answers.
        self.scrub_error = Scrubber()
        for name, value in route.headers.items():
            self.scrub_error.add("header", value.removeprefix("Bearer "), even_a_word=True)
            if name.lower() in _KEY_HEADERS:
                self.scrub.add("key", value.removeprefix("Bearer "))

    def has_placeholder_key(self, request: web.BaseRequest) -> bool:
        carriers = (*request.headers.values(), request.query.get("key", ""))
        return any(self._route.placeholder in value for value in carriers)

    def has_second_url(self, question: ModelRequest) -> bool:
        return len(list_candidate_urls(self._route.base_url or "", question.path)) > 1

    async def send(
        self, request: web.BaseRequest, question: ModelRequest, url_choice: int, fresh: bool = False
    ) -> aiohttp.ClientResponse:
        route = self._route
        with self._tap.count_as_wait_if_slow():
            key = await self._fetch_key(fresh)
        headers = {"content-encoding": question.encoding} if question.encoding else {}
        for name, value in ((name.lower(), value) for name, value in request.headers.items()):
            if route.placeholder in value:
                headers |= {name: value.replace(route.placeholder, key)} if key else {}
            elif name not in _DROPPED_REQUEST_HEADERS and name not in _KEY_HEADERS:
                headers[name] = value
        headers |= {name.lower(): value for name, value in route.headers.items()}
        query = request.rel_url.raw_query_string.split("&")
        kept = [pair for pair in query if pair and not pair.startswith("key=")]
        if key and any(unquote(pair) == f"key={route.placeholder}" for pair in query):
            kept.append(f"key={quote(key, safe='')}")
        urls = list_candidate_urls(route.base_url or "", question.path, "&".join(kept))
        url = URL(urls[url_choice % len(urls)])
        silence = STREAM_READ_TIMEOUT if question.streamed else UNSTREAMED_READ_TIMEOUT
        return await self._session.request(
            request.method,
            url,
            headers=headers,
            data=question.encode_for_provider() or None,
            allow_redirects=False,  # the key goes to one host only
            timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT, sock_read=silence),
            **get_proxy_and_tls_options(url, route.environ),
        )

    async def read_scrubbed_body(self, response: aiohttp.ClientResponse) -> bytes:
        data = bytearray()
        async for chunk in response.content.iter_any():
            data += chunk
            if len(data) > limits.REQUEST_BYTES:
                raise ValueError(f"the answer is over {limits.format_megabytes(limits.REQUEST_BYTES)}")
        return (self.scrub if response.status == 200 else self.scrub_error)(bytes(data))

    def filter_response_headers(self, response: aiohttp.ClientResponse) -> list[tuple[str, str]]:
        return [
            (k, self.scrub.scrub_text(v))
            for k, v in response.headers.items()
            if k.lower() not in _DROPPED_RESPONSE_HEADERS
        ]

    def describe_error(self, error: BaseException) -> str:
        said = re.sub(r"//[^/\s]*@", "//", str(error))  # a proxy's password
        return self.scrub_error.scrub_text(f"{type(error).__name__}: {said}")[:500]

    async def _fetch_key(self, fresh: bool) -> str | None:
        try:
            key = await asyncio.to_thread(self._route.get_key, fresh)
        except FaultError:
            raise
        except Exception as error:
            raise FaultError(FaultKind.REVOKED_KEY, f"no key could be fetched: {self.describe_error(error)}") from error
        if key:
            self.scrub.add("key", key)
            self.scrub_error.add("key", key, even_a_word=True)
        return key
