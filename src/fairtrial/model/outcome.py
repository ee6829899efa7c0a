"""What came of one attempt at a trial, as plain values: content hashes and names, never host paths or keys."""

from typing import Literal

from fairtrial.core.faults import Fault
from fairtrial.core.usage import ModelNames, RecordedRequest, Tokens
from fairtrial.core.values import Digest, Value

RequirementMark = Literal["pass", "partial", "fail"]
REPLY_NAME, COMMIT_NAME = "REPLY", "COMMIT"  # what a citation has in place of a path, for the reply and a commit
ENDED_EARLY_FLAG = "ended-early"  # we ended the agent, since it had loaded the skills that are all its task checks


class PhaseAudit(Value):
    """What a phase's transcript shows of how the agent worked. It can flag a trial, and never removes one."""

    # None where no request passed the gateway.
    tool_calls: int | None = None
    turns: int | None = None
    conversations: int | None = None
    used: bool | None = None  # by the rules of `uptake`; None if there are none, or no way to tell
    acted: dict[str, bool | None] = {}  # a method -> whether its proof was met; None if there is no way to tell
    undelivered: dict[str, str] = {}  # a treatment that provably did not arrive -> how it failed
    rewrote: tuple[str, ...] = ()  # the instruction files that later phases cannot be held to
    foreign: tuple[str, ...] = ()  # the treatments of other arms that the model was given, or read
    foreign_loaded: tuple[str, ...] = ()  # those that the agent loaded by itself, and so would in every trial
    asked: bool = False  # it ended on a question, having changed nothing
    reached: tuple[str, ...] = ()  # the signs that it went looking for the answers


class Citation(Value):
    """A range of lines in a file, which the judge gives as evidence."""

    path: str
    first: int
    last: int


class JudgeReason(Value):
    """The judge's score and explanation for one item of the rubric, in one repeat."""

    repeat: int
    about: str  # a dimension's name or a requirement's ID
    given: int | RequirementMark  # on the rubric's own scale
    text: str
    citations: tuple[Citation, ...] = ()


class Judgement(Value):
    """The model judge's scores of one trial's work, combined over its repeats."""

    score: float  # the metric `judge`: the mean of every dimension and requirement, from 0 to 1
    dimensions: dict[str, float] = {}  # the mean over repeats, from 0 to 1
    requirements: dict[str, RequirementMark] = {}
    agreement: float | None = None  # with itself, from 0 to 1; None at one repeat
    reasons: tuple[JudgeReason, ...] = ()
    architecture: str = ""
    usage: dict[str, tuple[Tokens | None, ...]] = {}  # the judge's own: spend, but not the arm's cost
    models: tuple[ModelNames, ...] = ()

    def metrics(self) -> dict[str, float]:
        """Return the scores as the metrics `judge` and `judge.DIMENSION`."""
        return {"judge": self.score, **{f"judge.{name}": score for name, score in self.dimensions.items()}}


class JudgeUsage(Value):
    """The tokens that the judge used on one trial, and the models that answered it."""

    usage: dict[str, tuple[Tokens | None, ...]] = {}
    models: tuple[ModelNames, ...] = ()


class CheckOutcome(Value):
    """Whether a trial passed one check. What shows it is in the evidence, which an export can withhold."""

    passed: bool
    reasons: tuple[JudgeReason, ...] = ()  # for a `judge` check, one for each repeat


class PhaseOutcome(Value):
    """How one phase ended, what it changed, and the time and tokens that it took."""

    name: str
    exit_code: int | None  # None when a timeout ended it
    seconds: float
    changes: Digest  # what this phase changed
    changed: int
    missing: tuple[str, ...] = ()  # the patterns of `produces` that nothing matched
    reported: dict[str, float] = {}  # from $FAIRTRIAL_METRICS_FILE
    flags: tuple[str, ...] = ()
    waited: float = 0.0  # on the provider; not part of `seconds`
    seat: str | None = None
    usage: dict[str, tuple[Tokens | None, ...]] = {}  # model -> each request, since prices have tiers
    audit: PhaseAudit = PhaseAudit()
    models: tuple[ModelNames, ...] = ()  # of its main conversation, in order of first use


class Grade(Value):
    """The result of a task's suite and checks on one piece of work: how many tests of each layer passed."""

    layers: dict[str, tuple[int | float, int]]  # passed, total
    missed: dict[str, str] = {}  # each frozen test that did not pass: failed, skipped or absent
    metrics: dict[str, float | None] = {}  # the suite's other numbers
    flags: tuple[str, ...] = ()
    checks: dict[str, CheckOutcome] = {}  # by name. Those that count are in `layers` and `missed` too

    def scores(self) -> dict[str, float]:
        """Return the share of each layer's tests that passed."""
        return {layer: passed / total for layer, (passed, total) in self.layers.items()}


class TrialOutcome(Value):
    """The result of one attempt: its phases, work, grade and metrics, or the fault that ended it."""

    fault: Fault | None = None
    prepared: Digest | None = None  # what set-up changed in the starting tree
    phases: tuple[PhaseOutcome, ...] = ()
    delivered: Digest | None = None  # all changes to the starting tree
    packages: Digest | None = None  # those that the arm has installed, in folders that the changes leave out
    grade: Grade | None = None
    metrics: dict[str, float | None] = {}
    flags: tuple[str, ...] = ()
    files: dict[str, Digest] = {}  # the readable evidence, by its name in the attempt's folder
    judgement: Judgement | None = None
    code: dict[str, float | None] = {}  # the code measures, which are among the metrics too
    activity: Digest | None = None  # the reply, commits and use of tools, as `store_activity` keeps them
    check_judging: JudgeUsage | None = None  # what asking about the `judge` checks took

    def judge_usage(self) -> JudgeUsage:
        """Return all that the judge used on this attempt, for the checks and for the rubric."""
        parts = [part for part in (self.check_judging, self.judgement) if part]
        usage: dict[str, tuple[Tokens | None, ...]] = {}
        for part in parts:
            usage |= {model: usage.get(model, ()) + used for model, used in part.usage.items()}
        return JudgeUsage(usage=usage, models=tuple(names for part in parts for names in part.models))

    def with_new_grade(self, grade: Grade, files: dict[str, str]) -> "TrialOutcome":
        """Return the outcome with `grade` and its metrics and flags in place of the old ones, and `files` added."""
        old = self.grade or Grade(layers={})
        metrics = {name: value for name, value in self.metrics.items() if name not in {*old.layers, *old.metrics}}
        dropped = set(old.flags).difference(*(phase.flags for phase in self.phases))
        flags = dict.fromkeys([*(flag for flag in self.flags if flag not in dropped), *grade.flags])
        metrics |= grade.metrics | grade.scores()
        return self.replace(grade=grade, metrics=metrics, flags=tuple(flags), files=self.files | files)

    def change_sets(self) -> list[str]:
        """List the hash of every stored change set that the outcome names."""
        sets = [self.prepared, *(phase.changes for phase in self.phases), self.delivered, self.packages, self.activity]
        return [changes for changes in sets if changes]


class MeteredRequest(Value):
    """One request to a model, with the phase that made it and the seat that paid for it."""

    phase: str
    seat: str
    request: RecordedRequest
