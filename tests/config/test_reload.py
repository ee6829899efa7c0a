"""Loading an experiment again from the inputs that a record has frozen."""

import os
import subprocess
from pathlib import Path

import pytest

from fairtrial.config.load import load_experiment, reload_experiment
from fairtrial.core.errors import CheckFailed
from fairtrial.trees.blobs import BlobStore
from support.harbor import FROM, harbor_task

METHOD = """
summary = "Writes a list"
homepage = "https://example.com/list"
implement = ["build"]
[phases.build]
prompt = "List, then do: {instruction}"
"""


@pytest.fixture
def blobs(tmp_path):
    return BlobStore(tmp_path / "blobs")


@pytest.fixture
def loaded(lab, blobs):
    """An experiment with every kind of input that is loaded again."""
    lab.quick_task("a", dockerfile="env/Dockerfile", env={"A": "1"}).quick_task("b", image="python:3.12")
    harbor_task(lab, "c")
    lab.write({"tasks/a/env/Dockerfile": FROM, "methods/list/method.toml": METHOD, "tools/helper.py": ""})
    lab.write({"rubric.toml": '[dimensions.clarity]\ndescription = "Is it clear?"\n'})
    arms = {"plain": {"command": "true"}, "listed": {"command": "true", "method": "list"}}
    lab.experiment(arms, judge={"command": "true"}, task_defaults={"env": {"B": "2"}})
    return load_experiment(lab.root, lab.record, blobs)


def test_the_frozen_inputs_give_the_same_experiment(loaded, blobs):
    again = reload_experiment(loaded, blobs, blobs)
    assert again.replace(tasks=()) == loaded.replace(tasks=())
    assert again.tasks[:2] == tuple(task.replace(references=()) for task in loaded.tasks[:2])
    assert again.tasks[2].suite == loaded.tasks[2].suite


def test_no_path_outside_the_blobs_is_touched_and_nothing_is_run(loaded, blobs, monkeypatch):
    reload_experiment(loaded, blobs, blobs)  # so that nothing is left to import
    touched = []

    def watch(function):
        def watched(path, *arguments, **options):
            touched.append(Path(path))
            return function(path, *arguments, **options)

        return watched

    with monkeypatch.context() as patch:
        for name in ("stat", "lstat", "open", "scandir", "listdir", "access"):
            patch.setattr(os, name, watch(getattr(os, name)))
        patch.setattr(subprocess, "Popen", None)
        reload_experiment(loaded, blobs, blobs)
    assert touched
    assert [path for path in touched if not path.is_relative_to(blobs.root)] == []


def test_a_task_folder_on_this_machine_is_not_read_in_place_of_the_record(lab, loaded, blobs):
    forged = loaded.replace(tasks=(loaded.tasks[0].replace(folder=str(lab.root / "tasks/a")),))
    with pytest.raises(CheckFailed, match="not among the frozen inputs"):
        reload_experiment(forged, blobs, blobs)
