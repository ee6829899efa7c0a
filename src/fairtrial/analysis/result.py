"""The public result types, field for field as the JSON has them."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

Verdict = Literal["better", "worse", "equivalent", "inconclusive", "incomplete", "no-gain", "no-loss"]
Reading = Literal["helps", "hurts", "followed-anyway", "ignored", "unclear"]


class _ByFields:
    """Compares, hashes and shows a dataclass by its fields, as `dataclass` would.

    That compiles these three methods for each class, which here would be a noticeable part of every report's time.
    """

    __slots__ = ()

    def _items(self: Any) -> tuple[tuple[str, Any], ...]:
        return tuple((item.name, getattr(self, item.name)) for item in dataclasses.fields(self))

    def __eq__(self, other: object) -> bool:
        return self._items() == other._items() if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._items())

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in self._items())})"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False, slots=True)
class Usage(_ByFields):
    """The requests, tokens and dollars that one phase of a trial used of one model."""

    phase: str
    seat: str
    model: str
    requests: int
    input_tokens: float | None
    cache_read_tokens: float | None
    cache_write_tokens: float | None
    output_tokens: float | None
    cost_usd: float | None
    cache_neutral_cost_usd: float | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False, slots=True)
class Reason(_ByFields):
    """The judge's explanation of one score in one repeat."""

    repeat: int
    about: str  # a dimension's name or a requirement's ID
    given: int | str
    text: str
    citations: tuple[str, ...] = ()  # path:first-last


@dataclass(frozen=True, kw_only=True, eq=False, repr=False, slots=True)
class Note(_ByFields):
    """A reader's remark on a judged score. It changes nothing."""

    time: str
    text: str
    about: str | None = None  # a dimension's name or a requirement's ID


@dataclass(frozen=True, kw_only=True, eq=False, repr=False, slots=True)
class Judged(_ByFields):
    """A trial's model-judged scores."""

    dimensions: dict[str, float] = field(default_factory=dict)  # from 0 to 1
    requirements: dict[str, str] = field(default_factory=dict)  # pass, partial or fail
    tested: dict[str, str] = field(default_factory=dict)  # pass or fail, where the rubric ties tests to a requirement
    disagrees: tuple[str, ...] = ()
    agreement: float | None = None
    architecture: str = ""
    reasons: tuple[Reason, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False, slots=True)
class TrialCheck(_ByFields):
    """Whether one trial passed one check, and what shows it."""

    name: str
    passed: bool
    reason: str = ""  # the judge's, for a model-judged check
    evidence: tuple[str, ...] = ()  # quotes from the work; none if an export withholds them


