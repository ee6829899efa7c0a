"""Goes through the history until there are enough tasks. What it finds does not depend on the number of jobs."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.mining.changes import find_reverted_hashes, reject_unsuitable_commit
from fairtrial.mining.history import Commit
from fairtrial.mining.results import CommitRejectedError, SuiteNotStartedError, SuiteUnrunnableError
from fairtrial.mining.search import CommitMiner
from fairtrial.mining.state import make_task_name

_MAX_UNRUNNABLE_BEFORE_FIRST_TASK, _MAX_UNRUNNABLE_AFTER_FIRST_TASK = (
    5,
    10,
)  # commits in a row whose tests cannot be run


@dataclass
class CommitStatus:
    commit: Commit
    rejection: CommitRejectedError | None = None
    is_done: bool = True
    was_run: bool = False


@dataclass
class HistorySearch:
    miner: CommitMiner
    limit: int
    jobs: int
    say: Callable[[str], None]
    count: Callable[[int], None]
    should_stop: Callable[[], bool]
    stop: Callable[[], None]
    statuses: list[CommitStatus] = field(default_factory=list)
    note: str = ""

    @property
    def kept(self) -> list[Commit]:
        return [row.commit for row in self.statuses if row.is_done and not row.rejection]

    def run(self) -> None:
        candidates = self._find_candidates()
        running: dict[Future[None], CommitStatus] = {}
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                while True:
                    # A commit starts only if it is needed even should all before it be kept, so none is wasted.
                    while len(running) < min(self.jobs, self.limit - len(self.kept)) and not self._should_give_up():
                        if (row := next(candidates, None)) is None:
                            break
                        if not row.is_done:
                            running[pool.submit(self.miner.mine, row.commit)] = row
                    self.count(len(self.kept))
                    if not running:
                        break
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        self._record_result(running.pop(future), future)
            except BaseException:
                self.stop()
                raise
        tried = [row for row in self.statuses if row.was_run and not isinstance(row.rejection, SuiteNotStartedError)]
        if tried and all(isinstance(row.rejection, SuiteUnrunnableError) for row in tried):
            raise _make_unrunnable_error(tried[0])
        if not self._should_give_up() and len(self.kept) < self.limit:
            self.note = "The history holds no more tasks."
            if self.miner.repository.is_shallow:
                self.note = "This is a shallow clone. For more tasks, run `git fetch --unshallow` in it."

    def _find_candidates(self) -> Iterator[CommitStatus]:
        """Those that are kept already or are still to be tried. The rest go straight into `rows`."""
        repository, reverted = self.miner.repository, set[str]()
        for commit in repository.walk_commits():
            if self.should_stop():
                raise FaultError(FaultKind.INTERRUPTED)
            self.statuses.append(row := CommitStatus(commit))
            reverted.update(find_reverted_hashes(commit))
            try:
                if not commit.parents:
                    raise CommitRejectedError(
                        "the clone lacks its parent" if repository.is_shallow else "it has no parent"
                    )
                if reverted & {commit.hash, *commit.parents[1:]}:
                    raise CommitRejectedError("a later commit reverts it")
                reject_unsuitable_commit(commit, repository.count_changed_lines(commit), repository.path)
                row.was_run = True
                row.is_done = self.miner.state.is_kept(commit)
            except CommitRejectedError as rejection:
                row.rejection = rejection
            else:
                yield row

    def _record_result(self, row: CommitStatus, future: Future[None]) -> None:
        try:
            future.result()
            self.say(f"Kept {make_task_name(row.commit)}.")
        except CommitRejectedError as rejection:
            row.rejection = rejection
            self.say(f"Rejected {row.commit.hash[:8]}: {rejection.reason}.")
        row.is_done = True

    def _should_give_up(self) -> bool:
        streak: list[CommitStatus] = []
        has_kept = False
        for row in (row for row in self.statuses if row.was_run):
            if not row.is_done:
                return False
            has_kept |= not row.rejection
            streak = (
                [*streak, row] if isinstance(row.rejection, SuiteUnrunnableError) else streak if row.rejection else []
            )
            if len(streak) >= (_MAX_UNRUNNABLE_AFTER_FIRST_TASK if has_kept else _MAX_UNRUNNABLE_BEFORE_FIRST_TASK):
                if not has_kept:
                    raise _make_unrunnable_error(streak[0])
                self.note = f"Stopped, since the tests of {len(streak)} commits in a row could not be run."
                return True
        return False


def _make_unrunnable_error(row: CommitStatus) -> BadInput:
    assert row.rejection
    return BadInput(
        f"The tests could not be run. On commit {row.commit.hash[:8]}, {row.rejection.reason}."
        + "".join(f"\n    | {line}" for line in row.rejection.output.splitlines())
        + "\nGive the right `setup`, `programs` or `env` with --task-defaults, or the command with --test-command."
    )
