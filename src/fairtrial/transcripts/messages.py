"""The shape that every API is read into, and readers that accept any JSON."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from fairtrial.core.untrusted_json import as_dict, as_str

_DEEPEST = 20


@dataclass
class Result:
    call: str  # the call's ID, which Gemini may leave out
    text: str
    failed: bool = False
    name: str = ""


@dataclass
class Call:
    id: str
    name: str
    arguments: dict[str, Any]
    result: Result | None = None  # None until a later request brings it


@dataclass
class Message:
    source: Literal["system", "user", "agent"]
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    reasoning: str = ""
    id: str = ""  # of an answer that a later request may name in place of the history


@dataclass
class Prompt:
    messages: list[Message]
    tools: dict[str, str]  # name -> description
    follows: str = ""  # the answer that it continues, when the provider keeps the history


def text_of(content: Any) -> str:
    """A string, or the text among a list of parts."""
    if not isinstance(content, list):
        return as_str(content)
    texts = (as_str(part) or as_str(as_dict(part).get("text")) for part in content)
    return "\n".join(filter(None, texts))


def arguments_of(value: Any) -> dict[str, Any]:
    """Always an object, though models also send free text and broken JSON."""
    found = value
    if isinstance(value, str):
        try:
            found = json.loads(value or "{}")
        except (ValueError, RecursionError):
            found = value
    if not isinstance(found, dict):
        found = {} if value is None else {"input": value}
    return as_dict(_portable(found, _DEEPEST))


def strings_in(value: Any, depth: int = _DEEPEST) -> list[str]:
    if depth and isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in strings_in(item, depth - 1)]
    return [value] if isinstance(value, str) else []


def _portable(value: Any, depth: int) -> Any:
    if isinstance(value, dict):
        return {as_str(key): _portable(item, depth - 1) for key, item in value.items()} if depth else "…"
    if isinstance(value, list):
        return [_portable(item, depth - 1) for item in value] if depth else "…"
    if isinstance(value, float) and value - value != 0:
        return str(value)
    return as_str(value) if isinstance(value, str) else value
