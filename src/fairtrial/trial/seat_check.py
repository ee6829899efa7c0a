"""Checks that a seat works, by one tiny real request through the agent that will use it."""

from dataclasses import replace

from fairtrial.execution.run_agent import Evidence, bare_session, run_agent
from fairtrial.host.host import Host
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import EventCallback, PhaseOutcome
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.spec import TrialSpec

_PROMPT = "Reply with the word OK, and do nothing else."
_TIMEOUT = 120.0


def check_seat(
    host: Host, order: TrialSpec, phase: Phase, blobs: BlobStore, evidence: Evidence, emit: EventCallback
) -> PhaseOutcome:
    """Run a phase's agent on its seat until the model first answers, with no task, skills, servers or methods."""
    if order.judge and phase == order.judge.phase:
        spec, start = order.judge_spec(order.judge), order.judge.start
    else:
        spec, start = order.agent_spec(phase, host), order.start
    spec = replace(
        spec,
        phase=phase.replace(timeout=_TIMEOUT),
        methods=(),
        skills={},
        mcp={},
        reply=None,
        stops_at_first_answer=True,
    )
    with bare_session(host, order.task, start, spec) as session:
        run = run_agent(host, session, spec, _PROMPT, label=f"1-{phase.name}", evidence=evidence, emit=emit)
    return PhaseOutcome(
        name=phase.name,
        exit_code=run.exit_code,
        seconds=run.seconds,
        waited=round(run.connection.seconds_waited(), 3),
        changes=tree.store_tree({}, blobs),  # whatever it wrote is thrown away
        changed=0,
        flags=run.flags,
        seat=spec.seat_name,
        usage=run.usage,
        models=run.meter.main_models,
    )
