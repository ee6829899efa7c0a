"""Times four commands against the first release, which is taken from this repository's history.

Both sides run under this Python and its libraries, with their bytecode compiled and their caches warm.
"""

import compileall
import json
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from workload import Row, Timing, timed, write_table

from fairtrial.core.cache import ensure_cache_folder

COMMIT = "4f0c7dbbbc7bc0eb8badbb02018d491bfa653e13"
REPOSITORY = Path(__file__).resolve().parents[2]
FIRST, CURRENT = COMMIT[:7], "this checkout"
LONG_ROUNDS, SHORT_ROUNDS = 3, 21
_SHARED = tempfile.TemporaryDirectory()  # for what several measures use


def export_first_release() -> Path:
    """Return a folder of the cache that holds the first release's `src`."""
    folder = ensure_cache_folder() / f"release-{FIRST}"
    if not folder.exists():
        archive = subprocess.run(["git", "-C", REPOSITORY, "archive", COMMIT, "src"], capture_output=True)
        if archive.returncode:
            sys.exit(
                f"The first release, commit {FIRST}, is not in the git history of {REPOSITORY}. "
                "In a shallow clone, get it with: git fetch --unshallow"
            )
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        subprocess.run(["tar", "-x", "-C", draft], input=archive.stdout, check=True)
        draft.rename(folder)
    return folder


@cache
def prepare_program(side: str) -> list[str]:
    """Return the command that starts one side's fairtrial, once its bytecode and its sandbox's Python are built."""
    source = (export_first_release() if side == FIRST else REPOSITORY) / "src"
    if not compileall.compile_dir(source / "fairtrial", quiet=1, rx=re.compile("/fairtrial/bundled/")):
        sys.exit(f"{source} could not be compiled.")
    # Another fairtrial is installed, so a missing folder must not go unnoticed.
    if not (source / "fairtrial/cli/__init__.py").is_file():
        sys.exit(f"{source} holds no fairtrial. If it is in the cache, delete {source.parent}.")
    code = f"import sys; sys.path.insert(0, {str(source)!r}); from fairtrial.cli import main; main()"
    program, folder = [sys.executable, "-P", "-c", code], Path(tempfile.mkdtemp(dir=_SHARED.name))
    timed([*program, "init", "starter"], folder)
    timed([*program, "calibrate", "starter"], folder)
    return program


def run_for_json(side: str, *arguments: object) -> dict[str, Any]:
    command = [*prepare_program(side), *map(str, arguments), "--format", "json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def run_for_text(side: str, root: Path, expected: str, *arguments: object) -> Timing:
    """Time one command, and stop the benchmark unless its output matches the pattern `expected`."""
    timing = timed([*prepare_program(side), *arguments], root)
    if not re.search(expected, output := (root / "output.txt").read_text()):
        sys.exit(f"In {side}, {arguments[0]} did not print /{expected}/:\n{output[-2000:]}")
    return timing


def compare(what: str, target: float, rounds: int, first: Callable[[], Timing], *current: Callable[[], Timing]) -> Row:
    """Run each way in turn, and divide the median times. Of several current ways, the slowest counts."""
    timings = [[way() for way in (first, *current)] for _ in range(rounds)]
    theirs, *others = (Timing(*map(median, zip(*way, strict=True))) for way in zip(*timings, strict=True))
    ours = max(others)
    detail = f"{ours.seconds:.2f} / {theirs.seconds:.2f} s; CPU {ours.cpu_seconds:.2f} / {theirs.cpu_seconds:.2f} s"
    return Row(f"{what} / the first release's", ours.seconds / theirs.seconds, "<=", target, detail)


_demos: dict[str, Path] = {}  # each side's latest finished demo


def run_demo(side: str) -> Timing:
    """Time a demo in a new folder, and check that it did all of its work."""
    root = Path(tempfile.mkdtemp(dir=_SHARED.name))
    timing = run_for_text(side, root, "Verdict: better", "demo", "demo")
    result, record = run_for_json(side, "report", root / "demo"), root / "demo/record"
    entries = {
        line["kind"]: line["data"] for line in map(json.loads, (record / "ledger.jsonl").read_text().splitlines())
    }
    calibrations = entries["freeze"]["registration"]["calibrations"].values()
    steps = {
        "calibrate": [{row["kind"] for row in each["rows"]} for each in calibrations]
        == [{"correct", "naive", "untouched"}] * 2,
        "use bubblewrap": entries["run"]["sandbox"] == "bubblewrap",
        "stop early": result["comparisons"][0]["stopped_early"] == "decided" and result["saved"]["trials"] > 0,
        "write its page": (record / "report.html").is_file(),
    }
    if skipped := [step for step, is_done in steps.items() if not is_done]:
        sys.exit(f"In {side}, the demo did not {' or '.join(skipped)}.")
    _demos[side] = root / "demo"
    return timing


def compare_on_demo(command: str, expected: str, root: Path) -> Row:
    """Compare a command on the first release's demo. That cannot read today's, which only this checkout is timed on."""
    for side in {FIRST, CURRENT} - _demos.keys():
        run_demo(side)

    def way(side: str, record_of: str) -> Callable[[], Timing]:
        return lambda: run_for_text(side, root, expected, command, _demos[record_of])

    return compare(command, 0.5, SHORT_ROUNDS, way(FIRST, FIRST), way(CURRENT, FIRST), way(CURRENT, CURRENT))


def demo(root: Path) -> Iterator[Row]:
    yield compare("demo", 0.4, LONG_ROUNDS, lambda: run_demo(FIRST), lambda: run_demo(CURRENT))


def status(root: Path) -> Iterator[Row]:
    yield compare_on_demo("status", r"graded.*\n20 +1\d +0 ", root)


def report(root: Path) -> Iterator[Row]:
    yield compare_on_demo("report", "Verdict: better", root)


def analyze(root: Path) -> Iterator[Row]:
    write_table(root / "table.csv", arms=20, tasks=5000, fractions=False)
    arguments = ["analyze", root / "table.csv", "--metric", "score", "--control", "a0"]
    first, current = (run_for_json(side, *arguments) for side in (FIRST, CURRENT))
    for part in ("comparisons", "secondary"):
        if not (len(first[part]) == len(current[part]) == 19 and all(map(agree, first[part], current[part]))):
            sys.exit(f"The two sides do not give the same 19 {part}.")
    ways = (lambda side=side: run_for_text(side, root, "equivalent", *arguments) for side in (FIRST, CURRENT))
    yield compare("analyze", 0.5, LONG_ROUNDS, *ways)


def agree(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Return whether two comparisons have the same verdict and, to nine digits, the same figures."""
    figures = ([each["estimate"], each["p"], *each["interval"]] for each in (one, other))
    return one["verdict"] == other["verdict"] and all(map(math.isclose, *figures))
