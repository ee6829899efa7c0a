"""Ranks a repository's commits, and tries them in parallel until enough of them have become tasks.

Which tasks are found does not depend on the number of jobs.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.run_control import StopKind, StopReason, StopSignal
from fairtrial.core.text import format_count, output_tail
from fairtrial.mining import history
from fairtrial.mining.history import Commit
from fairtrial.mining.miner import CommitMiner
from fairtrial.mining.ranking import estimate_difficulty, identify_fix, measure_patch
from fairtrial.mining.results import (
    CommitRejectedError,
    SuiteNotStartedError,
    SuiteUnrunnableError,
    TerseInstructionError,
)
from fairtrial.mining.state import make_task_name
from fairtrial.model.experiment import TaskOrigin

# History is ranked a window at a time. One ends at this many candidates, or at this many commits of any kind.
_WINDOW_CANDIDATES, _WINDOW_COMMITS = 100, 1000
# After this many commits in a row whose tests cannot be run, the newest are tried instead, and then mining gives up.
_MAX_UNRUNNABLE_BEFORE_FIRST_TASK, _MAX_UNRUNNABLE_AFTER_FIRST_TASK = 5, 10


@dataclass(eq=False)
class CommitStatus:
    """How far the history search has got with one commit, and why it was rejected, if it was."""

    commit: Commit
    rejection: CommitRejectedError | None = None
    difficulty: float = 0.0
    is_kept: bool = False
    origin: TaskOrigin | None = None


@dataclass
class HistorySearch:
    """Mines commits in parallel, in the order that the options give, until enough are kept or the history ends."""

    miner: CommitMiner
    jobs: int
    stop: StopSignal
    on_kept: Callable[[], None]
    statuses: list[CommitStatus] = field(default_factory=list)  # of every commit that was read, newest first
    note: str = ""  # why there are fewer tasks than were asked for

    def __post_init__(self) -> None:
        self._order, self._progress = self.miner.options.order, self.miner.progress
        self._commits, self._reverted = self.miner.repository.walk_commits(), set[str]()
        self._fixes: set[str] = set()
        self._waiting: list[CommitStatus] = []  # the candidates that are still to be tried, in order
        self._started: list[CommitStatus] = []
        self._streak_start = 0  # in `_started`, where the order last changed

    @property
    def kept(self) -> list[Commit]:
        """The commits that have become tasks so far, newest first."""
        return [status.commit for status in self.statuses if status.is_kept]

    def run(self) -> None:
        """Mine commits until there are enough tasks. Raise BadInput if no commit's tests can be run."""
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                self._mine_waiting(pool, may_be_terse=False)
                if len(self.kept) < self.miner.options.limit and self._queue_terse_commits():
                    self._mine_waiting(pool, may_be_terse=True)
            except BaseException:
                self.stop.cancel(StopReason(StopKind.ERROR, "of an error"))
                raise
        if len(self.kept) < self.miner.options.limit:
            self._explain_shortfall()

    def _mine_waiting(self, pool: Executor, *, may_be_terse: bool) -> None:
        running: dict[Future[None], CommitStatus] = {}
        limit = self.miner.options.limit
        while True:
            # Start no more commits than tasks are still wanted, so that no work is wasted.
            while len(running) < min(self.jobs, limit - len(self.kept)) and (status := self._take_next()):
                if not (status.is_kept or status.rejection):
                    origin = self._assign_origin(status)
                    running[pool.submit(self.miner.mine, status.commit, origin, may_be_terse)] = status
            self._progress.count("tasks", len(self.kept), limit)
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                self._record_result(running.pop(future), future)

    def _queue_terse_commits(self) -> bool:
        """Queue the commits that were put off for their short messages, and nothing else. Return whether any was."""
        terse = [status for status in self._started if isinstance(status.rejection, TerseInstructionError)]
        if not terse or (not self.kept and self._is_too_long(self._list_streak())):
            return False
        self._progress.say("No better commits are left, so those with short messages are tried.")
        self._started = [status for status in self._started if status not in terse]
        self._waiting, self._commits, self._streak_start = terse, iter(()), len(self._started)
        for status in terse:
            status.rejection = None
        return True

    def _take_next(self) -> CommitStatus | None:
        """Return the next commit, with what earlier runs found of it. Return None if none is to be started now."""
        streak = self._list_streak()
        if self._is_too_long(streak):
            if not all(status.rejection for status in streak) or self._order == "newest":
                return None
            # The hardest commits may be old ones, which need an older toolchain.
            self._progress.say("The tests of the hardest commits could not be run, so the newest are tried next.")
            self._order, self._streak_start = "newest", len(self._started)
            self._waiting.sort(key=self.statuses.index)
        while not self._waiting:
            if not self._read_window():
                return None
        self._started.append(status := self._waiting.pop(0))
        try:
            if make_task_name(status.commit) in self.miner.options.skip_tasks:
                raise SuiteNotStartedError("it is, or was, a task of the experiment already")
            status.is_kept = self.miner.state.is_kept(status.commit)
        except CommitRejectedError as rejection:
            status.rejection = rejection
        return status

    def _assign_origin(self, status: CommitStatus) -> TaskOrigin:
        """Note and return how a commit came to be chosen. One that was put off keeps the rank that it first had."""
        candidates = len(self._started) + len(self._waiting)
        status.origin = status.origin or TaskOrigin(order=self._order, rank=len(self._started), candidates=candidates)
        return status.origin

    def _read_window(self) -> bool:
        """Read further back in the history, and queue the candidates in it. Return False if it has ended."""
        wanted, before = _WINDOW_CANDIDATES if self._order == "difficulty" else 1, len(self.statuses)
        if wanted > 1:
            self._progress.step("history", "ranking commits")
        for count, status in enumerate(self._read_commits(), 1):
            if not status.rejection:
                self._waiting.append(status)
            if len(self._waiting) >= wanted or count >= _WINDOW_COMMITS:
                break
        self._progress.step("history", None)
        self._waiting.sort(key=lambda status: -status.difficulty)
        if len(self._waiting) > 1:
            read = format_count(len(self.statuses) - before, "commit")
            self._progress.say(f"Of {read}, {len(self._waiting)} could be tasks. The hardest are tried first.")
        return len(self.statuses) > before

    def _read_commits(self) -> Iterator[CommitStatus]:
        for commit in self._commits:
            if self.stop.cancelled.is_set():
                raise FaultError(FaultKind.INTERRUPTED)
            self.statuses.append(status := CommitStatus(commit))
            self._reverted.update(history.find_reverted_hashes(commit))
            try:
                status.difficulty = self._estimate_difficulty(commit)
            except CommitRejectedError as rejection:
                status.rejection = rejection
            yield status

    def _estimate_difficulty(self, commit: Commit) -> float:
        """Return a commit's difficulty. Raise CommitRejectedError if it plainly cannot be a task."""
        repository = self.miner.repository
        if not commit.parents:
            raise CommitRejectedError("the clone lacks its parent" if repository.is_shallow else "it has no parent")
        if self._reverted & {commit.hash, *commit.parents[1:]}:
            raise CommitRejectedError("a later commit reverts it")
        lines = repository.count_changed_lines(commit)
        # Only its patch shows whether a Rust file has new tests, and that is not read for a commit that is too large.
        is_rust = any(path.endswith(".rs") for path in lines)
        history.reject_unsuitable_commit(commit, lines, repository.path, has_inline_tests=is_rust)
        measures = measure_patch(patch := repository.read_patch(commit))
        history.reject_unsuitable_commit(commit, lines, repository.path, has_inline_tests=measures.has_inline_tests)
        if (keys := identify_fix(commit, patch)) & self._fixes:  # two tasks would count one problem twice
            raise CommitRejectedError("a later commit makes the same change")
        self._fixes |= keys
        return estimate_difficulty(commit, measures, repository.newest_date)

    def _record_result(self, status: CommitStatus, future: Future[None]) -> None:
        try:
            future.result()
        except CommitRejectedError as rejection:
            status.rejection = rejection
            self._progress.say(f"Rejected {status.commit.hash[:8]}: {rejection.reason.rstrip('.')}.")
        else:
            status.is_kept = True
            self.on_kept()
            self._progress.say(f"Kept {make_task_name(status.commit)}.")

    def _list_streak(self) -> list[CommitStatus]:
        """Return the commits since the last task whose tests could not be run, or are still running."""
        streak = []
        for status in reversed(self._started[self._streak_start :]):
            if status.is_kept:
                break
            if status.rejection is None or isinstance(status.rejection, SuiteUnrunnableError):
                streak.append(status)
        return streak

    def _is_too_long(self, streak: list[CommitStatus]) -> bool:
        return len(streak) >= (_MAX_UNRUNNABLE_AFTER_FIRST_TASK if self.kept else _MAX_UNRUNNABLE_BEFORE_FIRST_TASK)

    def _explain_shortfall(self) -> None:
        """Note why there are too few tasks, or raise BadInput if there is none because no tests could be run."""
        streak = self._list_streak()
        tried = [status for status in self._started if not isinstance(status.rejection, SuiteNotStartedError)]
        unrunnable = [status for status in tried if isinstance(status.rejection, SuiteUnrunnableError)]
        if unrunnable and not self.kept and (unrunnable == tried or self._is_too_long(streak)):
            raise self._make_unrunnable_error(min(unrunnable, key=self.statuses.index))
        if self._is_too_long(streak):
            self.note = f"Stopped, since the tests of {len(streak)} commits in a row could not be run."
        elif self.miner.repository.is_shallow:
            self.note = "This is a shallow clone. For more tasks, run `git fetch --unshallow` in it."
        else:
            self.note = "The history holds no more tasks."

    def _make_unrunnable_error(self, status: CommitStatus) -> BadInput:
        assert status.rejection
        lines = output_tail(status.rejection.output.encode(errors="replace"), lines=14).splitlines()
        return BadInput(
            f"The tests could not be run. On commit {status.commit.hash[:8]}, {status.rejection.reason.rstrip('.')}."
            + "".join(f"\n    | {line}" for line in lines)
            + "\nGive the right `setup`, `programs` or `env` with --task-defaults, or the command with --test-command."
        )
