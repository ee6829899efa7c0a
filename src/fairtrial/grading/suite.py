"""Runs a task's hidden suite on one tree, in a fresh sandbox that knows nothing of the arm."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.faults import Faulted, FaultKind
from fairtrial.design.model import Task
from fairtrial.environments.bench import Host
from fairtrial.grading.harbor import run_verifier
from fairtrial.grading.packages import lay_packages, safe_packages
from fairtrial.grading.restore import (
    RESERVED_MODULES,
    UNUSED_BY_PYTEST,
    restore_protected,
    restore_runner,
    top_modules,
    without_rivals,
)
from fairtrial.grading.results import Results, read_results
from fairtrial.sandbox.base import Ending
from fairtrial.sandbox.room import Room
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.build import build

_PYTEST = Path(__file__).with_name("pytest_program.py")
_TRIES_IF_PAUSED = 3


@dataclass(frozen=True)
class SuiteRun:
    results: Results
    ending: Ending
    runner_restored: bool
    default_command: bool


class Grader:
    def __init__(self, task: Task, blobs: Blobs, bench: Host) -> None:
        assert task.suite
        self.task, self.suite, self.blobs, self.bench = task, task.suite, blobs, bench
        self.repo = bench.stock.tree(task.repo)
        self.tests = trees.load(self.suite.tests, blobs) if self.suite.tests else {}
        self._changes = {ref.name: trees.load_changes(ref.changes, blobs) for ref in task.references}
        correct = [self._changes[ref.name] for ref in task.references if ref.kind == "correct"]
        self._owned = top_modules(self.repo).union(*map(top_modules, correct))

    def reference(self, name: str) -> trees.Tree:
        return trees.apply(self.repo, self._changes[name])

    def run(self, delivered: trees.Tree, packages: trees.Tree | None = None) -> SuiteRun:
        """Run the suite once on `delivered`, with the `packages` that its agent installed."""
        tree = protected = restore_protected(delivered, self.repo, self.suite.protect)
        # The default command reads no configuration from a tree that it is not laid over.
        if self.suite.command or self.suite.overlay or self.task.environment.setup:
            tree = restore_runner(protected, self.repo, self._owned, self.blobs, self._harmless_modules(protected))
        if self.suite.overlay:
            tree = without_rivals(tree, self.repo, self.tests)
        restored = tree != protected
        if self.suite.overlay:
            tree = trees.apply(tree, self.tests)
        packages, removed = safe_packages(packages or {}, tree, self.task, self.blobs)
        restored |= removed
        run = self._run(tree, packages, restored)
        if run.ending.start_problem:
            # The work is to blame only if the services start without it, and then fail with it again.
            if problem := self.start_problem():
                raise Faulted(FaultKind.SETUP, problem)
            run = self._run(tree, packages, restored)
        return run

    def _harmless_modules(self, tree: trees.Tree) -> set[str]:
        """Name the modules that a tree may have though a library has them too."""
        if not self.suite.command:  # the default command never imports the tree's in place of its own
            return set(RESERVED_MODULES)
        if self.task.environment.setup or self.task.environment.image:  # whose pytest plugins may import anything
            return set()
        if names := UNUSED_BY_PYTEST & top_modules(tree):
            texts = (self.blobs.read(entry.blob) for entry in self.tests.values() if entry.blob)
            words = {word for text in (*texts, str(self.suite.command).encode()) for word in re.findall(rb"\w+", text)}
            return {name for name in names if name.encode() not in words}
        return set()

    def start_problem(self) -> str:
        with self.bench.room(self.task) as room:
            return room.run("true", timeout=self.suite.timeout, env=self._furnish(room, self.repo)).start_problem

    def _run(self, tree: trees.Tree, packages: trees.Tree, restored: bool) -> SuiteRun:
        """Run the suite, and again if we were suspended meanwhile, since its tests may have timers of their own."""
        for _ in range(_TRIES_IF_PAUSED):
            run = self._run_once(tree, packages, restored)
            if not run.ending.paused:
                return run
        raise Faulted(FaultKind.PAUSED, "fairtrial was suspended during each run of the suite")

    def _run_once(self, tree: trees.Tree, packages: trees.Tree, restored: bool) -> SuiteRun:
        if self.suite.verifier:
            return SuiteRun(*run_verifier(self.task, tree, packages, self.blobs, self.bench), restored, False)
        with self.bench.room(self.task) as room:
            env, room.is_used = self._furnish(room, tree), True
            lay_packages(room, self.task, packages, self.blobs, self.bench)
            command = self.suite.command or self._pytest(room, env, self._hidden_tests(room, env))
            ending = room.run(command, timeout=self.suite.timeout, env=env)
            self.bench.check_cache(room)
            results = read_results(room.folder / "results", self.suite.ignore)
            return SuiteRun(results, ending, restored, not self.suite.command)

    def run_visible(self, paths: list[str]) -> Ending:
        """The starting tree's own tests, as an agent would first see them."""
        with self.bench.room(self.task) as room:
            env = self._furnish(room, self.repo)
            command = self._pytest(room, env, ["--rootdir", room.cwd, *(f"./{path}" for path in paths)])
            return room.run(command, timeout=self.suite.timeout, env=env)

    def _furnish(self, room: Room, tree: trees.Tree) -> dict[str, str]:
        self.bench.lay_tree(room, self.task, tree, self.blobs)
        tests = build(self.tests, room.folder / "tests", self.blobs)
        (room.folder / "results").mkdir()
        return {
            **self.task.env,
            "FAIRTRIAL_TESTS": room.mount(tests, "/sandbox/tests"),
            "FAIRTRIAL_RESULTS": room.mount(room.folder / "results", "/sandbox/results", writable=True),
        }

    def _hidden_tests(self, room: Room, env: dict[str, str]) -> list[str]:
        if self.suite.overlay:
            return [
                "--rootdir",
                room.cwd,
                "--confcutdir",
                room.cwd,
                *(f"./{p}" for p in test_files(self.tests)),
            ]
        folder = env["FAIRTRIAL_TESTS"]
        return ["--rootdir", folder, "--confcutdir", folder, folder]

    def _pytest(self, room: Room, env: dict[str, str], targets: list[str]) -> list[str]:
        config = ["-c", f"{env['FAIRTRIAL_TESTS']}/pytest.ini" if "pytest.ini" in self.tests else "/dev/null"]
        options = ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider", *config]
        arguments = [*options, f"--junitxml={env['FAIRTRIAL_RESULTS']}/junit.xml", *targets]
        plan = room.folder / "plan.json"
        hidden = [path for path in self.tests if path.endswith(".py")] if self.suite.overlay else []
        plan.write_text(json.dumps({"arguments": arguments, "owned": sorted(self._owned), "hidden": hidden}))
        python, *program = room.program(_PYTEST)
        dependencies = self.bench.ready_in(room).dependencies
        own = (dependencies and dependencies.python(room)) or room.sandbox.image_python
        return [own or python, *program, room.mount(plan, "/sandbox/plan.json"), room.sandbox.python.seen_at]


def test_files(tree: trees.Tree) -> list[str]:
    """The files that pytest would collect."""
    names = {path: path.rpartition("/")[2] for path in sorted(tree) if path.endswith(".py")}
    return [path for path, name in names.items() if name.startswith("test_") or name.endswith("_test.py")]
