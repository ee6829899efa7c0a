"""Asks the judge, each time in a fresh and empty sandbox."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.metrics import JUDGE
from fairtrial.core.usage import ModelNames, Tokens
from fairtrial.execution.run_agent import Evidence
from fairtrial.execution.run_agent__1_run_agent import AgentReply, ask_agent
from fairtrial.execution.spec import AgentSpec
from fairtrial.host.host import Host
from fairtrial.judge.answers import InvalidAnswerError, JudgeAnswer, parse_answer
from fairtrial.judge.answers__1_combine import combine_repeats
from fairtrial.judge.ask__1_prompt import build_judge_prompt
from fairtrial.judge.view__1_view import JudgeView
from fairtrial.model.experiment import Judge, Task
from fairtrial.model.outcome__1_judgement import Judgement
from fairtrial.model.outcome__3_events import CheckpointEvent, EventCallback, MeteredRequest

_MAX_ASKS = 3


@dataclass
class JudgeRunner:
    """Asks the judge about one piece of work as many times as the design says, and combines its answers."""

    host: Host
    judge: Judge
    spec: AgentSpec
    task: Task
    evidence: Evidence
    emit: EventCallback
    may_spend: bool = True
    _usage: dict[str, list[Tokens | None]] = field(default_factory=lambda: defaultdict(list))
    _models: list[ModelNames] = field(default_factory=list)

    def score_work(self, view: JudgeView) -> Judgement:
        """Raises Faulted unless every repeat was answered soundly: there is no score by default."""
        answers = [self._ask_until_valid(view, repeat) for repeat in range(1, self.judge.repeats + 1)]
        reasons = [reason for answer in answers for reason in answer.reasons]
        found = combine_repeats(self.judge.rubric, reasons, answers[0].architecture)
        usage = {model: tuple(used) for model, used in self._usage.items()}
        return found.replace(usage=usage, models=tuple(dict.fromkeys(self._models)))

    def _ask_until_valid(self, view: JudgeView, repeat: int) -> JudgeAnswer:
        """Ask until the judge gives a sound answer, telling it what was wrong with its last."""
        instruction, complaint, said = self.host.tree_cache.blobs.read(self.task.instruction).decode(), "", ""
        for ask in range(1, _MAX_ASKS + 1):
            if not self.may_spend and self.spec.seat:
                raise FaultError(FaultKind.BUDGET)
            reply = self._ask_once(build_judge_prompt(self.judge.rubric, instruction, view, complaint), repeat, ask)
            if reply.failure:
                said = reply.failure
                continue
            try:
                answer = parse_answer(reply.text, self.judge.rubric, repeat, view)
            except InvalidAnswerError as error:
                complaint, said = str(error), f"its answer was refused, because {error}"
            else:
                self.evidence.add(answer_file_name(repeat), reply.text.encode())
                return answer
        raise FaultError(FaultKind.NO_JUDGEMENT, f"the judge was asked {_MAX_ASKS} times, and {said}")

    def _ask_once(self, prompt: str, repeat: int, ask: int) -> AgentReply:
        """Ask the judge once, and add what that used to the totals."""
        # An agent that judges gets no tools/, which could tell it about the arms.
        spec = replace(self.spec, seed=repeat, tools=self.spec.tools if self.judge.phase.command else None)
        label = f"{JUDGE}.{repeat}.ask{ask}"
        reply = ask_agent(
            self.host,
            self.task,
            spec,
            prompt,
            start=self.judge.start,
            label=label,
            evidence=self.evidence,
            emit=self._emit,
        )
        for model, used in reply.run.usage.items():
            self._usage[model] += used
        self._models += reply.run.meter.main_models
        return reply

    def _emit(self, event: MeteredRequest | CheckpointEvent) -> bool:
        self.may_spend = self.emit(event)
        return self.may_spend


def answer_file_name(repeat: int) -> str:
    return f"{JUDGE}.{repeat}.answer.txt"
