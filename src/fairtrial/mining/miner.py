"""Turns one commit into a task folder, or says why it cannot be one."""

import re
import shutil
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field

from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove_folder
from fairtrial.core.globs import matching_paths
from fairtrial.core.hashing import digest_json
from fairtrial.core.run_control import Progress
from fairtrial.core.text import shorten_to_line
from fairtrial.host.dependencies import SetupFailed
from fairtrial.host.host import Host
from fairtrial.leakcheck.edits import contains_whole_word, find_names_not_in_tree
from fairtrial.mining.change import CommitChange, filter_under, is_test_path
from fairtrial.mining.diagnosis import add_error_line
from fairtrial.mining.fairness import find_unfairness
from fairtrial.mining.history import Commit, MinedRepository
from fairtrial.mining.instruction import NoInstructionError, draft_instruction
from fairtrial.mining.results import (
    CommitRejectedError,
    MineOptions,
    SuiteNotStartedError,
    SuiteUnrunnableError,
    TerseInstructionError,
)
from fairtrial.mining.state import MiningState
from fairtrial.mining.task_folder import MinedTaskDefaults, TaskDraft
from fairtrial.mining.toolchains import KNOWN_RUNNERS, find_recipes, has_known_test_runner
from fairtrial.mining.validation import DraftValidator, MissingDependencyError
from fairtrial.model.experiment import Task, TaskOrigin
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import read_commit_tree
from fairtrial.trees.tree import Tree, changed_files, parent_paths

_COMMAND_NOT_FOUND = re.compile(r"([^\s:]+): (?:command )?not found$", re.MULTILINE)


