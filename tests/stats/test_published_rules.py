import math

import pytest

from fairtrial.stats.published_rules import NoiseFloor, apply_noise_floor_rule, apply_pooled_margin_rule


@pytest.mark.parametrize(
    ("control", "arm", "margin", "label"),
    [
        ((43, 44), (42, 44), 0.1, "tie"),
        ((9, 10), (10, 10), 0.1, "better"),
        ((3, 10), (4, 20), 0.1, "worse"),
        ((900_001, 1_000_000), (10, 10), 0.1, "tie"),
        ((1, 2), (2, 4), 0, "tie"),
    ],
)
def test_the_pooled_margin_rule_calls_a_small_gap_a_tie(control, arm, margin, label):
    assert apply_pooled_margin_rule(control, arm, margin) == label


@pytest.mark.parametrize(("arm", "margin"), [((0, 0), 0.1), ((3, 2), 0.1), ((math.nan, 2), 0.1), ((1, 2), 10)])
def test_pooled_margin_refuses_what_is_not_a_share(arm, margin):
    with pytest.raises(ValueError, match=r"share|margin"):
        apply_pooled_margin_rule((1, 2), arm, margin)


@pytest.mark.parametrize(
    ("control", "arm", "expected"),
    [
        ([1] * 5, [1] * 5, NoiseFloor((1, 1), 1, "indistinguishable_from_noise")),
        ([0] * 5, [1] * 5, NoiseFloor((0, 0), 1, "likely_real_difference")),
        ([2e-15, 3e-15], [1e-15], NoiseFloor((2e-15, 3e-15), 1e-15, "likely_real_difference")),
        ([1], [0, 1], NoiseFloor(None, 0.5, "insufficient_data")),
        ([1, 0], [], NoiseFloor((0, 1), None, "insufficient_data")),
    ],
)
def test_the_noise_floor_rule_compares_the_mean_with_the_controls_range(control, arm, expected):
    assert apply_noise_floor_rule(control, arm) == expected


@pytest.mark.parametrize(("control", "arm"), [([0.1, 0.1], [0.1] * 3), ([0.1, 0.15], [0.1, 0.2])])
def test_a_mean_on_the_edge_of_the_floor_is_inside(control, arm):
    assert apply_noise_floor_rule(control, arm).conclusion == "indistinguishable_from_noise"


def test_noise_floor_refuses_nan():
    with pytest.raises(ValueError, match="finite"):
        apply_noise_floor_rule([1, math.nan], [1])
