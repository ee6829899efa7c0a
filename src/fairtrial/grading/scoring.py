"""Freezes a key from a correct solution's run, and scores other runs against it."""

from fairtrial.core.globs import name_matches
from fairtrial.core.metrics import PRIMARY
from fairtrial.grading.grader import SuiteRun
from fairtrial.grading.results__1_results import ABSENT, PASSED, SuiteResults
from fairtrial.model.experiment import Suite
from fairtrial.model.outcome__2_outcome import Grade
from fairtrial.model.registration import ScoringKey
from fairtrial.sandbox.base import LIMIT_FLAGS

_STANDARD_LAYERS = (PRIMARY, "base", "robustness")


def make_answer_key(suite: Suite, results: SuiteResults) -> ScoringKey:
    ids = sorted(results.tests)
    tests = {layer: tuple(t for t in ids if name_matches(globs, t)) for layer, globs in suite.layers.items()}
    if PRIMARY not in tests and PRIMARY not in results.metrics:
        taken = {test for layer in tests.values() for test in layer}
        tests[PRIMARY] = tuple(test for test in ids if test not in taken)
    tests = {layer: found for layer, found in tests.items() if found}
    scores = tuple(sorted(name for name in results.metrics if name in (*_STANDARD_LAYERS, *suite.layers)))
    shared = {test: results.times_reported[test] for test in ids if results.times_reported[test] > 1}
    return ScoringKey(
        tests=tests, scores=scores, metrics=tuple(sorted(set(results.metrics) - set(scores))), shared=shared
    )


def score_run(key: ScoringKey, run: SuiteRun) -> Grade:
    results, flags = run.results, []
    # A real run that passes every test goes on to the canary, so a perfect report without it is not pytest's.
    perfect = bool(key.tests) and all(results.tests.get(test) == PASSED for test in key.test_ids())
    forged = run.used_default_command and (results.canary == PASSED or (perfect and results.canary is None))
    if forged or run.process.timed_out:
        results = SuiteResults()
        flags.append("tampered" if forged else "suite-timeout")
    elif not results.tests and not results.metrics:
        flags.append("no-result")
    status = {test: results.tests.get(test, ABSENT) for test in key.test_ids()}
    for test, expected in key.shared.items():
        if status.get(test) == PASSED and results.times_reported[test] < expected:
            status[test] = ABSENT
    if not results.flaky.isdisjoint(status):
        flags.append("flaky-test")
    layers: dict[str, tuple[int | float, int]] = {
        layer: (sum(status[test] == PASSED for test in tests), len(tests)) for layer, tests in key.tests.items()
    }
    for layer in key.scores:
        value = results.metrics.get(layer, 0.0)
        if not 0 <= value <= 1:
            value = 0.0
            flags.append("bad-result")
        layers[layer] = (int(value) if value.is_integer() else value, 1)
    flags += ["bad-result"] * bool(results.unreadable) + ["runner-config"] * run.runner_restored
    flags += ["start-failed"] * bool(run.process.start_problem) + ["output-cut"] * run.process.truncated
    flags += [flag for key, flag in LIMIT_FLAGS.items() if run.process.exceeded == key]
    return Grade(
        layers=dict(sorted(layers.items())),
        missed={test: found for test, found in status.items() if found != PASSED},
        metrics={name: results.metrics.get(name) for name in key.metrics},
        flags=tuple(dict.fromkeys(flags)),
    )
