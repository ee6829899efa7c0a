"""Reads what an agent says of its own run. It is untrusted, so nothing here raises."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.untrusted_json import as_dict, as_list, as_str, has_too_many_values
from fairtrial.core.usage import RecordedRequest, Tokens

_MAX_FILE_BYTES = 256 << 20
_MAX_TOKENS = 10**12
_MAX_EVENTS = 500_000
MAX_REPORTED_REQUESTS = 10_000
_JSON_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t\r]*\{.*", re.MULTILINE)
_NO_QUOTA_PATTERN = re.compile(r"quota|credit balance|usage limit|billing", re.IGNORECASE)
_PER_MINUTE_LIMIT_PATTERN = re.compile(r"per.?minute|retry in [\d.]+m?s", re.IGNORECASE)
_BAD_KEY_PATTERN = re.compile(r"API key (not valid|expired)", re.IGNORECASE)  # Google sends these with status 400
_STATUS_BY_LITELLM_EXCEPTION = {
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
        return None if has_too_many_values(data) else json.loads(data)
    except (ValueError, RecursionError):
        return None


def parse_json_events(stdout: bytes) -> list[dict[str, Any]]:
    """None at all from a flood, since a part of the account could pass for the whole."""
    lines = [line[0] for line in islice(_JSON_LINE.finditer(stdout), _MAX_EVENTS + 1)]
    if len(lines) > _MAX_EVENTS or has_too_many_values(stdout):
        return []
    return [event for event in map(_parse, lines) if isinstance(event, dict)]


def has_unreadable_events(events: Sequence[Any], stdout: bytes) -> bool:
    """Whether an event was unreadable, as where output over its limit was cut."""
    return next(islice(_JSON_LINE.finditer(stdout), len(events), None), None) is not None


def read_json_file(path: Path) -> Any:
    return _parse(read_untrusted_file(path, _MAX_FILE_BYTES) or b"")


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
    return found if type(found) is int and 0 <= found < _MAX_TOKENS else None


def split_cached_tokens(
    whole_input: int | None, read: int | None, written: int | None, output: int | None
) -> Tokens | None:
    """From an input count that includes the cache. None if a part is missing or they do not add up."""
    if whole_input is None or read is None or written is None or output is None or read + written > whole_input:
        return None
    return Tokens(whole_input - read - written, read, written, output)


def split_totals_into_requests(
    totals: Sequence[tuple[str, Tokens | None, int | None]],
) -> tuple[RecordedRequest, ...] | None:
    """Each (model, tokens, requests) in even parts: as one request, a long run would get a long-context price."""
    if not 0 < len(totals) <= MAX_REPORTED_REQUESTS:
        return None
    # Zeros are a model that never answered. If there is nothing else, they are a server that does not count.
    used = [row for row in totals if row[1] != Tokens()] or [(totals[0][0], None, 1)]
    claimed = max(MAX_REPORTED_REQUESTS, sum(requests or 1 for _, _, requests in used))
    found: list[RecordedRequest] = []
    for model, total, requests in used:
        n = max(1, (requests or 1) * MAX_REPORTED_REQUESTS // claimed)
        parts = [Tokens(*((count + i) // n for count in total)) for i in range(n)] if total else [None]
        made = {part: RecordedRequest(requested=model, tokens=part, source="agent") for part in set(parts)}
        found += map(made.__getitem__, parts)
    return tuple(found)


def classify_provider_error(status: int | None, message: str) -> Fault | None:
    """The fault behind a provider's error. None for a request that was refused for its content."""
    if status == 401 or _BAD_KEY_PATTERN.search(message):
        kind = FaultKind.REVOKED_KEY
    elif status == 402 or (_NO_QUOTA_PATTERN.search(message) and not _PER_MINUTE_LIMIT_PATTERN.search(message)):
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


def classify_litellm_error(exception: str, message: str) -> Fault | None:
    return (
        classify_provider_error(_STATUS_BY_LITELLM_EXCEPTION[exception], message)
        if exception in _STATUS_BY_LITELLM_EXCEPTION
        else None
    )
