"""Implements `fairtrial try`, which runs one trial that is never data.

By default it takes the first task and the first arm that is not the control, and an ablation gets its whole file. If a
task is new or changed, its reference must pass first. A try does not make a later amendment one that came after data.
With no record it makes none, and `limits.budget_usd` applies to this try alone. A try and a run cannot hold one record
at once, so the second exits 3 before it spends anything.

After a fault, the exit code is 1 if the arm's set-up failed or its agent never got an answer, and otherwise 3. A low
score exits 0.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from fairtrial.core.disk import fail_if_disk_fills
from fairtrial.core.errors import CheckFailed, FairtrialError, Unfinished
from fairtrial.core.faults import FAULT_ACTIONS, Fault, FaultAction, FaultKind
from fairtrial.core.run_control import Progress
from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.host.readiness import load_secrets
from fairtrial.inspection import draft
from fairtrial.inspection.details import TrialDetails, read_details
from fairtrial.inspection.lookup import choose_arm, choose_task, describe_choice
from fairtrial.inspection.spend import TrySpend
from fairtrial.inspection.stream import TrialStream
from fairtrial.model.events import Event, RequestEvent
from fairtrial.model.experiment import Experiment
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import PlannedTrial
from fairtrial.record import entries
from fairtrial.record.amendments import changed_inputs
from fairtrial.record.folder import REPORT_FILE, RecordWriter
from fairtrial.runner.budget import require_model_prices
from fairtrial.runner.retries import BROKEN_ARM_FAULTS, SpecBuilder
from fairtrial.runner.seats import SeatPool, SeatsByPhase
from fairtrial.trial.attempt import run_trial
from fairtrial.workflows.freeze import prices_to_freeze
from fairtrial.workflows.project import ExperimentPaths, Project, open_project
from fairtrial.workflows.report import write_result_page


@dataclass(frozen=True)
class TriedTrial:
    """What came of a `try`: the trial, a few sentences on its spend, and the error to end with after a fault."""

    details: TrialDetails
    spend: str
    error: FairtrialError | None


def try_trial(paths: ExperimentPaths, task_name: str | None, arm_name: str | None, progress: Progress) -> TriedTrial:
    """Run one arm on one task as the folder now has them, and tell `progress` what happens as it happens."""
    with open_project(paths, progress) as project:
        experiment = project.experiment
        task, arm = choose_task(experiment, task_name), choose_arm(experiment, arm_name)
        needed = draft.narrow_experiment(experiment, task, arm, judged=True)
        with _lock_any_record(project) as record:
            frozen = record.history.registration if record else None
            changed = changed_inputs(frozen.experiment, experiment, project.blobs) if frozen else []
            simulated = ", and the experiment is simulated" if experiment.simulated else ""
            progress.say(f"Trying {describe_choice(experiment, task, arm)}. This is not data{simulated}.")
            if changed:
                names = shorten_to_line(join_names(changed))
                progress.say(f"It uses the folder as it is now, which differs from the frozen design in {names}.")
            own_record = draft.open_draft_record(project, _prepare(project, needed, frozen))
            spend = TrySpend(own_record.history, record, experiment.limits.budget_usd if _can_spend(needed) else None)
            if reason := spend.reason_to_stop():
                raise Unfinished(reason)
            if record:
                scrubbed = tuple(map(project.host.scrub.scrub_text, changed))
                record.append(entries.TryEntry(task=task.name, arm=arm.name, changed=scrubbed))
            trial = draft.plan_draft_trial(experiment, task, arm)
            try:
                fault = _Attempts(project, own_record, trial, spend).run(needed)
                if record and (record.folder / REPORT_FILE).exists():
                    write_result_page(record)  # its spend and its timeline have changed
                details = read_details(own_record, trial)
            except BaseException:
                progress.say(" ".join(spend.describe()))
                raise
    return TriedTrial(details, " ".join(spend.describe()), _explain_fault(fault, spend) if fault else None)


@contextmanager
def _lock_any_record(project: Project) -> Iterator[RecordWriter | None]:
    """Give a writer for the experiment's record, or None if nothing is frozen. No record is made."""
    with ExitStack() as stack:
        record = None
        if (project.paths.record / "ledger.jsonl").exists():
            try:
                record = stack.enter_context(project.open_writer())
            except Unfinished as error:
                # Beside a run, the spend would escape its budget, and the load would slow the trials that are data.
                raise Unfinished(f"Nothing was tried, since `try` must write to the record. {error}") from None
        yield record if record and record.is_frozen else None


