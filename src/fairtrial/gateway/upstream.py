"""Sends requests to the provider with the real key, keeps that key out of what comes back, and classifies errors.

Sources of the errors' shapes:
- Anthropic's statuses and types: https://docs.claude.com/en/api/errors
- a 400 with "credit balance is too low": https://github.com/anthropics/claude-code/issues/4684
- the anthropic-ratelimit-unified headers: third-party clients' source code, since no provider's page was found
- ChatGPT's usage_limit_reached and resets_in_seconds: https://github.com/router-for-me/CLIProxyAPI/issues/1666
- Gemini's quotaId and retryDelay: https://github.com/diegosouzapw/OmniRoute/issues/9504
- bad keys, unknown models and long prompts at ten providers: the recorded traffic that docs/gateway.md credits
The other phrases here were not checked against a source.
"""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import quote, unquote

import aiohttp
from aiohttp import web
from yarl import URL

from fairtrial.core import limits
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.core.secrets import Scrubber
from fairtrial.core.untrusted_json import as_dict, as_dicts, as_str
from fairtrial.gateway.decoding import parse_json
from fairtrial.gateway.interface import GatewayConfig, GatewayStatus
from fairtrial.gateway.proxy import CONNECT_TIMEOUT, HOP_HEADERS, get_proxy_and_tls_options
from fairtrial.gateway.request import ModelRequest, list_candidate_urls

STREAM_TIMEOUT = 280.0  # under five minutes, so that the gateway notices before an agent's own limit does
UNSTREAMED_TIMEOUT = 1800.0  # an unstreamed answer is silent until it is complete
NETWORK_ERRORS = (aiohttp.ClientError, OSError, ValueError)

_KEY_HEADERS = {"authorization", "x-api-key", "x-goog-api-key", "api-key"}
_NOT_SENT_HEADERS = HOP_HEADERS | {"accept-encoding", "content-encoding"}
_NOT_RETURNED_HEADERS = HOP_HEADERS | {"content-encoding", "set-cookie"}

# These are searched for in the lower-cased body of an error.
_PROMPT_TOO_LONG_PATTERN = re.compile(
    r"context.(length|window|size|limit)|prompt is too long|input is too long|request_too_large"
    r"|exceeds the maximum number of tokens|string_above_max_length|too_many_prompt_tokens"
)
_NO_QUOTA_PATTERN = re.compile(
    r"insufficient.(quota|credit|balance|funds)|credit balance|usage.limit|usage_not_included|billing_(error|hard|not)"
    r"|spend(ing)?.limit|budget.(has been )?exceeded|per.?day|out of extra usage"
    r"|credits are depleted|key limit exceeded"
)
_BAD_KEY_PATTERN = re.compile(
    r"authentication_error|unauthenticated|(invalid|incorrect).api.key|api.key.(invalid|not valid|expired)"
    r"|organization has been disabled|only authorized for use with|location is not supported"
)
_UNKNOWN_MODEL_PATTERN = re.compile(
    r"model.?not.?found|deploymentnotfound|(unknown|invalid|unsupported|not a valid) model|\"model: "
    r"|\bmodels?\b.{0,120}(not found|does not exist)|model is not supported"
)
_REFUSAL_PATTERN = re.compile(r"invalid_(request|prompt|argument)|content.(filter|policy)|moderation|flagged|_policy")
_RATE_LIMIT_PATTERN = re.compile(r"rate.limit|tokens per (minute|day)")
_SECONDS_PATTERN = r"(\d{1,12}(?:\.\d+)?)"


