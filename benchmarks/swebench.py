"""How many SWE-bench Verified tasks the default rule uses for power 0.8, beside two fixed-size rules.

The table (columns arm, task, resolved) is CC BY-NC, so it is passed by path and is no part of this project.
"""

import argparse
import csv
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from statistics import median

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from fairtrial.stats.decision import MetricGoal, PlannedLook, find_stopping_boundaries, plan_looks
from fairtrial.stats.interval import FloatArray
from fairtrial.stats.simulation import SimulationResult, simulate_runs

ALPHA, POWER, MARGIN = 0.05, 0.8, 0.1
LEAST_GAP, TARGET = 0.08, 0.35
RUNS, MOST_TASKS = 6_000, 2_000

Pair = tuple[FloatArray, FloatArray]
Plan = Callable[[int], Sequence[PlannedLook]]


def default_looks(cap: int) -> Sequence[PlannedLook]:
    return plan_looks(cap, ALPHA, sequential=True)


def linear_looks(cap: int) -> Sequence[PlannedLook]:
    """An alternative that the product does not offer: spend alpha · t.

    The default rule spends alpha · t² because alpha · t (`--linear`) does no better. At the median, that uses .32 of
    the tasks that the Wald intervals need and 1.09 times those of the t-test, against the default's .31 and 1.06.
    """
    sizes = [look.size for look in default_looks(cap)]
    found = find_stopping_boundaries([size / cap for size in sizes], [ALPHA / 2 * size / cap for size in sizes])
    return [PlannedLook(size, z, float(2 * ndtr(-z))) for size, z in zip(sizes, found, strict=True)]


def read(path: Path) -> dict[str, dict[str, float]]:
    results: dict[str, dict[str, float]] = defaultdict(dict)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row.get("resolved") not in ("0", "1") or not row.get("arm") or not row.get("task"):
                sys.exit(f"{path}: every row needs an arm, a task, and resolved as 0 or 1")
            if row["task"] in results[row["arm"]]:
                sys.exit(f"{path}: {row['arm']} has two rows for {row['task']}")
            results[row["arm"]][row["task"]] = float(row["resolved"])
    return results


def resample(table: Pair, tasks: int, seed: int) -> Pair:
    drawn = np.random.default_rng(seed).integers(len(table[0]), size=(RUNS, tasks))
    return table[0][drawn], table[1][drawn]


def fixed_sizes(table: Pair) -> tuple[int, int]:
    """The tasks needed by non-overlapping per-arm Wald intervals, and by a paired t-test."""
    rng, z = np.random.default_rng(0), -ndtri(ALPHA / 2)
    sums, runs = np.zeros((3, 4 * RUNS)), 4 * RUNS
    columns = np.array([*table, table[0] != table[1]])
    by_t = 0
    for n in range(1, MOST_TASKS + 1):
        sums += columns[:, rng.integers(len(table[0]), size=runs)]
        a, b, unlike = sums / n
        if n > 1 and not by_t:
            error = np.sqrt(np.maximum(unlike - (b - a) ** 2, 0) / (n - 1))
            by_t = n if (b - a > -stdtrit(n - 1, ALPHA / 2) * error).mean() >= POWER else 0
        if by_t and (b - a > z * (np.sqrt(a * (1 - a) / n) + np.sqrt(b * (1 - b) / n))).mean() >= POWER:
            return n, by_t
    sys.exit(f"the fixed rules need more than {MOST_TASKS} tasks")


def run(sample: Pair, looks: Sequence[PlannedLook]) -> SimulationResult:
    control, arm = (values[:, : looks[-1].size, None] for values in sample)
    return simulate_runs([MetricGoal(False, False, MARGIN)], looks, [(control, arm)], "across", False, exact=True)


def sequential(table: Pair, plan: Plan, most: int) -> tuple[int, SimulationResult, float]:
    """The cap for the power, its outcomes on fresh draws, and its false winners once labels are shuffled.

    These figures are from 6,000 runs under `similar-tasks`, with a margin of .1, on the SWE-bench team's bash-only
    leaderboard. Wald and t-test are the tasks that the two fixed-size rules need. Cap and Mean are the default rule's,
    and False is its share of false winners once each task's two results are swapped at random.

        Pair                                    Gap   Wald  t-test  Cap  Mean  False
        claude-opus-4-5-20251101, gpt-5         .094  509   128     176  135   .020
        claude-opus-4-5-20251101, gpt-5-mini    .146  224   67      94   76    .013
        gpt-5-mini, sonnet-4-5-20250929         .108  425   129     172  131   .020
    """
    sample, low, cap = resample(table, most, seed=1), 2, most
    while cap - low > 1:
        middle = (low + cap) // 2
        low, cap = (low, middle) if run(sample, plan(middle)).better >= POWER else (middle, cap)
    if cap == most:
        sys.exit(f"the sequential rule does not reach the power within {most} tasks")
    both_ways = np.concatenate(table), np.concatenate(table[::-1])
    null = run(resample(both_ways, cap, seed=3), plan(cap))
    return cap, run(resample(table, cap, seed=2), plan(cap)), null.better + null.worse


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--linear", action="store_true", help="spend alpha · t instead of the default alpha · t²")
    arguments = parser.parse_args()
    if not arguments.path.is_file():
        parser.error(f"{arguments.path} is not a file")
    results, ratios = read(arguments.path), []
    print("| Pair | Gap | Non-overlap | Paired t | Cap | Power | False winner | Mean tasks | ÷ non-overlap | ÷ t |")
    print("|---" * 10 + "|")
    for names in combinations(sorted(results), 2):
        tasks = sorted(results[names[0]].keys() & results[names[1]].keys())
        control, arm = sorted((np.array([results[name][task] for task in tasks]) for name in names), key=np.sum)
        if not tasks or (gap := (arm - control).mean()) < LEAST_GAP - 1e-9:
            continue
        by_overlap, by_t = fixed_sizes((control, arm))
        plan = linear_looks if arguments.linear else default_looks
        cap, found, false = sequential((control, arm), plan, max(by_overlap, 3 * by_t))
        ratios.append((found.mean_size / by_overlap, found.mean_size / by_t))
        print(
            f"| {', '.join(names)} | {gap:.3f} | {by_overlap} | {by_t} | {cap} | {found.better:.3f} | {false:.3f} "
            f"| {found.mean_size:.0f} | {ratios[-1][0]:.3f} | {ratios[-1][1]:.2f} |"
        )
    if not ratios:
        sys.exit(f"no two arms differ by {LEAST_GAP} or more")
    to_overlap, to_t = map(median, zip(*ratios, strict=True))
    print(
        f"\nMedian of {len(ratios)} pairs: {to_overlap:.3f} of non-overlap (target {TARGET}), {to_t:.2f} of paired t."
    )
    return int(to_overlap > TARGET)


if __name__ == "__main__":
    sys.exit(main())
