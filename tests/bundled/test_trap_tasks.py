"""The bundled tasks that have two correct references and a naive one."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from fairtrial.scaffold.templates import BUNDLED_FOLDER

PATTERNS = ("tasks/*", "planning/tasks/*", "ceiling/tasks/*")
TASKS = {folder.name: folder for pattern in PATTERNS for folder in sorted(BUNDLED_FOLDER.glob(pattern))}
LAYERS = {"base", "robustness", "primary"}
# One calibration runs the suite twelve times. Ask for ten after you change a task, which takes some minutes for each.
CALIBRATIONS = int(os.environ.get("CALIBRATIONS", "1"))


@pytest.mark.parametrize(("template", "count"), [("planning", 6), ("ceiling", 4)])
def test_a_template_gets_its_tasks_whole(lab, template, count):
    def read_files(folder):
        files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {path.relative_to(folder): path.read_bytes() for path in files}

    lab.cli("init", "--template", template)
    copies = list((lab.root / "tasks").iterdir())
    assert len(copies) == count
    for copy in copies:
        assert read_files(copy) == read_files(TASKS[copy.name])
        assert sum(map(len, read_files(copy).values())) < 120_000, "it would make the package too large"


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_calibrations_agree_whether_or_not_the_machine_is_busy(lab, task):
    found = [lab.json("calibrate", TASKS[task]) for _ in range(CALIBRATIONS)]
    with ExitStack() as stack:
        for _ in range(2):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        found += [lab.json("calibrate", TASKS[task]) for _ in range(CALIBRATIONS)]
    assert found == [found[0]] * len(found)
    assert (found[0]["ok"], found[0]["warnings"]) == (True, [])
    rows = [row for row in found[0]["tasks"][task] if row["kind"] != "untouched"]
    whole = [(row["kind"], {name for name, (n, total) in row["layers"].items() if n == total}) for row in rows]
    assert whole == [("correct", LAYERS), ("correct", LAYERS), ("naive", LAYERS - {"primary"})]
