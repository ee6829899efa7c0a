"""The figures in a plan, against reference values and against the real analysis."""

import math
from dataclasses import replace

import pytest

from fairtrial.analysis.result import Scale
from fairtrial.config.reachability import DecidingMetric, DesignShape, reachable_verdicts
from fairtrial.planning import forecast
from fairtrial.planning.forecast import forecast_verdicts
from fairtrial.planning.priors import Prior
from fairtrial.stats.decision import MetricGoal, evaluate_looks

SCORE = DecidingMetric("primary", ratio=False, margin=0.1)
FIXED = DesignShape((SCORE,), arms=2, tasks=1, repeats=2, form="within", alpha=0.05, sequential=False)
COIN = Prior(Scale(), (0.5,) * 4, 1.0, 0)


@pytest.mark.parametrize(("margin", "blocks"), [(0.2, 18), (0.1, 37), (0.05, 75)])
def test_the_fewest_blocks_that_can_show_equivalence(margin, blocks):
    design = replace(FIXED, metrics=(replace(SCORE, margin=margin),))
    assert design.grow_until(lambda size: "equivalent" in reachable_verdicts(size)).repeats == blocks


@pytest.mark.parametrize("form", ["within", "across"])
@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("arms", [2, 5])
def test_better_is_reachable_just_when_the_real_rule_reaches_it(form, sequential, arms):
    for stages in range(2, 13):
        design = replace(FIXED, form=form, sequential=sequential, arms=arms).with_stages(stages)

        def clearest(size, design=design):
            cut = design.with_stages(size)
            return [[([0.0] * cut.repeats, [1.0] * cut.repeats)] * cut.tasks]

        last = evaluate_looks([MetricGoal(False, False, 0.1)], design.looks, clearest, form, 1, False)[-1]
        assert (last.verdict == "better") == ("better" in reachable_verdicts(design)), stages


def test_early_stopping_has_the_reference_power_and_size():
    design = replace(FIXED, metrics=(replace(SCORE, margin=0.2),), tasks=4, repeats=29, sequential=True)
    found = forecast_verdicts(design, [COIN], 0.2)
    assert found.shares["better"] == pytest.approx(0.81, abs=0.04)
    assert 4 * found.stages == pytest.approx(84, abs=6)
    assert forecast_verdicts(replace(design, arms=4), [COIN], 0.2).shares["better"] < 0.75
    assert (
        forecast_verdicts(replace(design, futility=True), [COIN], 0).stages
        < 0.7 * forecast_verdicts(design, [COIN], 0).stages
    )


def test_a_guard_that_cannot_hold_blocks_better():
    design = replace(FIXED, metrics=(SCORE, DecidingMetric("base", ratio=False, margin=0.05)), tasks=4, repeats=10)
    assert forecast_verdicts(design, [COIN, COIN], 0.5).shares["better"] < 0.1


@pytest.mark.parametrize("form", ["within", "across"])
@pytest.mark.parametrize("better", ["higher", "lower"])
@pytest.mark.parametrize(("ratio", "gain"), [(False, 0.0), (False, 0.05), (True, math.log(1.06))])
def test_the_formula_for_large_designs_agrees_with_simulation(monkeypatch, form, better, ratio, gain):
    design = DesignShape(
        (DecidingMetric("m", ratio, 0.05),), arms=2, tasks=300, repeats=3, form=form, alpha=0.05, sequential=True
    )
    prior = Prior(Scale(better=better, range=None if ratio else (0, 1)), () if ratio else (0.2, 0.7) * 150, 0.6, 0)
    simulated = forecast_verdicts(design, [prior], gain)
    monkeypatch.setattr(forecast, "_MAX_VALUES_TO_SIMULATE", 0)
    assert forecast_verdicts(design, [prior], gain).shares == pytest.approx(simulated.shares, abs=0.07)