class UpstreamClient:
    """The HTTP client for one phase's provider. It swaps in the real key, and scrubs secrets from responses."""

    def __init__(self, config: GatewayConfig, status: GatewayStatus, session: aiohttp.ClientSession) -> None:
        self._config, self._status, self._session = config, status, session
        self.url_index = 0  # which of a request's candidate URLs last answered
        self.scrub = Scrubber()
        # A seat's header may be a secret or an ordinary word, so it is taken out of errors but not out of answers.
        self.scrub_error = Scrubber()
        for name, value in config.headers.items():
            self.scrub_error.add("header", value.removeprefix("Bearer "), even_a_word=True)
            if name.lower() in _KEY_HEADERS:
                self.scrub.add("key", value.removeprefix("Bearer "))

    def has_placeholder_key(self, http_request: web.BaseRequest) -> bool:
        """Return whether an agent's request carries this phase's placeholder key, in a header or the query."""
        carriers = (*http_request.headers.values(), http_request.query.get("key", ""))
        return any(self._config.placeholder in value for value in carriers)

    def has_second_url(self, request: ModelRequest) -> bool:
        """Return whether the request has a second candidate URL at the provider."""
        return len(list_candidate_urls(self._config.base_url or "", request.path)) > 1

    async def send(
        self, http_request: web.BaseRequest, request: ModelRequest, url_index: int, fresh_key: bool = False
    ) -> aiohttp.ClientResponse:
        """Send a request to the provider with the real key. With `fresh_key`, fetch that key anew first."""
        config = self._config
        with self._status.count_as_wait_if_slow():
            key = await self._fetch_key(fresh_key)
        headers = {"content-encoding": request.encoding} if request.encoding else {}
        for name, value in ((name.lower(), value) for name, value in http_request.headers.items()):
            if config.placeholder in value:
                if key:
                    headers[name] = value.replace(config.placeholder, key)
            elif name not in _NOT_SENT_HEADERS and name not in _KEY_HEADERS:
                headers[name] = value
        headers |= {name.lower(): value for name, value in config.headers.items()}
        query = http_request.rel_url.raw_query_string.split("&")
        kept = [pair for pair in query if pair and not pair.startswith("key=")]
        if key and any(unquote(pair) == f"key={config.placeholder}" for pair in query):
            kept.append(f"key={quote(key, safe='')}")
        urls = list_candidate_urls(config.base_url or "", request.path, "&".join(kept))
        url = URL(urls[url_index % len(urls)])
        timeout = STREAM_TIMEOUT if request.streamed else UNSTREAMED_TIMEOUT
        return await self._session.request(
            http_request.method,
            url,
            headers=headers,
            data=request.encode_for_provider() or None,
            allow_redirects=False,  # the key goes to one host only
            timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT, sock_read=timeout),
            **get_proxy_and_tls_options(url, config.environ),
        )

    async def read_scrubbed_body(self, response: aiohttp.ClientResponse) -> bytes:
        """Read a whole response body with secrets removed. Raise ValueError if it is over the size limit."""
        data = bytearray()
        async for chunk in response.content.iter_any():
            data += chunk
            if len(data) > limits.REQUEST_BYTES:
                raise ValueError(f"the answer is over {limits.format_megabytes(limits.REQUEST_BYTES)}")
        scrub = self.scrub if response.status == 200 else self.scrub_error
        return scrub(bytes(data))

    def scrub_headers(self, response: aiohttp.ClientResponse) -> list[tuple[str, str]]:
        """Return the response headers that the agent may see, with the key removed."""
        kept = [(name, value) for name, value in response.headers.items() if name.lower() not in _NOT_RETURNED_HEADERS]
        return [(name, self.scrub.scrub_text(value)) for name, value in kept]

    def describe_error(self, error: BaseException) -> str:
        """Return a short description of an exception, with secrets removed."""
        detail = re.sub(r"//[^/\s]*@", "//", str(error))  # a proxy's password
        return self.scrub_error.scrub_text(f"{type(error).__name__}: {detail}")[:500]

    async def _fetch_key(self, fresh_key: bool) -> str | None:
        try:
            key = await asyncio.to_thread(self._config.get_key, fresh_key)
        except FaultError:
            raise
        except Exception as error:
            raise FaultError(FaultKind.REVOKED_KEY, f"no key could be fetched: {self.describe_error(error)}") from error
        if key:
            self.scrub.add("key", key)
            self.scrub_error.add("key", key, even_a_word=True)
        return key


