"""Asks the judge about delivered work, each time in a fresh sandbox, and checks and combines its answers.

An answer that is malformed, or that cites lines which do not exist, is asked for up to three times. The attempt then
ends in the fault `no-judgement`, and the next attempt judges the same work without running the agent.

The judge and the rubric are frozen with the design. A change to its seats or to a requirement's `tests` sets no trial
aside, but any other does.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import fmean, median_low
from typing import Any, NamedTuple, get_args

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.metrics import JUDGE
from fairtrial.core.text import shorten_to_line
from fairtrial.core.usage import ModelNames, Tokens
from fairtrial.execution.run_agent import AgentReply, Evidence, ask_agent
from fairtrial.execution.spec import AgentSpec
from fairtrial.host.host import Host
from fairtrial.judge.prompts import build_checks_prompt, build_judge_prompt
from fairtrial.judge.view import JudgeView
from fairtrial.model.events import Event, EventSink, RequestEvent
from fairtrial.model.experiment import Check, Judge, Rubric, RubricRequirement, Task
from fairtrial.model.outcome import Citation, Judgement, JudgeReason, JudgeUsage, RequirementMark

_ANSWER_OBJECT_START = re.compile(r'\{\s*"(?:dimensions|requirements|architecture)"')
_CITATION = re.compile(r"(.+):(\d{1,9})(?:-(\d{1,9}))?")
_MAX_ANSWER_CHARACTERS, _MAX_CITATIONS = 500_000, 8
_MAX_ASKS = 3
CHECKS_LABEL = f"{JUDGE}.checks"  # how the names of the evidence of judging checks begin
_PromptBuilder = Callable[[Rubric, str, JudgeView, str], str]
_MARKS_WORST_FIRST: tuple[RequirementMark, ...] = ("fail", "partial", "pass")


class InvalidAnswerError(Exception):
    """The judge's answer is malformed, or cites a line that it was not shown.

    The message goes back to the judge, so it never quotes the answer, which may quote the work.
    """


class JudgeAnswer(NamedTuple):
    """One answer from the judge: a score and reason for each item of the rubric, and a note on the architecture."""

    reasons: tuple[JudgeReason, ...]
    architecture: str


def parse_answer(text: str, rubric: Rubric, repeat: int, view: JudgeView | None) -> JudgeAnswer:
    """Parse the judge's reply, or raise InvalidAnswerError. Citations are checked against `view`, or else not read."""
    found, reasons = _parse_final_json_object(text), []
    for name, dimension in rubric.dimensions.items():
        item, (low, high) = _get_rubric_item(found, "dimensions", name), dimension.scale
        if type(score := item.get("score")) not in (int, float) or score not in range(low, high + 1):
            raise InvalidAnswerError(f"the score of {name} is not a whole number from {low} to {high}")
        reasons.append(_parse_reason(item, repeat, name, int(score), score == low, view))
    for name in rubric.requirements:
        item = _get_rubric_item(found, "requirements", name)
        if (mark := item.get("verdict")) not in get_args(RequirementMark):
            raise InvalidAnswerError(f"the verdict on {name} is not pass, partial or fail")
        reasons.append(_parse_reason(item, repeat, name, mark, mark == "fail", view))
    note = found.get("architecture")
    return JudgeAnswer(tuple(reasons), shorten_to_line(note, 1000) if isinstance(note, str) else "")


def _parse_final_json_object(text: str) -> dict[str, Any]:
    """Return the JSON object that ends the answer. One before it may be a quote from the work."""
    text = text[-_MAX_ANSWER_CHARACTERS:].rstrip().rstrip("`").rstrip()
    decoder = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys)
    for opening in list(_ANSWER_OBJECT_START.finditer(text))[-50:]:
        try:
            found, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        if end == len(text):
            return dict(found)
    raise InvalidAnswerError("it does not end in one JSON object of the form asked for")


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is there twice")
    return found


def _get_rubric_item(found: dict[str, Any], kind: str, name: str) -> Any:
    if not (isinstance(table := found.get(kind), dict) and isinstance(table.get(name), dict)):
        raise InvalidAnswerError(f"its {kind} have no object for {name}")
    return table[name]


def _parse_reason(
    item: dict[str, Any], repeat: int, name: str, given: int | RequirementMark, lowest: bool, view: JudgeView | None
) -> JudgeReason:
    text, cited = item.get("reason"), item.get("citations", [])
    if not (isinstance(text, str) and text.strip() and isinstance(cited, list)):
        raise InvalidAnswerError(f"{name} has no reason, or its citations are not a list")
    citations = tuple(_parse_citation(each, name, view) for each in cited) if view else ()
    # The lowest score needs no citation, since what is absent has no line to cite.
    if view and not (citations or lowest) and any(shown.lines for shown in view.files.values()):
        raise InvalidAnswerError(f"{name} cites no line")
    text = shorten_to_line(text, 500)
    return JudgeReason(repeat=repeat, about=name, given=given, text=text, citations=citations[:_MAX_CITATIONS])


def _parse_citation(cited: Any, name: str, view: JudgeView) -> Citation:
    match = _CITATION.fullmatch(cited.strip()) if isinstance(cited, str) else None
    if match is None:
        raise InvalidAnswerError(f"a citation for {name} is not PATH:LINE or PATH:FIRST-LAST")
    shown, first, last = view.files.get(match[1].removeprefix("./")), int(match[2]), int(match[3] or match[2])
    if shown is None or not 1 <= first <= last <= len(shown.lines):
        raise InvalidAnswerError(f"'{name}' cites a file, or a line up to {last}, that was not shown")
    return Citation(path=shown.path.encode(errors="replace").decode(), first=first, last=last)


