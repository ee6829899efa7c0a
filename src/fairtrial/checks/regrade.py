"""Decides a stored trial's `judge` checks after its task's checks have changed, and refuses what it cannot show.

A regrade keeps any scores by a rubric.
"""

from collections.abc import Mapping

from fairtrial.checks.evaluate import DecidedCheck, can_observe
from fairtrial.checks.grade import reuse_verdicts
from fairtrial.checks.judged import ask_about_checks, build_checks_view
from fairtrial.core.errors import CheckFailed
from fairtrial.grading.grader import Work
from fairtrial.host.host import Host
from fairtrial.judge.outside_trials import StandaloneJudge
from fairtrial.judge.view import make_blinding
from fairtrial.model.activity import load_activity, needs_activity
from fairtrial.model.experiment import Task
from fairtrial.model.outcome import ENDED_EARLY_FLAG, Grade, TrialOutcome
from fairtrial.model.registration import Registration
from fairtrial.trees.blobs import BlobStore


def require_regradable(trial: str, outcome: TrialOutcome, task: Task, blobs: BlobStore) -> None:
    """Raise CheckFailed if a task's new checks or suite look at something that is not known of this trial."""
    activity, why = load_activity(outcome.activity, blobs), ""
    if outcome.activity is None:
        if needs_activity(task, blobs) or task.checks_of_kind("judge"):
            why = "ran under a release that kept no reply, commits or tool calls"
    elif unseen := [check.name for check in task.checks if not can_observe(check, activity)]:
        why = f"left no transcript for checks.{unseen[0]} to read"
    elif ENDED_EARLY_FLAG in outcome.flags:
        loaded = activity.tool_use.skills if activity.tool_use else ()
        if not (task.tests_only_triggering and all(check.value in loaded for check in task.checks)):
            why = "was ended once it had loaded its skill, so it cannot show what the new checks ask"
    if why:
        raise CheckFailed(f"{trial} {why}. To run such trials again, log the change with `fairtrial amend`.")


class JudgedCheckRegrader:
    """Gives one stored trial's `judge` checks. It asks the judge again only if a sentence is new or has changed."""

    def __init__(self, host: Host, old: Task, new: Registration, earlier: Grade | None, work: Work) -> None:
        self._host, self._new, self._task, self._work = host, new, new.experiment.task(old.name), work
        before, now = ({(c.name, c.value) for c in task.checks_of_kind("judge")} for task in (old, self._task))
        self._decided = reuse_verdicts(self._task, earlier) if earlier and now <= before else None
        self.judge: StandaloneJudge | None = None  # once it has been asked, with its requests and evidence

    def decide(self) -> Mapping[str, DecidedCheck]:
        """Return the checks by name. The judge is not paid twice, however often this is called."""
        if self._decided is None:
            experiment, blobs = self._new.experiment, self._host.tree_cache.blobs
            self.judge = self.judge or StandaloneJudge(self._host, experiment, self._task, self._new.agents)
            view = build_checks_view(self._task, self._work, make_blinding(experiment, self._task, blobs), blobs)
            self._decided = self.judge.ask(lambda runner: ask_about_checks(runner, view))
        return self._decided
