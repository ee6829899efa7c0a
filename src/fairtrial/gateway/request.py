"""Parses an agent's request to its model: which endpoints are allowed, and how it is rewritten for the provider.

Any other path gets 404, and a websocket gets 426, so that the agent falls back to HTTP. The request's path is added to
the seat's `base_url`, and the gateway finds out whether the provider wants a version such as /v1 between them. An Azure
deployment's address may end in `?api-version=...`.
"""

import json
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from fairtrial.core import limits
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_dicts, as_list, as_str
from fairtrial.core.usage import Api
from fairtrial.gateway.decoding import parse_json
from fairtrial.gateway.model_names import resolve_seat_alias

_API_VERSION = r"/v\d+(?:alpha|beta)?\d*"
_MODEL_NAME_PATTERN = r"\w[\w.@:-]*"
_COMPLETION_PATHS: dict[Api, str] = {
    "anthropic": "/messages",
    "responses": "/responses(?:/compact)?",
    "chat": "(?:/chat)?/completions",
    "gemini": rf"/models/(?P<model>{_MODEL_NAME_PATTERN}):(?:generateContent|streamGenerateContent)",
}
_UNMETERED_PATHS = {
    "POST": rf"/messages/count_tokens|/responses/input_tokens|/models/(?P<model>{_MODEL_NAME_PATTERN}):countTokens",
    "GET": rf"/models(?:/{_MODEL_NAME_PATTERN})*",
}
# Bases that usually take no further version: those that hold one, Azure's deployments, ChatGPT's and Copilot's.
_COMPLETE_BASE_URL = re.compile(rf"{_API_VERSION}/|/openai/deployments/|/backend-api/codex/|\.githubcopilot\.com/")
# By `type`, at Anthropic, OpenAI, xAI, Groq and OpenRouter. An agent's own tools have the type "function" or none.
_WEB_TOOL_TYPES = re.compile(r"(openrouter:)?(web_search|web_fetch|x_search|browser_search|mcp$|mcp_toolset)")
_GEMINI_WEB_TOOL_KEYS = re.compile(r"google_?search(_?retrieval)?|url_?context|enterprise_?web_?search", re.IGNORECASE)
_WEB_ACCESS_REQUEST_KEYS = ("web_search_options", "search_parameters", "enable_search", "mcp_servers")


@dataclass(frozen=True)
class ApiEndpoint:
    """A path of a model's API on which the real key may be used."""

    path: str
    api: Api | None  # None: no completion, so nothing to meter
    model: str = ""  # Gemini names it in the path


def match_allowed_endpoint(method: str, path: str) -> ApiEndpoint | None:
    """Return the completion, token count or model list endpoint that a request is for, or None for any other."""
    patterns: list[tuple[Api | None, str]] = [(None, _UNMETERED_PATHS[method])] if method in _UNMETERED_PATHS else []
    if method == "POST":
        patterns += _COMPLETION_PATHS.items()
    for api, pattern in patterns:
        if match := re.fullmatch(f"(?:{_API_VERSION})?(?:{pattern})", path, re.ASCII):
            return ApiEndpoint(path, api, match.groupdict().get("model") or "")
    return None


def list_candidate_urls(base_url: str, path: str, query: str = "") -> list[str]:
    """Return the URLs that a request may mean at `base_url`, the likelier first."""
    # Agents put a version such as /v1 in the path. Some providers need it after their base and others refuse it, and
    # the base alone does not always show which.
    base = urlsplit(base_url)
    stem, bare = base.path.rstrip("/"), re.sub(f"^{_API_VERSION}(?=/)", "", path)
    if bare == path or re.search(f"{_API_VERSION}$", stem):
        paths = [bare]
    elif _COMPLETE_BASE_URL.search(f"{base.hostname}{stem}/") and not bare.startswith("/messages"):
        paths = [bare, path]
    else:
        paths = [path, bare]
    query = "&".join(filter(None, (base.query, query)))
    return [base._replace(path=stem + each, query=query).geturl() for each in paths]


class ModelRequest:
    """An agent's request to its model, parsed, with the changes that it needs before it goes to the provider."""

    def __init__(self, endpoint: ApiEndpoint, data: bytes, encoding: str, aliases: Mapping[str, str]) -> None:
        self.data, self.encoding = _decompress_body(data, encoding.lower())  # an encoding that we cannot read stays on
        self.body = {} if self.encoding else as_dict(parse_json(self.data))
        self.model = endpoint.model or as_str(self.body.get("model"))
        self.alias = resolve_seat_alias(self.model, aliases)
        self.path = endpoint.path
        if endpoint.model:
            self.path = self.path.replace(f"/{self.model}:", f"/{quote(self.alias)}:")
        self.streamed = bool(self.body.get("stream")) or ":stream" in endpoint.path
        options = as_dict(self.body.get("stream_options"))
        self.adds_usage = endpoint.api == "chat" and self.streamed and not options.get("include_usage")
        # An unreadable request must not be excused as an auxiliary one.
        self.has_tools = not self.body or any(holder.get("tools") for holder in (self.body, *self._messages))

    def remove_web_tools(self) -> list[str]:
        """Remove the tools that reach the web from the provider's side, beyond any sandbox. Return their names."""
        body, removed = dict(self.body), []
        for key in _WEB_ACCESS_REQUEST_KEYS:
            if body.pop(key, None) not in (None, False, []):
                removed.append(key)
        for key in ("tools", "plugins"):
            items = as_list(body.get(key))
            names = [_get_web_tool_name(as_dict(item)) for item in items]
            if any(names):
                removed += filter(None, names)
                body[key] = [item for item, name in zip(items, names, strict=True) if not name]
                if not body[key]:  # providers refuse an empty list, and a choice from it
                    del body[key]
                    body.pop("tool_choice", None)
        if removed:
            self.body, self.data = body, json.dumps(body).encode()
        return removed

    def encode_for_provider(self) -> bytes:
        """Return the body to send, with the seat's alias for the model and, if needed, a request for usage."""
        changes: JsonObject = {"model": self.alias} if self.alias != self.model and "model" in self.body else {}
        if self.adds_usage:
            changes["stream_options"] = as_dict(self.body.get("stream_options")) | {"include_usage": True}
        return json.dumps(self.body | changes).encode() if changes else self.data

    def is_retry_of(self, earlier: "ModelRequest") -> bool:
        """Return whether this repeats `earlier`. A retry may change settings, and add a partial answer's results."""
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
    """Yield a message's strings, less cache marks and block types, which can change between tries."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _iter_content_strings(item)
    elif isinstance(value, dict):
        for name in sorted(value.keys() - {"cache_control", "type"}):
            yield from _iter_content_strings(value[name])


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


def _get_web_tool_name(tool: JsonObject) -> str:
    if _WEB_TOOL_TYPES.match(kind := as_str(tool.get("type"))):
        return kind[:60]
    if tool.get("id") == "web":  # OpenRouter's plugin
        return "web"
    return next((key for key in tool if _GEMINI_WEB_TOOL_KEYS.fullmatch(key)), "")
