"""Reads the Gemini API, bare or in the envelope that a Google login uses."""

from typing import Any

from fairtrial.core.untrusted_json__1_untrusted_json import as_dict, as_dicts, as_str
from fairtrial.transcripts.messages import (
    Message,
    ParsedPrompt,
    ToolCall,
    ToolResult,
    collect_strings,
    parse_tool_arguments,
)


def parse_gemini_prompt(body: dict[str, Any]) -> ParsedPrompt:
    body = as_dict(body.get("request")) or body
    system = as_dict(body.get("systemInstruction") or body.get("system_instruction"))
    messages = [_add_gemini_parts(Message("system"), system.get("parts"), "\n")]
    for item in as_dicts(body.get("contents")):
        agent = item.get("role") == "model"
        messages.append(
            _add_gemini_parts(Message("agent" if agent else "user"), item.get("parts"), "" if agent else "\n")
        )
    tools = {
        as_str(function.get("name")): as_str(function.get("description"))
        for tool in as_dicts(body.get("tools"))
        for function in as_dicts(tool.get("functionDeclarations") or tool.get("function_declarations"))
    }
    return ParsedPrompt(messages, tools)


def parse_gemini_answer(events: list[dict[str, Any]]) -> Message:
    parts = [
        part
        for event in events
        for candidate in as_dicts((as_dict(event.get("response")) or event).get("candidates"))[:1]
        for part in as_dicts(as_dict(candidate.get("content")).get("parts"))
    ]
    return _add_gemini_parts(Message("agent"), parts, "")


def _add_gemini_parts(message: Message, parts: Any, separator: str) -> Message:
    texts: list[str] = []
    thoughts: list[str] = []
    for part in as_dicts(parts):
        (thoughts if part.get("thought") else texts).append(as_str(part.get("text")))
        if call := as_dict(part.get("functionCall")):
            message.calls.append(
                ToolCall(as_str(call.get("id")), as_str(call.get("name")), parse_tool_arguments(call.get("args")))
            )
        if result := as_dict(part.get("functionResponse")):
            response = as_dict(result.get("response"))
            text, failed = "\n".join(collect_strings(response)), bool(response.get("error"))
            message.results.append(ToolResult(as_str(result.get("id")), text, failed, as_str(result.get("name"))))
    message.text, message.reasoning = separator.join(filter(None, texts)), "".join(thoughts)
    return message
