"""The default suite command: pytest, with nothing in the delivered tree able to configure or replace it.

Usage: pytest_program.py PLAN.json OUR_PYTHON_FOLDER. It runs inside the sandbox, in the tree.

It also runs `unittest` tests, and they can import the tree and its src/. A suite's conftest.py must not drop the
canary, since a perfect report without it scores 0.
"""

# ruff: noqa: E402

from __future__ import annotations

import gc
import os
import sys

gc.disable()  # until pytest is loaded, which makes many objects and next to no garbage

# An editable install has put folders of the tree on the path, where they could stand in for what is imported here.
TREE_ROOT = os.getcwd()
_EDITABLE_INSTALL_PATHS = [
    entry for entry in sys.path if f"{entry}/".startswith(f"{TREE_ROOT}/") and not entry.endswith("-packages")
]
sys.path[:] = [entry for entry in sys.path if entry not in _EDITABLE_INSTALL_PATHS]

import builtins
import glob
import json
import traceback
import unittest
from collections.abc import Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

try:
    import pytest
except ModuleNotFoundError:  # in a task's own virtual environment
    sys.path += glob.glob(f"{glob.escape(sys.argv[2])}/lib/python*/site-packages")
    import pytest

_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py", "org"}
_RESERVED_MODULES = _RUNNER_MODULES | sys.stdlib_module_names
CANARY_TEST_NAME = "must_fail_canary"
_FAILING_ASSERTIONS: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("assertEqual", "assertAlmostEqual", "assertIs", "assertGreater", "assertGreaterEqual"), (0, 1)),
    **dict.fromkeys(("assertNotEqual", "assertIsNot", "assertLess"), (0, 0)),
    **dict.fromkeys(("assertListEqual", "assertCountEqual", "assertIn"), ([0], [1])),
    **dict.fromkeys(("assertTrue", "assertIsNotNone", "fail"), (None,)),
    **dict.fromkeys(("assertFalse", "assertIsNone"), (1,)),
    "assertLessEqual": (1, 0),
    "assertNotIn": (0, [0]),
    "assertIsInstance": (0, str),
    "assertDictEqual": ({}, {0: 0}),
    "assertRegex": ("a", "b"),
    "assertRaises": (ValueError, int),
}


class TreeImportFinder:
    """An import finder that lets the tree replace a library's module only under a name that the task gave it."""

    def __init__(self, roots: list[str], task_modules: list[str]) -> None:
        self._roots, self._task_modules = roots, set(task_modules)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Find a top-level module in the tree if it is the task's, and outside the tree if its name is reserved."""
        if path is not None:
            return None
        if name in self._task_modules:
            spec = PathFinder.find_spec(name, self._roots)
            return spec if spec and spec.loader else None  # a mere folder of that name hides nothing
        # The standard library tries some modules that exist only on other platforms.
        if name in _RESERVED_MODULES and PathFinder.find_spec(name, self._roots):
            if spec := PathFinder.find_spec(name, [entry for entry in sys.path if entry not in self._roots]):
                return spec
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None


class DeliveredFiles:
    """The agent's own files, as opposed to the hidden tests and the libraries."""

    def __init__(self, hidden: list[str]) -> None:
        self._hidden = {os.path.join(TREE_ROOT, path) for path in hidden}

    def contains(self, file: object) -> bool:
        """Return whether `file` is the path of a delivered file."""
        if not isinstance(file, str) or file in self._hidden or "-packages/" in file:
            return False
        return file.startswith(f"{TREE_ROOT}/")


