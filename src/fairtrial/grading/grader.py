"""Runs a task's hidden suite on one tree, in a fresh sandbox that knows nothing of the arm."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.grading.results import SuiteResults, read_suite_results
from fairtrial.grading.sanitize import (
    MODULES_UNUSED_BY_PYTEST,
    RESERVED_MODULES,
    mount_agent_packages,
    remove_modules_shadowing_tests,
    remove_unsafe_packages,
    restore_protected_files,
    restore_runner_config,
    top_level_modules,
)
from fairtrial.harbor.verifier import run_verifier
from fairtrial.host.host import Host
from fairtrial.model.experiment import Task
from fairtrial.sandbox.base import ProcessResult
from fairtrial.sandbox.session import SandboxSession
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.tree import Tree, apply_changes, load_changes, load_tree

_PYTEST_PROGRAM = Path(__file__).with_name("pytest_program.py")
_TRIES_IF_PAUSED = 3


@dataclass(frozen=True)
class SuiteRun:
    results: SuiteResults
    process: ProcessResult
    runner_restored: bool
    used_default_command: bool


class Grader:
    def __init__(self, task: Task, blobs: BlobStore, host: Host) -> None:
        assert task.suite
        self.task, self.suite, self.blobs, self.host = task, task.suite, blobs, host
        self.repo = host.tree_cache.tree(task.repo)
        self.tests = load_tree(self.suite.tests, blobs) if self.suite.tests else {}
        self._reference_changes = {ref.name: load_changes(ref.changes, blobs) for ref in task.references}
        correct = [self._reference_changes[ref.name] for ref in task.references if ref.kind == "correct"]
        self._task_modules = top_level_modules(self.repo).union(*map(top_level_modules, correct))

    def reference_tree(self, name: str) -> Tree:
        return apply_changes(self.repo, self._reference_changes[name])

    def run(self, delivered: Tree, packages: Tree | None = None) -> SuiteRun:
        """Run the suite once on `delivered`, with the `packages` that its agent installed."""
        tree = protected = restore_protected_files(delivered, self.repo, self.suite.protect)
        # The default command reads no configuration from a tree that it is not laid over.
        if self.suite.command or self.suite.overlay or self.task.environment.setup:
            tree = restore_runner_config(
                protected, self.repo, self._task_modules, self.blobs, self._allowed_library_names(protected)
            )
        if self.suite.overlay:
            tree = remove_modules_shadowing_tests(tree, self.repo, self.tests)
        restored = tree != protected
        if self.suite.overlay:
            tree = apply_changes(tree, self.tests)
        packages, removed = remove_unsafe_packages(packages or {}, tree, self.task, self.blobs)
        restored |= removed
        run = self._run_until_not_paused(tree, packages, restored)
        if run.process.start_problem:
            # The work is to blame only if the services start without it, and then fail with it again.
            if problem := self.check_services_start():
                raise FaultError(FaultKind.SETUP, problem)
            run = self._run_until_not_paused(tree, packages, restored)
        return run

    def _allowed_library_names(self, tree: Tree) -> set[str]:
        """Name the modules that a tree may have though a library has them too."""
        if not self.suite.command:  # the default command never imports the tree's in place of its own
            return set(RESERVED_MODULES)
        if self.task.environment.setup or self.task.environment.image:  # whose pytest plugins may import anything
            return set()
        if names := MODULES_UNUSED_BY_PYTEST & top_level_modules(tree):
            texts = (self.blobs.read(entry.blob) for entry in self.tests.values() if entry.blob)
            words = {word for text in (*texts, str(self.suite.command).encode()) for word in re.findall(rb"\w+", text)}
            return {name for name in names if name.encode() not in words}
        return set()

    def check_services_start(self) -> str:
        with self.host.open_session(self.task) as session:
            return session.run(
                "true", timeout=self.suite.timeout, env=self._mount_tree_and_tests(session, self.repo)
            ).start_problem

    def _run_until_not_paused(self, tree: Tree, packages: Tree, restored: bool) -> SuiteRun:
        """Run the suite, and again if we were suspended meanwhile, since its tests may have timers of their own."""
        for _ in range(_TRIES_IF_PAUSED):
            run = self._run_once(tree, packages, restored)
            if not run.process.paused:
                return run
        raise FaultError(FaultKind.PAUSED, "fairtrial was suspended during each run of the suite")

    def _run_once(self, tree: Tree, packages: Tree, restored: bool) -> SuiteRun:
        if self.suite.verifier:
            return SuiteRun(*run_verifier(self.task, tree, packages, self.blobs, self.host), restored, False)
        with self.host.open_session(self.task) as session:
            env, session.is_used_by_arm = self._mount_tree_and_tests(session, tree), True
            mount_agent_packages(session, self.task, packages, self.blobs, self.host)
            command = self.suite.command or self._build_pytest_command(
                session, env, self._hidden_test_arguments(session, env)
            )
            ending = session.run(command, timeout=self.suite.timeout, env=env)
            self.host.check_cache(session)
            results = read_suite_results(session.folder / "results", self.suite.ignore)
            return SuiteRun(results, ending, restored, not self.suite.command)

    def run_visible_tests(self, paths: list[str]) -> ProcessResult:
        """The starting tree's own tests, as an agent would first see them."""
        with self.host.open_session(self.task) as session:
            env = self._mount_tree_and_tests(session, self.repo)
            command = self._build_pytest_command(
                session, env, ["--rootdir", session.cwd, *(f"./{path}" for path in paths)]
            )
            return session.run(command, timeout=self.suite.timeout, env=env)

    def _mount_tree_and_tests(self, session: SandboxSession, tree: Tree) -> dict[str, str]:
        self.host.checkout_tree(session, self.task, tree, self.blobs)
        tests = checkout_tree(self.tests, session.folder / "tests", self.blobs)
        (session.folder / "results").mkdir()
        return {
            **self.task.env,
            "FAIRTRIAL_TESTS": session.mount(tests, "/sandbox/tests"),
            "FAIRTRIAL_RESULTS": session.mount(session.folder / "results", "/sandbox/results", writable=True),
        }

    def _hidden_test_arguments(self, session: SandboxSession, env: dict[str, str]) -> list[str]:
        if self.suite.overlay:
            return [
                "--rootdir",
                session.cwd,
                "--confcutdir",
                session.cwd,
                *(f"./{p}" for p in list_pytest_files(self.tests)),
            ]
        folder = env["FAIRTRIAL_TESTS"]
        return ["--rootdir", folder, "--confcutdir", folder, folder]

    def _build_pytest_command(self, session: SandboxSession, env: dict[str, str], targets: list[str]) -> list[str]:
        config = ["-c", f"{env['FAIRTRIAL_TESTS']}/pytest.ini" if "pytest.ini" in self.tests else "/dev/null"]
        options = ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider", *config]
        arguments = [*options, f"--junitxml={env['FAIRTRIAL_RESULTS']}/junit.xml", *targets]
        plan = session.folder / "plan.json"
        hidden = [path for path in self.tests if path.endswith(".py")] if self.suite.overlay else []
        plan.write_text(json.dumps({"arguments": arguments, "owned": sorted(self._task_modules), "hidden": hidden}))
        python, *program = session.mount_script(_PYTEST_PROGRAM)
        dependencies = self.host.environment_of(session).dependencies
        own = (dependencies and dependencies.venv_python(session)) or session.sandbox.image_python
        return [own or python, *program, session.mount(plan, "/sandbox/plan.json"), session.sandbox.python.path_inside]


def list_pytest_files(tree: Tree) -> list[str]:
    """The files that pytest would collect."""
    names = {path: path.rpartition("/")[2] for path in sorted(tree) if path.endswith(".py")}
    return [path for path, name in names.items() if name.startswith("test_") or name.endswith("_test.py")]
