"""Runs one attempt at a trial: set-up, the phases, grading and judging.

An attempt that resumes an earlier one runs `setup` again, and rebuilds the tree from the record. The finished phases'
prompts and output stay in the earlier attempt's folder. A last phase of under 2 seconds with no seat or judge is lost
if a kill comes during grading, since saving such a phase costs more than running it again.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fairtrial.checks.evaluate import DecidedCheck
from fairtrial.checks.grade import grade_work, load_work
from fairtrial.checks.judged import ask_about_checks, build_checks_view
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.core.globs import matching_paths
from fairtrial.core.metrics import COST_METRICS
from fairtrial.execution.run_agent import Evidence, bare_session, run_agent
from fairtrial.execution.spec import mount_tools
from fairtrial.grading.code_measures import get_shared_baseline, measure_changed_code
from fairtrial.grading.grader import Grader, Work
from fairtrial.grading.scoring import check_reference_passes_once
from fairtrial.host.host import Host
from fairtrial.judge.ask import JudgeRunner
from fairtrial.judge.view import JudgeView, build_judge_view
from fairtrial.model.activity import NO_ACTIVITY, load_activity, store_activity
from fairtrial.model.events import CheckpointEvent, EventSink, StageEvent
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import Grade, Judgement, JudgeUsage, PhaseOutcome, TrialOutcome
from fairtrial.record.contents import ABLATED_FILE, COMMITS_FILE, REPLY_FILE
from fairtrial.sandbox.watchdog import check_disk
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.activity import ActivityCollector
from fairtrial.trial.arm_setup import run_arm_setup
from fairtrial.trial.audit import audit_trial
from fairtrial.trial.phase import TrialWorkspace, ends_trial, run_phase
from fairtrial.trial.spec import TrialSpec

_CHEAP_SECONDS = 2.0  # shorter work with no model is not worth a checkpoint of its own
_SEAT_CHECK_PROMPT = "Reply with the word OK, and do nothing else."
_SEAT_CHECK_TIMEOUT = 120.0


def run_trial(spec: TrialSpec, blobs: BlobStore, emit: EventSink, cancel: threading.Event, host: Host) -> TrialOutcome:
    """Run one attempt and return its outcome. Whatever is not the arm's doing comes back as a fault, with no score."""
    attempt = _RunningAttempt(spec, blobs, host.with_stop_check(cancel.is_set), Evidence(blobs, host.scrub))
    try:
        if spec.check_only:
            return attempt.check_seat(spec.check_only, emit)
        attempt.run_phases(emit)
        grade = attempt.grade(emit)
        judgement = attempt.judge(emit)
    except FaultError as error:
        return attempt.outcome(fault=error.fault.replace(detail=host.scrub.scrub_text(error.fault.detail)))
    except OSError as error:
        return attempt.outcome(fault=Fault.from_os_error(error))
    return attempt.outcome(grade=grade, judgement=judgement)


