"""What an agent asked, and the form in which it goes to the provider."""

import json
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

from fairtrial.core import limits
from fairtrial.core.untrusted_json__1_untrusted_json import JsonObject, as_dict, as_dicts, as_str
from fairtrial.gateway.decoding import load
from fairtrial.gateway.model_names import resolve_seat_alias
from fairtrial.gateway.request import ApiEndpoint
from fairtrial.gateway.request__2_web_tools import _strip_web_tools


class ModelRequest:
    def __init__(self, endpoint: ApiEndpoint, data: bytes, encoding: str, aliases: Mapping[str, str]) -> None:
        self.data, self.encoding = _decompress_body(data, encoding.lower())  # an encoding that we cannot read stays on
        self.body = {} if self.encoding else as_dict(load(self.data))
        self.model = endpoint.model or as_str(self.body.get("model"))
        self.alias = resolve_seat_alias(self.model, aliases)
        self.path = endpoint.path
        if endpoint.model:
            self.path = self.path.replace(f"/{self.model}:", f"/{quote(self.alias)}:")
        self.streamed = bool(self.body.get("stream")) or ":stream" in endpoint.path
        options = as_dict(self.body.get("stream_options"))
        self.adds_usage = endpoint.api == "chat" and self.streamed and not options.get("include_usage")
        # An unreadable request must not be excused as a side request.
        self.has_tools = not self.body or any(holder.get("tools") for holder in (self.body, *self._messages))

    def remove_web_tools(self) -> list[str]:
        """Take out the tools that would reach the web from the provider's side, and return their names."""
        self.body, removed = _strip_web_tools(self.body)
        if removed:
            self.data = json.dumps(self.body).encode()
        return removed

    def encode_for_provider(self) -> bytes:
        changes: JsonObject = {"model": self.alias} if self.alias != self.model and "model" in self.body else {}
        if self.adds_usage:
            changes["stream_options"] = as_dict(self.body.get("stream_options")) | {"include_usage": True}
        return json.dumps(self.body | changes).encode() if changes else self.data

    def is_retry_of(self, earlier: "ModelRequest") -> bool:
        """A retry may change settings, and may keep the part of the answer that came, with its tools' results."""
        known = len(earlier._message_hashes)
        return (
            (self.model, self.has_tools) == (earlier.model, earlier.has_tools)
            and self._message_hashes[:known] == earlier._message_hashes
            and not any(map(_is_new_prompt, self._messages[known:]))
        )

    @property
    def _messages(self) -> list[JsonObject]:
        return as_dicts(self.body.get("messages") or self.body.get("input") or self.body.get("contents"))

    @cached_property
    def _message_hashes(self) -> list[int]:
        return [hash(tuple(_iter_content_strings(item))) for item in self._messages] or [hash(self.data)]


def _iter_content_strings(value: Any) -> Iterator[str]:
    """Cache marks move between tries, and turn a plain string into a typed block."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _iter_content_strings(item)
    elif isinstance(value, dict):
        yield from _iter_content_strings(
            [value[name] for name in sorted(value) if name not in ("cache_control", "type")]
        )


def _is_new_prompt(item: JsonObject) -> bool:
    blocks = as_dicts(item.get("content") or item.get("parts"))
    results = any(block.get("type") == "tool_result" or "functionResponse" in block for block in blocks)
    return item.get("role") == "user" and not results


def _decompress_body(data: bytes, encoding: str) -> tuple[bytes, str]:
    if encoding not in ("gzip", "deflate"):
        return data, "" if encoding == "identity" else encoding
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        plain = inflater.decompress(data, limits.REQUEST_BYTES)
    except zlib.error:
        return data, encoding
    return (plain, "") if inflater.eof else (data, encoding)
