"""The bundled tasks that have two correct references and a naive one.

`CALIBRATIONS=10 pytest -m slow tests/bundled/test_trap_tasks.py` calibrates each ten times, and again on busy cores.

A strong model attempted each of the templates' tasks twice, each time in a fresh conversation with only the instruction
and the starting tree. `fairtrial grade` gave these scores on `primary`:

- planning: billing 6/9, 6/9; merger 7/12, 7/12; refactor 7/10, 6/10; rooms 8/10, 7/10; sheet 8/10, 6/10; wiki 5/10,
  5/10
- ceiling: builder 7/11, 7/11; payroll 5/8, 5/8; pruner 7/12, 9/12; queries 12/12, 11/12
- ceiling's original/, with a mean of 0.67: discount and paging 2/2, 2/2; auction 0/2, 0/2 (its rule is only in Verity's
  memory)
- skill: bad-release and staging-port 1/3, 1/3; drop-a-column 2/3, 2/3 (the other facts are only in the skill)
- snake, demo with its whole suites, and starter: full marks on every attempt

The tasks of planning and ceiling were written with the authoring skill. About a third of each suite tests traps that
this model avoids, and the rest tests defects of its earlier attempts. Eight misses rest on a literal reading that a
person might dispute (model-labelled): two each in builder, payroll and rooms, and one each in refactor and sheet.
"""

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
