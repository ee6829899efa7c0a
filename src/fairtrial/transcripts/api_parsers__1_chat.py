"""Reads the OpenAI Chat Completions API."""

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


def parse_chat_prompt(body: dict[str, Any]) -> ParsedPrompt:
    functions = map(_get_chat_function, as_dicts(body.get("tools")))
    tools = {as_str(function.get("name")): as_str(function.get("description")) for function in functions}
    return ParsedPrompt([_parse_chat_message(item) for item in as_dicts(body.get("messages"))], tools)


def parse_chat_answer(events: list[dict[str, Any]]) -> Message:
    text, reasoning = [], []
    calls: list[dict[str, Any]] = []
    by_index: dict[str, dict[str, Any]] = {}
    for choice in (choice for event in events for choice in as_dicts(event.get("choices")) if not choice.get("index")):
        if as_dict(choice.get("message")) and not choice.get("delta"):
            return _parse_chat_message(choice["message"] | {"role": "assistant"})
        delta = as_dict(choice.get("delta"))
        text.append(extract_text(delta.get("content")))
        reasoning.append(_get_chat_reasoning(delta))
        for piece in as_dicts(delta.get("tool_calls")):
            index, given, function = str(piece.get("index")), as_str(piece.get("id")), _get_chat_function(piece)
            name = as_str(function.get("name"))
            # Some servers give every call the same index.
            if index not in by_index or (name and given not in ("", by_index[index]["id"])):
                by_index[index] = {"id": given, "name": "", "arguments": []}
                calls.append(by_index[index])
            by_index[index]["name"] = name or by_index[index]["name"]
            by_index[index]["arguments"].append(as_str(function.get("arguments", function.get("input"))))
    made = [ToolCall(call["id"], call["name"], parse_tool_arguments("".join(call["arguments"]))) for call in calls]
    return Message("agent", "".join(text), made, reasoning="".join(reasoning))


def _parse_chat_message(item: dict[str, Any]) -> Message:
    role, text = item.get("role"), extract_text(item.get("content"))
    if role == "tool":
        return Message("user", results=[ToolResult(as_str(item.get("tool_call_id")), text)])
    if role != "assistant":
        return Message("system" if role in ("system", "developer") else "user", text)
    return Message(
        "agent",
        text,
        list(map(_parse_chat_tool_call, as_dicts(item.get("tool_calls")))),
        reasoning=_get_chat_reasoning(item),
    )


def _parse_chat_tool_call(item: dict[str, Any]) -> ToolCall:
    function = _get_chat_function(item)
    arguments = parse_tool_arguments(function.get("arguments", function.get("input")))
    return ToolCall(as_str(item.get("id")), as_str(function.get("name")), arguments)


def _get_chat_function(item: dict[str, Any]) -> dict[str, Any]:
    return as_dict(item.get("function") or item.get("custom"))


def _get_chat_reasoning(item: dict[str, Any]) -> str:
    return as_str(item.get("reasoning_content")) or as_str(item.get("reasoning"))
