"""Tries one commit, by each of its recipes in turn."""

import re
import shutil
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field

from fairtrial.authoring.instructions import NoInstruction, draft_instruction
from fairtrial.authoring.mining.defaults import Defaults
from fairtrial.authoring.mining.history import Commit, Repository
from fairtrial.authoring.mining.outcome import Rejected, Unrunnable, Untried
from fairtrial.authoring.mining.proving import Lacking, Proof
from fairtrial.authoring.mining.split import Change, is_test, under
from fairtrial.authoring.mining.state import State
from fairtrial.authoring.mining.toolchains import has_runner, recipes
from fairtrial.authoring.mining.writing import Draft
from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove
from fairtrial.core.globs import matching_paths
from fairtrial.core.hashing import digest_json
from fairtrial.design.model import Task
from fairtrial.environments.bench import Host
from fairtrial.environments.dependencies import SetupFailed
from fairtrial.grading.reading.fix import absent, holds
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.git import export

_NOT_FOUND = re.compile(r"([^\s:]+): (?:command )?not found$", re.MULTILINE)


@dataclass(frozen=True)
class Miner:
    repository: Repository
    state: State
    test_command: str | None
    defaults: Defaults
    blobs: Blobs
    bench_for: Callable[[Task], Host]
    pool: Executor  # runs the suites
    _failed: dict[str, Unrunnable] = field(default_factory=dict)  # set-ups, each tried once

    def check_runner(self) -> None:
        tree = export(self.repository.root, self.repository.head, "", self.blobs)
        path, tests = self.repository.path, sorted(filter(is_test, tree))
        if tests and not under(path, tests):
            wider = next((folder for folder in trees.parents(path) if under(folder, tests)), "")
            raise BadInput(
                f"{path} holds no tests, and only commits with both source and tests inside it are mined. "
                f"The tests are elsewhere, such as {under(wider, tests)[0]}. Name the top of the repository, "
                + (f"with --path {wider}." if wider else "with no --path.")
            )
        if not (self.test_command or has_runner(Change(tree, tree, (), path, self.blobs))):
            raise BadInput(
                f"Found no tests for pytest, Go, Jest or Vitest in {self.repository.root / self.repository.path}. "
                "Say how to run the tests with --test-command."
            )

    def mine(self, commit: Commit) -> None:
        """Writes the commit's task, or raises Rejected."""
        try:
            self._try_recipes(commit)
            self.state.keep(commit)
        except Rejected as rejection:
            if not isinstance(rejection, Unrunnable):
                self.state.reject(commit, rejection)
            raise
        finally:
            remove(self.state.draft_folder(commit))

    def _try_recipes(self, commit: Commit) -> None:
        root, folder = self.repository.root, self.state.draft_folder(commit)
        try:
            before, after = (export(root, name, "", self.blobs) for name in (commit.parents[0], commit.hash))
        except BadInput as error:
            raise Unrunnable("its files cannot be read", str(error)) from None
        change = Change(before, after, tuple(trees.changed_files(before, after)), self.repository.path, self.blobs)
        if not change.tests:
            raise Untried("it only deletes tests")
        drafts = [Draft(folder, root, commit, change, r, self.defaults) for r in recipes(change, self.test_command)]
        self._check_programs(drafts[0])
        try:
            tests = {path: after[path] for path in change.tests}
            instruction = draft_instruction(commit.message, before, drafts[0].solved, tests, self.blobs)
        except NoInstruction as error:
            raise Untried(str(error)) from None
        rejections: list[Rejected] = []
        tried = set()
        for draft in drafts:
            draft.begin(instruction)
            if (keys := (folder / "task.toml").read_bytes()) not in tried:  # the user's defaults can make two alike
                tried.add(keys)
                try:
                    return self._prove(draft)
                except (Unrunnable, Lacking) as rejection:
                    self._check_found(rejection, before)
                    rejections.append(rejection)
        raise next((found for found in rejections if isinstance(found, Lacking)), rejections[0])

    def _check_found(self, rejection: Rejected, tree: trees.Tree) -> None:
        """A fuller install cannot supply a program that the project never mentions, so none is built."""
        missing = [name for name in _NOT_FOUND.findall(rejection.output) if holds(self.test_command or "", name)]
        if unknown := sorted(absent(missing, tree, self.blobs)):
            raise Unrunnable(f"a program of the test command was not found: {unknown[0]}", rejection.output)

    def _prove(self, draft: Draft) -> None:
        proof = Proof(draft, self.bench_for, self.pool)
        environment, start = proof.task.environment, draft.change.before
        seen = start if environment.setup_files is None else matching_paths(environment.setup_files, start)
        key = digest_json([environment.fingerprint(), {path: start[path] for path in seen}])
        if key not in self._failed:
            try:
                return proof.prove()
            except SetupFailed as error:
                said = [line.removeprefix("    | ") for line in str(error).splitlines()[1:]]
                self._failed[key] = Unrunnable("its set-up fails", "\n".join([f"$ {environment.setup}", *said]))
        raise Unrunnable(self._failed[key].reason, self._failed[key].output)

    def _check_programs(self, draft: Draft) -> None:
        for program in () if self.defaults.has_image else draft.recipe.needs:
            if not shutil.which(program):
                raise BadInput(
                    f"This repository's tests need `{program}`, which is not on PATH. "
                    "Install it, or name an image that has it with --task-defaults."
                )
