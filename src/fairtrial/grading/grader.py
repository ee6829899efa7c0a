"""Runs a task's hidden suite on one tree, in a fresh sandbox that knows nothing of the arm.

The tree has no .git or caches. A folder that is given to `fairtrial grade` also loses its own node_modules and virtual
environments, and a check that needs a judge, commits or a transcript is not graded on it.

A task's `start` runs before each run of the suite. If it fails, that is a fault unless the work caused it, which gets
the flag `start-failed`. In a trial, a failure before the first phase is a fault, and a later phase runs without the
services and with that flag. The time that `start` takes is not counted.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.text import decode_text_file
from fairtrial.core.values import Command
from fairtrial.grading import sanitize
from fairtrial.grading.results import SuiteResults, read_suite_results
from fairtrial.harbor.verifier import run_verifier
from fairtrial.host.host import Host
from fairtrial.model.activity import NO_ACTIVITY, Activity
from fairtrial.model.experiment import Reference, Suite, Task
from fairtrial.sandbox.base import ProcessResult
from fairtrial.sandbox.session import SandboxSession
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.tree import Tree, apply_changes, changed_files, load_changes, load_tree

_PYTEST_PROGRAM = Path(__file__).with_name("pytest_program.py")
_TRIES_IF_PAUSED = 3
_GUIDANCE_PATH = re.compile(r"\.mdc?$|^\.")


@dataclass(frozen=True)
class SuiteRun:
    """One run of a hidden suite: what it reported, and how its process ended."""

    results: SuiteResults
    process: ProcessResult
    runner_restored: bool  # grading undid a change that could have affected the test runner
    used_default_command: bool


@dataclass(frozen=True)
class Work:
    """What is graded: the tree before and after the agent's phases, the packages that it added, and its activity."""

    before: Tree
    after: Tree
    packages: Tree = field(default_factory=dict)
    activity: Activity = NO_ACTIVITY


class _CleanWork(NamedTuple):
    """Work less whatever in it could take over the test runner."""

    work: Work
    tree: Tree
    packages: Tree
    restored: bool


def load_reference_work(reference: Reference, repo: Tree, blobs: BlobStore) -> Work:
    """Return a reference as work on the task's tree `repo`. Of its activity, at most the reply is known."""
    reply = decode_text_file(blobs.read(reference.reply), reference.name) if reference.reply else None
    return Work(repo, apply_changes(repo, load_changes(reference.changes, blobs)), activity=Activity(reply))