@dataclass(frozen=True)
class CommitMiner:
    """Turns one commit at a time into a task, trying each way of running its tests in turn."""

    repository: MinedRepository
    state: MiningState
    options: MineOptions
    defaults: MinedTaskDefaults
    blobs: BlobStore
    get_host: Callable[[Task], Host]
    pool: Executor  # runs the suites
    progress: Progress
    _failed_setups: dict[str, str] = field(default_factory=dict)  # the output of each, so that it is tried only once

    def check_tests_are_runnable(self) -> None:
        """Raise BadInput if the mined folder has no tests, or none that a known runner or --test-command runs."""
        tree = read_commit_tree(self.repository.root, self.repository.head, "", self.blobs)
        path, tests = self.repository.path, sorted(filter(is_test_path, tree))
        if tests and not filter_under(path, [*tests, *(name for name in tree if name.endswith(".rs"))]):
            wider = next((folder for folder in parent_paths(path) if filter_under(folder, tests)), "")
            raise BadInput(
                f"{path} holds no tests, and only commits with both source and tests inside it are mined. "
                f"The tests are elsewhere, such as {filter_under(wider, tests)[0]}. Name the top of the repository, "
                + (f"with --path {wider}." if wider else "with no --path.")
            )
        newest = CommitChange(tree, tree, (), path, self.blobs, self.repository.newest_date)
        if not (self.options.test_command or has_known_test_runner(newest)):
            raise BadInput(
                f"Found no tests for {KNOWN_RUNNERS} in {self.repository.root / self.repository.path}. "
                "Say how to run the tests with --test-command."
            )

    def mine(self, commit: Commit, origin: TaskOrigin, may_be_terse: bool) -> None:
        """Write the commit's task folder, or raise CommitRejectedError."""
        job = f"{commit.hash[:8]} ({shorten_to_line(commit.subject, 40)})"
        try:
            self._try_recipes(commit, origin, may_be_terse, lambda doing: self.progress.step(job, doing))
            self.state.promote_draft(commit)
        except CommitRejectedError as rejection:
            self.state.record_rejection(commit, rejection)
            raise
        finally:
            self.progress.step(job, None)
            remove_folder(self.state.get_draft_folder(commit))

    def _try_recipes(self, commit: Commit, origin: TaskOrigin, may_be_terse: bool, step: Callable[[str], None]) -> None:
        root, folder = self.repository.root, self.state.get_draft_folder(commit)
        try:
            before, after = (read_commit_tree(root, name, "", self.blobs) for name in (commit.parents[0], commit.hash))
        except BadInput as error:
            raise SuiteUnrunnableError("its files cannot be read", str(error)) from None
        touched = tuple(changed_files(before, after))
        change = CommitChange(before, after, touched, self.repository.path, self.blobs, commit.date)
        if not change.changed_tests:
            raise SuiteNotStartedError("it adds or changes no test")
        recipes = find_recipes(change, self.options.test_command)
        drafts = [TaskDraft(folder, root, commit, change, recipe, self.defaults, origin) for recipe in recipes]
        self._check_programs_installed(drafts[0])
        instruction = self._draft_fair_instruction(commit, change, may_be_terse)
        rejections: list[CommitRejectedError] = []
        tried = set()
        for draft in drafts:
            draft.create_folder(instruction)
            if (keys := (folder / "task.toml").read_bytes()) not in tried:  # the user's defaults can make two alike
                tried.add(keys)
                try:
                    return self._validate_draft(draft, step)
                except (SuiteUnrunnableError, MissingDependencyError) as rejection:
                    self._reject_unknown_program(rejection, before)
                    rejections.append(rejection)
        raise next((found for found in rejections if isinstance(found, MissingDependencyError)), rejections[0])

    def _draft_fair_instruction(self, commit: Commit, change: CommitChange, may_be_terse: bool) -> str:
        try:
            tests = change.changed_test_files
            instruction = draft_instruction(commit.message, change.before, change.solved_tree, tests, self.blobs)
        except NoInstructionError as error:
            raise SuiteNotStartedError(str(error)) from None
        found = [] if self.options.keep_unfair else find_unfairness(instruction, change)
        if plain := [flaw for flaw in found if flaw.code != "terse-instruction"]:
            raise SuiteNotStartedError(f"it is unfair: {plain[0].message}")
        if found and not may_be_terse:
            raise TerseInstructionError(f"it may be unfair: {found[0].message}")
        return instruction

    def _reject_unknown_program(self, rejection: CommitRejectedError, tree: Tree) -> None:
        """Reject the commit if --test-command needs a missing program that the project never mentions."""
        # A fuller install could not supply it, so no further recipe is tried.
        not_found = _COMMAND_NOT_FOUND.findall(rejection.output)
        missing = [name for name in not_found if contains_whole_word(self.options.test_command or "", name)]
        if unknown := sorted(find_names_not_in_tree(missing, tree, self.blobs)):
            raise SuiteUnrunnableError(f"a program of the test command was not found: {unknown[0]}", rejection.output)

    def _validate_draft(self, draft: TaskDraft, step: Callable[[str], None]) -> None:
        validator = DraftValidator(draft, self.get_host, self.pool, step)
        environment, start = validator.task.environment, draft.change.before
        seen = start if environment.setup_files is None else matching_paths(environment.setup_files, start)
        key = digest_json([environment.fingerprint(), {path: start[path] for path in seen}])
        if key not in self._failed_setups:
            try:
                return validator.validate(self.options.check_rules)
            except SetupFailed as error:
                lines = [line.removeprefix("    | ") for line in str(error).splitlines()[1:]]
                self._failed_setups[key] = "\n".join([f"$ {environment.setup}", *lines])
        output = self._failed_setups[key]
        raise SuiteUnrunnableError(
            add_error_line("its set-up fails", output.removeprefix(f"$ {environment.setup}")), output
        )

    def _check_programs_installed(self, draft: TaskDraft) -> None:
        for program in draft.recipe.programs:
            if not self.defaults.has_image and not shutil.which(program):
                raise BadInput(
                    f"This repository's tests need `{program}`, which is not on PATH. "
                    "Install it, or name an image that has it with --task-defaults."
                )
