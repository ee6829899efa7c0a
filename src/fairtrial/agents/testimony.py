"""Reads what an agent says of its own run. It is untrusted, so nothing here raises."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.files import read_untrusted
from fairtrial.core.json_size import is_too_large
from fairtrial.core.untrusted_json import as_dict, as_list, as_str
from fairtrial.core.usage import Request, Tokens

_MOST_BYTES = 256 << 20
_MOST_TOKENS = 10**12
_MOST_EVENTS = 500_000
MOST_REQUESTS = 10_000
_EVENT = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t\r]*\{.*", re.MULTILINE)
_NO_QUOTA = re.compile(r"quota|credit balance|usage limit|billing", re.IGNORECASE)
_PER_MINUTE = re.compile(r"per.?minute|retry in [\d.]+m?s", re.IGNORECASE)
_BAD_KEY = re.compile(r"API key (not valid|expired)", re.IGNORECASE)  # Google sends these with status 400
_LITELLM_STATUS = {
    "AuthenticationError": 401,
    "PermissionDeniedError": 403,
    "RateLimitError": 429,
    "BadRequestError": 400,
    "ContextWindowExceededError": 400,
    "ContentPolicyViolationError": 400,
    "NotFoundError": 404,
    **dict.fromkeys(("APIError", "APIConnectionError", "BadGatewayError", "Timeout"), 500),
    **dict.fromkeys(("InternalServerError", "ServiceUnavailableError", "APIResponseValidationError"), 500),
}


def _parse(data: bytes) -> Any:
    try:
        return None if is_too_large(data) else json.loads(data)
    except (ValueError, RecursionError):
        return None


def events_in(stdout: bytes) -> list[dict[str, Any]]:
    """None at all from a flood, since a part of the account could pass for the whole."""
    lines = [line[0] for line in islice(_EVENT.finditer(stdout), _MOST_EVENTS + 1)]
    if len(lines) > _MOST_EVENTS or is_too_large(stdout):
        return []
    return [event for event in map(_parse, lines) if isinstance(event, dict)]


def lost_some(events: Sequence[Any], stdout: bytes) -> bool:
    """Whether an event was unreadable, as where output over its limit was cut."""
    return next(islice(_EVENT.finditer(stdout), len(events), None), None) is not None


def document_at(path: Path) -> Any:
    return _parse(read_untrusted(path, _MOST_BYTES) or b"")


def dig(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = as_dict(value).get(key)
    return value


def text_at(value: Any, path: str) -> str:
    return as_str(dig(value, path))


def table_at(value: Any, path: str) -> dict[str, Any]:
    return {as_str(key): item for key, item in as_dict(dig(value, path)).items()}


def list_at(value: Any, path: str) -> list[Any]:
    return as_list(dig(value, path))


def count_at(value: Any, path: str) -> int | None:
    found = dig(value, path)
    return found if type(found) is int and 0 <= found < _MOST_TOKENS else None


def disjoint(whole_input: int | None, read: int | None, written: int | None, output: int | None) -> Tokens | None:
    """From an input count that includes the cache. None if a part is missing or they do not add up."""
    if whole_input is None or read is None or written is None or output is None or read + written > whole_input:
        return None
    return Tokens(whole_input - read - written, read, written, output)


def shared_out(totals: Sequence[tuple[str, Tokens | None, int | None]]) -> tuple[Request, ...] | None:
    """Each (model, tokens, requests) in even parts: as one request, a long run would get a long-context price."""
    if not 0 < len(totals) <= MOST_REQUESTS:
        return None
    # Zeros are a model that never answered. If there is nothing else, they are a server that does not count.
    used = [row for row in totals if row[1] != Tokens()] or [(totals[0][0], None, 1)]
    claimed = max(MOST_REQUESTS, sum(requests or 1 for _, _, requests in used))
    found: list[Request] = []
    for model, total, requests in used:
        n = max(1, (requests or 1) * MOST_REQUESTS // claimed)
        parts = [Tokens(*((count + i) // n for count in total)) for i in range(n)] if total else [None]
        made = {part: Request(requested=model, tokens=part, source="agent") for part in set(parts)}
        found += map(made.__getitem__, parts)
    return tuple(found)


def provider_fault(status: int | None, message: str) -> Fault | None:
    """The fault behind a provider's error. None for a request that was refused for its content."""
    if status == 401 or _BAD_KEY.search(message):
        kind = FaultKind.REVOKED_KEY
    elif status == 402 or (_NO_QUOTA.search(message) and not _PER_MINUTE.search(message)):
        kind = FaultKind.NO_QUOTA
    elif status == 403:
        kind = FaultKind.REVOKED_KEY
    elif status == 429:
        kind = FaultKind.RATE_LIMIT
    elif status in (400, 413, 422):
        return None
    elif status and status >= 400:
        kind = FaultKind.NO_ANSWER if status == 404 else FaultKind.OVERLOAD
    else:
        kind = FaultKind.BROKEN_STREAM
    return Fault(kind=kind, detail=" ".join(message.split())[:300])


def litellm_fault(exception: str, message: str) -> Fault | None:
    return provider_fault(_LITELLM_STATUS[exception], message) if exception in _LITELLM_STATUS else None