@dataclass(frozen=True)
class UpstreamError:
    """A failed try at the provider, classified as a kind of fault or as a refusal of the request itself."""

    kind: FaultKind | None  # None: the provider works, and refuses this request
    message: str
    retry_after: float | None = None
    too_long: bool = False
    wrong_address: bool = False  # it may mean that no model's API is at the address

    def to_fault(self) -> Fault:
        """Convert the error to a fault of the phase. It must not be a refusal."""
        assert self.kind
        remedy = ". Fix the name in `model`" if self.kind is FaultKind.WRONG_MODEL else ""
        return Fault(kind=self.kind, detail=self.message + remedy, retry_after=self.retry_after)


def classify_error(status: int, headers: Mapping[str, str], body: bytes) -> UpstreamError:
    """Classify a provider's error response, and find how long it asks us to wait.

    The status is 200 for an error inside an answer. Scrub the body first: the message is cut from it.
    """
    parsed = parse_json(body)
    outer = as_dict(parsed) or next(iter(as_dicts(parsed)), {})
    error = as_dict(outer.get("error")) or outer
    raw = body[:20_000].decode(errors="replace")
    detail = as_str(error.get("message")) or as_str(outer.get("error")) or as_str(outer.get("detail")) or raw
    if status == 200 and isinstance(error.get("code"), int) and abs(error["code"]) < 10**9:
        status = error["code"]
    message = " ".join(detail.split())[:500]
    if status != 200:
        message = f"HTTP {status}: {message}"
    text = raw.lower()
    if status == 413 and _RATE_LIMIT_PATTERN.search(text):
        status = 429  # at Groq, too large for the account's allowance and not for the model
    if status == 413 or (status != 429 and _PROMPT_TOO_LONG_PATTERN.search(text)):
        return UpstreamError(None, message, too_long=True)
    kind = _choose_fault_kind(status, headers, text)
    if kind is None and (status in (404, 405) or 300 <= status < 400):
        # An API explains itself in JSON. Anything else comes from a web server in front of it, or in its place.
        return UpstreamError(None if outer and status >= 400 else FaultKind.OVERLOAD, message, wrong_address=True)
    wait = _parse_retry_after(headers, text)
    if kind is FaultKind.NO_QUOTA:
        # Google suggests seconds even when the day's quota is gone.
        wait = _parse_quota_reset(headers, text) or (None if "retrydelay" in text else wait)
    return UpstreamError(kind, message, wait)


def _choose_fault_kind(status: int, headers: Mapping[str, str], text: str) -> FaultKind | None:
    if status >= 500 or status in (407, 408, 409, 498, 499):
        return FaultKind.OVERLOAD
    if status == 401 or _BAD_KEY_PATTERN.search(text):
        return FaultKind.REVOKED_KEY
    # Google words a minute's limit as it does a quota, and a passing throttle may say what it is not.
    spent = "exceeded your current quota" in text and not re.search("per.?minute", text)
    rejected = status == 429 and headers.get("anthropic-ratelimit-unified-status") == "rejected"
    if status == 402 or spent or rejected or _NO_QUOTA_PATTERN.search(text.replace("not your usage limit", "")):
        return FaultKind.NO_QUOTA
    if status == 429 or (status == 200 and re.search("rate.limit|resource_exhausted", text)):
        return FaultKind.RATE_LIMIT
    if _UNKNOWN_MODEL_PATTERN.search(text):
        return FaultKind.WRONG_MODEL
    if status in (200, 403) and not _REFUSAL_PATTERN.search(text):
        return FaultKind.OVERLOAD if status == 200 else FaultKind.REVOKED_KEY
    return None


def _parse_retry_after(headers: Mapping[str, str], text: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(_SECONDS_PATTERN, headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    if match := re.search(rf'(?:"retrydelay":\s*"|try again in ){_SECONDS_PATTERN}(m?s)', text):
        return float(match[1]) / (1000 if match[2] == "ms" else 1)
    return None


def _parse_quota_reset(headers: Mapping[str, str], text: str) -> float | None:
    if match := re.search(rf'"resets_in_seconds":\s*{_SECONDS_PATTERN}', text):
        return float(match[1])
    match = re.search(rf'"resets_at":\s*{_SECONDS_PATTERN}', text)
    match = match or re.fullmatch(_SECONDS_PATTERN, headers.get("anthropic-ratelimit-unified-reset", ""))
    return max(0.0, float(match[1]) - time.time()) if match else None
