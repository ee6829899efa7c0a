"""Runs the calibration grid through the product's own rules. Exits with 1 if any cell misses its bound."""

import argparse
import sys

from simulations import ablation, default_rule, questions, savings
from simulations.common import Cell

# Each with its usual number of runs a cell.
PARTS = {
    "default": (default_rule.measure, 6_000),
    "questions": (questions.measure, 20_000),
    "ablation": (ablation.measure, 20_000),
    "savings": (savings.measure, 20_000),
}


def show(cells: list[Cell]) -> None:
    """A Markdown table in which each entry is the worst of its cases."""
    columns = list(dict.fromkeys(cell.column for cell in cells))
    print(f"\n| {cells[0].table} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in dict.fromkeys(cell.row for cell in cells):
        entries = []
        for column in columns:
            cases = [cell for cell in cells if (cell.row, cell.column) == (row, column)]
            worst = min if cases and cases[0].at_least is not None else max
            entries.append(f"{worst(cell.value for cell in cases):.3f}" if cases else "–")
        print(f"| {row} | {' | '.join(entries)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="simulated runs a cell")
    parser.add_argument("--only", choices=PARTS, help="run one part")
    options = parser.parse_args()
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    failed: list[Cell] = []
    for name in [options.only] if options.only else PARTS:
        measure, runs = PARTS[name][0], options.runs or PARTS[name][1]
        cells = list(measure(runs))
        for table in dict.fromkeys(cell.table for cell in cells):
            show([cell for cell in cells if cell.table == table])
        checked = [cell for cell in cells if (cell.at_least, cell.at_most) != (None, None)]
        passed = sum(cell.passes for cell in checked)
        print(f"\n{name}: {passed} of {len(checked)} checks pass, with {runs:,} runs a cell.")
        failed += [cell for cell in checked if not cell.passes]
    for cell in failed:
        print(f"FAILED: {cell.table}, {cell.row}, {cell.case}: {cell.column} is {cell.value:.4f}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
