"""The kinds of ledger entry. A field at its default is not stored, so a default here must never change."""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat

from fairtrial.core.usage import RecordedRequest
from fairtrial.core.values import Digest, Value
from fairtrial.model.outcome import Grade, MeteredRequest, TrialOutcome
from fairtrial.model.registration import Registration

AttemptPurpose = Literal["trial", "rehearsal", "check", "pilot"]
ENTRY_TYPES: dict[str, type["LedgerEntry"]] = {}  # by `kind`; each subclass adds itself
# How the analysis treats costs. From version 2, an answer with no usage is estimated for the verdict, a cost of 0 is
# not a millionth, and a model is priced under the name that was requested if the name that answered has no price.
COST_RULES_VERSION = 2


class LedgerEntry(Value):
    """The base of all that a ledger line can hold. `kind` is the name that the line gives its type."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        ENTRY_TYPES[cls.kind] = cls


class FreezeEntry(LedgerEntry):
    """The ledger's first entry, which registers the design."""

    kind = "freeze"
    registration: Registration
    document: Digest  # PREREGISTRATION.md


class StoredVerdict(Value):
    """One arm's verdict and estimate at some moment, as stored in the ledger for `verify` to compute again."""

    arm: str  # in an ablation, a section
    verdict: str
    estimate: float | None = None
    interval: tuple[float, float] | None = None


class AmendmentDetails(Value):
    """Why a registration was amended, which inputs changed, and what that did to the trials so far."""

    reason: str
    changed: tuple[str, ...]
    after_data: bool
    set_aside: tuple[str, ...] = ()  # trials whose attempts so far are kept, but no longer counted
    post_hoc: tuple[str, ...] = ()  # what changed in the rule once scores existed
    regraded: int | None = None  # how many trials, if this was a regrade
    before: tuple[StoredVerdict, ...] = ()
    after: tuple[StoredVerdict, ...] = ()
    reopens_selection: bool = False  # the halvings so far no longer count, and are taken again


class AmendEntry(FreezeEntry):
    """A ledger entry that replaces the registration, and says why."""

    kind = "amend"
    amendment: AmendmentDetails


class RegradedAttempt(Value):
    """The new grade that a regrade gave one attempt, with the suite's new output."""

    trial: str
    attempt: int
    grade: Grade
    files: dict[str, Digest]  # added to the attempt's folder
    requests: tuple[MeteredRequest, ...] = ()  # the judge's, if it was asked about changed checks


class RegradeEntry(AmendEntry):
    """A ledger entry that amends a suite, and holds the new grade of each attempt that it graded again."""

    kind = "regrade"
    grades: tuple[RegradedAttempt, ...]


class RunEntry(LedgerEntry):
    """A ledger entry for the start of a run, with the machine and the options that it used."""

    kind = "run"
    sandbox: str
    jobs: int
    host: dict[str, str]
    budget_usd: float | None = None
    rebuilt: tuple[str, ...] = ()  # the tasks whose image or dependencies are not the build that was calibrated
    cluster: bool = False
    cost_rules: int = 1  # the last run's rules apply: a finished record keeps its verdict, and others can get one


class StartEntry(LedgerEntry):
    """A ledger entry for the start of one attempt at a trial."""

    kind = "start"
    trial: str
    attempt: int
    basis: Digest  # the fingerprint of the registration under which it ran
    purpose: AttemptPurpose = "trial"
    seats: dict[str, str] = {}  # phase -> seat
    sections: tuple[int, ...] | None = None  # in an ablation's trial, the positions of those that the coins gave it


class UsageEntry(LedgerEntry):
    """A ledger entry for one request that an attempt made to a model."""

    kind = "usage"
    trial: str
    attempt: int
    phase: str
    seat: str
    request: RecordedRequest


class CheckpointEntry(LedgerEntry):
    """A ledger entry that saves the phases which a running attempt has finished so far."""

    kind = "checkpoint"
    trial: str
    attempt: int
    outcome: TrialOutcome


class EndEntry(CheckpointEntry):
    """A ledger entry for the end of an attempt, with its outcome."""

    kind = "end"
    gave_up: bool = False  # it was this run's last attempt at the trial


class RehearsalEntry(LedgerEntry):
    """A ledger entry that says which arms passed the rehearsal, and what was wrong with the rest."""

    kind = "rehearsal"
    passed: tuple[Digest, ...]  # the fingerprint of each arm that passed
    problems: tuple[str, ...] = ()


class LookEntry(LedgerEntry):
    """A ledger entry for an interim analysis of one arm. The verdict itself is always computed from the trials."""

    kind = "look"
    arm: str  # in an ablation, its file
    number: int
    ends: bool


class HalvingEntry(LedgerEntry):
    """A ledger entry for one step of a selection. It decides which trials run next, so a regrade leaves it standing."""

    kind = "halving"
    number: int
    means: dict[str, float]  # of each variant that was still running, over its selection trials so far
    kept: tuple[str, ...]


class StopEntry(LedgerEntry):
    """A ledger entry for the end of a run, with the reason and the verdicts at that time."""

    kind = "stop"
    reason: str
    standings: tuple[StoredVerdict, ...] = ()  # which `verify` computes again


class NoteEntry(LedgerEntry):
    """A ledger entry with a reader's remark on a judged score. Nothing is computed from it."""

    kind = "note"
    trial: str
    attempt: int
    text: str
    about: str | None = None


class TryEntry(LedgerEntry):
    """A ledger entry for the start of a `try`, whose scores the operator then sees. They are not kept."""

    kind = "try"
    task: str
    arm: str
    changed: tuple[str, ...] = ()  # the inputs in which the folder differed from the registration


class TryUsageEntry(LedgerEntry):
    """A ledger entry for one request that a `try` made to a model. It counts as spend, and as nothing else."""

    kind = "try-usage"
    seat: str
    request: RecordedRequest
    usd: NonNegativeFloat | None = None  # at the folder's prices, since the registration may have none for its model
