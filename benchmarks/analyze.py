"""Times `fairtrial analyze` on 100,000 rows, end to end. Usage: python benchmarks/analyze.py [SHAPE...]

Each row has a score and a cost. The target for each shape is 10 seconds and 500 MB. Each arm's cost needs a sampled
p-value, so more arms take longer.
"""

import sys
import tempfile
from pathlib import Path

from harness.workload import FAIRTRIAL, timed, write_table

SECONDS, MEGABYTES = 10, 500
# name -> arms, tasks, whether scores are fractions, the file's suffix, and the options
SHAPES = {
    "one-task": (2, 1, False, "csv", "--metric score --control a0"),
    "few-tasks": (2, 10, True, "csv", "--metric score --control a0"),
    "five-repeats": (2, 10_000, False, "csv", "--metric score --control a0"),
    "many-tasks": (2, 50_000, True, "csv", "--metric score --control a0"),
    "many-arms": (20, 5_000, False, "csv", "--metric score --control a0"),
    "cost": (2, 1_000, True, "csv", "--metric cost_usd --control a0"),
    "factorial": (4, 5_000, False, "csv", "--metric score --factor left --factor right"),
    "json": (2, 50_000, False, "jsonl", "--metric score --control a0 --format json"),
}


def main() -> int:
    missed = False
    print(f"{'shape':14}{'arms':>5}{'tasks':>8}{'wall s':>8}{'CPU s':>8}{'MB':>6}")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or SHAPES:
            arms, tasks, fractions, suffix, options = SHAPES[name]
            path = Path(folder, f"{name}.{suffix}")
            write_table(path, arms, tasks, fractions)
            wall, cpu, megabytes = timed([*FAIRTRIAL, "analyze", path, *options.split()], Path(folder))
            over = wall > SECONDS or megabytes > MEGABYTES
            missed |= over
            print(f"{name:14}{arms:5}{tasks:8,}{wall:8.1f}{cpu:8.1f}{megabytes:6.0f}{'  over' * over}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