@dataclass
class _RunningAttempt:
    """The state of one attempt while it runs. `prepared`, `delivered` and `packages` are stored change sets."""

    spec: TrialSpec
    blobs: BlobStore
    host: Host
    evidence: Evidence
    prepared: str | None = None
    phases: list[PhaseOutcome] = field(default_factory=list)
    delivered: str | None = None
    packages: str | None = None
    activity: str | None = None
    check_judging: JudgeUsage | None = None
    packages_left_out: dict[str, str] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    may_spend: bool = True

    def check_seat(self, phase: Phase, emit: EventSink) -> TrialOutcome:
        """Run a phase's agent on its seat until the model first answers, with no task and no treatment to install."""
        spec, host = self.spec, self.host
        if spec.judge and phase == spec.judge.phase:
            agent, start = spec.bare_spec(spec.judge.phase), spec.judge.start
        else:
            agent, start = spec.agent_spec(phase, host), spec.start
        agent = replace(agent, methods=(), skills={}, mcp={}, plugins=(), reply=None)
        agent = replace(agent, phase=phase.replace(timeout=_SEAT_CHECK_TIMEOUT), stops_at_first_answer=True)
        label = f"1-{phase.name}"
        emit(StageEvent("set-up"))
        with bare_session(host, spec.task, start, agent) as session:
            emit(StageEvent("phase", phase.name))
            run = run_agent(host, session, agent, _SEAT_CHECK_PROMPT, label=label, evidence=self.evidence, emit=emit)
        no_changes = tree.store_tree({}, self.blobs)  # whatever it wrote is thrown away
        self.phases.append(run.to_outcome(no_changes, changed=0))
        return self._partial_outcome()

    def run_phases(self, emit: EventSink) -> None:
        """Run the arm's set-up and the phases that no earlier attempt finished, and store the delivered tree."""
        arm, instruction = self.spec.arm, self.blobs.read(self.spec.task.instruction).decode()
        if self.spec.ablated:
            self.evidence.add(ABLATED_FILE, self.spec.ablated.text.encode())
        if earlier := self.spec.resume:
            self.prepared, self.phases, self.delivered = earlier.prepared, list(earlier.phases), earlier.delivered
            self.packages, self.flags = earlier.packages, [*earlier.flags, "resumed"]
            self.activity = earlier.activity
        if self.delivered:
            return
        emit(StageEvent("set-up"))
        if self.spec.task.suite:  # buy no work that could not be graded
            check_reference_passes_once(self._grader, self.spec.key)
        with self.host.open_session(self.spec.task) as session:
            workspace = TrialWorkspace(self.spec, session, self.blobs, self.host)
            so_far = load_activity(self.activity, self.blobs) if self.phases else NO_ACTIVITY
            collector = ActivityCollector(self.spec, session, self.host.scrub, so_far)
            self._run_arm_setup(workspace)
            if arm.setup:
                collector.exclude_setup_commits()
            prepared = self._tree_after([self.prepared])
            if self.phases:
                resumed = self._tree_after([self.prepared, *(phase.changes for phase in self.phases)])
                workspace.restore(resumed, tree.load_tree(self.packages, self.blobs) if self.packages else {})
            while phase := self._next_phase():
                outcome = run_phase(
                    phase, arm.render_prompt(phase, instruction), workspace, collector, self.evidence, emit
                )
                self._finish_phase(outcome, workspace)
                self.activity = store_activity(collector.activity, self.blobs)
                if self._next_phase() and not emit(CheckpointEvent(outcome=self._partial_outcome())):
                    raise FaultError(FaultKind.BUDGET)
            self._store_delivered_tree(workspace, prepared)
        is_costly = any(phase.seat or phase.seconds > _CHEAP_SECONDS for phase in self.phases)
        if self.spec.judge or (self.spec.task.is_graded and is_costly):
            self.may_spend = emit(CheckpointEvent(outcome=self._partial_outcome()))

    @cached_property
    def _grader(self) -> Grader:
        return Grader(self.spec.task, self.blobs, self.host)

    def _finish_phase(self, outcome: PhaseOutcome, workspace: TrialWorkspace) -> None:
        """Accept a phase's work, unless it met a damaged cache. No later attempt may go on from such work."""
        self.host.check_cache(workspace.session)
        if self.host.environment_of(workspace.session).is_rebuilt:
            self.flags.append("rebuilt")
        if self.spec.task.is_graded:
            found = workspace.added_packages()
            self.packages = tree.store_tree(found.added, self.blobs) if found.added else None
            self.packages_left_out |= found.left_out
            if found.left_out:
                self.flags.append("dependencies-left-out")
            if found.scrubbed:
                self.flags.append("scrubbed")
        self.phases.append(outcome)

    def _next_phase(self) -> Phase | None:
        """Return the next phase to run, or None if all have run or one has ended the trial."""
        planned, done = self.spec.arm.phases, len(self.phases)
        if done == len(planned) or (done and ends_trial(planned[done - 1], self.phases[-1])):
            return None
        return planned[done]

    @cached_property
    def _work(self) -> Work:
        """The delivered work, rebuilt from what is stored so that anybody can grade the very same."""
        return load_work(self.host.tree_cache.tree(self.spec.start), self._partial_outcome(), self.blobs)

    def grade(self, emit: EventSink) -> Grade | None:
        """Keep the reply and the commits as evidence, and grade the work by the task's suite and checks."""
        self.evidence.add(REPLY_FILE, (self._work.activity.reply or "").encode())
        self.evidence.add(COMMITS_FILE, self._work.activity.format_commits().encode())
        if not self.spec.task.is_graded:
            return None
        emit(StageEvent("grading"))
        found = grade_work(self._grader, self.spec.key, self._work, lambda: self._judge_checks(emit))
        if self.host.prepare_environment(self.spec.task, repair=False).is_rebuilt:
            self.flags.append("rebuilt")
        check_disk(self.host.scratch)
        for name, data in found.files.items():
            self.evidence.add(name, data)
        return found.grade

    def _judge_checks(self, emit: EventSink) -> dict[str, DecidedCheck]:
        view = build_checks_view(self.spec.task, self._work, self.spec.blind, self.blobs)
        runner = self._make_judge_runner(view, emit)
        decided = ask_about_checks(runner, view)
        self.check_judging, self.may_spend = runner.take_usage(), runner.may_spend
        return decided

    def judge(self, emit: EventSink) -> Judgement | None:
        """Have the model judge score the delivered work, if the experiment has a rubric."""
        spec, work = self.spec, self._work
        if spec.judge is None or not spec.judge.has_rubric:
            return None
        activity = work.activity if spec.judge.sees_reply else None
        view = build_judge_view(spec.task, work.before, work.after, spec.blind, self.blobs, activity)
        return self._make_judge_runner(view, emit).score_work(view)

    def _make_judge_runner(self, view: JudgeView, emit: EventSink) -> JudgeRunner:
        spec = self.spec
        assert spec.judge
        emit(StageEvent("judging"))
        if view.is_truncated:
            self.flags.append("judge-cut")
        agent = spec.bare_spec(spec.judge.phase)
        return JudgeRunner(self.host, spec.judge, agent, spec.task, self.evidence, emit, self.may_spend)

    def outcome(
        self, *, fault: Fault | None = None, grade: Grade | None = None, judgement: Judgement | None = None
    ) -> TrialOutcome:
        """Return the attempt's outcome: what was done before a fault, or else its grade, metrics and flags."""
        if fault:
            return self._partial_outcome().replace(fault=fault)
        audit_flags, audit_metrics = audit_trial(self.spec.checklist, self.phases)
        flags = [*(flag for phase in self.phases for flag in phase.flags), *self.flags, *audit_flags]
        code = self._code_measures()
        return self._partial_outcome().replace(
            grade=grade,
            code=code,
            judgement=judgement,
            check_judging=self.check_judging,
            metrics=trial_metrics(self.phases, grade, judgement) | code | audit_metrics,
            flags=tuple(dict.fromkeys([*flags, *(grade.flags if grade else ())])),
        )

    def _code_measures(self) -> dict[str, float | None]:
        hidden = self.spec.blind.hidden
        baseline = get_shared_baseline(self.host.tree_cache, self.spec.start, hidden)
        return measure_changed_code(self._work.before, self._work.after, hidden, self.blobs, baseline)

    def _partial_outcome(self) -> TrialOutcome:
        return TrialOutcome(
            prepared=self.prepared,
            phases=tuple(self.phases),
            delivered=self.delivered,
            packages=self.packages,
            activity=self.activity,
            flags=tuple(dict.fromkeys(self.flags)),
            files=dict(self.evidence.files),
        )

    def _tree_after(self, change_sets: list[str | None]) -> tree.Tree:
        files = self.host.tree_cache.tree(self.spec.start)
        for changes in filter(None, change_sets):
            files = tree.apply_changes(files, tree.load_changes(changes, self.blobs))
        return files

    def _run_arm_setup(self, workspace: TrialWorkspace) -> None:
        arm = self.spec.arm
        agent = self.spec.agent_spec(arm.phases[0], self.host)  # all phases have the same tools and network
        mount_tools(self.host, workspace.session, agent)
        run_arm_setup(arm, agent, workspace.session, self.host, self.evidence)
        if arm.setup or workspace.given is not workspace.start:
            changes, _ = workspace.snapshot()
            if not self.phases:  # a resumed attempt keeps the set-up that its finished phases ran on
                self.prepared = changes

    def _store_delivered_tree(self, workspace: TrialWorkspace, prepared: tree.Tree) -> None:
        suite, snapshots = self.spec.task.suite, workspace.snapshots
        self.delivered = tree.store_tree(tree.diff_trees(workspace.start, workspace.tree), self.blobs)
        changed = tree.changed_files(prepared, workspace.tree)
        self.evidence.add("delivered.diff", tree.render_unified_diff(prepared, workspace.tree, self.blobs))
        left_out = [*snapshots.left_out.items()][:1000] + [*self.packages_left_out.items()][:1000]
        self.evidence.add("left-out.txt", "".join(f"{path!a}: {why}\n" for path, why in left_out).encode())
        checks = {
            "no-change": not changed,
            # Adding a test beside the protected ones is honest work, though grading leaves it out.
            "tampered": suite and matching_paths(suite.protect, [path for path in changed if path in prepared]),
            "left-out": snapshots.left_out,
            "scrubbed": snapshots.scrubbed,
        }
        self.flags += [flag for flag, raised in checks.items() if raised]


def trial_metrics(
    phases: Sequence[PhaseOutcome], grade: Grade | None, judgement: Judgement | None = None
) -> dict[str, float | None]:
    """Return a graded attempt's metrics, from its phases, its grade and its judgement. Costs are left as None."""
    metrics: dict[str, float | None] = dict.fromkeys(COST_METRICS)
    for name in dict.fromkeys(name for phase in phases for name in phase.reported):
        total = sum(phase.reported.get(name, 0.0) for phase in phases)
        metrics[name] = total if math.isfinite(total) else None
    metrics["seconds"] = round(sum(phase.seconds for phase in phases), 3)
    for phase in phases:
        metrics |= {f"{phase.name}.seconds": phase.seconds, f"{phase.name}.changed": phase.changed}
    if grade:
        metrics |= grade.metrics | grade.scores()
    if judgement:
        metrics |= judgement.metrics()
    return metrics
