"""Reads the OpenAI Responses API."""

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


def parse_responses_prompt(body: dict[str, Any]) -> ParsedPrompt:
    items = as_dicts(body.get("input"))
    messages = [Message("system", extract_text(body.get("instructions"))), Message("user", as_str(body.get("input")))]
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


def parse_responses_answer(events: list[dict[str, Any]]) -> Message:
    last = next((as_dict(event["response"]) for event in reversed(events) if "response" in event), None)
    whole = last or (events[-1] if events else {})
    # Some servers leave the closing event's list empty.
    done = [as_dict(event.get("item")) for event in events if event.get("type") == "response.output_item.done"]
    message = Message("agent", id=as_str(whole.get("id")))
    for item in as_dicts(whole.get("output")) or done:
        _extend_message(message, _parse_responses_item(item))
    return message


def _extend_message(message: Message, more: Message) -> None:
    message.text = "\n".join(filter(None, [message.text, more.text]))
    message.reasoning += more.reasoning
    message.calls += more.calls
    message.results += more.results


def _parse_responses_item(item: dict[str, Any]) -> Message:
    kind, role = as_str(item.get("type")), item.get("role")
    call = as_str(item.get("call_id")) or as_str(item.get("id"))
    failed = item.get("status") == "failed" or bool(item.get("error"))
    result = ToolResult(call, extract_text(item.get("output")), failed)
    if kind.endswith("_output"):
        return Message("user", results=[result])
    if kind.endswith("_call"):
        name = _qualify_tool_name(as_str(item.get("namespace") or item.get("server_label")), item) or kind.removesuffix(
            "_call"
        )
        arguments = parse_tool_arguments(item.get("arguments", item.get("input", item.get("action"))))
        # With no call_id, the provider ran the tool itself.
        return Message("agent", calls=[ToolCall(call, name, arguments)], results=[] if "call_id" in item else [result])
    if kind == "reasoning":
        return Message("agent", reasoning=extract_text(item.get("summary")))
    text = extract_text(item.get("content"))
    return Message("agent" if role == "assistant" else "system" if role in ("system", "developer") else "user", text)


def _qualify_tool_name(namespace: str, tool: dict[str, Any]) -> str:
    name = as_str(tool.get("name"))
    return name if namespace in ("", "functions") else f"{namespace.rstrip('_')}__{name}"
