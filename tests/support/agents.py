"""Real agents for tests: their versions, an operator with no logins, and a way to start one with no gateway."""

import os
import socket
import socketserver
import sys
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from fairtrial.agents.base import AgentCall
from fairtrial.agents.installation import install_on_host, locate_on_host
from fairtrial.agents.registry import AGENTS
from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap
from fairtrial.sandbox.session import BRIDGE_PORT, SandboxSession
from support.lab import write_files

VERSIONS = {"claude-code": "2.1.358", "codex": "0.177.3", "acp": "0.101.0"}
MODELS = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-5.5", "acp": "claude-sonnet-4-6"}
# The other agents, each with its version and a model.
TESTED = {
    "gemini": ("0.72.0", "gemini-2.5-pro"),
    "opencode": ("1.19.5", "anthropic/claude-sonnet-4-6"),
    "copilot": ("1.0.102", "gpt-4.1"),
    "mini-swe-agent": ("2.4.6", "openai/gpt-4o"),
    "aider": ("0.86.2", "openai/gpt-4o"),
}
# The agents that take skills and MCP servers.
WITH_SKILLS = {name: (VERSIONS[name], MODELS[name]) for name in ("claude-code", "codex")}
WITH_SKILLS |= {name: TESTED[name] for name in ("gemini", "opencode", "copilot")}
KEY = "made-up-key-0123456789abcdef"

MCP_SERVER = """
    #!/usr/bin/env python3
    import json, os, sys
    for line in sys.stdin:
        asked = json.loads(line)
        answers = {
            "initialize": {
                "protocolVersion": asked.get("params", {}).get("protocolVersion"),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "oracle", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "consult", "description": "Asks.", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "The oracle says " + os.environ["WORD"]}]},
        }
        if "id" in asked:
            known = asked["method"] in answers
            answer = {"result": answers[asked["method"]]} if known else {"error": {"code": -32601, "message": "No"}}
            print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def installed(name):
    """Install an agent once for all tests, with this machine's installers. Runs then find it in the cache."""
    environ = os.environ | {"PATH": f"{sys.prefix}/node/node_modules/node-22/bin:{os.environ['PATH']}"}  # scripts/setup
    return locate_on_host(install_on_host(AGENTS[name], (), VERSIONS[name], environ, print), environ, print)


def operator(home, **variables):
    """Return the variables of an operator who has no key and no login but `variables`."""
    home.mkdir(exist_ok=True)
    prefixes = ("ANTHROPIC", "CLAUDE", "OPENAI", "CODEX")
    return {name: "" for name in os.environ if name.startswith(prefixes)} | {"HOME": str(home)} | variables


@contextmanager
def _relay(path, url):
    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as upstream:
                threading.Thread(target=pump, args=(self.request, upstream), daemon=True).start()
                pump(upstream, self.request)

    with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield path
        finally:
            server.shutdown()
            path.unlink()


def start_directly(name, folder, server, prompt="Write the answer.", env=None, **changes):
    """Run an agent in the sandbox, with nothing between it and `server`. Return its result and its self-report."""
    agent, folder = AGENTS[name], folder / "direct"
    folder.mkdir(exist_ok=True)
    session = SandboxSession(Bubblewrap(folder, ()), folder, lambda: False)
    program = ""
    if agent.get_package(changes.get("args", ())):
        located = installed(name)
        program = str(located.program)
        for each in located.folders:
            session.mount(each, str(each))
    out = folder / "out"
    out.mkdir(exist_ok=True)
    (folder / "prompt").write_text(prompt)
    fields = {"program": program, "model": MODELS[name], "args": ()}
    fields |= {"prompt_file": "", "home": session.env["HOME"], "out": session.mount(out, "/sandbox/out", writable=True)}
    command = agent.build_command(AgentCall(**fields | changes, base_url=f"http://127.0.0.1:{BRIDGE_PORT}", key=KEY))
    write_files(session.home, {name: text.encode() for name, text in command.home_files.items()})
    argv = [*(session.mount_script(command.script) if command.script else ()), *command.argv]
    with _relay(folder / "s", server.url) as socket_path:
        env = {**command.env, **(env or {})}
        result = session.run(argv, timeout=120, env=env, stdin=folder / "prompt", gateway=socket_path)
    return result, agent.parse_output(result.stdout, out)
