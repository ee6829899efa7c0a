"""Parses the Anthropic Messages, OpenAI Chat and Responses, and Gemini APIs into one form of message.

The parsers accept any JSON, and never raise.
"""

import json
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from fairtrial.core.untrusted_json import JsonObject, as_dict, as_dicts, as_str
from fairtrial.core.usage import Api, Exchange

_MAX_DEPTH = 20
_ANTHROPIC_DELTA_KEYS = {"text": "text", "thinking": "thinking", "partial_json": "input"}

Source = Literal["system", "user", "agent"]


@dataclass
class ToolResult:
    """The output of a tool call, as it was sent back to the model."""

    call_id: str  # Gemini may leave it out
    text: str
    failed: bool = False
    name: str = ""


@dataclass
class ToolCall:
    """A model's call of a tool, with its arguments and, once known, its result."""

    id: str
    name: str
    arguments: JsonObject
    result: ToolResult | None = None  # None until a later request brings it


@dataclass
class Message:
    """One message of a conversation: its text, tool calls, tool results and reasoning."""

    source: Source
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    reasoning: str = ""
    id: str = ""  # of an answer that a later request may name in place of the history


@dataclass
class ParsedPrompt:
    """The messages and tools that one request sent to the model."""

    messages: list[Message]
    tools: dict[str, str]  # name -> description
    previous_answer_id: str = ""  # the answer that it continues, when the provider keeps the history


def parse_exchange(exchange: Exchange) -> tuple[ParsedPrompt, Message]:
    """Parse one request and its answer, in whichever API they were sent."""
    return parse_request(exchange.api, exchange.body), parse_answer(exchange)


def parse_answer(exchange: Exchange) -> Message:
    """Parse the answer to one request."""
    parse_events = {
        "anthropic": _parse_anthropic_answer,
        "responses": _parse_responses_answer,
        "chat": _parse_chat_answer,
        "gemini": _parse_gemini_answer,
    }[exchange.api]
    return parse_events(as_dicts(exchange.events))


def parse_request(api: Api, body: Any) -> ParsedPrompt:
    """Parse the body of one request."""
    parse_prompt = {
        "anthropic": _parse_anthropic_prompt,
        "responses": _parse_responses_prompt,
        "chat": _parse_chat_prompt,
        "gemini": _parse_gemini_prompt,
    }[api]
    prompt = parse_prompt(as_dict(body))
    prompt.messages = [message for message in prompt.messages if message.text or message.calls or message.results]
    return prompt


def _extract_text(content: Any) -> str:
    """Return `content` if it is a string, or else the text among its list of parts."""
    if not isinstance(content, list):
        return as_str(content)
    texts = (as_str(part) or as_str(as_dict(part).get("text")) for part in content)
    return "\n".join(filter(None, texts))


def _parse_arguments(value: Any) -> JsonObject:
    """Return a tool call's arguments as an object, even where the model sent free text or broken JSON."""
    found = value
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            found = json.loads(value or "{}")
    if not isinstance(found, dict):
        found = {} if value is None else {"input": value}
    return as_dict(_make_json_safe(found, _MAX_DEPTH))


def collect_strings(value: Any, depth: int = _MAX_DEPTH) -> list[str]:
    """Return every string value nested in parsed JSON, down to `depth` levels."""
    if depth and isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in collect_strings(item, depth - 1)]
    return [value] if isinstance(value, str) else []


def _role_to_source(role: Any, system_roles: tuple[str, ...] = ("system", "developer")) -> Source:
    if role == "assistant":
        return "agent"
    return "system" if role in system_roles else "user"


def _make_json_safe(value: Any, depth: int) -> Any:
    if isinstance(value, dict):
        return {as_str(key): _make_json_safe(item, depth - 1) for key, item in value.items()} if depth else "…"
    if isinstance(value, list):
        return [_make_json_safe(item, depth - 1) for item in value] if depth else "…"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return as_str(value) if isinstance(value, str) else value


def _parse_anthropic_prompt(body: JsonObject) -> ParsedPrompt:
    messages = [Message("system", _extract_text(body.get("system")))]
    for item in as_dicts(body.get("messages")):
        messages.append(_parse_anthropic_message(item.get("role"), item.get("content")))
    tools = {as_str(tool.get("name")): as_str(tool.get("description")) for tool in as_dicts(body.get("tools"))}
    return ParsedPrompt(messages, tools)


