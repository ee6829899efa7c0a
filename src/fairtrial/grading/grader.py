"""Runs a task's hidden suite on one tree, in a fresh sandbox that knows nothing of the arm."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.grading import sanitize
from fairtrial.grading.results import SuiteResults, read_suite_results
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
    """One run of a hidden suite: what it reported, and how its process ended."""

    results: SuiteResults
    process: ProcessResult
    runner_restored: bool  # grading undid a change that could have affected the test runner
    used_default_command: bool


class Grader:
    """Runs one task's hidden test suite on any tree of files."""

    def __init__(self, task: Task, blobs: BlobStore, host: Host) -> None:
        assert task.suite
        self.task, self.suite, self.blobs, self.host = task, task.suite, blobs, host
        self.repo = host.tree_cache.tree(task.repo)
        self.tests = load_tree(self.suite.tests, blobs) if self.suite.tests else {}
        self._reference_changes = {ref.name: load_changes(ref.changes, blobs) for ref in task.references}
        correct = [self._reference_changes[ref.name] for ref in task.references if ref.kind == "correct"]
        self._task_modules = sanitize.top_level_modules(self.repo).union(*map(sanitize.top_level_modules, correct))

    def reference_tree(self, name: str) -> Tree:
        """Return the starting tree with the changes of the named reference solution applied."""
        return apply_changes(self.repo, self._reference_changes[name])

    def run(self, delivered: Tree, packages: Tree | None = None) -> SuiteRun:
        """Run the suite once on `delivered`, with the `packages` that its agent installed."""
        tree = protected = sanitize.restore_protected_files(delivered, self.repo, self.suite.protect)
        # The default command reads no configuration from a tree unless the tests are copied into it.
        if self.suite.command or self.suite.overlay or self.task.environment.setup:
            allowed = self._allowed_library_names(protected)
            tree = sanitize.restore_runner_config(protected, self.repo, self._task_modules, self.blobs, allowed)
        if self.suite.overlay:
            tree = sanitize.remove_modules_shadowing_tests(tree, self.repo, self.tests)
        restored = tree != protected
        if self.suite.overlay:
            tree = apply_changes(tree, self.tests)
        packages, removed = sanitize.remove_unsafe_packages(packages or {}, tree, self.task, self.blobs)
        restored |= removed
        run = self._run_until_not_paused(tree, packages, restored)
        if run.process.start_problem:
            # The work is to blame only if the services start without it, and then fail with it again.
            if problem := self.find_services_problem():
                raise FaultError(FaultKind.SETUP, problem)
            run = self._run_until_not_paused(tree, packages, restored)
        return run

    def run_visible_tests(self, paths: list[str]) -> ProcessResult:
        """Run pytest on some of the starting tree's own test files, as an agent would first see them."""
        with self.host.open_session(self.task) as session:
            env = self._mount_tree_and_tests(session, self.repo)
            command = self._pytest_command(session, env, ["--rootdir", session.cwd, *(f"./{path}" for path in paths)])
            return session.run(command, timeout=self.suite.timeout, env=env)

    def find_services_problem(self) -> str:
        """Start the task's services on the starting tree. Return what went wrong, or "" if they started."""
        with self.host.open_session(self.task) as session:
            env = self._mount_tree_and_tests(session, self.repo)
            return session.run("true", timeout=self.suite.timeout, env=env).start_problem

    def _allowed_library_names(self, tree: Tree) -> set[str]:
        """Return the names of library modules that the tree's own modules may share."""
        if not self.suite.command:  # the default command never imports the tree's in place of its own
            return set(sanitize.RESERVED_MODULES)
        if self.task.environment.setup or self.task.environment.image:  # whose pytest plugins may import anything
            return set()
        if names := sanitize.MODULES_UNUSED_BY_PYTEST & sanitize.top_level_modules(tree):
            texts = (self.blobs.read(entry.blob) for entry in self.tests.values() if entry.blob)
            words = {word for text in (*texts, str(self.suite.command).encode()) for word in re.findall(rb"\w+", text)}
            return {name for name in names if name.encode() not in words}
        return set()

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
            sanitize.mount_agent_packages(session, self.task, packages, self.blobs, self.host)
            command = self.suite.command or self._pytest_command(session, env, self._hidden_test_args(session, env))
            process = session.run(command, timeout=self.suite.timeout, env=env)
            self.host.check_cache(session)
            results = read_suite_results(session.folder / "results", self.suite.ignore)
            return SuiteRun(results, process, restored, not self.suite.command)

    def _mount_tree_and_tests(self, session: SandboxSession, tree: Tree) -> dict[str, str]:
        """Put the tree, the hidden tests and a results folder in the sandbox, and return the suite's variables."""
        self.host.checkout_tree(session, self.task, tree, self.blobs)
        tests = checkout_tree(self.tests, session.folder / "tests", self.blobs)
        (session.folder / "results").mkdir()
        return {
            **self.task.env,
            "FAIRTRIAL_TESTS": session.mount(tests, "/sandbox/tests"),
            "FAIRTRIAL_RESULTS": session.mount(session.folder / "results", "/sandbox/results", writable=True),
        }

    def _hidden_test_args(self, session: SandboxSession, env: dict[str, str]) -> list[str]:
        if self.suite.overlay:
            files = [f"./{path}" for path in list_pytest_files(self.tests)]
            return ["--rootdir", session.cwd, "--confcutdir", session.cwd, *files]
        folder = env["FAIRTRIAL_TESTS"]
        return ["--rootdir", folder, "--confcutdir", folder, folder]

    def _pytest_command(self, session: SandboxSession, env: dict[str, str], targets: list[str]) -> list[str]:
        config = ["-c", f"{env['FAIRTRIAL_TESTS']}/pytest.ini" if "pytest.ini" in self.tests else "/dev/null"]
        options = ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider", *config]
        arguments = [*options, f"--junitxml={env['FAIRTRIAL_RESULTS']}/junit.xml", *targets]
        plan = session.folder / "plan.json"
        hidden = [path for path in self.tests if path.endswith(".py")] if self.suite.overlay else []
        plan.write_text(json.dumps({"arguments": arguments, "owned": sorted(self._task_modules), "hidden": hidden}))
        python, *program = session.mount_script(_PYTEST_PROGRAM)
        dependencies = self.host.environment_of(session).dependencies
        venv_python = dependencies.venv_python(session) if dependencies else None
        python = venv_python or session.sandbox.image_python or python
        return [python, *program, session.mount(plan, "/sandbox/plan.json"), session.sandbox.python.path_inside]


def list_pytest_files(tree: Tree) -> list[str]:
    """Return the paths of the files that pytest would collect."""
    names = {path: path.rpartition("/")[2] for path in sorted(tree) if path.endswith(".py")}
    return [path for path, name in names.items() if name.startswith("test_") or name.endswith("_test.py")]
