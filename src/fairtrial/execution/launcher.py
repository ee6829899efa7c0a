"""Starts an agent or a command behind the gateway, and restarts an agent with the arm's reply if it asks."""

import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from fairtrial.agents.base import Agent, AgentCall, SelfReport
from fairtrial.agents.questions import is_question
from fairtrial.agents.registry import AGENTS, installation_key
from fairtrial.config.skills import SKILL_FILE, without_evals
from fairtrial.core import limits
from fairtrial.core.files import overwrite_untrusted_path, read_untrusted_file
from fairtrial.core.values import Command
from fairtrial.execution.spec import AgentSpec
from fairtrial.gateway.interface import GatewayConfig, GatewayStatus
from fairtrial.host.host import Host
from fairtrial.host.methods import expand_method_folders
from fairtrial.sandbox.base import ProcessResult
from fairtrial.sandbox.session import BRIDGE_PORT, SandboxSession
from fairtrial.sandbox.sockets import listen_on_socket
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trees.checkout import write_changes
from fairtrial.trees.tree import parent_paths

MAX_REPLIES = 8
_LOOPBACK = ("127.0.0.1", "localhost")


@dataclass(frozen=True)
class GatewayConnection:
    """How a command reaches the gateway, and the gateway's status. All is empty if it needs no gateway."""

    status: GatewayStatus | None = None
    base_url: str | None = None
    placeholder_key: str = ""
    socket: Path | None = None
    env: dict[str, str] = field(default_factory=dict)

    def has_fault(self) -> bool:
        """Return whether the gateway has met a fault on this connection."""
        return self.status is not None and self.status.fault is not None

    def has_ended_early(self) -> bool:
        """Return whether the gateway has held a request back, since the trial's result was known."""
        return self.status is not None and self.status.ended_early

    def seconds_waited(self) -> float:
        """Return how long the command has waited on the provider's failures, which is not charged to it."""
        return self.status.count_waited_seconds() if self.status else 0.0


