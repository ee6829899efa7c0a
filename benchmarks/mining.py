"""Measures the CPU time that mining takes for each task that it keeps, as a ratio to the first release's.

Give it clones of any repositories. Each run starts with an empty cache, so its installs count. Exits with 1 if `mine`
misses its target.

On pallets/click, a task took 15.6 s against the first release's 27.6 s. Suites were 43% of that, installs 16% and
fairtrial's own work 41%. On unjs/ufo, it took 34.3 s against 26.9 s, and the shares were 49%, 39% and 12%. ufo's tasks
span five years and each needs its own install, whereas `--order newest` takes commits that are closer together.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FIRST_RELEASE = "4f0c7db"
TARGET = 0.5
CHECKOUT = Path(__file__).resolve().parent.parent


class Mined(NamedTuple):
    tasks: int
    cpu_seconds: float
    seconds: float

    @property
    def cpu_per_task(self) -> float:
        return self.cpu_seconds / self.tasks

    def __str__(self) -> str:
        return f"{self.cpu_per_task:.1f} s of CPU for each of {self.tasks} tasks, {self.seconds:.0f} s in all"


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def mine(source: Path, repo: Path, limit: int, *options: str) -> Mined:
    with tempfile.TemporaryDirectory() as work:
        env = os.environ | {"PYTHONPATH": str(source), "FAIRTRIAL_CACHE": f"{work}/cache"}
        command = [sys.executable, "-m", "fairtrial", "mine", repo, "--out", f"{work}/tasks", "--limit", str(limit)]
        cpu, began = children_cpu_seconds(), time.monotonic()
        done = subprocess.run([*command, "--format", "json", *options], env=env, capture_output=True, check=False)
        if done.returncode:
            sys.exit(f"Mining {repo} failed:\n{done.stderr.decode()}")
        return Mined(len(json.loads(done.stdout)["kept"]), children_cpu_seconds() - cpu, time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repos", nargs="+", type=Path, metavar="REPO")
    parser.add_argument("--limit", type=int, default=6)
    parser.add_argument("--checks", action="store_true", help="also measure mining with the project's checks")
    arguments = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.run(
            ["git", "archive", FIRST_RELEASE, "src"], cwd=CHECKOUT, capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
        for repo in arguments.repos:
            before = mine(Path(old, "src"), repo, arguments.limit)
            print(f"{repo.name}, {FIRST_RELEASE}: {before}", flush=True)
            now = mine(CHECKOUT / "src", repo, arguments.limit)
            ratio = now.cpu_per_task / before.cpu_per_task
            missed |= ratio > TARGET
            print(f"{repo.name}, now: {now}. Ratio {ratio:.2f}, {'MISSED' if ratio > TARGET else 'met'}", flush=True)
            if arguments.checks:
                now = mine(CHECKOUT / "src", repo, arguments.limit, "--checks")
                print(
                    f"{repo.name}, with --checks: {now}. Ratio {now.cpu_per_task / before.cpu_per_task:.2f}", flush=True
                )
    sys.exit(missed)


if __name__ == "__main__":
    main()
