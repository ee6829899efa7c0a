"""Reads the Anthropic Messages API."""

from collections import defaultdict
from typing import Any

from fairtrial.core.untrusted_json__1_untrusted_json import as_dict, as_dicts, as_str
from fairtrial.transcripts.messages import (
    Message,
    ParsedPrompt,
    ToolCall,
    ToolResult,
    extract_text,
    parse_tool_arguments,
)

_ANTHROPIC_DELTA_KEYS = {"text": "text", "thinking": "thinking", "partial_json": "input"}


def parse_anthropic_prompt(body: dict[str, Any]) -> ParsedPrompt:
    messages = [Message("system", extract_text(body.get("system")))]
    messages += [
        _parse_anthropic_message(item.get("role"), item.get("content")) for item in as_dicts(body.get("messages"))
    ]
    tools = {as_str(tool.get("name")): as_str(tool.get("description")) for tool in as_dicts(body.get("tools"))}
    return ParsedPrompt(messages, tools)


def parse_anthropic_answer(events: list[dict[str, Any]]) -> Message:
    blocks: dict[str, dict[str, Any]] = {}
    pieces: dict[tuple[str, str], list[str]] = defaultdict(list)
    for event in events:
        if "content" in event:
            return _parse_anthropic_message("assistant", event["content"])
        index = str(event.get("index"))
        if "content_block" in event:
            blocks[index] = dict(as_dict(event["content_block"]))
        for wire, key in _ANTHROPIC_DELTA_KEYS.items():
            if piece := as_str(as_dict(event.get("delta")).get(wire)):
                pieces[index, key].append(piece)
    for (index, key), parts in pieces.items():
        block = blocks.setdefault(index, {})
        block[key] = as_str(block.get(key)) + "".join(parts)
    return _parse_anthropic_message("assistant", list(blocks.values()))


def _parse_anthropic_message(role: Any, content: Any) -> Message:
    message = Message(
        "agent" if role == "assistant" else "system" if role == "system" else "user", extract_text(content)
    )
    for block in as_dicts(content):
        kind, inner = as_str(block.get("type")), block.get("content")
        if kind.endswith("tool_use"):
            name = "__".join(filter(None, [as_str(block.get("server_name")), as_str(block.get("name"))]))
            message.calls.append(ToolCall(as_str(block.get("id")), name, parse_tool_arguments(block.get("input"))))
        elif kind.endswith("tool_result"):
            failed = block.get("is_error") is True or "error_code" in as_dict(inner)
            message.results.append(ToolResult(as_str(block.get("tool_use_id")), extract_text(inner), failed))
        message.reasoning += as_str(block.get("thinking"))
    return message
