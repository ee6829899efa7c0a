import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import fairtrial

TASKS = Path(fairtrial.__file__).parent / "bundled/tasks"


@pytest.mark.slow
@pytest.mark.parametrize("busy_cores", [0, 2])
@pytest.mark.parametrize("task", ["store", "indexer"])
def test_ten_calibrations_in_a_row_agree(lab, task, busy_cores):
    shutil.copytree(TASKS / task, lab.root / "tasks" / task)
    lab.experiment()
    with ExitStack() as stack:
        for _ in range(busy_cores):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        found = [lab.json("calibrate") for _ in range(10)]
    assert found == [found[0]] * 10
    assert (found[0]["ok"], found[0]["warnings"]) == (True, [])
    whole = {
        row["name"]: {k for k, (n, total) in row["layers"].items() if n == total} for row in found[0]["tasks"][task]
    }
    assert whole["careful"] == whole["sqlite"] == {"base", "robustness", "primary"}
    assert whole["naive"] == {"base", "robustness"}