class Grader:
    """Runs one task's hidden test suite, or a check's command, on any tree of files."""

    def __init__(self, task: Task, blobs: BlobStore, host: Host) -> None:
        self.task, self.suite, self.blobs, self.host = task, task.suite or Suite(timeout=0), blobs, host
        self.repo = host.tree_cache.tree(task.repo)
        self.tests = load_tree(self.suite.tests, blobs) if self.suite.tests else {}
        self._reference_changes = {ref.name: load_changes(ref.changes, blobs) for ref in task.references}
        correct = [self._reference_changes[ref.name] for ref in task.references if ref.kind == "correct"]
        self._task_modules = sanitize.top_level_modules(self.repo).union(*map(sanitize.top_level_modules, correct))

    def reference_tree(self, name: str) -> Tree:
        """Return the starting tree with the changes of the named reference solution applied."""
        return apply_changes(self.repo, self._reference_changes[name])

    def run_reference(self, name: str) -> SuiteRun:
        """Run the suite once on the named reference solution."""
        reference = next(each for each in self.task.references if each.name == name)
        return self.run_work(load_reference_work(reference, self.repo, self.blobs))

    def run(self, delivered: Tree, packages: Tree | None = None) -> SuiteRun:
        """Run the suite once on a tree that came with no reply and no commits."""
        return self.run_work(Work(self.repo, delivered, packages or {}))

    def run_work(self, work: Work) -> SuiteRun:
        """Run the suite once on a piece of work."""
        # The default command reads no configuration from a tree unless the tests are copied into it.
        reads_config = bool(self.suite.command or self.suite.overlay or self.task.environment.setup)
        return self._run_until_started(partial(self._run_suite, self._clean(work, reads_config, self.suite.overlay)))

    def run_command(self, command: Command, timeout: float, work: Work) -> ProcessResult:
        """Run a check's command on a piece of work, in the suite's surroundings but with no tests laid over it."""
        if self.task.suite:
            work = _undo_guidance(work, self.repo)
        # Beside no suite, a file such as conftest.py may be the very work that the command is to check.
        clean = self._clean(work, restores_runner=self.task.suite is not None, overlay=False)

        def run_once() -> SuiteRun:
            with self._open_session(clean) as (session, env):
                process = session.run(command, timeout=timeout, env=env)
            return SuiteRun(SuiteResults(), process, clean.restored, False)

        return self._run_until_started(run_once).process

    def _clean(self, work: Work, restores_runner: bool, overlay: bool) -> _CleanWork:
        tree = protected = sanitize.restore_protected_files(work.after, self.repo, self.suite.protect)
        if restores_runner:
            allowed = self._allowed_library_names(protected)
            tree = sanitize.restore_runner_config(protected, self.repo, self._task_modules, self.blobs, allowed)
        if overlay:
            tree = sanitize.remove_modules_shadowing_tests(tree, self.repo, self.tests)
        restored = tree != protected
        if overlay:
            tree = apply_changes(tree, self.tests)
        packages, removed = sanitize.remove_unsafe_packages(work.packages, tree, self.task, self.blobs)
        return _CleanWork(work, tree, packages, restored or removed)

    def _run_until_started(self, run_once: Callable[[], SuiteRun]) -> SuiteRun:
        run = _run_until_not_paused(run_once)
        if run.process.start_problem:
            # The work is to blame only if the services start without it, and then fail with it again.
            if problem := self.find_services_problem():
                raise FaultError(FaultKind.SETUP, problem)
            run = _run_until_not_paused(run_once)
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

    def _run_suite(self, clean: _CleanWork) -> SuiteRun:
        if self.suite.verifier:
            results, process = run_verifier(self.task, clean.tree, clean.packages, self.blobs, self.host)
            return SuiteRun(results, process, clean.restored, False)
        with self._open_session(clean) as (session, env):
            command = self.suite.command or self._pytest_command(session, env, self._hidden_test_args(session, env))
            process = session.run(command, timeout=self.suite.timeout, env=env)
            results = read_suite_results(session.folder / "results", self.suite.ignore)
        return SuiteRun(results, process, clean.restored, not self.suite.command)

    @contextmanager
    def _open_session(self, clean: _CleanWork) -> Iterator[tuple[SandboxSession, dict[str, str]]]:
        """Give a session that holds the work and the hidden tests, with the variables for what runs in it."""
        with self.host.open_session(self.task) as session:
            env, session.is_used_by_arm = self._mount_tree_and_tests(session, clean.tree), True
            sanitize.mount_agent_packages(session, self.task, clean.packages, self.blobs, self.host)
            yield session, env | _mount_activity(session, clean.work)
            self.host.check_cache(session)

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


def _undo_guidance(work: Work, repo: Tree) -> Work:
    """Return the work with the documents and settings that its arm was given put back as the task has them.

    Otherwise a formatter that objects to an AGENTS.md would fail only the arm that has it.
    """
    given = [path for path in changed_files(repo, work.before) if work.after.get(path) == work.before.get(path)]
    changes = {path: repo.get(path) for path in given if _GUIDANCE_PATH.search(path)}
    return replace(work, before=apply_changes(work.before, changes), after=apply_changes(work.after, changes))


def _run_until_not_paused(run_once: Callable[[], SuiteRun]) -> SuiteRun:
    """Run a suite, and again if we were suspended meanwhile, since its tests may have timers of their own."""
    for _ in range(_TRIES_IF_PAUSED):
        run = run_once()
        if not run.process.paused:
            return run
    raise FaultError(FaultKind.PAUSED, "fairtrial was suspended during each run of the suite")


def _mount_activity(session: SandboxSession, work: Work) -> dict[str, str]:
    """Mount files that hold the reply, the commit messages and the changed paths. Return their variables."""
    texts = {
        "reply": work.activity.reply or "",
        "commits": work.activity.format_commits(),
        "changed": "".join(path.replace("\n", "\\n") + "\n" for path in changed_files(work.before, work.after)),
    }
    (folder := session.folder / "trial").mkdir()
    for name, text in texts.items():
        (folder / f"{name}.txt").write_bytes(text.encode(errors="surrogateescape"))
    inside = session.mount(folder, "/sandbox/trial")
    return {f"FAIRTRIAL_{name.upper()}_FILE": f"{inside}/{name}.txt" for name in texts}


def list_pytest_files(tree: Tree) -> list[str]:
    """Return the paths of the files that pytest would collect."""
    names = {path: path.rpartition("/")[2] for path in sorted(tree) if path.endswith(".py")}
    return [path for path, name in names.items() if name.startswith("test_") or name.endswith("_test.py")]
