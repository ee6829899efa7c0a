"""Findings: the named warnings on a result.

A check is a function of `(table, comparisons)` that yields findings. Every function named `find` or `find_*` in a file
of this package is one. Checks run in the order of their names, with `find` taking the name of its file.
With `design.select`, each is also asked about the Table of the selection trials, which has no comparisons.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.plugins import discover_plugins
from fairtrial.core.text import format_count, join_names


def collect_findings(table: Table, comparisons: Sequence[Comparison]) -> tuple[Finding, ...]:
    """Run every check in this package, and return what they find."""
    checks = []
    for namespace in discover_plugins(__name__, "__dict__"):
        module = namespace["__name__"]
        for name, check in namespace.items():
            if name == "find":
                checks.append((f"find_{module.rpartition('.')[2]}", check))
            elif name.startswith("find_") and check.__module__ == module:  # not one that it only imports
                checks.append((name, check))
    checks.sort(key=lambda named: named[0])
    findings = [finding for _, check in checks for finding in check(table, comparisons)]
    if table.selection_table:
        # Whatever went wrong in the selection trials may have chosen the arm. A finding on the design is given once.
        of_selection = (finding for _, check in checks for finding in check(table.selection_table, ()))
        new = [finding for finding in of_selection if finding not in findings]
        findings += [replace(finding, message=f"Among the selection trials: {finding.message}") for finding in new]
    return tuple(findings)


def describe_trial_counts(table: Table, counts: Mapping[str, int]) -> str:
    """Return counts by arm in words, such as "2 of 5 trials of plain". Arms with a count of 0 are left out."""
    if table.sections and (total := sum(counts.values())):  # an ablation's two arms are one set-up
        return f"{total} of {format_count(len(table.graded), 'trial')}"
    totals = Counter(trial.arm for trial in table.graded)
    return join_names([f"{n} of {format_count(totals[arm], 'trial')} of {arm}" for arm, n in counts.items() if n])


def describe_flagged(table: Table, flag: str) -> str:
    """Return how many trials of each arm have a flag, in words, or "" if none has."""
    counts = Counter(trial.arm for trial in table.graded if table.is_sign_of_trouble(trial, flag))
    return describe_trial_counts(table, {arm: counts[arm] for arm in table.arms})
