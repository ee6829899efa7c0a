"""Measures fairtrial's own overhead, each figure as a ratio in one run. Exits with 1 if one misses its target."""

import argparse
import json
import logging
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median

from distributed import LocalCluster
from first_release import analyze, demo, report, status
from workload import FAIRTRIAL, Row, Timing, timed, trial_seconds, write_experiment, write_task

from fairtrial.core.cache import ensure_cache_folder

INSPECT = "inspect-ai==0.3.298"
ROUNDS = 3
_NO_OVERLAYS = (
    "from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap; Bubblewrap.has_overlays = False\n"
    "from fairtrial.cli import main; main()"
)


def peer() -> Path:
    folder = ensure_cache_folder() / INSPECT.replace("==", "-")
    if not (folder / "bin/inspect").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", INSPECT], check=True)
    return folder / "bin"


def run(root: Path, trials: int, *options: object, program: list[str] = FAIRTRIAL, **work: object) -> Timing:
    shutil.rmtree(root / "record", ignore_errors=True)
    write_experiment(root, trials, **work)
    timing = timed([*program, "run", *options], root)
    trial_seconds(root / "record", trials)
    return timing


def extra_trial(root: Path) -> Iterator[Row]:
    few, many = 20, 220
    for name in ("txt", "py"):
        write_task(root / name, 20, f".{name}")
    script = [peer() / "python", Path(__file__).with_name("inspect_task.py")]
    ways = {
        "text": lambda count: run(root / "txt", count, "--jobs", 2, extension=".txt"),
        "Python": lambda count: run(root / "py", count, "--jobs", 2),
        "2": lambda count: timed([*script, count, 2, root / "logs"], root),
        "10": lambda count: timed([*script, count, 10, root / "logs"], root),
    }
    found = {name: [] for name in ways}
    for name, way in [*ways.items()] * ROUNDS:
        found[name].append((way(many).seconds - way(few).seconds) / (many - few))
    theirs = min(median(found["2"]), median(found["10"]))
    for kind in ("text", "Python"):  # only source costs code measures
        ours = median(found[kind])
        detail = f"{ours * 1e3:.1f} / {theirs * 1e3:.1f} ms"
        yield Row(f"each extra trial / Inspect AI's, {kind} files", ours / theirs, "<=", 0.8, detail)


def help_page(root: Path) -> Iterator[Row]:
    pairs = [
        [timed([program, "--help"], root).seconds for program in (*FAIRTRIAL, peer() / "inspect")] for _ in range(7)
    ]
    ours, theirs = map(median, zip(*pairs, strict=True))
    yield Row("--help / Inspect AI's", ours / theirs, "<=", 0.15, f"{ours:.3f} / {theirs:.2f} s")


def scale(root: Path) -> Iterator[Row]:
    write_task(root, 20)
    bare, small, large = (run(root, count, "--jobs", 2) for count in (10, 1000, 10_000))
    few, many = (small.seconds - bare.seconds) / 990, (large.seconds - bare.seconds) / 9990
    yield Row("a trial of 10,000 / one of 1,000", many / few, "<=", 1.2, f"{many * 1e3:.1f} / {few * 1e3:.1f} ms")
    yield Row("the driver's peak memory / 300 MB", large.megabytes / 300, "<=", 1, f"{large.megabytes:.0f} MB")


def large_tree(root: Path) -> Iterator[Row]:
    write_task(root, 20_000)
    for what, program, target in (
        ("overlays", FAIRTRIAL, 0.5),
        ("no overlays", [sys.executable, "-c", _NO_OVERLAYS], 4),
    ):
        run(root, 12, "--jobs", 1, program=program, changed=10)
        lines = [json.loads(line) for line in (root / "record/ledger.jsonl").read_text().splitlines()]
        ours = median(_durations(lines))
        copies = []
        for _ in range(5):
            copies.append(timed(["cp", "-a", "tasks/one/repo", "copy"], root).seconds)
            shutil.rmtree(root / "copy")
        copy = median(copies)
        yield Row(f"a trial on 20,000 files / cp -a, {what}", ours / copy, "<=", target, f"{ours:.3f} / {copy:.3f} s")
    frozen = (root / "record/PREREGISTRATION.md").stat().st_mtime_ns
    added = [p for p in (root / "record").rglob("*") if p.is_file() and p.stat().st_mtime_ns > frozen]
    growth, tree = _size(added) / 12, _size((root / "tasks/one/repo").rglob("*.py"))
    yield Row("the record's growth a trial / the tree", growth / tree, "<=", 0.01, f"{growth / 1e3:.0f} kB")


def _durations(lines: list[dict]) -> Iterator[float]:
    """From one trial's end to the next one's, so that clearing up is counted."""
    ends = [datetime.fromisoformat(line["time"]) for line in lines if line["kind"] == "end"]
    return ((after - before).total_seconds() for before, after in pairwise(ends))


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def jobs(root: Path) -> Iterator[Row]:
    write_task(root, 20)
    run(root, 320, "--jobs", 16, before="sleep 1; ")
    seconds = trial_seconds(root / "record", 320)
    yield Row("1-second trials at --jobs 16 / ideal", 20 / seconds, ">=", 0.85, f"320 in {seconds:.1f} s")


@contextmanager
def cluster(root: Path, workers: int) -> Iterator[str]:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": root}
    with LocalCluster(n_workers=workers, threads_per_worker=4, silence_logs=logging.ERROR, **options) as started:
        yield started.scheduler_address


def two_workers(root: Path) -> Iterator[Row]:
    write_task(root, 20)
    seconds = []
    for workers in (1, 2):
        with cluster(root, workers) as address:
            run(root, 120, "--cluster", address, before="sleep 1; ")
        seconds.append(trial_seconds(root / "record", 120))
    one, two = seconds
    yield Row("two Dask workers / twice one", one / two / 2, ">=", 0.85, f"120 in {two:.1f} s, and in {one:.1f} s")


MEASURES = {
    each.__name__: each
    for each in (demo, status, report, analyze, extra_trial, help_page, scale, large_tree, jobs, two_workers)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    names = parser.parse_args().only
    if len(names) > 1:
        # Each gets a new process, since a child's peak memory starts at that of the process which started it.
        return max(subprocess.call([sys.executable, __file__, "--only", name]) for name in names)
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for row in MEASURES[names[0]](Path(folder)):
            target = f"{row.sign} {row.target:g}: {'met' if row.is_met else 'MISSED'}"
            print(f"{row.what:48} {row.ratio:7.3f}  {target:16} {row.detail}", flush=True)
            missed |= not row.is_met
    return missed


if __name__ == "__main__":
    sys.exit(main())