@contextmanager
def connect_to_gateway(config: GatewayConfig, host: Host, network: bool) -> Iterator[GatewayConnection]:
    """Have the gateway listen for one command, on a socket or a loopback port, until the `with` block ends."""
    if config.base_url is None and not config.allowed_hosts:
        yield GatewayConnection()
        return
    with ExitStack() as stack:
        path = None
        if host.sandbox.isolated and not (network and host.sandbox.shares_loopback):
            listener, path = stack.enter_context(listen_on_socket(host.scratch))
            port = BRIDGE_PORT
        else:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            port = listener.getsockname()[1]
        status = stack.enter_context(host.gateway.serve_phase(config, listener))
        # A listed loopback name means the operator's machine, so it must go through the proxy too.
        own = [name for name in _LOOPBACK if all(listed.partition(":")[0] != name for listed in config.allowed_hosts)]
        address = f"http://{(own or _LOOPBACK)[0]}:{port}"
        proxy = {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": ",".join(own) or f"127.0.0.1:{port}"}
        env = {**proxy, **{name.lower(): value for name, value in proxy.items()}} if config.allowed_hosts else {}
        if config.base_url:
            env |= {"FAIRTRIAL_BASE_URL": address, "FAIRTRIAL_API_KEY": config.placeholder}
        yield GatewayConnection(status, address if config.base_url else None, config.placeholder, path, env)


@dataclass(frozen=True)
class AgentTurn:
    """One start of an agent or a command: its prompt, how the process ended, and what the agent reported."""

    prompt: str
    result: ProcessResult
    report: SelfReport


@dataclass(frozen=True)
class Launcher:
    """Starts one agent or command in a session, with its configuration, its skills and the gateway's address."""

    host: Host
    session: SandboxSession
    spec: AgentSpec
    folder: Path  # new for each phase: we never write where an agent could have left a link
    connection: GatewayConnection
    is_subscription: bool
    transcript: Transcript

    def run_turns(self, prompt: str) -> list[AgentTurn]:
        """Run the agent on `prompt`, and again on the fixed reply for as long as it ends with a question."""
        agent, reply = AGENTS.get(self.spec.phase.agent or ""), self.spec.reply
        (self.folder / "out").mkdir(parents=True)
        turns = [self._run_turn(agent, prompt, [])]
        while agent and reply and agent.reply_mode == "restart" and len(turns) <= MAX_REPLIES:
            last = turns[-1]
            said = self.transcript.final_message or last.report.final_message
            if last.result.exit_code != 0 or self._should_end() or not is_question(said):
                break
            turns.append(self._run_turn(agent, reply, turns))
        return turns

    def _should_end(self) -> bool:
        if self.connection.has_fault() or self.connection.has_ended_early():
            return True
        return self.spec.stops_at_first_answer and self._has_main_answer()

    def _has_main_answer(self) -> bool:
        """Return whether the model that does the work has answered, and not only one that routes or gives titles."""
        agent = AGENTS.get(self.spec.phase.agent or "")
        return bool(self.transcript.tools if agent and agent.calls_tools else self.transcript.turns)

    def prepare_without_starting(self, prompt: str) -> dict[str, str]:
        """Give the session all that the agent or command would find on `prompt`, and return its variables."""
        (self.folder / "out").mkdir(parents=True)
        return self._prepare_turn(AGENTS.get(self.spec.phase.agent or ""), prompt, 0)[1]

    def _prepare_turn(self, agent: Agent | None, prompt: str, number: int) -> tuple[Command, dict[str, str], Path]:
        """Return a turn's command, its variables and the file that holds its prompt."""
        session, connection = self.session, self.connection
        prompt_file = self.folder / f"prompt-{number}.txt"
        prompt_file.write_bytes(prompt.encode())
        out = session.mount(self.folder / "out", "/sandbox/out", writable=True)
        env = connection.env | {
            "FAIRTRIAL_PROMPT_FILE": session.mount(prompt_file, "/sandbox/prompt.txt"),
            "FAIRTRIAL_METRICS_FILE": f"{out}/metrics.json",
            "FAIRTRIAL_MODEL": self.spec.phase.model or "",
        }
        command = self.spec.phase.command or ()
        if agent:
            command, agent_env = self._prepare_agent(agent, env["FAIRTRIAL_PROMPT_FILE"], out, number > 0)
            env |= agent_env
        return command, env | self.spec.variables, prompt_file

    def _run_turn(self, agent: Agent | None, prompt: str, earlier: list[AgentTurn]) -> AgentTurn:
        session, connection = self.session, self.connection
        command, env, prompt_file = self._prepare_turn(agent, prompt, len(earlier))
        on_output = None if agent else self.host.on_command_output
        waited_before = connection.seconds_waited()
        result = session.run(
            command,
            timeout=self.spec.phase.timeout - sum(turn.result.seconds for turn in earlier),
            env=env,
            stdin=prompt_file,
            network=self.spec.has_open_network,
            gateway=connection.socket,
            abort=self._should_end,
            uncharged=lambda: connection.seconds_waited() - waited_before,
            on_output=partial(on_output, self.spec.phase.name) if on_output else None,
        )
        report = agent.parse_output(result.stdout, self.folder / "out") if agent else SelfReport()
        return AgentTurn(prompt, result, report)

    def _prepare_agent(
        self, agent: Agent, prompt_file: str, out: str, continuing: bool
    ) -> tuple[tuple[str, ...], dict[str, str]]:
        """Mount the agent, write its configuration and skills to the home, and return its command and variables."""
        host, session, spec = self.host, self.session, self.spec
        program = ""
        if key := installation_key(agent.name, spec.phase.agent_version, spec.phase.args):
            # Its Node.js and Python stay off PATH, or the task's own commands would run on them.
            program = str(host.mount_installed(session, spec.installed[key]).program)
        call = AgentCall(
            program=program,
            model=spec.phase.model,
            args=expand_method_folders(spec.phase.args, spec.methods, session),
            prompt_file=prompt_file,
            home=session.env["HOME"],
            out=out,
            base_url=self.connection.base_url,
            key=self.connection.placeholder_key,
            subscription=self.is_subscription,
            mcp=spec.mcp,
            plugins=tuple(f"{session.env['HOME']}/{plugin.folder}" for plugin in spec.plugins),
            reply=spec.reply,
            continuing=continuing,
        )
        command = agent.build_command(call)
        for path, text in command.home_files.items():
            content = _merge_into_json_file(session.home, path, text) if path in command.files_to_merge else text
            overwrite_untrusted_path(session.home, path, content.encode())
        for name, skill in spec.skills.items():
            files = without_evals(host.tree_cache.tree(skill)).items()
            placed = {f"{agent.skills_folder}/{name}/{path}": entry for path, entry in files}
            write_changes(placed, session.home, host.tree_cache.blobs)
            if name in spec.skill_texts:
                path = f"{agent.skills_folder}/{name}/{SKILL_FILE}"
                overwrite_untrusted_path(session.home, path, spec.skill_texts[name].encode())
        script = session.mount_script(command.script) if command.script else ()
        return (*script, *command.argv), dict(command.env)


def _merge_into_json_file(home: Path, path: str, text: str) -> str:
    """Merge the JSON in `text` into the file at `path`, if that holds JSON."""
    if any((home / folder).is_symlink() for folder in parent_paths(path)):  # it could lead out of the sandbox
        return text
    try:
        existing = json.loads(read_untrusted_file(home / path, limits.CONFIG_BYTES) or b"{}")
        return json.dumps(_merge_json(existing, json.loads(text)))
    except (ValueError, RecursionError):
        return text


def _merge_json(theirs: Any, ours: Any) -> Any:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return theirs | {key: _merge_json(theirs.get(key), value) for key, value in ours.items()}
    if isinstance(theirs, list) and isinstance(ours, list):
        return [*(item for item in theirs if item not in ours), *ours]
    return ours
