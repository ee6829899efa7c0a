"""Asks the judge, each time as a phase of its own in a fresh and empty sandbox."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from fairtrial.agents.registry import AGENTS
from fairtrial.core.events import Checkpoint, Emit, Metered
from fairtrial.core.faults import Faulted, FaultKind
from fairtrial.core.judgement import Judgement
from fairtrial.core.metrics import JUDGE
from fairtrial.core.text import last_words
from fairtrial.core.usage import ModelNames, Tokens
from fairtrial.design.calibration import Key
from fairtrial.design.model import Judge, Phase
from fairtrial.environments.bench import Host
from fairtrial.grading.judge.answer import Answer, BadAnswer, parse_answer
from fairtrial.grading.judge.combine import combine
from fairtrial.grading.judge.prompt import judge_prompt
from fairtrial.grading.judge.view import View
from fairtrial.trees.blobs import Blobs
from fairtrial.trial.audit import Watch
from fairtrial.trial.order import TrialOrder
from fairtrial.trial.phase import run_phase
from fairtrial.trial.workspace import Evidence, Workspace

_MOST_ASKS = 3
_LABEL = f"1-{JUDGE}"  # as run_phase names the files of an arm's first phase


@dataclass
class Judging:
    """Of `order` it takes the instruction, the seats and the agents, and nothing of the arm."""

    judge: Judge
    order: TrialOrder
    blobs: Blobs
    host: Host
    evidence: Evidence
    emit: Emit
    may_spend: bool = True
    _usage: dict[str, list[Tokens | None]] = field(default_factory=lambda: defaultdict(list))
    _models: list[ModelNames] = field(default_factory=list)

    def judgement(self, view: View) -> Judgement:
        """Raises Faulted unless every repeat was answered soundly: there is no score by default."""
        answers = [self._answer(view, repeat) for repeat in range(1, self.judge.repeats + 1)]
        reasons = [reason for answer in answers for reason in answer.reasons]
        found = combine(self.judge.rubric, reasons, answers[0].architecture)
        usage = {model: tuple(used) for model, used in self._usage.items()}
        return found.but(usage=usage, models=tuple(dict.fromkeys(self._models)))

    def _answer(self, view: View, repeat: int) -> Answer:
        instruction, complaint, said = self.blobs.read(self.order.task.instruction).decode(), "", ""
        for ask in range(1, _MOST_ASKS + 1):
            if not self.may_spend and JUDGE in self.order.seated:
                raise Faulted(FaultKind.BUDGET)
            prompt = judge_prompt(self.judge.rubric, instruction, view, complaint)
            text, failure = self.ask(prompt, repeat, ask)
            try:
                if failure:
                    said = failure
                    continue
                answer = parse_answer(text, self.judge.rubric, repeat, view)
            except BadAnswer as error:
                complaint, said = str(error), f"its answer was refused, because {error}"
            else:
                self.evidence.add(answer_file(repeat), text.encode())
                return answer
        raise Faulted(FaultKind.NO_JUDGEMENT, f"the judge was asked {_MOST_ASKS} times, and {said}")

    def ask(self, prompt: str, repeat: int, ask: int) -> tuple[str, str]:
        """The judge's last message, and how its program failed if it did."""
        phase, own = self.judge.phase, Evidence(self.blobs, self.host)
        phase = phase.but(args=(*phase.args, "--plain")) if phase.agent == "chat" else phase
        order = self.order.but(
            arm=self.judge.arm.but(phases=(phase,)),
            task=self.order.task.bare().but(env={}),
            start=self.judge.start,
            key=Key(),
            watch=Watch(),
            seed=repeat,
            tools=self.order.tools if phase.command else None,
        )

        def read(name: str) -> bytes:
            return self.blobs.read(blob) if (blob := own.files.get(f"{_LABEL}.{name}")) else b""

        with self.host.room(order.task) as room:
            try:
                outcome = run_phase(phase, prompt, Workspace(order, room, self.blobs, self.host), own, self._emit)
            finally:
                prefix = f"{JUDGE}.{repeat}.ask{ask}"
                self.evidence.files |= {name.replace(_LABEL, prefix, 1): blob for name, blob in own.files.items()}
            text = _last_message(phase, read("stdout.txt"), read("trajectory.json"), room.folder / _LABEL / "out")
        for model, used in outcome.usage.items():
            self._usage[model] += used
        self._models += outcome.models
        if "timeout" in outcome.flags:
            return "", "it timed out"
        if "exit" in outcome.flags:
            return "", f"it failed (exit {outcome.exit_code}): {last_words(read('stderr.txt'), lines=2)}"
        return self.host.scrub(text.encode(errors="replace")).decode(errors="replace"), ""

    def _emit(self, event: Metered | Checkpoint) -> bool:
        self.may_spend = self.emit(event)
        return self.may_spend


def answer_file(repeat: int) -> str:
    return f"{JUDGE}.{repeat}.answer.txt"


def _last_message(phase: Phase, stdout: bytes, trajectory: bytes, out: Path) -> str:
    """A real agent's output may echo its prompt, and with it the work, so it is never read whole."""
    if phase.agent in (None, "chat"):
        return stdout.decode(errors="replace")
    steps = json.loads(trajectory or "{}").get("steps", [])
    said = [step.get("message") for step in steps if step.get("source") == "agent"]
    return AGENTS[phase.agent or ""].account(stdout, out).final_message or str(said[-1] if said else "")