def _parse_anthropic_answer(events: list[JsonObject]) -> Message:
    blocks: dict[str, JsonObject] = {}
    pieces: dict[tuple[str, str], list[str]] = defaultdict(list)
    for event in events:
        if "content" in event:
            return _parse_anthropic_message("assistant", event["content"])
        index = str(event.get("index"))
        if "content_block" in event:
            blocks[index] = dict(as_dict(event["content_block"]))
        for delta_key, key in _ANTHROPIC_DELTA_KEYS.items():
            if piece := as_str(as_dict(event.get("delta")).get(delta_key)):
                pieces[index, key].append(piece)
    for (index, key), parts in pieces.items():
        block = blocks.setdefault(index, {})
        block[key] = as_str(block.get(key)) + "".join(parts)
    return _parse_anthropic_message("assistant", list(blocks.values()))


def _parse_anthropic_message(role: Any, content: Any) -> Message:
    message = Message(_role_to_source(role, system_roles=("system",)), _extract_text(content))
    for block in as_dicts(content):
        kind, inner = as_str(block.get("type")), block.get("content")
        if kind.endswith("tool_use"):
            name = "__".join(filter(None, [as_str(block.get("server_name")), as_str(block.get("name"))]))
            message.calls.append(ToolCall(as_str(block.get("id")), name, _parse_arguments(block.get("input"))))
        elif kind.endswith("tool_result"):
            failed = block.get("is_error") is True or "error_code" in as_dict(inner)
            message.results.append(ToolResult(as_str(block.get("tool_use_id")), _extract_text(inner), failed))
        message.reasoning += as_str(block.get("thinking"))
    return message


def _parse_chat_prompt(body: JsonObject) -> ParsedPrompt:
    functions = map(_get_chat_function, as_dicts(body.get("tools")))
    tools = {as_str(function.get("name")): as_str(function.get("description")) for function in functions}
    return ParsedPrompt([_parse_chat_message(item) for item in as_dicts(body.get("messages"))], tools)


def _parse_chat_answer(events: list[JsonObject]) -> Message:
    text, reasoning = [], []
    calls: list[JsonObject] = []
    by_index: dict[str, JsonObject] = {}
    for choice in (choice for event in events for choice in as_dicts(event.get("choices")) if not choice.get("index")):
        if as_dict(choice.get("message")) and not choice.get("delta"):
            return _parse_chat_message(choice["message"] | {"role": "assistant"})
        delta = as_dict(choice.get("delta"))
        text.append(_extract_text(delta.get("content")))
        reasoning.append(_get_chat_reasoning(delta))
        for piece in as_dicts(delta.get("tool_calls")):
            index, call_id, function = str(piece.get("index")), as_str(piece.get("id")), _get_chat_function(piece)
            name = as_str(function.get("name"))
            # Some servers give every call the same index.
            if index not in by_index or (name and call_id not in ("", by_index[index]["id"])):
                by_index[index] = {"id": call_id, "name": "", "arguments": []}
                calls.append(by_index[index])
            by_index[index]["name"] = name or by_index[index]["name"]
            by_index[index]["arguments"].append(as_str(function.get("arguments", function.get("input"))))
    tool_calls = [ToolCall(call["id"], call["name"], _parse_arguments("".join(call["arguments"]))) for call in calls]
    return Message("agent", "".join(text), tool_calls, reasoning="".join(reasoning))


def _parse_chat_message(item: JsonObject) -> Message:
    role, text = item.get("role"), _extract_text(item.get("content"))
    if role == "tool":
        return Message("user", results=[ToolResult(as_str(item.get("tool_call_id")), text)])
    if role != "assistant":
        return Message(_role_to_source(role), text)
    calls = [_parse_chat_tool_call(call) for call in as_dicts(item.get("tool_calls"))]
    return Message("agent", text, calls, reasoning=_get_chat_reasoning(item))


def _parse_chat_tool_call(item: JsonObject) -> ToolCall:
    function = _get_chat_function(item)
    arguments = _parse_arguments(function.get("arguments", function.get("input")))
    return ToolCall(as_str(item.get("id")), as_str(function.get("name")), arguments)


def _get_chat_function(item: JsonObject) -> JsonObject:
    return as_dict(item.get("function") or item.get("custom"))


def _get_chat_reasoning(item: JsonObject) -> str:
    return as_str(item.get("reasoning_content")) or as_str(item.get("reasoning"))


