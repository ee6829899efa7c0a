"""What `asks` and `pass_fail` mean for findings, check readings and main effects."""

from dataclasses import replace

import pytest

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import Scale
from fairtrial.analysis.scaling import apply_pass_fail
from fairtrial.analysis.verdicts import list_two_sided_alphas
from fairtrial.stats.decision import plan_looks
from support.lab import FAIL, SOLVE
from support.tables import table

COST = {"primary": Scale(better="lower", range=None)}


def analyse(control, arm, asks, **rule):
    looks = plan_looks(1, 0.1, sequential=False)
    result = compute_result(table({"plain": [control], "new": [arm]}, asks=asks, looks=looks, **rule))
    return result.comparisons[0].verdict, {finding.code: finding.message for finding in result.findings}


def test_harm_is_a_finding_where_the_verdict_does_not_say_it():
    verdict, found = analyse([1] * 20, [0] * 20, "gain")
    assert verdict == "no-gain" and "never says worse" in found["shows-harm"]
    verdict, found = analyse([100, 101] * 20, [104, 105] * 20, "no-loss", scales=COST)
    assert verdict == "no-loss" and "within the margin" in found["shows-harm"]
    verdict, found = analyse([104, 105] * 20, [100, 101] * 20, "no-loss", scales=COST)
    assert verdict == "no-loss" and "shows-harm" not in found


def test_no_loss_is_doubted_if_missing_trials_or_a_few_large_costs_could_pass_the_margin():
    verdict, found = analyse([1] * 60, [1] * 40 + [None] * 20, "no-loss", margin=0.2)
    assert verdict == "no-loss" and "missing-could-reverse" in found
    verdict, found = analyse([1] * 60, [1] * 58 + [None] * 2, "no-loss", margin=0.2)
    assert verdict == "no-loss" and "missing-could-reverse" not in found
    verdict, found = analyse([100, 101] * 10, [50] * 19 + [2000], "no-loss", scales=COST)
    assert verdict == "no-loss" and {"totals-disagree", "few-blocks"} <= found.keys()


def test_a_ceiling_does_not_void_a_question_of_no_loss():
    assert "could have shown" in analyse([1] * 20, [1] * 20, "no-loss")[1]["ceiling"]
    assert "a tie says little" in analyse([1] * 20, [1] * 20, "gain")[1]["ceiling"]


def test_a_floor_that_pass_fail_made_is_put_down_to_it():
    made = table({"plain": [[0.5] * 4], "new": [[0.9] * 4]}, pass_fail=True)
    made = replace(made, trials=tuple(apply_pass_fail(trial, made.rule) for trial in made.trials))
    assert any("pass_fail counts as failing" in finding.message for finding in compute_result(made).findings)


@pytest.mark.parametrize("sequential", [False, True])
def test_what_is_read_both_ways_keeps_the_two_sided_levels(sequential):
    scores = dict.fromkeys("abc", ([1] * 10,))
    one_sided = table(scores, asks="gain", looks=plan_looks(10, 0.05, sequential=sequential))
    two_sided = plan_looks(10, 0.025, sequential=sequential)
    assert list_two_sided_alphas(one_sided) == [look.alpha for look in two_sided]


def test_main_effects_are_the_same_whichever_question_is_asked():
    scores = {arm: [[0, 1] * 5, [1, 0] * 5] for arm in ("a+x", "a+y", "b+x", "b+y")}
    levels = {arm: {"first": arm[0], "second": arm[2]} for arm in scores}
    effects = []
    for asks, alpha in (("difference", 0.05), ("gain", 0.1)):
        made = table(scores, asks=asks, looks=plan_looks(10, alpha / 3, sequential=True))
        effects.append(compute_result(replace(made, levels=levels, waits_for_trials=True)).effects)
    assert effects[0] == effects[1] != ()


def test_a_pilot_for_no_loss_warns_of_the_floor_and_not_of_the_ceiling(lab):
    lab.quick_task("easy").quick_task("hard").write({"tasks/hard/repo/hard": ""})
    lab.experiment({"plain": f"test -f hard || {SOLVE}", "cheap": FAIL}, decision={"asks": "no-loss"})
    (finding,) = lab.run("--pilot")["findings"]
    assert finding["code"] == "floor" and "lose anything" in finding["message"]
