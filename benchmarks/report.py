"""Times the HTML report on records of 5,000 trials, end to end. Usage: python benchmarks/report.py [SHAPE...]

Each record is examples/local-model's design, widened, with made-up scores and 30 kB of evidence a trial.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from fairtrial.core.hashing import digest
from fairtrial.model.outcome import Grade, TrialOutcome
from fairtrial.model.schedule import plan_trials
from fairtrial.record import entries
from fairtrial.record.folder import Record
from fairtrial.record.ledger import Ledger

SECONDS, MEGABYTES = 30, 10
SHAPES = {"many-repeats": (50, 50), "many-tasks": (1250, 2)}  # tasks and repeats, of two arms
EXAMPLE = Path(__file__).parent.parent / "examples/local-model/record"
STEP = {"source": "agent", "message": "I will read <the file> & then change it. " * 12}
FILES = {
    "1-main.prompt.txt": b"Fix the function.\n" * 30,
    "1-main.trajectory.json": json.dumps({"steps": [STEP] * 40}).encode(),
    "delivered.diff": b"-    return a < b\n+    return a <= b\n" * 100,
    "suite.stdout.txt": b"test_it PASSED\n" * 350,
}


def write(folder: Path, tasks: int, repeats: int) -> None:
    history, draw = Record(EXAMPLE).history, random.Random(1)
    old, names = history.registration, [f"task-{number}" for number in range(tasks)]
    task = old.experiment.tasks[0]
    experiment = old.experiment.replace(
        tasks=tuple(task.replace(name=name) for name in names),
        design=old.experiment.design.replace(repeats=repeats, stopping="fixed"),
    )
    registration = old.replace(
        experiment=experiment,
        calibrations=dict.fromkeys(names, old.calibrations[task.name]),
        starts=dict.fromkeys(names, old.starts[task.name]),
        looks=(),
    )
    tests, basis = old.calibrations[task.name].key.test_ids(), registration.fingerprint()
    folder.mkdir()
    ledger, files = Ledger(folder), {name: digest(data) for name, data in FILES.items()}
    ledger.append(entries.FreezeEntry(registration=registration, document=history.document))
    ledger.append(history.events[0].entry)
    for slot in plan_trials(experiment):
        missed = {test: "failed" for test in tests if draw.random() < 0.3}
        grade = Grade(layers={"primary": (len(tests) - len(missed), len(tests))}, missed=missed)
        outcome = TrialOutcome(grade=grade, metrics=grade.scores() | {"seconds": draw.uniform(20, 90)}, files=files)
        evidence = folder / "trials" / slot.id / "attempt-1"
        evidence.mkdir(parents=True)
        for name, data in FILES.items():
            (evidence / name).write_bytes(data)
        ledger.append(entries.StartEntry(trial=slot.id, attempt=1, basis=basis))
        ledger.append(entries.EndEntry(trial=slot.id, attempt=1, outcome=outcome))


def measure(shape: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        with mock.patch("os.fsync"):
            write(Path(scratch, "record"), *SHAPES[shape])
        began = time.monotonic()
        command = [sys.executable, "-m", "fairtrial", "report", scratch, "--format", "html"]
        page = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        seconds, megabytes = time.monotonic() - began, len(page) / 1e6
    print(f"{shape}: {seconds:.1f} s, {megabytes:.1f} MB, {page.count(b'<b>Diff</b>')} trials with evidence")
    whole = page.count(b'<div class="trial ') == 5000 and b"are left to the record" in page
    return whole and seconds < SECONDS and megabytes < MEGABYTES


if __name__ == "__main__":
    sys.exit(not all([measure(shape) for shape in sys.argv[1:] or SHAPES]))  # noqa: C419 (every shape is measured)
