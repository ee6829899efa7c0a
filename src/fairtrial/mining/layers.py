"""Sorts a mined task's tests into layers by whether they passed before and after the fix."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fairtrial.core.globs import escape_wildcards
from fairtrial.grading.results import PASSED

StatusByTest = Mapping[str, str]  # test ID -> status


@dataclass(frozen=True)
class MinedLayers:
    """A mined task's test IDs by layer: fixed by the commit (primary), passing already (base), or ignored."""

    primary: frozenset[str]
    base: frozenset[str]
    ignored: frozenset[str]

    def build_patterns(self, tests: Collection[str]) -> list[str]:
        """Return a short list of wildcard patterns that match these test IDs and none of the task's others."""
        others = (self.primary | self.base | self.ignored).difference(tests)
        taken = {prefix for test in others for prefix in _list_id_prefixes(test)}
        shared = Counter(prefix for test in tests for prefix in _list_id_prefixes(test))
        found = set()
        for test in tests:
            prefix = next((p for p in _list_id_prefixes(test) if p not in taken and shared[p] > 1), None)
            found.add(escape_wildcards(prefix) + "*" if prefix else escape_wildcards(test))
        return sorted(found)


def assign_tests_to_layers(
    fixed: Sequence[StatusByTest], unfixed: Sequence[StatusByTest], old: Collection[str], flaky: Collection[str]
) -> MinedLayers:
    """Sort tests into primary, base and ignored layers from the suite's runs with and without the fix.

    `old` are the tests that passed in the parent's own test files. They count as base if the new test file does not
    even load without the fix.
    """
    primary, base = set[str](), set[str]()
    for test in fixed[0].keys() - set(flaky):
        passes = {run.get(test) == PASSED for run in unfixed}
        if all(run.get(test) == PASSED for run in fixed) and len(passes) == 1:
            never_ran = all(test not in run for run in unfixed)
            if passes == {True} or (never_ran and test in old):
                base.add(test)
            else:
                primary.add(test)
    seen = {test for run in fixed for test in run}
    return MinedLayers(frozenset(primary), frozenset(base), frozenset(seen - primary - base))


def find_flaky_tests(runs: Sequence[StatusByTest]) -> set[str]:
    """Return the tests that passed in some of these runs and not in others."""
    return {test for run in runs for test in run if len({other.get(test) == PASSED for other in runs}) > 1}


def _list_id_prefixes(test: str) -> Iterator[str]:
    start = test.find("::")
    return (test[: match.end()] for match in re.finditer(r"::|\[|/| > ", test) if match.start() >= start)
