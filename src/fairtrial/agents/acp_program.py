"""An Agent Client Protocol client for one prompt. It runs in the sandbox, with only the standard library.

Arguments: a JSON file of settings, then the agent's command line. It prints the agent's messages, then an "end" line.
"""

import importlib
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_MAX_REPLIES = 3
# Permission modes that need no person, the most permissive first.
_MODES = ("bypassPermissions", "yolo", "full-access", "agent-full-access", "autopilot", "acceptEdits", "autoEdit")
# Web search runs at the provider, beyond the network policy. The opening message tells which MCP servers started.
_CLAUDE_SESSION_OPTIONS = {
    "options": {"disallowedTools": ["WebSearch"]},
    "emitRawSDKMessages": [{"type": "system", "subtype": "init"}],
}


class AcpError(Exception):
    """The agent answered with an error, stopped early or cannot do what the arm needs."""


class AcpClient:
    """Starts an agent's process, and exchanges JSON-RPC messages with it over stdin and stdout."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.message = ""  # what the agent has said since its last tool call
        self.mcp_failed: set[str] = set()
        self.tool_calls = 0
        self.last_error: Any = None  # the error that the agent answered with
        self._last_request_id = 0
        self._lines: queue.Queue[bytes] = queue.Queue()
        # Read all the time, or a long prompt and a talkative agent would block each other.
        threading.Thread(target=self._read_output_lines, daemon=True).start()
        threading.Thread(target=self._watch_for_exit, daemon=True).start()

    def _read_output_lines(self) -> None:
        assert self.process.stdout
        with open(os.dup(self.process.stdout.fileno()), "rb") as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")

    def _watch_for_exit(self) -> None:
        """Mark the end of the output once the agent has exited, since its child may hold the pipe open."""
        self.process.wait()
        time.sleep(2)
        self._lines.put(b"")

    def _send(self, **message: Any) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # the reader reports it
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self.process.stdin.flush()

    def send_request(self, method: str, **params: Any) -> Json:
        """Send a request and return its result, handling the agent's own messages meanwhile."""
        self._last_request_id += 1
        self._send(id=self._last_request_id, method=method, params=params)
        while line := self._lines.get():
            try:
                message = json.loads(line)
            except ValueError:
                message = None
            if not isinstance(message, dict):
                sys.stderr.buffer.write(line)
                continue
            print(json.dumps(message), flush=True)
            if "method" in message:
                self._handle_agent_message(message, message.get("params") or {})
            elif message.get("id") == self._last_request_id:
                if message.get("error"):
                    self.last_error = message["error"]
                    raise AcpError(f"{method}: {json.dumps(self.last_error)}")
                return message.get("result") or {}
        raise AcpError(f"The agent ended during {method}.")

    def _handle_agent_message(self, message: Json, params: Json) -> None:
        if message["method"] == "session/request_permission":
            # Once, since "always" can switch a mode or write settings into the tree.
            options = params.get("options", ())
            allowed = [each for kind in ("allow_once", "allow_always") for each in options if each.get("kind") == kind]
            outcome = {"outcome": "cancelled"}
            if allowed:
                outcome = {"outcome": "selected", "optionId": allowed[0]["optionId"]}
            self._send(id=message["id"], result={"outcome": outcome})
        elif "id" in message:
            self._send(id=message["id"], error={"code": -32601, "message": "Method not found"})
        elif message["method"] == "_claude/sdkMessage":
            servers = params.get("message", {}).get("mcp_servers", ())
            self.mcp_failed |= {each["name"] for each in servers if each.get("status") in ("failed", "needs-auth")}
        elif update := params.get("update"):
            if update.get("sessionUpdate") == "tool_call":
                self.tool_calls += 1
                self.message = ""
            elif update.get("sessionUpdate") == "agent_message_chunk":
                self.message += update.get("content", {}).get("text", "")

    def close(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(3)
        except subprocess.TimeoutExpired:
            self.process.kill()


def expand_variables(text: object) -> str:
    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", lambda match: os.environ.get(match[1]) or match[2] or "", str(text))


def convert_mcp_server(name: str, server: Json, capabilities: Json) -> Json:
    """Convert a server of an .mcp.json to the protocol's form, with its variables expanded."""

    def pairs(key: str) -> list[Json]:
        return [{"name": each, "value": expand_variables(value)} for each, value in server.get(key, {}).items()]

    if "command" in server:
        command, args = expand_variables(server["command"]), [expand_variables(word) for word in server.get("args", ())]
        return {"name": name, "command": shutil.which(command) or command, "args": args, "env": pairs("env")}
    kind = "sse" if server.get("type") == "sse" else "http"
    if not capabilities.get(kind):
        raise AcpError(f"The agent cannot use the MCP server {name}, which is of the type {kind}.")
    return {"type": kind, "name": name, "url": expand_variables(server["url"]), "headers": pairs("headers")}


def find_config_option(session: Json, category: str) -> Json | None:
    options = session.get("configOptions") or ()
    return next((each for each in options if category in (each.get("category"), each.get("id"))), None)


def set_mode_and_model(client: AcpClient, session: Json, model: str | None) -> None:
    session_id = {"sessionId": session["sessionId"]}
    modes = [mode["id"] for mode in (session.get("modes") or {}).get("availableModes", ())]
    setting = find_config_option(session, "mode")
    offered = modes or [each.get("value") for each in (setting or {}).get("options", ())]
    if mode := next((mode for mode in _MODES if mode in offered), None):
        if modes:
            client.send_request("session/set_mode", **session_id, modeId=mode)
        elif setting:
            client.send_request("session/set_config_option", **session_id, configId=setting["id"], value=mode)
    if not model:
        return
    if setting := find_config_option(session, "model"):
        if setting.get("currentValue") != model:
            client.send_request("session/set_config_option", **session_id, configId=setting["id"], value=model)
    elif session.get("models"):
        client.send_request("session/set_model", **session_id, modelId=model)
    else:
        print("This agent offers no choice of model: name the model in its args too.", file=sys.stderr)


def run_conversation(client: AcpClient, settings: Json, prompt: str, results: list[Json]) -> None:
    """Open a session, send the prompt, and answer questions with the arm's reply. Append each turn to `results`."""
    is_question = importlib.import_module("questions").is_question
    agent = client.send_request("initialize", protocolVersion=1, clientCapabilities={})
    capabilities = (agent.get("agentCapabilities") or {}).get("mcpCapabilities") or {}
    servers = [convert_mcp_server(name, server, capabilities) for name, server in settings["mcp"].items()]
    extra = {"_meta": {"claudeCode": _CLAUDE_SESSION_OPTIONS}} if settings["claude"] else {}
    session = client.send_request("session/new", cwd=os.getcwd(), mcpServers=servers, **extra)
    set_mode_and_model(client, session, settings["model"])
    for _ in range(1 + _MAX_REPLIES):
        client.message = ""
        content = [{"type": "text", "text": prompt}]
        results.append(client.send_request("session/prompt", sessionId=session["sessionId"], prompt=content))
        if (reason := results[-1].get("stopReason")) != "end_turn":
            raise AcpError(f"The agent stopped early: {reason}.")
        if not (settings["reply"] and is_question(client.message)):
            return
        prompt = settings["reply"]


def main() -> int:
    settings = json.loads(Path(sys.argv[1]).read_bytes())
    sys.path.append(os.path.dirname(sys.argv[1]))  # where questions.py is
    prompt = sys.stdin.buffer.read().decode(errors="replace")
    skills, shared = Path.home() / ".claude/skills", Path.home() / ".agents/skills"
    if skills.is_dir() and not settings["claude"]:  # where most other agents look
        shutil.copytree(skills, shared, dirs_exist_ok=True)
    try:
        client = AcpClient(sys.argv[2:])
    except OSError as problem:
        print(f"Cannot start {sys.argv[2]}: {problem.strerror}", file=sys.stderr)
        return 127
    results: list[Json] = []
    error = ""
    try:
        run_conversation(client, settings, prompt, results)
    except AcpError as problem:
        error = str(problem)
    except (KeyError, TypeError, AttributeError) as problem:
        error = f"The agent broke the protocol ({problem!r})."
    client.close()
    if error:
        print(error, file=sys.stderr)
    end = {"error": error, "message": client.message, "results": results, "tool_calls": client.tool_calls}
    end |= {"refusal": client.last_error, "mcp_failed": [{"name": name} for name in sorted(client.mcp_failed)]}
    print(json.dumps({"type": "end", "claude": settings["claude"], **end}), flush=True)
    return 1 if error else 0


if __name__ == "__main__":
    sys.exit(main())