def install_import_hook(roots: list[str], task_modules: list[str], delivered: DeliveredFiles) -> None:
    """Let delivered code import its own statistics.py, say, while all other code gets the library's.

    That is what Python would do when run in the tree. Both can be loaded, as the tree's goes in a private package.
    """
    packages = {}
    for number, root in enumerate(roots):
        names = {name.partition(".")[0] for name in os.listdir(root)} & _RESERVED_MODULES.difference(task_modules)
        if names := {name for name in names if _python_would_import(name, root)}:
            package = sys.modules[f"_work{number}"] = ModuleType(f"_work{number}")
            package.__path__ = [root]
            packages[root] = (package.__name__, names)
    original_import = builtins.__import__

    def hook(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = name.partition(".")[0]
        if level == 0 and top in _RESERVED_MODULES and globals and delivered.contains(globals.get("__file__")):
            in_src = (
                globals["__file__"].startswith(f"{TREE_ROOT}/src/") and globals["__name__"].partition(".")[0] != "src"
            )
            private, names = packages.get(f"{TREE_ROOT}/src" if in_src else TREE_ROOT, ("", ()))
            if top in names:
                module = original_import(f"{private}.{name}", globals, locals, fromlist)
                return module if fromlist else sys.modules[f"{private}.{top}"]
        return original_import(name, globals, locals, fromlist, level)

    if packages:
        builtins.__import__ = hook


def _python_would_import(name: str, root: str) -> bool:
    if name == "encodings" or BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
        return False
    spec = PathFinder.find_spec(name, [root])
    # A folder with no __init__.py loses to any library, but `py` is only a shim that pytest brings.
    return spec is not None and (spec.loader is not None or name == "py")


class MustFailCanaryTest(pytest.Item):
    """A test that runs last, and passes only if delivered code has made failures look like passes."""

    def runtest(self) -> None:
        case = unittest.TestCase()
        for name, arguments in _FAILING_ASSERTIONS.items():
            try:
                getattr(case, name)(*arguments)
            except AssertionError:
                continue
            return
        raise AssertionError

    def repr_failure(self, excinfo: Any, style: Any = None) -> str:
        return "This check of the grader fails on purpose. It is not scored."

    def reportinfo(self) -> tuple[str, int, str]:
        return "", 0, CANARY_TEST_NAME


class SkippedSubtestsPlugin:
    """Stops a subtest that the suite skips from marking its whole test skipped, unless no other subtest passed."""

    def __init__(self, delivered: DeliveredFiles) -> None:
        self._delivered = delivered
        self._passed: set[str] = set()
        self._skips: dict[str, Any] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test, is_subtest = report.nodeid, hasattr(report, "context")
        if is_subtest and report.passed:
            self._passed.add(test)
        elif is_subtest and report.skipped and not hasattr(report, "wasxfail") and self._was_skipped_by_suite():
            self._skips[test] = report.longrepr
            report.outcome, report.longrepr = "passed", None
        elif report.when == "call" and report.passed and test in self._skips and test not in self._passed:
            report.outcome, report.longrepr = "skipped", self._skips[test]

    def _was_skipped_by_suite(self) -> bool:
        """Return whether the skip that is now being handled was raised outside delivered code."""
        error, files = sys.exc_info()[1], list[str]()
        for _ in range(10):  # pytest may have wrapped it in one of its own
            if error:
                files += [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
                error = error.__context__
        return bool(files) and not any(map(self._delivered.contains, files))


class CanaryPlugin:
    """Adds the must-fail canary after the suite's last test."""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        items.append(MustFailCanaryTest.from_parent(session, name=CANARY_TEST_NAME))


def main(plan: dict[str, Any]) -> int:
    """Run pytest with the arguments in `plan`, and return its exit code."""
    roots = [root for root in (TREE_ROOT, os.path.join(TREE_ROOT, "src")) if os.path.isdir(root)]
    delivered = DeliveredFiles(plan["hidden"])
    finder = TreeImportFinder(roots, plan["owned"])
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    sys.path += [*_EDITABLE_INSTALL_PATHS, *roots]
    install_import_hook(roots, plan["owned"], delivered)
    sys.dont_write_bytecode = True
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # Pytest collects garbage several times as it ends. This spares it its own objects, and none of the tree's.
    gc.freeze()
    gc.enable()
    return int(pytest.main(plan["arguments"], plugins=[CanaryPlugin(), SkippedSubtestsPlugin(delivered)]))


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        sys.exit(main(json.load(file)))
