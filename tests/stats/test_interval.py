import numpy as np
import pytest

from fairtrial.stats.interval import TaskMoments, log_interval, padded_interval, sum_differences
from fairtrial.stats.paired import compare_ratios, compare_scores

RUNS = 6_000


def ragged(draw, sizes):
    cells = [draw((RUNS, size)) for size in sizes]
    means, variances = [cell.mean(axis=1) for cell in cells], [cell.var(axis=1, ddof=1) for cell in cells]
    return TaskMoments(np.array(sizes), np.stack(means, axis=1), np.stack(variances, axis=1))


@pytest.mark.parametrize(("form", "repeats"), [("within", 3), ("across", 3), ("across", 1)])
def test_a_batch_agrees_with_single_comparisons(form, repeats):
    control, arm = np.random.default_rng(0).random((2, 2, 3, 4, repeats))
    padded = padded_interval(sum_differences(TaskMoments.from_values(control), TaskMoments.from_values(arm), form), 0.5)
    logs = log_interval(
        sum_differences(TaskMoments.from_values(np.log(control)), TaskMoments.from_values(np.log(arm)), form), 0.5
    )
    for run in np.ndindex(2, 3):
        strata = list(zip(control[run], arm[run], strict=True))
        assert compare_scores(strata, form, 0.5, 0).interval == pytest.approx([x[run] for x in padded])
        assert compare_ratios(strata, form, 0.5, 0).interval == pytest.approx([np.exp(x[run]) for x in logs])


UNEQUAL = [([2], [30]), ([40], [5]), ([2, 30], [30, 2]), ([3, 5, 8, 20], [4, 4, 9, 20]), ([30] * 3, [90] * 3)]


@pytest.mark.parametrize(("control_sizes", "arm_sizes"), UNEQUAL)
def test_score_coverage_with_unequal_repeats(control_sizes, arm_sizes):
    rng = np.random.default_rng(1)
    for a, b in [(0.5, 0.5), (0.5, 0.7), (0.95, 0.95), (0.8, 1), (0.1, 0.9)]:
        control = ragged(lambda shape, a=a: rng.random(shape) < a, control_sizes)
        arm = ragged(lambda shape, b=b: rng.random(shape) < b, arm_sizes)
        low, high = padded_interval(sum_differences(control, arm, "within"), 0.05)
        assert np.mean((low <= b - a) & (b - a <= high)) >= 0.95


@pytest.mark.parametrize(("control_sizes", "arm_sizes"), UNEQUAL)
def test_ratio_coverage_with_unequal_repeats(control_sizes, arm_sizes):
    draw = np.random.default_rng(2).standard_normal
    low, high = log_interval(sum_differences(ragged(draw, control_sizes), ragged(draw, arm_sizes), "within"), 0.05)
    assert np.mean((low <= 0) & (high >= 0)) >= 0.93
