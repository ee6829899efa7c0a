"""An agent's changes to the test runner's settings and modules are undone, and its other changes stay."""

import tomllib

import pytest

from fairtrial.grading.sanitize import restore_runner_config
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry


def restored(folder, start, delivered):
    blobs = BlobStore(folder)
    before, after = (
        {p: TreeEntry("file", blobs.put(t.encode())) for p, t in tree.items()} for tree in (start, delivered)
    )
    return {path: blobs.read(e.blob).decode() for path, e in restore_runner_config(after, before, set(), blobs).items()}


def test_shared_settings_keep_the_agents_part_and_regain_the_tasks(tmp_path):
    start = {"pyproject.toml": "[tool.pytest]\na = 1\n", "setup.cfg": "[tool:pytest]\na = 1\n", "conftest.py": "ours"}
    work = {"pyproject.toml": "[project]\nb = 2\n[tool.pytest]\na = 3\n", "setup.cfg": "[tool:pytest] ;]\na = 3\n[b]\n"}
    found = restored(tmp_path, start, work)
    assert tomllib.loads(found.pop("pyproject.toml")) == {"project": {"b": 2}, "tool": {"pytest": {"a": 1}}}
    assert found == {"setup.cfg": "[b]\n\n[tool:pytest]\na = 1\n", "conftest.py": "ours"}


@pytest.mark.parametrize(
    "text", ["[a]\nb = 1\nb = 2\n", "[a]\nb.c = 1\n[a.b]\n", "a = {b = 1, b = 2}", "tool = 1", "["]
)
def test_a_broken_pyproject_does_not_stop_the_grader(tmp_path, text):
    assert restored(tmp_path, {}, {"pyproject.toml": text}) == {"pyproject.toml": text}


@pytest.mark.parametrize("path", ["pytest/__init__.pyc", "src/json/__init__.py", "argparse.py"])
def test_a_module_that_would_replace_the_runners_is_removed(tmp_path, path):
    assert restored(tmp_path, {}, {path: "", "html/index.html": ""}) == {"html/index.html": ""}
