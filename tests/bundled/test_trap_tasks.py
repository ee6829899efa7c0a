"""The bundled tasks that have two correct references and a naive one."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from fairtrial.scaffold.templates import BUNDLED_FOLDER

PATTERNS = ("tasks/*", "planning/tasks/*", "ceiling/tasks/*")
TASKS = {folder.name: folder for pattern in PATTERNS for folder in sorted(BUNDLED_FOLDER.glob(pattern))}
LAYERS = {"base", "robustness", "primary"}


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
@pytest.mark.parametrize("busy_cores", [0, 2])
@pytest.mark.parametrize("task", TASKS)
def test_ten_calibrations_in_a_row_agree(lab, task, busy_cores):
    with ExitStack() as stack:
        for _ in range(busy_cores):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        found = [lab.json("calibrate", TASKS[task]) for _ in range(10)]
    assert found == [found[0]] * 10
    assert (found[0]["ok"], found[0]["warnings"]) == (True, [])
    rows = [row for row in found[0]["tasks"][task] if row["kind"] != "untouched"]
    whole = [(row["kind"], {name for name, (n, total) in row["layers"].items() if n == total}) for row in rows]
    assert whole == [("correct", LAYERS), ("correct", LAYERS), ("naive", LAYERS - {"primary"})]
