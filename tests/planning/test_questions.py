"""Plans for one-sided questions, pass or fail, selection, ablation and factorials, against the real rules."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from fairtrial.analysis.factorial import compute_factorial_effects
from fairtrial.analysis.follow_up import verdict_chances
from fairtrial.analysis.result import Scale
from fairtrial.analysis.verdicts import compare_arms
from fairtrial.config.reachability import DecidingMetric, DesignShape, reachable_verdicts
from fairtrial.planning import forecast
from fairtrial.planning.forecast import build_goals, chance_of_choosing, chance_of_verdict, forecast_verdicts
from fairtrial.planning.main_effects import chance_of_main_effect
from fairtrial.planning.priors import Prior, true_effects
from fairtrial.stats.ablation import HELPS, decide_sections
from fairtrial.stats.decision import evaluate_looks
from support.tables import table

SCORE = DecidingMetric("primary", ratio=False, margin=0.2)
GUARD = DecidingMetric("base", ratio=False, margin=0.15)
DESIGN = DesignShape((SCORE,), arms=2, tasks=4, repeats=10, form="within", alpha=0.05, sequential=True)
COIN = Prior(Scale(), (0.5,) * 4, 1.0, 0)
UNEVEN = Prior(Scale(), (0.1, 0.4, 0.6, 0.9), 1.0, 0)
COST = Prior(Scale(better="lower", range=None), (), 0.25, 0)


@pytest.mark.parametrize("asks", ["difference", "gain", "no-loss"])
@pytest.mark.parametrize("pass_fail", [False, True])
@pytest.mark.parametrize(("form", "repeats"), [("within", 2), ("across", 1), ("across", 2)])
@pytest.mark.parametrize("metrics", [(SCORE,), (SCORE, GUARD)])
def test_a_verdict_is_reachable_just_when_the_clearest_data_reach_it(asks, pass_fail, form, repeats, metrics):
    shape = replace(DESIGN, metrics=metrics, tasks=1, repeats=repeats, form=form, asks=asks, pass_fail=pass_fail)
    goals = build_goals(shape, [COIN] * len(metrics))
    for stages in (2, 3, 4, 5, 6, 8, 11, 14, 18, 24):
        design, reached = replace(shape, sequential=False).with_stages(stages), set()
        for pairs in product([(0.0, 1.0), (1.0, 0.0), (1.0, 1.0)], repeat=len(metrics)):
            data = [[([a] * design.repeats, [b] * design.repeats)] * design.tasks for a, b in pairs]
            reached.add(evaluate_looks(goals, design.looks, lambda _, data=data: data, form, 1, False)[-1].verdict)
        assert reached - {"inconclusive"} == reachable_verdicts(design), stages


def test_a_section_is_reachable_just_when_the_real_rule_finds_it():
    designs = [replace(DESIGN, tasks=1, repeats=repeats, sections=8) for repeats in range(2, 20)]
    found = [decide_sections(*build_goals(d, [COIN]), d.looks, np.ones((1, d.repeats)), 1).verdict[0] for d in designs]
    assert [verdict == HELPS for verdict in found] == [bool(reachable_verdicts(design)) for design in designs]
    assert found[0] != found[-1]


@pytest.mark.parametrize("prior", [COIN, UNEVEN, Prior(Scale(), (0.8, 0.9, 1.0, 1.0), 1.0, 0), COST])
@pytest.mark.parametrize(
    ("changes", "gain", "verdict"),
    [
        ({"asks": "gain", "pass_fail": True}, 0.075, "better"),
        ({"asks": "gain", "pass_fail": True, "form": "across", "repeats": 1}, 0.075, "better"),
        ({"asks": "gain", "arms": 3}, 0.0, "no-gain"),
        ({"asks": "no-loss", "pass_fail": True}, 0.0, "no-loss"),
        ({"asks": "no-loss", "sequential": False}, -0.2, "worse"),
        ({"pass_fail": True}, 0.0, "equivalent"),
        ({"sections": 8}, 0.2, "helps"),
        ({"sections": 8, "form": "across", "repeats": 2}, 0.2, "helps"),
        ({"asks": "gain", "arms": 5, "selection_repeats": 1}, 0.075, "better"),
    ],
)
def test_the_size_by_formula_has_about_the_chance_that_it_promises(monkeypatch, prior, changes, gain, verdict):
    monkeypatch.setattr(forecast, "_MAX_STAGES_TO_CORRECT", 0)
    margin = abs(gain) or 0.1
    design = replace(DESIGN, metrics=(DecidingMetric("m", prior is COST, margin),), **changes)
    size = forecast.find_needed_size(design, [prior], gain, verdict)
    monkeypatch.setattr(forecast, "_MAX_VALUES_TO_SIMULATE", 10_000)
    assert 0.73 < chance_of_verdict(size, [prior], gain, verdict) < 0.92


def test_the_formula_allows_for_the_padding_of_a_section_with_partial_scores():
    steady = replace(UNEVEN, noise=0.2)
    size = forecast.find_needed_size(
        replace(DESIGN, metrics=(replace(SCORE, margin=0.08),), sections=8), [steady], 0.08, "helps"
    )
    assert size.repeats > 20
    assert chance_of_verdict(size, [steady], 0.08, "helps") == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize(("asks", "gain"), [("gain", 0.0), ("gain", 0.12), ("no-loss", 0.0), ("no-loss", -0.12)])
def test_the_formula_agrees_with_simulation_where_there_is_a_guard(asks, gain):
    metrics = (replace(SCORE, margin=0.1), replace(GUARD, margin=0.1))
    design = replace(DESIGN, metrics=metrics, repeats=70, asks=asks, pass_fail=True)
    simulated = forecast_verdicts(design, [UNEVEN, COIN], gain).shares
    by_formula = verdict_chances(design, true_effects(design, [UNEVEN, COIN], gain))
    assert {name: by_formula[name] for name in simulated} == pytest.approx(simulated, abs=0.08)


@pytest.mark.parametrize(
    ("changes", "gain"), [({"asks": "gain"}, 0.05), ({"asks": "no-loss"}, -0.05), ({"sections": 4}, 0.07)]
)
def test_a_large_design_stops_on_its_margin_before_it_finds_a_smaller_effect(monkeypatch, changes, gain):
    design = replace(DESIGN, repeats=500, **changes)
    by_formula = forecast_verdicts(design, [COIN], gain).shares
    monkeypatch.setattr(forecast, "_MAX_VALUES_TO_SIMULATE", 2000)
    assert by_formula == pytest.approx(forecast_verdicts(design, [COIN], gain).shares, abs=0.15)


def test_a_small_size_is_the_least_that_simulation_allows():
    design = replace(DESIGN, tasks=10, asks="gain", pass_fail=True)
    size = forecast.find_needed_size(design, [UNEVEN], 0.3, "better")
    fewer = size.with_stages(size.stages - 1)
    assert chance_of_verdict(fewer, [UNEVEN], 0.3, "better") < 0.8 <= chance_of_verdict(size, [UNEVEN], 0.3, "better")


def test_the_chance_of_choosing_is_that_of_a_case_that_can_be_worked_out():
    design = replace(DESIGN, arms=3, selection_repeats=1)
    never = Prior(Scale(), (0.0,) * 4, 1.0, 0)
    # The good variant loses only by passing nothing, and then losing the tie.
    assert chance_of_choosing(design, never, 0.2) == pytest.approx(1 - 0.8**4 / 2, abs=0.02)
    assert design.trials == 2 * 4 + 2 * 4 * 10
    assert replace(design, arms=6).selection_trials == (5 + 3 + 2) * 4
    # The difference of two mean log costs has a standard deviation of √(2 · 0.25 / trials).
    for tasks, gain in ((8, 0.25), (800, 0.025)):
        assert chance_of_choosing(replace(design, tasks=tasks), COST, gain) == pytest.approx(0.841, abs=0.04)


def test_a_wrong_choice_costs_its_share_of_the_chance():
    design = replace(DESIGN, arms=6, repeats=60, selection_repeats=1, asks="gain")
    chosen = chance_of_choosing(design, COIN, 0.2)
    assert 0.4 < chosen < 0.7
    assert forecast_verdicts(design, [COIN], 0.2).shares["better"] == pytest.approx(chosen, abs=0.03)
    assert forecast.find_needed_size(design, [COIN], 0.2, "better").selection_repeats > 1


def test_an_ablation_lasts_until_its_idle_sections_are_settled_too():
    design = replace(DESIGN, metrics=(replace(SCORE, margin=0.05),), repeats=40, sections=8)
    found = forecast_verdicts(design, [COIN], 0.5)
    assert (found.shares["helps"], found.stages) == (1, 40)
    assert forecast_verdicts(replace(design, metrics=(replace(SCORE, margin=0.5),)), [COIN], 0.5).stages < 25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("levels", "changes"),
    [
        ((2, 2), {"sequential": False}),
        ((2, 2), {"repeats": 8}),
        ((2, 2), {"repeats": 8, "asks": "gain", "pass_fail": True}),
        ((3, 2), {"sequential": False}),
        ((2, 2), {"sequential": False, "form": "across", "tasks": 24, "repeats": 1}),
    ],
)
def test_the_chance_of_a_main_effect_is_that_of_the_real_analysis(levels, changes):
    design = replace(DESIGN, **{"arms": math.prod(levels), "repeats": 5} | changes)
    cells = {f"{a}+{b}": {"a": str(a), "b": str(b)} for a, b in product(*map(range, levels))}
    runs, gain, found = 150, 0.3, 0
    gains = [gain * (cell["a"] == "1") for cell in cells.values()]
    drawn = UNEVEN.draw_arms(design, gains, runs, np.random.default_rng(5))
    rule = {"looks": design.looks, "margin": 0.2, "asks": design.asks, "pass_fail": design.pass_fail}
    rule["scope"] = "these-tasks" if design.form == "within" else "similar-tasks"
    rule["stopping"] = "sequential" if design.sequential else "fixed"
    for run in range(runs):
        made = table({name: values[run].tolist() for name, values in zip(cells, drawn, strict=True)}, **rule)
        made = replace(made, levels=cells, waits_for_trials=True)
        found += compute_factorial_effects(made, compare_arms(made))[0][0].conclusion == "differs"
    assert chance_of_main_effect(design, [UNEVEN], levels, levels[0], gain) == pytest.approx(found / runs, abs=0.1)
