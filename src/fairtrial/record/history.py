"""Adds up a ledger's entries: the registrations, each trial's attempts, and what their requests have cost."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fairtrial.core.errors import CheckFailed
from fairtrial.core.faults import FaultKind
from fairtrial.core.run_status import SpendStatus
from fairtrial.core.usage import RecordedRequest, Tokens
from fairtrial.gateway.model_names import is_requested_model
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.prices import PriceList
from fairtrial.model.registration import JudgeCalibration, JudgedCheckCalibration, Registration
from fairtrial.model.schedule import PlannedTrial, count_selection_trials, list_variants, plan_trials
from fairtrial.record import entries
from fairtrial.record.ledger import LedgerLine
from fairtrial.trees.blobs import BlobStore

TrialStatus = Literal["graded", "pending", "faulted", "unneeded"]
_BYTES_PER_TOKEN = 3  # on the low side, so that an estimate errs high


class SpentRequest(NamedTuple):
    """The part of a request to a model that is kept in memory, for adding up spend and auditing seats."""

    seat: str
    model: str
    tokens: Tokens | None
    size: int
    ok: bool
    failures: tuple[FaultKind, ...]
    partial: Tokens | None = None
    others: tuple[tuple[str, Tokens], ...] = ()
    is_try: bool = False
    usd: float | None = None  # of a try's request, for where the registration has no price

    @classmethod
    def from_request(cls, seat: str, request: RecordedRequest) -> "SpentRequest":
        """Return the summary of a ledgered request that was made on `seat`."""
        seat, model, others = sys.intern(seat), sys.intern(request.model), tuple(request.others.items())
        return cls(seat, model, request.tokens, request.size, request.ok, request.failures, request.partial, others)


@dataclass(slots=True)
class Attempt:
    """All that the ledger says of one attempt at a trial, finished or not."""

    trial: str
    number: int
    purpose: entries.AttemptPurpose
    registration_fingerprint: str
    sandbox: str
    began: str
    seats: dict[str, str]
    requests: list[SpentRequest] = field(default_factory=list)
    checkpoint: TrialOutcome | None = None
    ended: str | None = None
    outcome: TrialOutcome | None = None
    gave_up: bool = False
    set_aside: bool = False
    suite_prefix: str = "suite."  # of the files that hold the suite output behind its present grade
    notes: list[tuple[str, entries.NoteEntry]] = field(default_factory=list)  # with their times

    @property
    def is_graded(self) -> bool:
        """Whether the attempt has ended with no fault."""
        return self.outcome is not None and self.outcome.fault is None


@dataclass
class History:
    """The state of an experiment that its ledger's lines add up to: registrations, amendments and attempts."""

    registrations: list[tuple[str, Registration]] = field(default_factory=list)  # with their times
    amendments: list[tuple[str, entries.AmendmentDetails]] = field(default_factory=list)
    document: str = ""  # the hash of PREREGISTRATION.md
    registration_fingerprint: str = ""  # of the last registration
    attempts: dict[str, list[Attempt]] = field(default_factory=dict)
    rehearsed: set[str] = field(default_factory=set)  # the fingerprints of the arms that have passed
    halvings: list[entries.HalvingEntry] = field(default_factory=list)  # since the selection was last reopened
    events: list[LedgerLine] = field(default_factory=list)  # runs, rehearsals, looks, stops and tries
    try_requests: list[SpentRequest] = field(default_factory=list)
    replayable: Callable[[], bool] = field(default=lambda: True, compare=False)  # a Record looks in its files
    # An attempt's evidence file by name, as its last regrade left it. None if it is absent, withheld or changed.
    read_evidence: Callable[[Attempt, str], bytes | None] = field(default=lambda attempt, name: None, compare=False)
    blobs: BlobStore | None = field(default=None, compare=False)  # a Record's, from which an export may withhold some
    cost_rules: int = 1
    requested_as: dict[str, str] = field(default_factory=dict)  # served -> the name that it was asked for by
    _sandbox: str = ""

    @property
    def registration(self) -> Registration:
        """The registration in force: that of the last freeze or amendment."""
        return self.registrations[-1][1]

    @property
    def running_variants(self) -> list[str]:
        """The variants that no halving has dropped. Only a selection has any, and the last one left is chosen."""
        variants = list_variants(self.registration.experiment)
        return [arm for arm in variants if arm in self.halvings[-1].kept] if self.halvings else variants

    @property
    def is_selecting(self) -> bool:
        """Whether a selection has yet to choose its arm."""
        return len(self.running_variants) > 1

    def is_allocated(self, trial: PlannedTrial) -> bool:
        """Return whether the halvings so far allow a planned trial to run now."""
        design, running = self.registration.experiment.design, self.running_variants
        if not design.select:
            return True
        if len(running) > 1:
            return trial.halving == len(self.halvings) + 1 and trial.arm in running
        return trial.halving is None and trial.arm in (design.control, *running)

    def allocated_trials(self) -> list[PlannedTrial]:
        """List the trials of the halving under way or, if there is none, those that decide, in launch order."""
        return [trial for trial in plan_trials(self.registration.experiment) if self.is_allocated(trial)]

    def count_trials_after_halving(self) -> int:
        """Return how many trials are to follow the halving under way: those of later ones, and those that decide."""
        experiment, survivors = self.registration.experiment, (len(self.running_variants) + 1) // 2
        return count_selection_trials(experiment, survivors) + 2 * len(experiment.tasks) * experiment.design.repeats

    def price_list(self) -> PriceList:
        """Return the registered prices, for the names that have answered and those that will."""
        return PriceList(self.registration.prices, self.registration.experiment.prices, self.requested_as)

    def counted_attempts(self, trial: str) -> list[Attempt]:
        """List a trial's attempts, less those that an amendment has set aside."""
        return [attempt for attempt in self.attempts.get(trial, ()) if not attempt.set_aside]

    def graded_attempt(self, trial: str) -> Attempt | None:
        """Return the attempt whose grade counts for a trial, or None if there is none yet."""
        return next((attempt for attempt in self.counted_attempts(trial) if attempt.is_graded), None)

    def trial_status(self, trial: str) -> TrialStatus:
        """Return "graded", "faulted" if the last run gave the trial up, or else "pending"."""
        attempts = self.counted_attempts(trial)
        if any(attempt.is_graded for attempt in attempts):
            return "graded"
        return "faulted" if attempts and attempts[-1].gave_up else "pending"

    def all_attempts(self) -> list[Attempt]:
        """List every attempt at every trial, with rehearsals, seat checks and those set aside."""
        return [attempt for attempts in self.attempts.values() for attempt in attempts]

    def all_requests(self) -> list[SpentRequest]:
        """List the requests of every attempt, try and judge's calibration, the last once however often it was kept."""
        found = [spent for attempt in self.all_attempts() for spent in attempt.requests] + self.try_requests
        before: list[JudgeCalibration | JudgedCheckCalibration] = []
        for _, registration in self.registrations:
            now = [part for each in registration.calibrations.values() for part in each.paid_parts()]
            new = (metered for each in now if each not in before for metered in each.requests)
            found += [SpentRequest.from_request(metered.seat, metered.request) for metered in new]
            before = now
        return found

    def has_seat_answered(self, seat: str) -> bool:
        """Return whether a model has ever answered on the seat, at the address that it has now."""
        url = self.registration.experiment.seats[seat].base_url
        with_seat = [r for _, r in self.registrations if seat in r.experiment.seats]
        same_url = {r.fingerprint() for r in with_seat if r.experiment.seats[seat].base_url == url}
        by_trial = list(self.attempts.values())  # a copy, since another thread may add a trial
        attempts = (a for attempts in by_trial for a in attempts if a.registration_fingerprint in same_url)
        return any(spent.ok and spent.seat == seat for attempt in attempts for spent in attempt.requests)

    def has_graded_trial(self) -> bool:
        """Return whether anybody could have seen a trial's score, even one that was later set aside."""
        return any(attempt.is_graded and attempt.purpose == "trial" for attempt in self.all_attempts())

    def would_show_any_spend(self) -> bool:
        """Return whether having no request means that nothing was spent."""
        # With no gateway, or in a record with graded trials and no request, what was spent is not known.
        return bool(self.registration.experiment.seats) and not self.has_graded_trial()

    def count_faults(self) -> Counter[str]:
        """Count the attempts that ended with each kind of fault."""
        return Counter(a.outcome.fault.kind.value for a in self.all_attempts() if a.outcome and a.outcome.fault)

    def find_stop_reason(self) -> str | None:
        """Return why the last run stopped, or None if it finished or has logged no stop."""
        marks = (line.entry for line in reversed(self.events))
        last = next((entry for entry in marks if isinstance(entry, entries.RunEntry | entries.StopEntry)), None)
        return last.reason if isinstance(last, entries.StopEntry) and last.reason else None

    def add(self, line: LedgerLine) -> None:
        """Update the state with the ledger's next line. Raise CheckFailed if that line cannot follow those before."""
        entry = line.entry
        if (type(entry) is entries.FreezeEntry) == bool(self.registrations):
            raise _invalid_line_error(line, "a ledger has one freeze, and it comes first")
        match entry:
            case entries.FreezeEntry():
                self._apply_registration(line, entry)
            case entries.StartEntry():
                self._apply_start(line, entry)
            case entries.EndEntry():
                attempt = self._running_attempt(line, entry.trial, entry.attempt)
                attempt.outcome, attempt.ended, attempt.gave_up = entry.outcome, line.time, entry.gave_up
                attempt.checkpoint = None
            case entries.CheckpointEntry():
                self._running_attempt(line, entry.trial, entry.attempt).checkpoint = entry.outcome
            case entries.UsageEntry():
                attempt = self._running_attempt(line, entry.trial, entry.attempt)
                attempt.requests.append(SpentRequest.from_request(entry.seat, entry.request))
                if self.cost_rules > 1:
                    self._record_requested_name(entry.request)
            case entries.TryUsageEntry():
                spent = SpentRequest.from_request(entry.seat, entry.request)
                self.try_requests.append(spent._replace(is_try=True, usd=entry.usd))
            case entries.NoteEntry():
                self._apply_note(line, entry)
            case entries.HalvingEntry():
                self._apply_halving(line, entry)
            case _:
                self.events.append(line)
                if isinstance(entry, entries.RunEntry):
                    self._sandbox, self.cost_rules = entry.sandbox, entry.cost_rules
                if isinstance(entry, entries.RehearsalEntry):
                    self.rehearsed.update(entry.passed)

    def _record_requested_name(self, request: RecordedRequest) -> None:
        """Note the name whose price the model that answered may take."""
        served, name = request.model, request.requested
        if not name or FaultKind.WRONG_MODEL in request.failures:
            return
        if name == served and request.declared and is_requested_model(request.declared, served):
            name = request.declared  # such as "sonnet"

        def preference(name: str) -> tuple[bool, bool]:
            # A model that is also asked for by a name of its own is no mere alias, and never takes another's price.
            return is_requested_model(name, served), name != served

        known = self.requested_as.setdefault(served, name)
        if name != known and preference(name) > preference(known):
            self.requested_as[served] = name

    def _apply_registration(self, line: LedgerLine, entry: entries.FreezeEntry) -> None:
        self.registrations.append((line.time, entry.registration))
        self.document, self.registration_fingerprint = entry.document, entry.registration.fingerprint()
        for judge in (part for each in entry.registration.calibrations.values() for part in each.paid_parts()):
            for metered in judge.requests:
                if metered.request.declared:  # the first release stored none, and its spend must stay as it was
                    self._record_requested_name(metered.request)
        if isinstance(entry, entries.AmendEntry):
            self.amendments.append((line.time, entry.amendment))
            if entry.amendment.reopens_selection:
                self.halvings.clear()
            for trial in entry.amendment.set_aside:
                for attempt in self.attempts.get(trial, ()):
                    attempt.set_aside = True
        if isinstance(entry, entries.RegradeEntry):
            for regraded in entry.grades:
                self._apply_regrade(line, regraded)

    def _apply_regrade(self, line: LedgerLine, regraded: entries.RegradedAttempt) -> None:
        attempt = self.graded_attempt(regraded.trial)
        if attempt is None or attempt.outcome is None or attempt.number != regraded.attempt:
            raise _invalid_line_error(line, f"attempt {regraded.attempt} of {regraded.trial} has no grade to replace")
        attempt.outcome = attempt.outcome.with_new_grade(regraded.grade, regraded.files)
        attempt.requests += [SpentRequest.from_request(each.seat, each.request) for each in regraded.requests]
        attempt.suite_prefix = f"regrade{len(self.amendments)}.suite."

    def _apply_halving(self, line: LedgerLine, entry: entries.HalvingEntry) -> None:
        running = set(self.running_variants)
        if not self.is_selecting or entry.number != len(self.halvings) + 1:
            raise _invalid_line_error(line, f"halving {entry.number} is out of turn")
        keeps_half = len(running.intersection(entry.kept)) == len(entry.kept) == (len(running) + 1) // 2
        if entry.means.keys() != running or not keeps_half:
            raise _invalid_line_error(line, f"halving {entry.number} does not keep half of the running variants")
        self.halvings.append(entry)
        self.events.append(line)

    def _apply_note(self, line: LedgerLine, note: entries.NoteEntry) -> None:
        attempt = self.graded_attempt(note.trial)
        if not (attempt and attempt.number == note.attempt and attempt.outcome and attempt.outcome.judgement):
            raise _invalid_line_error(line, f"attempt {note.attempt} of {note.trial} has no judgement to remark on")
        attempt.notes.append((line.time, note))

    def _apply_start(self, line: LedgerLine, entry: entries.StartEntry) -> None:
        attempts = self.attempts.setdefault(entry.trial, [])
        if entry.attempt != len(attempts) + 1:
            raise _invalid_line_error(line, f"attempt {entry.attempt} of {entry.trial} is out of turn")
        if entry.purpose in ("trial", "pilot") and self.graded_attempt(entry.trial):
            raise _invalid_line_error(line, f"{entry.trial} starts again after it was graded")
        attempt = Attempt(entry.trial, entry.attempt, entry.purpose, entry.basis, self._sandbox, line.time, entry.seats)
        attempts.append(attempt)

    def _running_attempt(self, line: LedgerLine, trial: str, number: int) -> Attempt:
        attempts = self.attempts.get(trial, [])
        if not 0 < number <= len(attempts) or attempts[number - 1].outcome is not None:
            raise _invalid_line_error(line, f"attempt {number} of {trial} is not under way")
        return attempts[number - 1]


