"""Tries a repository's commits in parallel, newest first, until enough of them have become tasks.

Which tasks are found does not depend on the number of jobs.
"""

import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.files import remove_folder
from fairtrial.core.globs import matching_paths
from fairtrial.core.hashing import digest_json
from fairtrial.core.run_control import Progress, StopKind, StopReason, StopSignal
from fairtrial.host.dependencies import SetupFailed
from fairtrial.host.host import Host
from fairtrial.leakcheck.edits import contains_whole_word, find_names_not_in_tree
from fairtrial.mining import history
from fairtrial.mining.history import Commit, CommitChange, MinedRepository, filter_under, is_test_path
from fairtrial.mining.instruction import NoInstructionError, draft_instruction
from fairtrial.mining.results import CommitRejectedError, SuiteNotStartedError, SuiteUnrunnableError
from fairtrial.mining.state import MiningState, make_task_name
from fairtrial.mining.task_folder import MinedTaskDefaults, TaskDraft
from fairtrial.mining.toolchains import find_recipes, has_known_test_runner
from fairtrial.mining.validation import DraftValidator, MissingDependencyError
from fairtrial.model.experiment import Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import read_commit_tree
from fairtrial.trees.tree import Tree, changed_files, parent_paths

_COMMAND_NOT_FOUND = re.compile(r"([^\s:]+): (?:command )?not found$", re.MULTILINE)
# Mining gives up after this many commits in a row whose tests cannot be run.
_MAX_UNRUNNABLE_BEFORE_FIRST_TASK, _MAX_UNRUNNABLE_AFTER_FIRST_TASK = 5, 10


@dataclass(frozen=True)
class CommitMiner:
    """Turns one commit at a time into a task, trying each way of running its tests in turn."""

    repository: MinedRepository
    state: MiningState
    test_command: str | None
    defaults: MinedTaskDefaults
    blobs: BlobStore
    get_host: Callable[[Task], Host]
    pool: Executor  # runs the suites
    _failed_setups: dict[str, str] = field(default_factory=dict)  # the output of each, so that it is tried only once

    def check_tests_are_runnable(self) -> None:
        """Raise BadInput if the mined folder has no tests, or none that a known runner or --test-command runs."""
        tree = read_commit_tree(self.repository.root, self.repository.head, "", self.blobs)
        path, tests = self.repository.path, sorted(filter(is_test_path, tree))
        if tests and not filter_under(path, tests):
            wider = next((folder for folder in parent_paths(path) if filter_under(folder, tests)), "")
            raise BadInput(
                f"{path} holds no tests, and only commits with both source and tests inside it are mined. "
                f"The tests are elsewhere, such as {filter_under(wider, tests)[0]}. Name the top of the repository, "
                + (f"with --path {wider}." if wider else "with no --path.")
            )
        if not (self.test_command or has_known_test_runner(CommitChange(tree, tree, (), path, self.blobs))):
            raise BadInput(
                f"Found no tests for pytest, Go, Jest or Vitest in {self.repository.root / self.repository.path}. "
                "Say how to run the tests with --test-command."
            )

    def mine(self, commit: Commit) -> None:
        """Write the commit's task folder, or raise CommitRejectedError."""
        try:
            self._try_recipes(commit)
            self.state.promote_draft(commit)
        except CommitRejectedError as rejection:
            if not isinstance(rejection, SuiteUnrunnableError):
                self.state.record_rejection(commit, rejection)
            raise
        finally:
            remove_folder(self.state.get_draft_folder(commit))

    def _try_recipes(self, commit: Commit) -> None:
        root, folder = self.repository.root, self.state.get_draft_folder(commit)
        try:
            before, after = (read_commit_tree(root, name, "", self.blobs) for name in (commit.parents[0], commit.hash))
        except BadInput as error:
            raise SuiteUnrunnableError("its files cannot be read", str(error)) from None
        change = CommitChange(before, after, tuple(changed_files(before, after)), self.repository.path, self.blobs)
        if not change.changed_tests:
            raise SuiteNotStartedError("it only deletes tests")
        recipes = find_recipes(change, self.test_command)
        drafts = [TaskDraft(folder, root, commit, change, recipe, self.defaults) for recipe in recipes]
        self._check_programs_installed(drafts[0])
        try:
            tests = {path: after[path] for path in change.changed_tests}
            instruction = draft_instruction(commit.message, before, drafts[0].solved_tree, tests, self.blobs)
        except NoInstructionError as error:
            raise SuiteNotStartedError(str(error)) from None
        rejections: list[CommitRejectedError] = []
        tried = set()
        for draft in drafts:
            draft.create_folder(instruction)
            if (keys := (folder / "task.toml").read_bytes()) not in tried:  # the user's defaults can make two alike
                tried.add(keys)
                try:
                    return self._validate_draft(draft)
                except (SuiteUnrunnableError, MissingDependencyError) as rejection:
                    self._reject_unknown_program(rejection, before)
                    rejections.append(rejection)
        raise next((found for found in rejections if isinstance(found, MissingDependencyError)), rejections[0])

    def _reject_unknown_program(self, rejection: CommitRejectedError, tree: Tree) -> None:
        """Reject the commit if --test-command needs a missing program that the project never mentions."""
        # A fuller install could not supply it, so no further recipe is tried.
        not_found = _COMMAND_NOT_FOUND.findall(rejection.output)
        missing = [name for name in not_found if contains_whole_word(self.test_command or "", name)]
        if unknown := sorted(find_names_not_in_tree(missing, tree, self.blobs)):
            raise SuiteUnrunnableError(f"a program of the test command was not found: {unknown[0]}", rejection.output)

    def _validate_draft(self, draft: TaskDraft) -> None:
        validator = DraftValidator(draft, self.get_host, self.pool)
        environment, start = validator.task.environment, draft.change.before
        seen = start if environment.setup_files is None else matching_paths(environment.setup_files, start)
        key = digest_json([environment.fingerprint(), {path: start[path] for path in seen}])
        if key not in self._failed_setups:
            try:
                return validator.validate()
            except SetupFailed as error:
                lines = [line.removeprefix("    | ") for line in str(error).splitlines()[1:]]
                self._failed_setups[key] = "\n".join([f"$ {environment.setup}", *lines])
        raise SuiteUnrunnableError("its set-up fails", self._failed_setups[key])

    def _check_programs_installed(self, draft: TaskDraft) -> None:
        for program in draft.recipe.programs:
            if not self.defaults.has_image and not shutil.which(program):
                raise BadInput(
                    f"This repository's tests need `{program}`, which is not on PATH. "
                    "Install it, or name an image that has it with --task-defaults."
                )