def _can_spend(needed: Experiment) -> bool:
    return any(phase.seats for arm in needed.arms_and_judge for phase in arm.phases)


def _prepare(project: Project, needed: Experiment, frozen: Registration | None) -> Registration:
    """Check the keys and prices, and then build all that the trial needs. Nothing is spent."""
    load_secrets(needed, project.host)
    load_secrets(project.experiment, project.host, required=False)  # the other arms' secrets are scrubbed too
    prices = prices_to_freeze(needed, frozen)
    with fail_if_disk_fills(project.scratch):
        registration = draft.draft_registration(project, needed, frozen).replace(prices=prices)
        if needed.limits.budget_usd and _can_spend(needed):
            require_model_prices(needed, registration.price_list())
        return draft.add_scoring_key(project, registration, frozen)


class _Attempts:
    """Runs a trial in a draft record. Only a seat with no quota earns another attempt, since somebody is watching."""

    def __init__(self, project: Project, record: RecordWriter, trial: PlannedTrial, spend: TrySpend) -> None:
        self._project, self._record, self._trial, self._spend = project, record, trial, spend
        self._stream = TrialStream(project.experiment.arm(trial.arm), project.host, project.progress.say)
        self._number = 0
        project.host.on_command_output = self._stream.show_output

    def run(self, needed: Experiment) -> Fault | None:
        """Return the fault that ended the last attempt, or None if the trial was graded."""
        pool = SeatPool(self._record.history, self._project.stop)
        phases = [phase for arm in needed.arms_and_judge for phase in arm.phases]
        fault: Fault | None = Fault(kind=FaultKind.INTERRUPTED)
        while True:
            with pool.acquire(self._trial, phases) as seats:
                if seats is None:
                    return fault
                if self._number and fault:
                    self._project.progress.say(shorten_to_line(f"It met the fault {fault}. Trying another seat."))
                fault = self._run_attempt(seats)
            if not (fault and fault.seat and FAULT_ACTIONS[fault.kind] is FaultAction.MOVE):
                return fault
            pool.mark_out_of_quota(fault.seat, fault.retry_after)

    def _run_attempt(self, seats: SeatsByPhase) -> Fault | None:
        record, name, project = self._record, self._trial.id, self._project
        spec = SpecBuilder(record).build(self._trial, seats)
        self._number += 1
        basis = record.history.registration_fingerprint
        record.append(entries.StartEntry(trial=name, attempt=self._number, basis=basis, seats=seats))
        outcome = run_trial(spec, record.blobs, self._on_event, project.stop.cancelled, project.host)
        self._stream.flush()
        end = entries.EndEntry(trial=name, attempt=self._number, outcome=outcome, gave_up=outcome.fault is not None)
        record.save_attempt(end, record.blobs)
        return outcome.fault

    def _on_event(self, event: Event) -> bool:
        if isinstance(event, RequestEvent):
            # The draft's history comes first, since it learns from a request which price its model takes.
            self._record.append(entries.UsageEntry(trial=self._trial.id, attempt=self._number, **dict(event.usage)))
            self._spend.add(event.usage)
        self._stream.show_event(event)
        return not self._spend.reason_to_stop()


def _explain_fault(fault: Fault, spend: TrySpend) -> FairtrialError:
    if fault.kind is FaultKind.INTERRUPTED:
        return Unfinished("The trial was interrupted, so it has no score.")
    message = f"The trial met the fault {fault}, so it has no score."
    if fault.kind in BROKEN_ARM_FAULTS:
        return CheckFailed(f"{message} Look at the arm's sandbox with: fairtrial shell")
    return Unfinished(f"{message} {spend.reason_to_stop()}".strip())
