"""A minimal agent loop in each API, whose exchanges with the scripted server go to a Transcript."""

import http.client
import json

from fairtrial.core.usage import Exchange, RecordedRequest, Tokens

APIS = ("anthropic", "responses", "chat", "gemini")
_PATHS = {"anthropic": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}


def exchange(api, body, events, ok=True):
    request = RecordedRequest(requested="m", ok=ok, tokens=Tokens(100, 40, 10, 20))
    return Exchange(request, api, "2026-01-01T00:00:00+00:00", body, events)


def _body(api, history, tools):
    match api:
        case "anthropic":
            return {"system": "Be good.", "messages": history, "tools": [{"name": name} for name in tools]}
        case "responses":
            return {"instructions": "Be good.", "input": history, "tools": [{"name": name} for name in tools]}
        case "chat":
            messages = [{"role": "system", "content": "Be good."}, *history]
            return {"messages": messages, "tools": [{"function": {"name": name}} for name in tools]}
    return {
        "systemInstruction": {"parts": [{"text": "Be good."}]},
        "contents": history,
        "tools": [{"functionDeclarations": [{"name": name} for name in tools]}] if tools else [],
    }


def _round(api, call, output):
    match api:
        case "anthropic":
            return [
                {"role": "assistant", "content": [{"type": "tool_use", "id": call.id, "name": call.name, "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": output}]},
            ]
        case "responses":
            return [
                {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": "{}"},
                {"type": "function_call_output", "call_id": call.id, "output": output},
            ]
        case "chat":
            return [
                {"role": "assistant", "tool_calls": [{"id": call.id, "function": {"name": call.name}}]},
                {"role": "tool", "tool_call_id": call.id, "content": output},
            ]
    result = {"id": "made-up", "name": call.name, "response": {"output": output}}
    return [
        {"role": "model", "parts": [{"functionCall": {"name": call.name, "args": call.arguments}}]},
        {"role": "user", "parts": [{"functionResponse": result}]},
    ]


def talk(server, transcript, api, prompt, *, stream=False, tools=("bash",)):
    """Yields after each request, so that conversations can be interleaved."""
    history = [{"role": "user", **({"parts": [{"text": prompt}]} if api == "gemini" else {"content": prompt})}]
    while True:
        body = _body(api, history, tools) | {"model": "m", "stream": stream}
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        connection.request("POST", _PATHS.get(api, "/v1beta/models/m:generateContent"), json.dumps(body))
        text = connection.getresponse().read().decode()
        connection.close()
        lines = [line[6:] for line in text.splitlines() if line.startswith("data: {")] if stream else [text]
        transcript.add_exchange(exchange(api, json.loads(json.dumps(body)), [json.loads(line) for line in lines]))
        calls = max(transcript.conversations, key=lambda each: each.latest_request).turns[-1].message.calls
        yield
        if not calls:
            return
        history += _round(api, calls[0], f"output {len(history)} of {prompt}")