def _parse_responses_prompt(body: JsonObject) -> ParsedPrompt:
    items = as_dicts(body.get("input"))
    messages = [Message("system", _extract_text(body.get("instructions"))), Message("user", as_str(body.get("input")))]
    for message in map(_parse_responses_item, items):
        # One answer comes back as several items.
        if message.source == messages[-1].source == "agent":
            _extend_message(messages[-1], message)
        else:
            messages.append(message)
    tools: dict[str, str] = {}
    for tool in (tool for holder in (body, *items) for tool in as_dicts(holder.get("tools"))):
        name = as_str(tool.get("name")) or as_str(tool.get("type"))
        members = as_dicts(tool.get("tools"))
        tools |= {_qualify_tool_name(name, member): as_str(member.get("description")) for member in members}
        tools[name] = as_str(tool.get("description"))
    return ParsedPrompt(messages, tools, as_str(body.get("previous_response_id")))


def _parse_responses_answer(events: list[JsonObject]) -> Message:
    last = next((as_dict(event["response"]) for event in reversed(events) if "response" in event), None)
    response = last or (events[-1] if events else {})
    # Some servers leave the closing event's list empty.
    done = [as_dict(event.get("item")) for event in events if event.get("type") == "response.output_item.done"]
    message = Message("agent", id=as_str(response.get("id")))
    for item in as_dicts(response.get("output")) or done:
        _extend_message(message, _parse_responses_item(item))
    return message


def _extend_message(message: Message, more: Message) -> None:
    message.text = "\n".join(filter(None, [message.text, more.text]))
    message.reasoning += more.reasoning
    message.calls += more.calls
    message.results += more.results


def _parse_responses_item(item: JsonObject) -> Message:
    kind, role = as_str(item.get("type")), item.get("role")
    call = as_str(item.get("call_id")) or as_str(item.get("id"))
    failed = item.get("status") == "failed" or bool(item.get("error"))
    result = ToolResult(call, _extract_text(item.get("output")), failed)
    if kind.endswith("_output"):
        return Message("user", results=[result])
    if kind.endswith("_call"):
        namespace = as_str(item.get("namespace") or item.get("server_label"))
        name = _qualify_tool_name(namespace, item) or kind.removesuffix("_call")
        arguments = _parse_arguments(item.get("arguments", item.get("input", item.get("action"))))
        # With no call_id, the provider ran the tool itself.
        return Message("agent", calls=[ToolCall(call, name, arguments)], results=[] if "call_id" in item else [result])
    if kind == "reasoning":
        return Message("agent", reasoning=_extract_text(item.get("summary")))
    return Message(_role_to_source(role), _extract_text(item.get("content")))


def _qualify_tool_name(namespace: str, tool: JsonObject) -> str:
    name = as_str(tool.get("name"))
    return name if namespace in ("", "functions") else f"{namespace.rstrip('_')}__{name}"


def _parse_gemini_prompt(body: JsonObject) -> ParsedPrompt:
    body = as_dict(body.get("request")) or body  # a Google login puts it in an envelope
    system = as_dict(body.get("systemInstruction") or body.get("system_instruction"))
    messages = [_parse_gemini_message("system", system.get("parts"))]
    for item in as_dicts(body.get("contents")):
        messages.append(_parse_gemini_message("agent" if item.get("role") == "model" else "user", item.get("parts")))
    tools = {
        as_str(function.get("name")): as_str(function.get("description"))
        for tool in as_dicts(body.get("tools"))
        for function in as_dicts(tool.get("functionDeclarations") or tool.get("function_declarations"))
    }
    return ParsedPrompt(messages, tools)


def _parse_gemini_answer(events: list[JsonObject]) -> Message:
    parts = [
        part
        for event in events
        for candidate in as_dicts((as_dict(event.get("response")) or event).get("candidates"))[:1]
        for part in as_dicts(as_dict(candidate.get("content")).get("parts"))
    ]
    return _parse_gemini_message("agent", parts)


def _parse_gemini_message(source: Source, parts: Any) -> Message:
    message, texts, thoughts = Message(source), [], []
    for part in as_dicts(parts):
        if part.get("thought"):
            thoughts.append(as_str(part.get("text")))
        else:
            texts.append(as_str(part.get("text")))
        if call := as_dict(part.get("functionCall")):
            arguments = _parse_arguments(call.get("args"))
            message.calls.append(ToolCall(as_str(call.get("id")), as_str(call.get("name")), arguments))
        if result := as_dict(part.get("functionResponse")):
            response = as_dict(result.get("response"))
            text, failed = "\n".join(collect_strings(response)), bool(response.get("error"))
            message.results.append(ToolResult(as_str(result.get("id")), text, failed, as_str(result.get("name"))))
    separator = "" if source == "agent" else "\n"  # an answer is streamed in pieces of one text
    message.text, message.reasoning = separator.join(filter(None, texts)), "".join(thoughts)
    return message
