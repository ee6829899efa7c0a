import pytest

from fairtrial.stats.paired import Contrast
from support.verdicts import ratio_verdict, score_verdict

FLIPPED = {"better": "worse", "worse": "better"}


@pytest.mark.parametrize(
    ("interval", "p", "verdict"),
    [
        ((0.01, 0.3), 0.05, "better"),
        ((-0.3, -0.01), 0.01, "worse"),
        ((0.01, 0.05), 0.01, "better"),
        ((0.01, 0.05), 0.06, "equivalent"),
        ((-0.09, 0.09), 0.01, "equivalent"),
        ((0.01, 0.3), 0.06, "inconclusive"),
        ((0, 0.3), 0.01, "inconclusive"),
        ((-0.1, 0.05), 1, "inconclusive"),
    ],
)
def test_a_scores_verdict_follows_its_interval_and_p(interval, p, verdict):
    contrast = Contrast(sum(interval) / 2, interval, p, 10)
    assert score_verdict(contrast, 0.05, 0.1) == verdict
    assert score_verdict(contrast, 0.05, 0.1, lower_is_better=True) == FLIPPED.get(verdict, verdict)


@pytest.mark.parametrize(
    ("interval", "p", "verdict"),
    [
        ((0.5, 0.9), 0.01, "better"),
        ((1.1, 2), 0.01, "worse"),
        ((0.81, 1.24), 1, "equivalent"),
        ((0.79, 1.1), 1, "inconclusive"),
        (None, 0.001, "inconclusive"),
    ],
)
def test_a_ratios_verdict_follows_its_interval_and_p(interval, p, verdict):
    contrast = Contrast(sum(interval or (2, 2)) / 2, interval, p, 10)
    assert ratio_verdict(contrast, 0.05, 0.25) == verdict
    assert ratio_verdict(contrast, 0.05, 0.25, lower_is_better=False) == FLIPPED.get(verdict, verdict)


@pytest.mark.parametrize(
    ("decide", "alpha", "margin"),
    [(score_verdict, 0.05, 10), (score_verdict, 5, 0.1), (ratio_verdict, 0.05, -0.1)],
)
def test_senseless_settings_are_refused(decide, alpha, margin):
    with pytest.raises(ValueError, match="must"):
        decide(Contrast(0.5, (0.1, 0.9), 1, 10), alpha, margin)
