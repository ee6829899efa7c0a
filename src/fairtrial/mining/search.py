"""Tries one commit, by each of its recipes in turn."""

import re
import shutil
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field

from fairtrial.authoring.instructions import NoInstructionError, draft_instruction
from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove_folder
from fairtrial.core.globs import matching_paths
from fairtrial.core.hashing import digest_json
from fairtrial.host.dependencies import SetupFailed
from fairtrial.host.host import Host
from fairtrial.leakcheck.edits import contains_whole_word, find_names_missing_from_tree
from fairtrial.mining.changes import CommitChange, filter_paths_under, is_test_path
from fairtrial.mining.history import Commit, MinedRepository
from fairtrial.mining.results import CommitRejectedError, SuiteNotStartedError, SuiteUnrunnableError
from fairtrial.mining.state import MiningState
from fairtrial.mining.task_folder import MinedTaskDefaults
from fairtrial.mining.task_folder__1_writing import TaskDraft
from fairtrial.mining.toolchains import find_recipes, has_known_test_runner
from fairtrial.mining.validation import DraftValidator, MissingDependencyError
from fairtrial.model.experiment import Task
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git__1_git import read_commit_tree

_COMMAND_NOT_FOUND = re.compile(r"([^\s:]+): (?:command )?not found$", re.MULTILINE)


@dataclass(frozen=True)
class CommitMiner:
    repository: MinedRepository
    state: MiningState
    test_command: str | None
    defaults: MinedTaskDefaults
    blobs: BlobStore
    bench_for: Callable[[Task], Host]
    pool: Executor  # runs the suites
    _failed_setups: dict[str, SuiteUnrunnableError] = field(default_factory=dict)  # set-ups, each tried once

    def check_tests_are_runnable(self) -> None:
        tree = read_commit_tree(self.repository.root, self.repository.head, "", self.blobs)
        path, tests = self.repository.path, sorted(filter(is_test_path, tree))
        if tests and not filter_paths_under(path, tests):
            wider = next((folder for folder in trees.parent_paths(path) if filter_paths_under(folder, tests)), "")
            raise BadInput(
                f"{path} holds no tests, and only commits with both source and tests inside it are mined. "
                f"The tests are elsewhere, such as {filter_paths_under(wider, tests)[0]}. Name the top of the repository, "
                + (f"with --path {wider}." if wider else "with no --path.")
            )
        if not (self.test_command or has_known_test_runner(CommitChange(tree, tree, (), path, self.blobs))):
            raise BadInput(
                f"Found no tests for pytest, Go, Jest or Vitest in {self.repository.root / self.repository.path}. "
                "Say how to run the tests with --test-command."
            )

    def mine(self, commit: Commit) -> None:
        """Writes the commit's task, or raises Rejected."""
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
        change = CommitChange(
            before, after, tuple(trees.changed_files(before, after)), self.repository.path, self.blobs
        )
        if not change.changed_tests:
            raise SuiteNotStartedError("it only deletes tests")
        drafts = [
            TaskDraft(folder, root, commit, change, r, self.defaults) for r in find_recipes(change, self.test_command)
        ]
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

    def _reject_unknown_program(self, rejection: CommitRejectedError, tree: trees.Tree) -> None:
        """A fuller install cannot supply a program that the project never mentions, so none is built."""
        missing = [
            name
            for name in _COMMAND_NOT_FOUND.findall(rejection.output)
            if contains_whole_word(self.test_command or "", name)
        ]
        if unknown := sorted(find_names_missing_from_tree(missing, tree, self.blobs)):
            raise SuiteUnrunnableError(f"a program of the test command was not found: {unknown[0]}", rejection.output)

    def _validate_draft(self, draft: TaskDraft) -> None:
        proof = DraftValidator(draft, self.bench_for, self.pool)
        environment, start = proof.task.environment, draft.change.before
        seen = start if environment.setup_files is None else matching_paths(environment.setup_files, start)
        key = digest_json([environment.fingerprint(), {path: start[path] for path in seen}])
        if key not in self._failed_setups:
            try:
                return proof.validate()
            except SetupFailed as error:
                said = [line.removeprefix("    | ") for line in str(error).splitlines()[1:]]
                self._failed_setups[key] = SuiteUnrunnableError(
                    "its set-up fails", "\n".join([f"$ {environment.setup}", *said])
                )
        raise SuiteUnrunnableError(self._failed_setups[key].reason, self._failed_setups[key].output)

    def _check_programs_installed(self, draft: TaskDraft) -> None:
        for program in () if self.defaults.has_image else draft.recipe.programs:
            if not shutil.which(program):
                raise BadInput(
                    f"This repository's tests need `{program}`, which is not on PATH. "
                    "Install it, or name an image that has it with --task-defaults."
                )
