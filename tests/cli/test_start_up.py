"""Reading a record must not load what only running trials needs. How long it takes is measured in benchmarks/."""

import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[1] / "record/samples/selection.tar.gz"
SLOW_TO_LOAD = {"scipy", "aiohttp", "rich", "jinja2", "filelock", "pathspec", "psutil", "packaging"} | {
    f"fairtrial.{package}" for package in ("sandbox", "host", "execution", "grading", "judge", "trial", "runner")
}


def run_main(after, *arguments):
    """Run a command, and return the words that the expression `after` then gives."""
    code = f"import gc, sys\nfrom fairtrial.cli import main\ntry: main()\nfinally: print(*{after}, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True)
    return done.stderr.split()


@pytest.mark.parametrize("command", ["status", "report"])
def test_reading_a_record_loads_nothing_that_runs_trials(command, tmp_path):
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(tmp_path, filter="data")
    record = next(tmp_path.rglob("ledger.jsonl")).parent
    modules = set(run_main("sys.modules", command, "--record", record))
    assert "fairtrial.record.ledger" in modules
    assert modules & SLOW_TO_LOAD == set()


@pytest.mark.parametrize("arguments", [["run"], ["status", "--watch"]])
def test_a_command_that_may_go_on_for_hours_collects_garbage_as_usual(arguments):
    enabled, threshold = run_main("(gc.isenabled(), gc.get_threshold()[0])", *arguments, "--help")
    assert enabled == "True"
    assert int(threshold) < 10_000
