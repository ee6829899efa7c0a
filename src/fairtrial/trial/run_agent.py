"""Runs an agent or a command on one prompt. Phases, seat checks, the judge and redrafting all come through here."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.agents.registry import installation_key
from fairtrial.core.events import Emit
from fairtrial.core.faults import Faulted, FaultKind
from fairtrial.core.text import last_words
from fairtrial.core.usage import Tokens
from fairtrial.core.version import VERSION
from fairtrial.design.model import Task
from fairtrial.environments.bench import Host
from fairtrial.gateway.route import Route
from fairtrial.sandbox.base import LIMIT_FLAGS
from fairtrial.sandbox.room import Room
from fairtrial.sandbox.watchdog import check_disk
from fairtrial.trial.agent_faults import has_switched_model, pause_fault, run_fault, wrong_model_fault
from fairtrial.trial.agent_spec import AgentSpec, mount_tools
from fairtrial.trial.evidence import Evidence
from fairtrial.trial.launch import Launcher, Turn
from fairtrial.trial.link import Link, open_link
from fairtrial.trial.meter import Meter

_GATEWAY_WAITS_IN_A_BACKOFF = 45  # so that the default backoff starts the gateway's own retries at a second


@dataclass(frozen=True)
class AgentRun:
    """What came of running an agent or a command on one prompt, without a fault."""

    spec: AgentSpec
    turns: list[Turn]  # more than one if it stopped to ask, and was given the fixed reply
    meter: Meter
    link: Link
    output_folder: Path
    is_metered: bool  # its requests passed through the gateway

    @property
    def is_direct(self) -> bool:
        """Whether the agent may have called a provider that the gateway cannot read, as its network allows."""
        return not self.is_metered and self.spec.phase.agent is not None and self.spec.network != "model"

    @property
    def exit_code(self) -> int | None:
        """The exit code of the last turn, or None if a timeout ended it."""
        return self.turns[-1].ending.exit_code

    @property
    def seconds(self) -> float:
        """The time that all turns took, less waits on the provider."""
        return round(sum(turn.ending.seconds for turn in self.turns), 3)

    @property
    def usage(self) -> dict[str, tuple[Tokens | None, ...]]:
        """Each model's tokens, request by request. None stands for tokens that are not known."""
        # A command gives no account of its own, so what it may have spent past the gateway is unknown, not 0.
        unseen = self.spec.seat is not None and not self.is_metered and self.spec.network != "model"
        if (self.is_direct or unseen) and any(turn.account.requests is None for turn in self.turns):
            return {self.spec.phase.model or "": (None,)}
        return self.meter.usage

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags that the run earned, such as "timeout"."""
        last, turns = self.turns[-1], self.turns
        is_self_reported = self.is_direct and self.meter.requests > 0
        was_ended = last.ending.timed_out or bool(last.ending.exceeded)
        checks = {
            "timeout": last.ending.timed_out,
            "exit": bool(last.ending.exit_code) or (last.account.failed and not last.ending.timed_out),
            "output-cut": any(turn.ending.truncated for turn in turns),
            **{flag: any(turn.ending.exceeded == key for turn in turns) for key, flag in LIMIT_FLAGS.items()},
            # An agent that was ended may not have told of its last requests.
            "cost-at-least": self.meter.cut_short or (is_self_reported and was_ended),
            "start-failed": any(turn.ending.start_problem for turn in turns),
            "replied": len(turns) > 1,
            "agent-reported-tokens": is_self_reported,
            "model-switched": has_switched_model(self.spec.phase, self.meter),
            "web-tool-removed": bool(self.link.tap and self.link.tap.removed_tools),
        }
        return tuple(flag for flag, raised in checks.items() if raised)


def run_agent(
    host: Host, room: Room, spec: AgentSpec, prompt: str, *, label: str, evidence: Evidence, emit: Emit
) -> AgentRun:
    """Run an agent or a command on `prompt`, in a session that `mount_tools` has prepared.

    Each request is reported to `emit`. The prompt, output and transcript go into `evidence` under names that start
    with `label`. Raises Faulted if the provider or the machine was at fault, rather than the agent.
    """
    phase, seat = spec.phase, spec.seat_name
    meter = Meter(phase.name, seat or "", emit, host.scrub, phase.model or "")
    route, is_subscription = _gateway_config(host, spec, meter)
    evidence.add(f"{label}.prompt.txt", prompt.encode())
    try:
        with open_link(route, host, spec.has_open_network) as link:
            launcher = Launcher(host, room, spec, room.folder / label, link, is_subscription, meter.transcript)
            turns = launcher.converse(prompt)
    finally:
        if meter.requests:
            evidence.add(f"{label}.trajectory.json", _trajectory(spec, meter))
    for number, turn in enumerate(turns):
        name = f"{label}.reply{number}" if number else label
        evidence.add(f"{name}.prompt.txt", turn.prompt.encode())
        evidence.add_output(name, turn.ending)
    if fault := pause_fault(turns, link):
        raise Faulted(fault.kind, fault.detail)
    if (problem := turns[0].ending.start_problem) and not room.is_used:
        raise Faulted(FaultKind.SETUP, problem)
    room.is_used = True

    run = AgentRun(spec, turns, meter, link, launcher.folder / "out", is_metered=meter.requests > 0)
    if run.is_direct:
        _count_reported_requests(run)
    last = turns[-1]
    # Scrubbed before it is shortened, since half a secret would not be recognised.
    said = last_words(host.scrub(last.ending.stdout), host.scrub(last.ending.stderr), lines=2)
    if fault := run_fault(phase, last, link, meter, run.is_direct, said) or wrong_model_fault(phase, last, meter):
        raise Faulted(fault.kind, fault.detail, seat, fault.retry_after)
    check_disk(room.folder)
    return run


@contextmanager
def bare_session(host: Host, task: Task, start: str, spec: AgentSpec) -> Iterator[Room]:
    """Open a session on the tree `start`, with the task's image but none of its dependencies or services."""
    task = task.bare()
    with host.room(task) as room:
        host.lay_start(room, task, start)
        mount_tools(host, room, spec)
        yield room