def combine_repeats(rubric: Rubric, reasons: Sequence[JudgeReason], architecture: str) -> Judgement:
    """Combine the judge's repeated answers into one Judgement: mean scores, median marks, and their agreement.

    Of two middle marks, the lower is taken.
    """
    shares: dict[str, list[float]] = {name: [] for name in (*rubric.dimensions, *rubric.requirements)}
    for reason in reasons:
        if isinstance(reason.given, int):
            low, high = rubric.dimensions[reason.about].scale
            shares[reason.about].append((reason.given - low) / (high - low))
        else:
            shares[reason.about].append(_MARKS_WORST_FIRST.index(reason.given) / 2)
    same = [one == other for given in shares.values() for one, other in combinations(given, 2)]
    return Judgement(
        score=round(fmean(map(fmean, shares.values())), 9),
        dimensions={name: round(fmean(shares[name]), 9) for name in rubric.dimensions},
        requirements={name: _MARKS_WORST_FIRST[int(2 * median_low(shares[name]))] for name in rubric.requirements},
        agreement=round(fmean(same), 9) if same else None,
        reasons=tuple(reasons),
        architecture=architecture,
    )


@dataclass
class JudgeRunner:
    """Asks the judge about one piece of work as many times as the design says, and combines its answers."""

    host: Host
    judge: Judge
    spec: AgentSpec
    task: Task
    evidence: Evidence
    emit: EventSink
    may_spend: bool = True
    _usage: dict[str, list[Tokens | None]] = field(default_factory=lambda: defaultdict(list))
    _models: list[ModelNames] = field(default_factory=list)

    def score_work(self, view: JudgeView) -> Judgement:
        """Return the judge's combined scores. Raise FaultError unless every repeat gave a valid answer."""
        answers = self._ask_each_repeat(self.judge.rubric, view, build_judge_prompt, JUDGE)
        reasons = [reason for answer in answers for reason in answer.reasons]
        found = combine_repeats(self.judge.rubric, reasons, answers[0].architecture)
        return found.replace(**dict(self.take_usage()))

    def answer_checks(self, checks: Sequence[Check], view: JudgeView) -> list[JudgeReason]:
        """Return the judge's verdict on each check in each repeat. One request asks about them all."""
        answers = self._ask_each_repeat(checks_as_rubric(checks), view, build_checks_prompt, CHECKS_LABEL)
        return [reason for answer in answers for reason in answer.reasons]

    def take_usage(self) -> JudgeUsage:
        """Return what the judge has used since this was last called."""
        usage = {model: tuple(used) for model, used in self._usage.items()}
        found = JudgeUsage(usage=usage, models=tuple(dict.fromkeys(self._models)))
        self._usage.clear()
        self._models.clear()
        return found

    def _ask_each_repeat(self, rubric: Rubric, view: JudgeView, build: _PromptBuilder, label: str) -> list[JudgeAnswer]:
        return [self._ask_until_valid(rubric, view, build, label, n) for n in range(1, self.judge.repeats + 1)]

    def _ask_until_valid(
        self, rubric: Rubric, view: JudgeView, build: _PromptBuilder, label: str, repeat: int
    ) -> JudgeAnswer:
        """Ask until the judge gives a valid answer, telling it what was wrong with its last."""
        instruction, complaint, failure = self.host.tree_cache.blobs.read(self.task.instruction).decode(), "", ""
        for ask in range(1, _MAX_ASKS + 1):
            if not self.may_spend and self.spec.seat:
                raise FaultError(FaultKind.BUDGET)
            reply = self._ask_once(build(rubric, instruction, view, complaint), repeat, f"{label}.{repeat}.ask{ask}")
            if reply.failure:
                failure = reply.failure
                continue
            try:
                answer = parse_answer(reply.text, rubric, repeat, view)
            except InvalidAnswerError as error:
                complaint, failure = str(error), f"its answer was refused, because {error}"
            else:
                self.evidence.add(answer_file_name(repeat, label), reply.text.encode())
                return answer
        raise FaultError(FaultKind.NO_JUDGEMENT, f"the judge was asked {_MAX_ASKS} times, and {failure}")

    def _ask_once(self, prompt: str, repeat: int, label: str) -> AgentReply:
        """Ask the judge once, and add what that used to the totals."""
        # An agent that judges gets no tools/, which could tell it about the arms.
        spec = replace(self.spec, seed=repeat, tools=self.spec.tools if self.judge.phase.command else None)
        start = self.judge.start
        reply = ask_agent(
            self.host, self.task, spec, prompt, start=start, label=label, evidence=self.evidence, emit=self._emit
        )
        for model, used in reply.run.usage.items():
            self._usage[model] += used
        self._models += reply.run.meter.main_models
        return reply

    def _emit(self, event: Event) -> bool:
        may_spend = self.emit(event)
        if isinstance(event, RequestEvent):
            self.may_spend = may_spend
        return may_spend


def answer_file_name(repeat: int, label: str = JUDGE) -> str:
    """Return the name of the evidence file that holds the judge's accepted answer for one repeat."""
    return f"{label}.{repeat}.answer.txt"


def checks_as_rubric(checks: Sequence[Check]) -> Rubric:
    """Return `judge` checks as a rubric with a requirement for each, which is how the judge answers them."""
    return Rubric(requirements={check.name: RubricRequirement(description=str(check.value)) for check in checks})
