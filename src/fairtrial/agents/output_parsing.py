"""Helpers for reading events and token counts from an agent's output. It is untrusted, so nothing here raises.

These counts are used only where the agent calls its provider without the gateway. Most agents give only totals, so the
cost can miss a long-context price or a one-hour cache write. Tokens are unknown for `aider`, for `opencode` once a
subagent runs, and for any `acp` program but claude-agent-acp. That one can miss a request made as a turn ends, and
Codex's count is untested with subagents.

A count is also unknown if it is all zeros, or has over 10,000 entries, 500,000 events or 4,000,000 values.
"""

import json
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from fairtrial.core.files import read_untrusted_file
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_list, as_str, has_too_many_values
from fairtrial.core.usage import RecordedRequest, Tokens

_MAX_FILE_BYTES = 256 << 20
_MAX_TOKENS = 10**12
_MAX_EVENTS = 500_000
MAX_REQUESTS = 10_000
_JSON_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t\r]*\{.*", re.MULTILINE)

ModelTotal = tuple[str, Tokens | None, int | None]  # a model, its tokens and its number of requests


def _parse_json(data: bytes) -> Any:
    try:
        return None if has_too_many_values(data) else json.loads(data)
    except (ValueError, RecursionError):
        return None


def parse_events(stdout: bytes) -> list[JsonObject]:
    """Parse the JSON lines of an agent's output. Return none if there are too many: a part could pass for the whole."""
    lines = [line[0] for line in islice(_JSON_LINE.finditer(stdout), _MAX_EVENTS + 1)]
    if len(lines) > _MAX_EVENTS or has_too_many_values(stdout):
        return []
    return [event for event in map(_parse_json, lines) if isinstance(event, dict)]


def find_last_event(events: Sequence[JsonObject], *types: str) -> JsonObject:
    """Return the last event whose `type` is one of `types`, or an empty one."""
    return next((event for event in reversed(events) if event.get("type") in types), {})


def has_lost_events(events: Sequence[Any], stdout: bytes) -> bool:
    """Return whether `stdout` has JSON lines that are not in `events`, as where output was cut at its limit."""
    return next(islice(_JSON_LINE.finditer(stdout), len(events), None), None) is not None


def read_json_file(path: Path) -> Any:
    """Parse a JSON file that an agent wrote. Return None if it is missing, too large or malformed."""
    return _parse_json(read_untrusted_file(path, _MAX_FILE_BYTES) or b"")


def value_at(value: Any, path: str) -> Any:
    """Return the value at a dotted path such as "usage.input" in parsed JSON, or None."""
    for key in path.split("."):
        value = as_dict(value).get(key)
    return value


def str_at(value: Any, path: str) -> str:
    """Return the string at a dotted path in parsed JSON, or ""."""
    return as_str(value_at(value, path))


def dict_at(value: Any, path: str) -> JsonObject:
    """Return the dict at a dotted path in parsed JSON, or an empty one."""
    return {as_str(key): item for key, item in as_dict(value_at(value, path)).items()}


def list_at(value: Any, path: str) -> list[Any]:
    """Return the list at a dotted path in parsed JSON, or an empty one."""
    return as_list(value_at(value, path))


def count_at(value: Any, path: str) -> int | None:
    """Return the integer at a dotted path in parsed JSON, or None unless it is a plausible count."""
    found = value_at(value, path)
    return found if type(found) is int and 0 <= found < _MAX_TOKENS else None


def split_cached_tokens(prompt: int | None, read: int | None, written: int | None, output: int | None) -> Tokens | None:
    """Return disjoint token counts from a `prompt` count that includes the cache, or None if they do not add up."""
    if prompt is None or read is None or written is None or output is None or read + written > prompt:
        return None
    return Tokens(prompt - read - written, read, written, output)


def split_into_requests(totals: Sequence[ModelTotal]) -> tuple[RecordedRequest, ...] | None:
    """Split each model's token total evenly over its requests. As one, a long run would get a long-context price."""
    if not 0 < len(totals) <= MAX_REQUESTS:
        return None
    # Zeros are a model that never answered. If there is nothing else, they are a server that does not count.
    used = [row for row in totals if row[1] != Tokens()] or [(totals[0][0], None, 1)]
    claimed = max(MAX_REQUESTS, sum(requests or 1 for _, _, requests in used))
    found: list[RecordedRequest] = []
    for model, total, requests in used:
        n = max(1, (requests or 1) * MAX_REQUESTS // claimed)
        parts = [Tokens(*((count + i) // n for count in total)) for i in range(n)] if total else [None]
        # Equal parts share one object, since there can be thousands.
        shared = {part: RecordedRequest(requested=model, tokens=part, source="agent") for part in set(parts)}
        found += [shared[part] for part in parts]
    return tuple(found)