@dataclass
class CommitStatus:
    """How far the history search has got with one commit, and why it was rejected, if it was."""

    commit: Commit
    rejection: CommitRejectedError | None = None
    is_done: bool = True  # False while it waits to be mined, or is being mined
    is_suitable: bool = False  # whether it passed the checks that need no test run


@dataclass
class HistorySearch:
    """Mines commits in parallel, newest first, until `limit` tasks are kept or the history ends."""

    miner: CommitMiner
    limit: int
    jobs: int
    progress: Progress
    stop: StopSignal
    statuses: list[CommitStatus] = field(default_factory=list)
    note: str = ""  # why there are fewer tasks than were asked for

    @property
    def kept(self) -> list[Commit]:
        """The commits that have become tasks so far, newest first."""
        return [status.commit for status in self.statuses if status.is_done and not status.rejection]

    def run(self) -> None:
        """Mine commits until there are enough tasks. Raise BadInput if no commit's tests can be run."""
        candidates = self._find_candidates()
        running: dict[Future[None], CommitStatus] = {}
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                while True:
                    # Start no more commits than tasks are still wanted, so that no work is wasted.
                    while len(running) < min(self.jobs, self.limit - len(self.kept)) and not self._should_give_up():
                        if (status := next(candidates, None)) is None:
                            break
                        if not status.is_done:
                            running[pool.submit(self.miner.mine, status.commit)] = status
                    self.progress.count("tasks", len(self.kept), self.limit)
                    if not running:
                        break
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        self._record_result(running.pop(future), future)
            except BaseException:
                self.stop.cancel(StopReason(StopKind.ERROR, "of an error"))
                raise
        tried = [s for s in self.statuses if s.is_suitable and not isinstance(s.rejection, SuiteNotStartedError)]
        if tried and all(isinstance(status.rejection, SuiteUnrunnableError) for status in tried):
            raise _make_unrunnable_error(tried[0])
        if not self._should_give_up() and len(self.kept) < self.limit:
            self.note = "The history holds no more tasks."
            if self.miner.repository.is_shallow:
                self.note = "This is a shallow clone. For more tasks, run `git fetch --unshallow` in it."

    def _find_candidates(self) -> Iterator[CommitStatus]:
        """Add each commit to `statuses`, and yield those that are kept already or are still to be tried."""
        repository, reverted = self.miner.repository, set[str]()
        for commit in repository.walk_commits():
            if self.stop.cancelled.is_set():
                raise FaultError(FaultKind.INTERRUPTED)
            self.statuses.append(status := CommitStatus(commit))
            reverted.update(history.find_reverted_hashes(commit))
            try:
                if not commit.parents:
                    reason = "the clone lacks its parent" if repository.is_shallow else "it has no parent"
                    raise CommitRejectedError(reason)
                if reverted & {commit.hash, *commit.parents[1:]}:
                    raise CommitRejectedError("a later commit reverts it")
                history.reject_unsuitable_commit(commit, repository.count_changed_lines(commit), repository.path)
                status.is_suitable = True
                status.is_done = self.miner.state.is_kept(commit)
            except CommitRejectedError as rejection:
                status.rejection = rejection
            else:
                yield status

    def _record_result(self, status: CommitStatus, future: Future[None]) -> None:
        try:
            future.result()
            self.progress.say(f"Kept {make_task_name(status.commit)}.")
        except CommitRejectedError as rejection:
            status.rejection = rejection
            self.progress.say(f"Rejected {status.commit.hash[:8]}: {rejection.reason}.")
        status.is_done = True

    def _should_give_up(self) -> bool:
        """Return whether too many commits in a row had unrunnable tests. Raise BadInput then if none was kept."""
        streak: list[CommitStatus] = []
        has_kept = False
        for status in (status for status in self.statuses if status.is_suitable):
            if not status.is_done:
                return False
            if status.rejection is None:
                has_kept, streak = True, []
            elif isinstance(status.rejection, SuiteUnrunnableError):
                streak.append(status)
            if len(streak) >= (_MAX_UNRUNNABLE_AFTER_FIRST_TASK if has_kept else _MAX_UNRUNNABLE_BEFORE_FIRST_TASK):
                if not has_kept:
                    raise _make_unrunnable_error(streak[0])
                self.note = f"Stopped, since the tests of {len(streak)} commits in a row could not be run."
                return True
        return False


def _make_unrunnable_error(status: CommitStatus) -> BadInput:
    assert status.rejection
    return BadInput(
        f"The tests could not be run. On commit {status.commit.hash[:8]}, {status.rejection.reason}."
        + "".join(f"\n    | {line}" for line in status.rejection.output.splitlines())
        + "\nGive the right `setup`, `programs` or `env` with --task-defaults, or the command with --test-command."
    )
