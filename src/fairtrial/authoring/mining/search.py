"""Goes through the history until there are enough tasks. What it finds does not depend on the number of jobs."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from fairtrial.authoring.mining.history import Commit
from fairtrial.authoring.mining.miner import Miner
from fairtrial.authoring.mining.outcome import Rejected, Unrunnable, Untried
from fairtrial.authoring.mining.split import reverts, screen
from fairtrial.authoring.mining.state import task_name
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import Faulted, FaultKind

GIVE_UP_AT_FIRST, GIVE_UP_LATER = 5, 10  # commits in a row whose tests cannot be run


@dataclass
class Row:
    commit: Commit
    rejection: Rejected | None = None
    is_done: bool = True
    was_run: bool = False


@dataclass
class Search:
    miner: Miner
    limit: int
    jobs: int
    say: Callable[[str], None]
    count: Callable[[int], None]
    should_stop: Callable[[], bool]
    stop: Callable[[], None]
    rows: list[Row] = field(default_factory=list)
    note: str = ""

    @property
    def kept(self) -> list[Commit]:
        return [row.commit for row in self.rows if row.is_done and not row.rejection]

    def run(self) -> None:
        candidates = self._candidates()
        running: dict[Future[None], Row] = {}
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                while True:
                    # A commit starts only if it is needed even should all before it be kept, so none is wasted.
                    while len(running) < min(self.jobs, self.limit - len(self.kept)) and not self._is_hopeless():
                        if (row := next(candidates, None)) is None:
                            break
                        if not row.is_done:
                            running[pool.submit(self.miner.mine, row.commit)] = row
                    self.count(len(self.kept))
                    if not running:
                        break
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        self._finish(running.pop(future), future)
            except BaseException:
                self.stop()
                raise
        tried = [row for row in self.rows if row.was_run and not isinstance(row.rejection, Untried)]
        if tried and all(isinstance(row.rejection, Unrunnable) for row in tried):
            raise _failure(tried[0])
        if not self._is_hopeless() and len(self.kept) < self.limit:
            self.note = "The history holds no more tasks."
            if self.miner.repository.is_shallow:
                self.note = "This is a shallow clone. For more tasks, run `git fetch --unshallow` in it."

    def _candidates(self) -> Iterator[Row]:
        """Those that are kept already or are still to be tried. The rest go straight into `rows`."""
        repository, reverted = self.miner.repository, set[str]()
        for commit in repository.changes():
            if self.should_stop():
                raise Faulted(FaultKind.INTERRUPTED)
            self.rows.append(row := Row(commit))
            reverted.update(reverts(commit))
            try:
                if not commit.parents:
                    raise Rejected("the clone lacks its parent" if repository.is_shallow else "it has no parent")
                if reverted & {commit.hash, *commit.parents[1:]}:
                    raise Rejected("a later commit reverts it")
                screen(commit, repository.lines_changed(commit), repository.path)
                row.was_run = True
                row.is_done = self.miner.state.is_kept(commit)
            except Rejected as rejection:
                row.rejection = rejection
            else:
                yield row

    def _finish(self, row: Row, future: Future[None]) -> None:
        try:
            future.result()
            self.say(f"Kept {task_name(row.commit)}.")
        except Rejected as rejection:
            row.rejection = rejection
            self.say(f"Rejected {row.commit.hash[:8]}: {rejection.reason}.")
        row.is_done = True

    def _is_hopeless(self) -> bool:
        streak: list[Row] = []
        has_kept = False
        for row in (row for row in self.rows if row.was_run):
            if not row.is_done:
                return False
            has_kept |= not row.rejection
            streak = [*streak, row] if isinstance(row.rejection, Unrunnable) else streak if row.rejection else []
            if len(streak) >= (GIVE_UP_LATER if has_kept else GIVE_UP_AT_FIRST):
                if not has_kept:
                    raise _failure(streak[0])
                self.note = f"Stopped, since the tests of {len(streak)} commits in a row could not be run."
                return True
        return False


def _failure(row: Row) -> BadInput:
    assert row.rejection
    return BadInput(
        f"The tests could not be run. On commit {row.commit.hash[:8]}, {row.rejection.reason}."
        + "".join(f"\n    | {line}" for line in row.rejection.output.splitlines())
        + "\nGive the right `setup`, `programs` or `env` with --task-defaults, or the command with --test-command."
    )
