"""Parses JSON and server-sent events from a peer that may send anything.

Beyond the limits that docs/gateway.md lists, the gateway has these:
- The provider's own usage object is kept in the record, unless it has over 16 kB or 100 nested parts, or is not strict
  JSON. Its tokens still count.
- A Gemini stream without `alt=sse` is passed on only when it is complete.
"""

import codecs
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from fairtrial.core.untrusted_json import has_too_many_values

_MAX_DEPTH = 200  # as for from_json
_EVENT_SEPARATOR = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")


def parse_json(data: bytes) -> Any:
    """Parse untrusted JSON. Return None if it is malformed, too large or nested too deeply."""
    if has_too_many_values(data):
        return None
    with suppress(ValueError):  # faster on a long conversation, but strict about half a surrogate pair
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    try:
        value = json.loads(data.decode("utf-8-sig", "replace"), parse_constant=lambda name: None)
    except (ValueError, RecursionError):
        return None
    return None if _is_too_deep(value) else value


def _is_too_deep(value: Any) -> bool:
    """Return whether `value` nests too deeply. json's own limit leaves no stack for whatever walks it next."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        holders = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [item for holder in holders for item in holder]
    return bool(level)


class SseEvent(NamedTuple):
    """One server-sent event: its bytes as they came, and the content of its `data:` lines."""

    raw: bytes
    data: bytes  # empty in a comment or a keep-alive


class SseSplitter:
    """Splits a stream of bytes into server-sent events, each as soon as its last byte arrives."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def feed(self, chunk: bytes) -> list[SseEvent]:
        """Take the next chunk of the stream, and return the events that it completes."""
        searched = max(0, len(self.buffer) - 3)
        self.buffer += chunk
        events, start = [], 0
        for end in [match.end() for match in _EVENT_SEPARATOR.finditer(self.buffer, searched)]:
            events.append(_parse_sse_event(bytes(self.buffer[start:end])))
            start = end
        del self.buffer[:start]
        return events

    def finish(self) -> list[SseEvent]:
        """Return any event left at the end of the stream, since some servers leave out the last blank line."""
        rest, self.buffer = bytes(self.buffer), bytearray()
        return [_parse_sse_event(rest)] if rest else []


def _parse_sse_event(raw: bytes) -> SseEvent:
    lines = raw.removeprefix(codecs.BOM_UTF8).splitlines()
    return SseEvent(raw, b"\n".join(line[5:].strip() for line in lines if line.startswith(b"data:")))