@dataclass(frozen=True)
class AgentReply:
    """An agent's last message in answer to a question, or how its program failed."""

    run: AgentRun
    text: str = ""
    failure: str = ""


def ask_agent(
    host: Host, task: Task, spec: AgentSpec, prompt: str, *, start: str, label: str, evidence: Evidence, emit: Emit
) -> AgentReply:
    """Put a question to an agent in a fresh sandbox on the tree `start`, and return its last message."""
    phase = spec.phase
    if phase.agent == "chat":
        spec = replace(spec, phase=phase.but(args=(*phase.args, "--plain")))
    with bare_session(host, task, start, spec) as room:
        run = run_agent(host, room, spec, prompt, label=label, evidence=evidence, emit=emit)
    last = run.turns[-1]
    if "timeout" in run.flags:
        return AgentReply(run, failure="it timed out")
    if "exit" in run.flags:
        said = last_words(host.scrub(last.ending.stderr), lines=2)
        return AgentReply(run, failure=f"it failed (exit {run.exit_code}): {said}")
    if phase.agent in (None, "chat"):
        message = last.ending.stdout
    else:  # a real agent's output may echo its prompt, so it is never read whole
        message = (last.account.final_message or run.meter.transcript.last_words).encode(errors="replace")
    return AgentReply(run, text=host.scrub(message).decode(errors="replace"))


def _gateway_config(host: Host, spec: AgentSpec, meter: Meter) -> tuple[Route, bool]:
    """Return where the run's requests go, and whether its seat is a subscription."""
    access = None
    if spec.seat_name and spec.seat:
        access = host.access(spec.phase, spec.seat_name, spec.seat, spec.network)
    route = Route(
        base_url=access.base_url if access else None,
        key=access.key if access else lambda _: None,
        headers=access.headers if access else {},
        models=spec.seat.models if spec.seat else {},
        hosts=spec.allowed_hosts,
        first_wait=spec.backoff / _GATEWAY_WAITS_IN_A_BACKOFF,
        timeout=spec.phase.timeout,
        allows_web_tools=spec.has_open_network,
        should_stop=host.should_stop,
        may_spend=lambda: meter.may_spend,
        on_exchange=meter.add_exchange,
        environ=host.environ,
    )
    return route, access is not None and access.subscription


def _count_reported_requests(run: AgentRun) -> None:
    """Count the requests that the agent says it made, since the gateway saw none."""
    turns = run.turns[-1:] if run.turns[-1].account.running_total else run.turns
    for turn in turns:
        for request in turn.account.requests or ():
            run.meter.add(request.but(requested=request.requested or run.spec.phase.model or ""))


def _trajectory(spec: AgentSpec, meter: Meter) -> bytes:
    """Return the run's transcript as an ATIF document."""
    phase, version = spec.phase, "unknown"
    if phase.agent:
        key = installation_key(phase.agent, phase.agent_version, phase.args)
        version = spec.installed[key].version if key else VERSION
    return json.dumps(meter.transcript.atif(phase.agent or "command", version), indent=1).encode()
