import math

import pytest

from fairtrial.stats.paired import adjust_holm


@pytest.mark.parametrize(
    ("ps", "adjusted"),
    [
        ([], []),
        ([120 / 216, 96 / 216], [192 / 216] * 2),
        ([0.01, 0.04, 0.03, 0.005], [0.03, 0.06, 0.06, 0.02]),
        ([0.9, 0.6], [1, 1]),
    ],
)
def test_holm_adjusts_p_values_in_the_order_given(ps, adjusted):
    assert adjust_holm(ps) == pytest.approx(adjusted)


@pytest.mark.parametrize("p", [math.nan, -0.1, 1.1])
def test_holm_refuses_what_is_not_a_p_value(p):
    with pytest.raises(ValueError, match="p-value"):
        adjust_holm([0.5, p])
