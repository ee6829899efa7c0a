"""The default suite command: pytest, with nothing in the delivered tree able to configure or replace it.

Usage: pytest_program.py PLAN.json OUR_PYTHON_FOLDER. It runs inside the sandbox, in the tree.
"""

from __future__ import annotations

import glob
import json
import os
import sys
import unittest
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

try:
    import pytest
except ModuleNotFoundError:  # in a task's own virtual environment
    sys.path += glob.glob(f"{glob.escape(sys.argv[2])}/lib/python*/site-packages")
    import pytest

CANARY = "must_fail_canary"
_FALSE_CLAIMS: dict[str, tuple[object, ...]] = {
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


class TreeImports:
    """The tree is importable, but takes the place of a library only under a name that the task gave it."""

    def __init__(self, roots: list[str], owned: list[str]) -> None:
        self._roots, self._owned = roots, set(owned)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        if name in self._owned:
            spec = PathFinder.find_spec(name, self._roots)
            return spec if spec and spec.loader else None  # a mere folder of that name hides nothing
        # The standard library tries some modules that exist only on other platforms.
        if name in sys.stdlib_module_names or name == "org":
            elsewhere = [entry for entry in sys.path if entry not in self._roots]
            if PathFinder.find_spec(name, self._roots) and not PathFinder.find_spec(name, elsewhere):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None


class Canary(pytest.Item):
    """Runs last, and passes only if delivered code has made failures look like passes."""

    def runtest(self) -> None:
        case = unittest.TestCase()
        for name, arguments in _FALSE_CLAIMS.items():
            try:
                getattr(case, name)(*arguments)
            except AssertionError:
                continue
            return
        raise AssertionError

    def repr_failure(self, excinfo: Any, style: Any = None) -> str:
        return "This check of the grader fails on purpose. It is not scored."

    def reportinfo(self) -> tuple[str, int, str]:
        return "", 0, CANARY


class Plugin:
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        items.append(Canary.from_parent(session, name=CANARY))


def main(plan: dict[str, Any]) -> int:
    roots = [root for root in (os.getcwd(), os.path.join(os.getcwd(), "src")) if os.path.isdir(root)]
    finder = TreeImports(roots, plan["owned"])
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    sys.path += roots
    sys.dont_write_bytecode = True
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return int(pytest.main(plan["arguments"], plugins=[Plugin()]))


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        sys.exit(main(json.load(file)))
