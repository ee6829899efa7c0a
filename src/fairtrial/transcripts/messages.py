"""The shape that every API is read into, and readers that accept any JSON."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from fairtrial.core.untrusted_json import as_dict, as_str

_MAX_DEPTH = 20


@dataclass
class ToolResult:
    call_id: str  # the call's ID, which Gemini may leave out
    text: str
    failed: bool = False
    name: str = ""


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]
    result: ToolResult | None = None  # None until a later request brings it


@dataclass
class Message:
    source: Literal["system", "user", "agent"]
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    reasoning: str = ""
    id: str = ""  # of an answer that a later request may name in place of the history


@dataclass
class ParsedPrompt:
    messages: list[Message]
    tools: dict[str, str]  # name -> description
    previous_answer_id: str = ""  # the answer that it continues, when the provider keeps the history


def extract_text(content: Any) -> str:
    """A string, or the text among a list of parts."""
    if not isinstance(content, list):
        return as_str(content)
    texts = (as_str(part) or as_str(as_dict(part).get("text")) for part in content)
    return "\n".join(filter(None, texts))


def parse_tool_arguments(value: Any) -> dict[str, Any]:
    """Always an object, though models also send free text and broken JSON."""
    found = value
    if isinstance(value, str):
        try:
            found = json.loads(value or "{}")
        except (ValueError, RecursionError):
            found = value
    if not isinstance(found, dict):
        found = {} if value is None else {"input": value}
    return as_dict(_make_json_safe(found, _MAX_DEPTH))


def collect_strings(value: Any, depth: int = _MAX_DEPTH) -> list[str]:
    if depth and isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in collect_strings(item, depth - 1)]
    return [value] if isinstance(value, str) else []


def _make_json_safe(value: Any, depth: int) -> Any:
    if isinstance(value, dict):
        return {as_str(key): _make_json_safe(item, depth - 1) for key, item in value.items()} if depth else "…"
    if isinstance(value, list):
        return [_make_json_safe(item, depth - 1) for item in value] if depth else "…"
    if isinstance(value, float) and value - value != 0:
        return str(value)
    return as_str(value) if isinstance(value, str) else value
