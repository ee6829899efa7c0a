"""Runs an agent or a command on one prompt. Phases, seat checks, the judge and redrafting all come through here."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fairtrial.agents.registry import installation_key
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import output_tail
from fairtrial.core.usage import Api
from fairtrial.core.version import VERSION
from fairtrial.execution.launcher import Launcher, connect_to_gateway
from fairtrial.execution.result import AgentRun, UsageMeter, find_fault, find_pause_fault, find_wrong_model_fault
from fairtrial.execution.spec import AgentSpec, mount_tools
from fairtrial.gateway.interface import GatewayConfig
from fairtrial.host.host import Host
from fairtrial.model.events import EventSink
from fairtrial.model.experiment import Task
from fairtrial.sandbox.base import ProcessResult
from fairtrial.sandbox.session import SandboxSession
from fairtrial.sandbox.watchdog import check_disk
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trees.blobs import BlobStore

_GATEWAY_WAITS_IN_A_BACKOFF = 45  # so that the default backoff starts the gateway's own retries at a second


class Evidence:
    """The readable files of an attempt, by name. Secrets are scrubbed from each as it is added."""

    def __init__(self, blobs: BlobStore, scrub: Scrubber) -> None:
        self._blobs, self._scrub = blobs, scrub
        self.files: dict[str, str] = {}

    def add(self, name: str, data: bytes) -> None:
        """Store a file under `name`, unless it is empty."""
        if data:
            self.files[self._scrub.scrub_text(name)] = self._blobs.put(self._scrub(data))

    def add_output(self, prefix: str, result: ProcessResult) -> None:
        """Store a process's standard output and standard error as two files."""
        self.add(f"{prefix}.stdout.txt", result.stdout)
        self.add(f"{prefix}.stderr.txt", result.stderr)


def run_agent(
    host: Host, session: SandboxSession, spec: AgentSpec, prompt: str, label: str, evidence: Evidence, emit: EventSink
) -> AgentRun:
    """Run an agent or a command on `prompt`, in a session that `mount_tools` has prepared.

    Each request is reported to `emit`. The prompt, output and transcript go into `evidence` under names that start
    with `label`. Raises FaultError if the provider or the machine was at fault, rather than the agent.
    """
    phase, seat, folder = spec.phase, spec.seat_name, session.folder / label
    meter = UsageMeter(phase.name, seat or "", emit, host.scrub, phase.model or "")
    config, is_subscription = _gateway_config(host, spec, meter)
    evidence.add(f"{label}.prompt.txt", prompt.encode())
    try:
        with connect_to_gateway(config, host, spec.has_open_network) as connection:
            launcher = Launcher(host, session, spec, folder, connection, is_subscription, meter.transcript)
            turns = launcher.run_turns(prompt)
    finally:
        if meter.request_count:
            evidence.add(f"{label}.trajectory.json", _render_trajectory(spec, meter))
    for number, turn in enumerate(turns):
        name = f"{label}.reply{number}" if number else label
        evidence.add(f"{name}.prompt.txt", turn.prompt.encode())
        evidence.add_output(name, turn.result)
    run = AgentRun(spec, turns, meter, connection, folder / "out", is_metered=meter.request_count > 0)
    if fault := find_pause_fault(run):
        raise FaultError(fault.kind, fault.detail)
    if (problem := turns[0].result.start_problem) and not session.is_used_by_arm:
        raise FaultError(FaultKind.SETUP, problem)
    session.is_used_by_arm = True
    if run.may_bypass_gateway:
        _count_reported_requests(run)
    if fault := find_fault(run, host.output_tail(turns[-1].result, lines=2)) or find_wrong_model_fault(run):
        raise FaultError(fault.kind, fault.detail, seat, fault.retry_after)
    check_disk(session.folder)
    return run


@contextmanager
def bare_session(host: Host, task: Task, start: str, spec: AgentSpec) -> Iterator[SandboxSession]:
    """Open a session on the tree `start`, with the task's image but none of its dependencies or services."""
    task = task.with_image_only()
    with host.open_session(task) as session:
        host.checkout_start(session, task, start)
        mount_tools(host, session, spec)
        yield session


@dataclass(frozen=True)
class AgentReply:
    """An agent's last message in answer to a question, or how its program failed."""

    run: AgentRun
    text: str = ""
    failure: str = ""


def ask_agent(
    host: Host, task: Task, spec: AgentSpec, prompt: str, *, start: str, label: str, evidence: Evidence, emit: EventSink
) -> AgentReply:
    """Put a question to an agent in a fresh sandbox on the tree `start`, and return its last message."""
    phase = spec.phase
    if phase.agent == "chat":
        spec = replace(spec, phase=phase.replace(args=(*phase.args, "--plain")))
    with bare_session(host, task, start, spec) as session:
        run = run_agent(host, session, spec, prompt, label=label, evidence=evidence, emit=emit)
    last = run.turns[-1]
    if "timeout" in run.flags:
        return AgentReply(run, failure="it timed out")
    if "exit" in run.flags:
        said = output_tail(host.scrub(last.result.stderr), lines=2)
        return AgentReply(run, failure=f"it failed (exit {run.exit_code}): {said}")
    return AgentReply(run, text=host.scrub(run.final_message).decode(errors="replace"))


def _gateway_config(host: Host, spec: AgentSpec, meter: UsageMeter) -> tuple[GatewayConfig, bool]:
    """Return where the run's requests go, and whether its seat is a subscription."""
    access = None
    if spec.seat_name and spec.seat:
        access = host.seat_access(spec.phase, spec.seat_name, spec.seat, spec.network)
    config = GatewayConfig(
        base_url=access.base_url if access else None,
        get_key=access.key if access else lambda _: None,
        headers=access.headers if access else {},
        model_aliases=spec.seat.models if spec.seat else {},
        allowed_hosts=spec.allowed_hosts,
        first_retry_seconds=spec.backoff / _GATEWAY_WAITS_IN_A_BACKOFF,
        timeout=spec.phase.timeout,
        allows_web_tools=spec.has_open_network,
        should_stop=host.should_stop,
        may_spend=lambda: meter.may_spend,
        is_needless=partial(_is_request_needless, spec.is_done, meter.transcript) if spec.is_done else None,
        on_exchange=meter.add_exchange,
        on_wait=meter.report_wait,
        environ=host.environ,
    )
    return config, access is not None and access.subscription


def _is_request_needless(is_done: Callable[[Transcript], bool], transcript: Transcript, api: Api, body: Any) -> bool:
    transcript.add_tool_results(api, body)
    return is_done(transcript)


def _count_reported_requests(run: AgentRun) -> None:
    """Count the requests that the agent says it made, since the gateway saw none."""
    turns = run.turns[-1:] if run.turns[-1].report.is_running_total else run.turns
    for turn in turns:
        for request in turn.report.requests or ():
            run.meter.add_request(request.replace(requested=request.requested or run.spec.phase.model or ""))


def _render_trajectory(spec: AgentSpec, meter: UsageMeter) -> bytes:
    """Return the run's transcript as an ATIF document."""
    phase, version = spec.phase, "unknown"
    if phase.agent:
        key = installation_key(phase.agent, phase.agent_version, phase.args)
        version = spec.installed[key].version if key else VERSION
    return json.dumps(meter.transcript.to_atif(phase.agent or "command", version), indent=1).encode()
