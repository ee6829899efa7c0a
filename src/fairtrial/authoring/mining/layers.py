"""Sorts tests into layers by what they did before the fix and after it."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fairtrial.core.globs import only
from fairtrial.grading.results import PASSED

Run = Mapping[str, str]  # test ID -> status


@dataclass(frozen=True)
class Layers:
    primary: frozenset[str]
    base: frozenset[str]
    ignored: frozenset[str]

    def patterns(self, tests: Collection[str]) -> list[str]:
        """Few patterns that match these tests and none of the others."""
        others = (self.primary | self.base | self.ignored).difference(tests)
        taken = {prefix for test in others for prefix in _prefixes(test)}
        shared = Counter(prefix for test in tests for prefix in _prefixes(test))
        found = set()
        for test in tests:
            prefix = next((p for p in _prefixes(test) if p not in taken and shared[p] > 1), None)
            found.add(only(prefix) + "*" if prefix else only(test))
        return sorted(found)


def sort_tests(fixed: Sequence[Run], unfixed: Sequence[Run], old: Collection[str], unsteady: Collection[str]) -> Layers:
    """`old` passed as the parent had them. They count where the new file does not even load without the fix."""
    primary, base = set[str](), set[str]()
    for test in fixed[0].keys() - set(unsteady):
        passes = {run.get(test) == PASSED for run in unfixed}
        if all(run.get(test) == PASSED for run in fixed) and len(passes) == 1:
            never_ran = all(test not in run for run in unfixed)
            (base if passes == {True} or (never_ran and test in old) else primary).add(test)
    seen = {test for run in fixed for test in run}
    return Layers(frozenset(primary), frozenset(base), frozenset(seen - primary - base))


def flickering(runs: Sequence[Run]) -> set[str]:
    return {test for run in runs for test in run if len({other.get(test) == PASSED for other in runs}) > 1}


def _prefixes(test: str) -> Iterator[str]:
    start = test.find("::")
    return (test[: match.end()] for match in re.finditer(r"::|\[|/| > ", test) if match.start() >= start)