@dataclass(frozen=True, kw_only=True, eq=False, repr=False, slots=True)
class Trial(_ByFields):
    """One planned trial, with its status and, once it is graded, its metrics."""

    id: str
    arm: str
    task: str
    repeat: int
    status: Literal["graded", "pending", "faulted", "unneeded"]
    attempts: int
    metrics: dict[str, float | None] = field(default_factory=dict)
    passed: dict[str, tuple[float, float]] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    seats: dict[str, str] = field(default_factory=dict)  # phase -> seat
    usage: tuple[Usage, ...] = ()
    judged: Judged | None = None
    checks: tuple[TrialCheck, ...] = ()
    stage: Literal["deciding", "selection"] = "deciding"  # a selection trial chooses an arm, and is in no verdict
    sections: tuple[str, ...] | None = None  # in an ablation, those that it had


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SeatAudit(_ByFields):
    """One seat's trials, requests, failures and spend."""

    name: str
    trials: dict[str, int]  # graded, by arm
    requests: int
    failed_tries: dict[str, int]  # by kind, including those that a retry made good
    faults: dict[str, int]
    spend_usd: float | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Spend(_ByFields):
    """The cost of every request at list prices, whether or not its attempt was graded."""

    usd: float | None = None
    known_usd: float = 0.0
    requests: int = 0
    unpriced_requests: int = 0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ArmSummary(_ByFields):
    """One arm's means, total costs and pooled test counts."""

    name: str
    levels: dict[str, str]
    trials: int
    totals: dict[str, float | None]  # of the costs
    means: dict[str, float | None]
    passed: dict[str, tuple[float, float]]
    models: tuple[str, ...] = ()  # those that served its main conversations, by the provider's names
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # of each layer's mean, with one arm


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LookResult(_ByFields):
    """A comparison's estimate, interval and p-value at one look."""

    size: int  # rounds, or for tasks like these, tasks
    blocks: int
    estimate: float
    interval: tuple[float, float] | None
    confidence: float
    p: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(_ByFields):
    """One arm against the control on one metric: the estimate, its interval and any verdict."""

    arm: str
    control: str
    metric: str
    scale: Literal["difference", "ratio"] = "difference"
    estimate: float | None = None
    interval: tuple[float, float] | None = None
    confidence: float | None = None
    p: float | None = None
    p_adjusted: float | None = None
    blocks: int = 0
    verdict: Verdict | None = "incomplete"
    guards: dict[str, Literal["held", "broken", "undecided"]] = field(default_factory=dict)
    bounds: tuple[float, float] | None = None  # of the estimate, over whatever the missing trials might score
    looks: tuple[LookResult, ...] = ()
    stopped_early: Literal["decided", "futile"] | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CheckResult(_ByFields):
    """How often one arm passed one check, beside the control. A reading is secondary, and is no verdict."""

    name: str
    arm: str
    passed: tuple[int, int]  # passes and trials
    control_passed: tuple[int, int] | None  # None with one arm, as is p_adjusted
    p_adjusted: float | None
    reading: Reading
    interval: tuple[float, float] | None = None  # of the arm's rate
    statement: str = ""  # what passing means, in words
    rule: str = ""
    tasks: tuple[str, ...] = ()
    scored: bool = True
    model_judged: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RuleReading(_ByFields):
    """What became of one rule of a treatment, by the checks that stand for it. It is secondary, and is no verdict."""

    rule: str
    checks: tuple[str, ...]  # their names. The result's `checks` have the counts
    reading: Reading
    advice: str  # empty until the experiment is finished
    in_control: bool = False  # whether the control is given the rule too


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CostDifference(_ByFields):
    """The mean cost of an arm's trial less that of the control's. All is None if any trial's cost is unknown."""

    metric: str
    mean: float | None = None
    control_mean: float | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreatmentResult(_ByFields):
    """The guidance that sets one arm apart from the control: its size, its costs and its rules."""

    arm: str
    files: dict[str, int] | None  # path -> characters. None if this copy of the record lacks them
    control_files: dict[str, int] | None
    costs: tuple[CostDifference, ...]
    rules: tuple[RuleReading, ...]
    next_steps: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TriggerRates(_ByFields):
    """How often one arm failed to load a skill when it should have, and loaded it when it should not."""

    arm: str
    skill: str
    missed: tuple[int, int]  # of the trials that should have loaded it
    miss_rate: float | None
    miss_interval: tuple[float, float] | None
    false_triggers: tuple[int, int]  # of the trials that should not have
    false_trigger_rate: float | None
    false_trigger_interval: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SectionCost(_ByFields):
    """The ratio of a typical trial's cost with a section to that without it. It has no verdict."""

    metric: str
    estimate: float
    interval: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SectionResult(_ByFields):
    """The effect of one section of an ablated file, with a random half of the other sections present."""

    name: str
    characters: int
    estimate: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Literal["helps", "hurts", "not-found", "incomplete"] = "incomplete"
    confidence: float | None = None
    blocks: int = 0
    cost: SectionCost | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SectionCheckEffect(_ByFields):
    """How often one check passed with one section of an ablated file, and without it."""

    section: str
    passed_with: tuple[int, int]  # passes and trials
    passed_without: tuple[int, int]
    p_adjusted: float
    reading: Literal["helps", "hurts", "not-found"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AblationCheck(_ByFields):
    """How often one check passed in an ablation, and what each section did to that. It is no verdict."""

    name: str
    passed: tuple[int, int]  # passes and trials
    interval: tuple[float, float] | None
    statement: str
    rule: str
    tasks: tuple[str, ...]
    model_judged: bool
    sections: tuple[SectionCheckEffect, ...] = ()  # none until the experiment is finished


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RankedTask(_ByFields):
    """Where one mined task stood among the commits that could have been chosen."""

    task: str
    order: Literal["difficulty", "newest"]
    rank: int
    candidates: int
    replaces: tuple[str, ...]  # the tasks before it in its place, which a pilot found too easy


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TaskChoice(_ByFields):
    """How an experiment's tasks were chosen."""

    mined: tuple[RankedTask, ...]
    other_tasks: int
    replaced: int  # how many tasks were dropped as too easy
    summary: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Halving(_ByFields):
    """One finished step of a selection: the running arms' means over their selection trials so far, and who went on."""

    means: dict[str, float]
    kept: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Selection(_ByFields):
    """Which arm was chosen to be compared with the control, and which were dropped."""

    chosen: str | None  # None until the last halving
    dropped: tuple[str, ...]
    halvings: tuple[Halving, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Effect(_ByFields):
    """One factor's main effect."""

    factor: str
    means: dict[str, float]
    p: float
    p_adjusted: float
    conclusion: Literal["differs", "inconclusive"]
    contrasts: tuple[Comparison, ...] = ()  # each level against the control's level, with no verdict


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Interaction(_ByFields):
    """How far two factors' joint effect departs from the sum of their main effects."""

    factors: tuple[str, ...]
    residuals: dict[str, float]  # what the main effects leave unexplained in each cell
    p: float | None  # None at one trial a cell, where it cannot be told from noise
    p_adjusted: float | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Savings(_ByFields):
    """The trials and dollars that stopping early saved."""

    trials: int = 0
    usd: float | None = None  # at each arm's mean cost


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FollowUp(_ByFields):
    """The size of a new experiment that would probably settle an inconclusive one."""

    repeats: int
    tasks: int
    trials: int
    usd: float | None
    advice: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scale(_ByFields):
    """A metric's range, and whether higher or lower is better."""

    better: Literal["higher", "lower"] = "higher"
    range: tuple[float, float] | None = (0.0, 1.0)  # None: positive, and compared as a ratio
    floor: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RuleResult(_ByFields):
    """What a published study's own rule would have said. It is descriptive, and decides nothing."""

    rule: Literal["pooled-margin", "noise-floor"]
    arm: str
    conclusion: str
    task: str | None = None
    floor: tuple[float, float] | None = None
    mean: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Finding(_ByFields):
    """A named warning on a result."""

    code: str
    message: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Amendment(_ByFields):
    """A logged change to the frozen design, or a regrade."""

    time: str
    reason: str
    changed: tuple[str, ...]
    after_data: bool
    set_aside: int
    regraded: int | None = None  # how many trials, if this was a regrade
    verdict_before: dict[str, str] = field(default_factory=dict)  # by arm
    verdict_after: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Rule(_ByFields):
    """The decision rule: the metric, margin, alpha, looks and guards by which a verdict is reached."""

    control: str
    metric: str
    margin: float
    alpha: float
    scope: Literal["these-tasks", "similar-tasks"]
    stopping: Literal["fixed", "sequential"]
    seed: int
    scales: dict[str, Scale]  # every metric that can be compared
    looks: tuple[tuple[int, float, float], ...]  # size, boundary and alpha of each; one for fixed stopping
    guards: dict[str, float] = field(default_factory=dict)
    futility: bool = False
    asks: Literal["difference", "gain", "no-loss"] = "difference"
    pass_fail: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(_ByFields):
    """The whole analysis of an experiment: its verdicts, summaries, findings and trials."""

    schema: int = 1
    name: str
    question: str
    registered: bool
    simulated: bool
    complete: bool
    publishable: bool
    unpublishable_because: tuple[str, ...]
    stopped: str | None  # why the last run ended before it was complete
    decision: Rule
    arms: tuple[ArmSummary, ...]
    comparisons: tuple[Comparison, ...]
    secondary: tuple[Comparison, ...] = ()
    checks: tuple[CheckResult, ...] = ()
    check_layers: tuple[str, ...] = ()  # the layers that hold checks and nothing else
    treatments: tuple[TreatmentResult, ...] = ()
    triggers: tuple[TriggerRates, ...] = ()
    selection: Selection | None = None
    sections: tuple[SectionResult, ...] = ()
    ablation_checks: tuple[AblationCheck, ...] = ()
    task_choice: TaskChoice | None = None
    effects: tuple[Effect, ...] = ()
    interactions: tuple[Interaction, ...] = ()
    shows: tuple[str, ...] = ()
    does_not_show: tuple[str, ...] = ()
    follow_up: FollowUp | None = None
    saved: Savings = Savings()
    model_judged: tuple[str, ...] = ()  # the metrics that are a model's opinion
    rules: tuple[RuleResult, ...]
    findings: tuple[Finding, ...]
    amendments: tuple[Amendment, ...]
    spend: Spend
    seats: tuple[SeatAudit, ...]
    trials: tuple[Trial, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--format json` prints."""
        document: dict[str, Any] = _to_json(self)
        return document

    @cached_property
    def _compared_task_count(self) -> int:
        """The number of tasks on which a verdict holds. It is no part of the public API."""
        if self.registered:
            return len({trial.task for trial in self.trials})
        # In imported results, a task that only one arm ran is compared with nothing.
        ran = Counter(task for task, _ in {(t.task, t.arm) for t in self.trials if t.status == "graded"})
        return sum(arms > 1 for arms in ran.values())


def _to_json(value: Any) -> Any:
    if isinstance(value, str | int | float) or value is None:
        return value
    if isinstance(value, dict):
        return {key: _to_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_to_json(item) for item in value]
    return {item.name: _to_json(getattr(value, item.name)) for item in dataclasses.fields(value)}
