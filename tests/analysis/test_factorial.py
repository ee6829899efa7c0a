from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fairtrial.analysis.factorial import compute_factorial_effects
from fairtrial.analysis.result import Comparison, Rule, Scale, Trial
from fairtrial.analysis.table import Table
from fairtrial.report.document import render_text
from fairtrial.report.summary import build_effects_sections
from fairtrial.stats.paired import compare_scores

# Totals and spec compliance from the Snake study, github.com/nimanch/multi-agent-benchmark.
CELLS = [f"{o}+{t}" for o in ("squad", "superpowers", "deerflow") for t in ("gsd", "speckit", "openspec")]
TOTALS = [21, 17, 21, 20, 19, 17, 18, 18, 17]
COMPLIANCE = [5, 4, 5, 5, 4, 4, 5, 5, 4]


def factorial(scores, scope="these-tasks", span=(0, 1), looks=((1, 0, 0.05),)):
    """`scores` is "level+level" -> one list of scores for each task."""
    trials = tuple(
        Trial(id="", arm=arm, task=str(task), repeat=repeat, status="graded", attempts=1, metrics={"m": value})
        for arm, tasks in scores.items()
        for task, values in enumerate(tasks)
        for repeat, value in enumerate(values, 1)
    )
    rule = Rule(
        control=next(iter(scores)),
        metric="m",
        margin=0.1,
        alpha=0.05,
        scope=scope,
        stopping="fixed",
        seed=1,
        scales={"m": Scale(range=span)},
        looks=looks,
    )
    levels = {arm: dict(zip(("orchestrator", "toolkit"), arm.split("+"), strict=True)) for arm in scores}
    return Table(name="t", question="?", rule=rule, arms=tuple(scores), trials=trials, levels=levels)


def by_toolkit(x, y, **options):
    return factorial({"a+x": x, "a+y": y, "b+x": x, "b+y": y}, **options)


def snake(values, span, scope="similar-tasks"):
    return factorial({cell: [[value]] for cell, value in zip(CELLS, values, strict=True)}, scope, span)


@pytest.mark.parametrize("scope", ["these-tasks", "similar-tasks"])
def test_the_snake_study(scope):
    (orchestrator, toolkit), (interaction,) = compute_factorial_effects(snake(TOTALS, (5, 25), scope), ())
    assert toolkit.means == pytest.approx({"gsd": 19.667, "speckit": 18, "openspec": 18.333}, abs=1e-3)
    assert (toolkit.p, orchestrator.p) == pytest.approx((120 / 216, 96 / 216))
    assert (toolkit.p_adjusted, orchestrator.p_adjusted) == pytest.approx((8 / 9, 8 / 9))
    assert toolkit.conclusion == orchestrator.conclusion == "inconclusive"
    assert [c.interval for c in toolkit.contrasts] == [(-20, 20)] * 2
    assert interaction.p is None
    assert interaction.residuals["squad+gsd"] == pytest.approx(21 - 59 / 3 - 59 / 3 + 56 / 3)
    assert compute_factorial_effects(snake(COMPLIANCE, (1, 5), scope), ())[0][1].p == pytest.approx(96 / 216)


def test_an_unreplicated_report_asks_for_repeats():
    table = snake(TOTALS, (5, 25))
    effects, interactions = compute_factorial_effects(table, ())
    result = SimpleNamespace(
        model_judged=(),
        effects=effects,
        interactions=interactions,
        decision=table.rule,
        registered=False,
        trials=table.trials,
    )
    section = render_text(build_effects_sections(result)).split("Interactions")[1]
    assert "two or more repeats" in section and "squad+gsd" in section
    assert "p =" not in section and "best" not in section


def test_contrasts_take_the_other_factors_cells_as_strata():
    x, y = [0, 0, 0, 0.5, 0], [1, 1, 0.5, 1, 1]
    (orchestrator, toolkit), _ = compute_factorial_effects(by_toolkit([x], [y]), ())
    (contrast,) = toolkit.contrasts
    assert contrast.interval == pytest.approx(compare_scores([(x, y)] * 2, "within", 0.025, 1).interval)
    assert (contrast.arm, contrast.control, contrast.verdict) == ("y", "x", None)
    assert (orchestrator.conclusion, toolkit.conclusion) == ("inconclusive", "differs")


def test_many_cells_of_few_tasks_say_nothing_about_similar_tasks():
    toolkit = compute_factorial_effects(by_toolkit([[0, 0]] * 4, [[1, 1]] * 4, scope="similar-tasks"), ())[0][1]
    assert toolkit.p == pytest.approx(2 / 2**8)
    assert (toolkit.contrasts[0].p, toolkit.conclusion) == (2 / 2**4, "inconclusive")


def test_costs_use_geometric_means_and_tasks_weigh_equally():
    table = by_toolkit([[1, 4], [8] * 5], [[2, 8], [16] * 3], span=None)
    (_, toolkit), (interaction,) = compute_factorial_effects(table, ())
    assert toolkit.means == pytest.approx({"x": 4, "y": 8})
    assert toolkit.contrasts[0].estimate == pytest.approx(2)
    assert np.allclose(list(interaction.residuals.values()), 1)


def test_a_task_lacking_a_cell_is_left_out_and_an_incomplete_cross_gives_nothing():
    assert compute_factorial_effects(by_toolkit([[0, 1], [1, 1]], [[0, 1], []]), ())[0][1].means == {"x": 0.5, "y": 0.5}
    assert compute_factorial_effects(factorial({"a+x": [[1]], "a+y": [[0]], "b+x": [[1]]}), ()) == ((), ())
    assert compute_factorial_effects(replace(by_toolkit([[0]], [[1]]), levels={}), ()) == ((), ())


def test_a_registered_table_uses_the_last_look_that_all_reached():
    looks = ((2, 0, 0.0001), (5, 0, 0.0002), (8, 0, 0.01))
    table = replace(by_toolkit([[0] * 5 + [1] * 3], [[1] * 8], looks=looks), waits_for_trials=True)
    done = [Comparison(arm="", control="", metric="m", verdict="better", looks=(None,) * n) for n in (3, 2, 3)]
    toolkit = compute_factorial_effects(table, done)[0][1]
    assert toolkit.means == {"x": 0, "y": 1}
    assert toolkit.contrasts[0].confidence == 1 - 0.0002
    assert compute_factorial_effects(table, [*done[:2], replace(done[2], verdict="incomplete")]) == ((), ())
