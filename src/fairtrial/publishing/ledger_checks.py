"""Checks a ledger's hash chain, and then each entry against the registration and the trials before it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fairtrial.analysis.from_record import build_table, compute_due_halving, current_verdicts
from fairtrial.core.metrics import JUDGE
from fairtrial.core.text import format_count, join_names
from fairtrial.core.usage import RecordedRequest
from fairtrial.model.outcome import Grade
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_rehearsal, plan_trials
from fairtrial.publishing.attempt_checks import AttemptChecker
from fairtrial.publishing.design_checks import check_design
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences
from fairtrial.record import entries
from fairtrial.record.amendments import changed_inputs, describe_amendment
from fairtrial.record.contents import replayable_attempts
from fairtrial.record.history import History
from fairtrial.record.ledger import Ledger, LedgerDefect, LedgerLine, ScannedLine
from fairtrial.record.plausibility import check_history, check_registration, cpu_limit
from fairtrial.trees.blobs import BlobStore

_MAX_DAMAGED_LINES = 1000
_DESIGN_SECONDS, _VERDICT_SECONDS = 60.0, 600.0


class HashChain(NamedTuple):
    """What could be read of a ledger that may be damaged."""

    lines: list[LedgerLine]  # those whose entry can be read
    hashes: list[str]  # of every line, as computed; "" for a malformed one
    confirmed: int  # how many lines ledger.head names


def check_hash_chain(folder: Path, result: Verification) -> HashChain | None:
    """Read the whole ledger, and report each line that is damaged or out of place.

    Return None for a merge conflict, after which every other check would only report its effects.
    """
    ledger = Ledger(folder)
    confirmed, confirmed_hash = ledger.read_head()
    chain = HashChain([], [], confirmed)
    for scanned in ledger.scan(confirmed):
        if LedgerDefect.MERGE_CONFLICT in scanned.defects:
            result.add_problem(f"ledger.jsonl, line {scanned.number} {LedgerDefect.MERGE_CONFLICT.value}")
            return None
        if LedgerDefect.TOO_LONG in scanned.defects or len(chain.hashes) - len(chain.lines) > _MAX_DAMAGED_LINES:
            result.add_problem(f"ledger.jsonl is not a ledger from line {scanned.number} on.")
            break
        if LedgerDefect.TORN in scanned.defects:
            result.add_note(f"The ledger's last line {LedgerDefect.TORN.value}. It does not count.")
            break
        chain.hashes.append(scanned.hash)
        if line := _check_line(scanned, result):
            chain.lines.append(line)
    length = len(chain.hashes)
    if length < confirmed:
        result.add_problem(f"ledger.jsonl has {length} lines, but ledger.head says {confirmed}: lines were removed.")
    elif confirmed and chain.hashes[confirmed - 1] != confirmed_hash:
        result.add_problem(f"ledger.jsonl, line {confirmed} is not the line that ledger.head names.")
    elif length > 1 and not (folder / "ledger.head").exists():
        result.add_problem("ledger.head is missing, so lines may have been removed from the end of ledger.jsonl.")
    elif confirmed < length:
        result.add_note(f"ledger.head vouches for {confirmed} of the {length} lines, as a crash can leave it.")
    result.checked["ledger lines"], result.head = length, chain.hashes[-1] if length else None
    return chain


def _check_line(scanned: ScannedLine, result: Verification) -> LedgerLine | None:
    """Report the defects of one line, and return the line if its entry can be read all the same."""
    where = f"ledger.jsonl, line {scanned.number}"
    if scanned.fields:
        kind, data = str(scanned.fields["kind"])[:40], scanned.fields["data"]
        has_trial = isinstance(data, dict) and "trial" in data
        where += f" ({kind} of {str(data['trial'])[:200]})" if has_trial else f" ({kind})"
    for defect in scanned.defects:
        # One removed line misnumbers all that follow, and is one problem.
        if not (defect is LedgerDefect.OUT_OF_ORDER and scanned.is_linked and result.problems):
            result.add_problem(f"{where} {defect.value}.")
    line = scanned.parse()
    if scanned.fields and not line:
        why = "It is damaged, or needs a newer fairtrial."
        result.add_problem(f"{where} is not an entry that this fairtrial knows. {why}")
    return line


class LedgerChecker:
    """Builds a `History` from a ledger's lines, and reports each entry that the ones before it do not bear out."""

    def __init__(self, files: RecordFiles, scratch: Path, result: Verification) -> None:
        self.history = History()
        self._files, self._scratch, self._result = files, scratch, result
        self._planned: dict[str, tuple[str, PlannedTrial]] = {}  # by ID, with the purpose
        self._requests: dict[tuple[str, int], dict[str, list[RecordedRequest]]] = defaultdict(lambda: defaultdict(list))

    def check(self, lines: Sequence[LedgerLine]) -> None:
        """Check `lines` in order. The first must be the freeze."""
        stops = [line for line in lines if isinstance(line.entry, entries.StopEntry)]
        last_verdicts = next((line for line in reversed(stops) if getattr(line.entry, "standings", ())), None)
        for line in lines:
            with self._result.catch_errors(where := f"ledger.jsonl, line {line.number}"):
                self._check_entry(line, where)
                if isinstance(line.entry, entries.StopEntry) and (line is last_verdicts or line is stops[-1]):
                    self._check_stop(line.entry, where)
        for attempt in self.history.all_attempts():
            if attempt.outcome is None:
                who = f"{attempt.trial}, attempt {attempt.number}"
                self._result.add_note(f"{who} has no end: it is running, or crashed.")
        if tries := sum(isinstance(line.entry, entries.TryEntry) for line in lines):
            times = format_count(tries, "time")
            self._result.add_note(f"`try` ran {times} after the freeze. Its scores were seen, and are not data.")
        asides = (entries.NoteEntry, entries.TryEntry, entries.TryUsageEntry)
        last = next(line.entry.kind for line in reversed(lines) if not isinstance(line.entry, asides))
        if self.history.has_graded_trial() and (not last_verdicts or last not in ("stop", "amend", "regrade")):
            self._result.add_note("The ledger does not end in stored verdicts, so the final ones were only computed.")

    def _check_entry(self, line: LedgerLine, where: str) -> None:
        entry = line.entry
        if isinstance(entry, entries.FreezeEntry):
            check_registration(entry.registration)
        if isinstance(entry, entries.AmendEntry):
            with self._result.catch_errors(where):
                self._check_amendment(entry, where)
        if isinstance(entry, entries.HalvingEntry):
            with self._result.catch_errors(where):
                self._check_halving(entry, where)
        self.history.add(line)
        match entry:
            case entries.FreezeEntry():
                self._check_registration(entry, where)
            case entries.StartEntry():
                self._check_start(entry)
            case entries.UsageEntry():
                self._requests[entry.trial, entry.attempt][entry.phase].append(entry.request)
            case entries.EndEntry():
                self._check_end(entry)

    def _check_registration(self, entry: entries.FreezeEntry, where: str) -> None:
        experiment = entry.registration.experiment
        plans = {"trial": plan_trials, "rehearsal": plan_rehearsal, "pilot": plan_pilot}
        self._planned = {trial.id: (purpose, trial) for purpose, plan in plans.items() for trial in plan(experiment)}
        with self._result.catch_errors(where), cpu_limit(_DESIGN_SECONDS, "Reading the design"):
            blobs = BlobStore(self._scratch / "blobs", behind=self._files)
            check_design(entry.registration, self._files, blobs, where, self._result)
        if isinstance(entry, entries.RegradeEntry):
            prefix = f"regrade{len(self.history.amendments)}."
            for new in entry.grades:
                self._check_grade(new.trial, new.attempt, new.grade, new.files, prefix)
            self._check_verdicts(entry.amendment.after, where)

    def _check_amendment(self, entry: entries.AmendEntry, where: str) -> None:
        history, new = self.history, entry.registration
        old = history.registration
        changed = changed_inputs(old.experiment, new.experiment, self._files)
        expected = describe_amendment(history, new, changed, entry.amendment.reason)
        if isinstance(entry, entries.RegradeEntry):
            graded = {attempt.trial for _, _, attempt in replayable_attempts(history)}
            if left := sorted(graded.intersection(expected.set_aside) - {grade.trial for grade in entry.grades}):
                self._result.add_problem(f"{where}: the regrade leaves {join_names(left)} with the old suite's grade.")
            expected = expected.replace(set_aside=(), reopens_selection=False)
            self._check_verdicts(entry.amendment.before, where)
        # The first release also set the pilot aside when another arm than the control changed. A pilot is never data.
        spared = {trial.id for trial in plan_pilot(old.experiment)}.difference(expected.set_aside)
        stored = entry.amendment.replace(set_aside=tuple(t for t in entry.amendment.set_aside if t not in spared))
        keys = {"changed", "after_data", "set_aside", "post_hoc", "reopens_selection"}
        for difference in describe_differences(stored.model_dump(include=keys), expected.model_dump(include=keys)):
            self._result.add_problem(f"{where}: the amendment's {difference} as the change requires.")

    def _check_halving(self, entry: entries.HalvingEntry, where: str) -> None:
        check_history(self.history)
        with cpu_limit(_VERDICT_SECONDS, "Computing a halving"):
            due = compute_due_halving(build_table(self.history))
        self._result.checked["halvings"] += 1
        if due is None:
            self._result.add_problem(f"{where}: halving {entry.number} was taken without the trials that it needs.")
        elif set(entry.kept) != set(due.kept):
            claimed, computed = join_names(entry.kept), join_names(due.kept)
            self._result.add_problem(
                f"{where}: halving {entry.number} keeps {claimed}, but the trials keep {computed}."
            )
        elif not all(_is_close(entry.means.get(arm), mean) for arm, mean in due.means.items()):
            self._result.add_problem(f"{where}: the means of halving {entry.number} are not those of its trials.")

    def _check_start(self, entry: entries.StartEntry) -> None:
        who = f"{entry.trial}, attempt {entry.attempt}"
        purpose, planned = self._planned.get(entry.trial, ("check", None))
        if entry.basis != self.history.registration_fingerprint:
            self._result.add_problem(f"{who} did not run under the registration in force.")
        if entry.purpose != purpose:
            self._result.add_problem(f"{entry.trial} ran as a {entry.purpose}, which the registration does not plan.")
        if planned and purpose == "trial" and not self.history.is_allocated(planned):
            self._result.add_problem(f"{who} ran, though the halvings before it do not call for it.")
        if entry.sections != (planned.sections if planned else None):
            self._result.add_problem(f"{who} did not have the sections that the seed's coins give it.")
        self._result.checked["attempts"] += 1

    def _check_end(self, entry: entries.EndEntry) -> None:
        outcome, experiment = entry.outcome, self.history.registration.experiment
        checker = AttemptChecker(entry.trial, entry.attempt, self._files, self._result)
        requests = self._requests.pop((entry.trial, entry.attempt), {})
        earlier = self.history.attempts[entry.trial][: entry.attempt - 1]
        resumed = [phase for attempt in earlier if attempt.outcome for phase in attempt.outcome.phases]
        for number, phase in enumerate(outcome.phases, 1):
            if phase not in resumed or phase.name in requests:
                checker.check_tokens(phase.name, phase, requests.get(phase.name, ()))
                checker.check_reported_metrics(phase, checker.read_reports(outcome.files, f"{number}-{phase.name}."))
        if outcome.fault is None and entry.trial in self._planned:
            checker.check_metrics(outcome, experiment.arm(self._planned[entry.trial][1].arm))
            self._check_grade(entry.trial, entry.attempt, outcome.grade, outcome.files, "")
            checker.check_judgement(outcome, experiment.rubric_judge, requests.get(JUDGE, ()))

    def _check_grade(self, trial: str, attempt: int, grade: Grade | None, files: dict[str, str], prefix: str) -> None:
        registration, checker = self.history.registration, AttemptChecker(trial, attempt, self._files, self._result)
        task = registration.experiment.task(self._planned[trial][1].task)
        reports = checker.read_reports(files, f"{prefix}suite.")
        checker.check_grade(grade, task, registration.calibrations[task.name].key, reports, self._scratch)
        outcome = self.history.attempts[trial][attempt - 1].outcome
        if grade and outcome:
            checker.check_judged_checks(grade, task, registration.experiment.judge, outcome.files)

    def _check_stop(self, entry: entries.StopEntry, where: str) -> None:
        if entry.standings:
            self._check_verdicts(entry.standings, where)
        if unended := [attempt.trial for attempt in self.history.all_attempts() if attempt.outcome is None]:
            names = join_names(unended)
            self._result.add_problem(f"{where}: the driver stopped in good order, but {names} has no end.")

    def compute_verdicts(self) -> tuple[entries.StoredVerdict, ...]:
        """Compute each arm's verdict from the lines so far, within a limit on CPU time."""
        check_history(self.history)
        with cpu_limit(_VERDICT_SECONDS, "Computing the verdicts"):
            return current_verdicts(build_table(self.history))

    def _check_verdicts(self, stored: Sequence[entries.StoredVerdict], where: str) -> None:
        claims = {verdict.arm: verdict for verdict in stored}
        for found in self.compute_verdicts():
            claim = claims.pop(found.arm, None)
            self._result.checked["verdicts"] += 1
            if claim is None or not _verdicts_agree(claim, found):
                claimed, computed = _describe_verdict(claim), _describe_verdict(found)
                self._result.add_problem(f"{where} says that {found.arm} is {claimed}, but the trials give {computed}.")
        if claims:
            self._result.add_problem(f"{where} has a verdict on {join_names(list(claims))}, and the trials give none.")


def _verdicts_agree(one: entries.StoredVerdict, other: entries.StoredVerdict) -> bool:
    first, second = ([s.estimate, *(s.interval or (None, None))] for s in (one, other))
    return one.verdict == other.verdict and all(map(_is_close, first, second))


def _is_close(one: float | None, other: float | None) -> bool:
    """Return whether two figures are equal but for the last digits, in which machines may differ."""
    return one == other if one is None or other is None else math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-9)


def _describe_verdict(verdict: entries.StoredVerdict | None) -> str:
    return f"{verdict.verdict} (estimate {verdict.estimate}, interval {verdict.interval})" if verdict else "absent"
