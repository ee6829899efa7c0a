"""Defines TrialSpec, which tells a machine everything about the attempt that it is to run."""

from dataclasses import replace

from fairtrial.agents.installed import InstalledAgent
from fairtrial.config.arms import resolve_mount_path
from fairtrial.core.errors import BadInput
from fairtrial.core.values import Digest, Value
from fairtrial.execution.spec import AgentSpec
from fairtrial.host.host import Host
from fairtrial.judge.view import Blinding
from fairtrial.model.experiment import Arm, Judge, Phase, Seat, Task
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.registration import ScoringKey
from fairtrial.trial.audit import AuditChecklist


class AblatedFile(Value):
    """The file of an ablation as one trial has it, and where it goes."""

    text: str
    paths: tuple[str, ...]
    skill: str | None


class TrialSpec(Value):
    """All that one attempt needs, as content hashes and seat names, so that any machine can run it."""

    arm: Arm
    task: Task
    start: Digest
    key: ScoringKey
    seed: int
    checklist: AuditChecklist
    backoff: float
    tools: Digest | None = None
    seats: dict[str, Seat] = {}
    seat_by_phase: dict[str, str] = {}
    agents: dict[str, InstalledAgent] = {}
    resume: TrialOutcome | None = None  # an earlier attempt, whose finished phases are not run again
    check_only: Phase | None = None  # if set, check this phase's seat and do not run the trial
    reserved_metrics: tuple[str, ...] = ()  # the names that any task's suite measures
    judge: Judge | None = None
    blind: Blinding = Blinding()
    may_end_early: bool = False  # once the skills that its checks name are loaded
    ablated: AblatedFile | None = None

    def agent_spec(self, phase: Phase, host: Host) -> AgentSpec:
        """Return how one of the arm's phases runs on this host."""
        arm = self.arm
        mounts = tuple(resolve_mount_path(mount, host.root) for mount in arm.mounts)
        for path in mounts:
            if not path.exists():
                raise BadInput(f"The arm {arm.name} mounts {path}, which is gone. Put it back.")
        return replace(
            self.bare_spec(phase),
            seed=self.seed,
            env=self.task.env | host.keyring.expand_variables(arm.env),
            network=arm.network,
            mounts=mounts,
            methods=arm.methods,
            skills=arm.skills,
            skill_texts={self.ablated.skill: self.ablated.text} if self.ablated and self.ablated.skill else {},
            mcp=arm.mcp,
            plugins=arm.plugins,
            reply=arm.reply,
        )

    def bare_spec(self, phase: Phase) -> AgentSpec:
        """Return how a phase runs on its seat with nothing of the arm, as the judge does."""
        name = self.seat_by_phase.get(phase.name)
        seat = self.seats[name] if name else None
        return AgentSpec(phase, self.agents, self.backoff, seat_name=name, seat=seat, tools=self.tools)