def _invalid_line_error(line: LedgerLine, why: str) -> CheckFailed:
    return CheckFailed(f"ledger.jsonl, line {line.number} cannot be right: {why}.")


@dataclass
class SpendTotal:
    """A running total of what requests have cost in dollars, with counts of those whose cost is unknown."""

    known: float = 0.0
    estimated: float = 0.0  # for requests whose tokens are unknown; only the budget counts it
    requests: int = 0
    unknown: int = 0  # whole answers with no price or no token count
    cut_short: int = 0  # answers that broke off before their token count
    is_metered: bool = False  # a request of the experiment's own was seen. A try's says nothing of what trials spent

    @property
    def usd(self) -> float | None:
        """The total in dollars, or None if the cost of any whole answer is unknown."""
        return None if self.unknown else self.known

    def describe(self, trusts_zero: bool) -> SpendStatus:
        """Return the total as `status` gives it. With no request at all, it is unknown unless `trusts_zero`."""
        usd = self.usd if self.is_metered or trusts_zero else None
        return SpendStatus(spend_usd=usd, known_usd=self.known, unpriced_requests=self.unknown + self.cut_short)

    def add(self, spent: SpentRequest, prices: PriceList) -> None:
        """Add one request's cost to the total, or an estimate of it if its tokens are unknown."""
        self.requests += 1
        self.is_metered |= not spent.is_try
        if spent.usd is not None and not all(map(prices.find_tiers, (spent.model, *dict(spent.others)))):
            self.known += spent.usd
            return
        for model, tokens in spent.others:
            if cost := prices.cost(model, tokens):
                self.known += cost.billed
            else:
                self.unknown += 1
        if cost := prices.cost(spent.model, spent.tokens):
            self.known += cost.billed
            return
        if spent.ok:
            self.unknown += 1
        else:
            self.cut_short += 1
        if counted := prices.cost(spent.model, spent.partial):
            self.known += counted.billed
        by_size = spent.size // _BYTES_PER_TOKEN + 1
        unseen = Tokens(input=0 if counted else by_size, output=min(by_size, 4096))
        if guess := prices.cost(spent.model, unseen):
            self.estimated += guess.billed


def total_spend(requests: Iterable[SpentRequest], prices: PriceList) -> SpendTotal:
    """Add up what `requests` cost at `prices`."""
    spend = SpendTotal()
    for spent in requests:
        spend.add(spent, prices)
    return spend
