from dataclasses import replace

import pytest

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import Scale
from fairtrial.report.forms import Presentation
from fairtrial.workflows.report import render_result
from support.tables import table

NONE, ALL = [0] * 5, [1] * 5


def codes(result):
    return {finding.code: finding.message for finding in result.findings}


@pytest.mark.parametrize(
    ("control", "arm", "estimate", "p", "interval", "verdict"),
    [
        ([[1, 0.9], [1, 1]], [[0.9, 0.9], [1, 1]], -0.025, 1, (-0.7757, 0.7357), "inconclusive"),
        ([ALL, ALL], [ALL, ALL], 0, 1, (-0.3429, 0.3429), "inconclusive"),
        ([NONE], [ALL], 1, 2 / 252, (0.2047, 1), "better"),
        ([NONE, NONE], [ALL, ALL], 1, 2 / 63504, (0.5662, 1), "better"),
        ([[1, 0, 0, 0, 0]], [ALL], 0.8, 12 / 252, (-0.0658, 1), "inconclusive"),
    ],
)
def test_the_reference_values(control, arm, estimate, p, interval, verdict):
    (found,) = compute_result(table({"a": control, "b": arm})).comparisons
    assert (found.estimate, found.p, found.verdict) == (pytest.approx(estimate), pytest.approx(p), verdict)
    assert found.interval == pytest.approx(interval, abs=1e-4)


def test_each_of_several_comparisons_gets_its_share_of_alpha():
    (alone,) = compute_result(table({"a": [NONE], "b": [ALL]}, alpha=0.025)).comparisons
    first, _ = compute_result(table({"a": [NONE], "b": [ALL], "c": [NONE]})).comparisons
    assert (first.interval, first.p, first.p_adjusted) == (alone.interval, alone.p, pytest.approx(2 * alone.p))


def test_a_missing_trial_is_bounded_and_never_a_zero():
    result = compute_result(table({"a": [NONE, NONE], "b": [ALL, [1, 1, 1, 1, None]]}))
    assert (result.complete, result.comparisons[0].estimate) == (False, 1)
    assert result.comparisons[0].bounds == pytest.approx((0.9, 1))


def test_a_ceiling_and_a_floor_come_with_a_cause():
    assert "Likely cause" in codes(compute_result(table({"a": [ALL], "b": [ALL]})))["ceiling"]
    assert (
        "10 of 10 trials timed out"
        in codes(compute_result(table({"a": [NONE], "b": [NONE]}, flags=("timeout",))))["floor"]
    )
    assert {"ceiling", "floor"}.isdisjoint(codes(compute_result(table({"a": [NONE], "b": [ALL]}))))
    assert "task0" in codes(compute_result(table({"a": [ALL, NONE], "b": [ALL, ALL]})))["task-ceiling"]


def test_the_studies_rules_stand_beside_the_verdict():
    result = compute_result(table({"a": [[1, 0.9], [1, 1]], "b": [[0.9, 0.9], [1, 1]]}))
    assert [(rule.rule, rule.task, rule.floor, rule.conclusion) for rule in result.rules] == [
        ("pooled-margin", None, None, "tie"),
        ("noise-floor", "task0", (0.9, 1), "indistinguishable_from_noise"),
        ("noise-floor", "task1", (1, 1), "indistinguishable_from_noise"),
    ]
    assert "descriptive" in render_result(result, "text", how=Presentation(study_rules=True))


def test_names_stay_text():
    result = compute_result(table({"<b>|x": [NONE], "[a](b)": [ALL]}, name="\x1b[2J", question="# *hi*\n<script>"))
    assert "\x1b" not in render_result(result, "text")
    markdown = render_result(result, "md")
    assert [raw for raw in ("<b>", "<script>", "[a](b)", "*hi*", "\x1b") if raw in markdown] == []
    assert "| &lt;b&gt;\\|x (control) |" in markdown


def test_an_average_that_hides_something_says_so():
    mixed = compute_result(table({"a": [NONE * 8, ALL * 8], "b": [ALL * 8, NONE * 8]}))
    assert "on average" in render_result(mixed, "text").split("\n")[4]
    assert "higher on 1 task and clearly lower on 1" in codes(mixed)["mixed-effects"]
    assert "mixed-effects" not in codes(compute_result(table({"a": [NONE, NONE], "b": [ALL, ALL]})))
    gappy = compute_result(table({"a": [[0, 1] * 20], "b": [[1] * 18 + [None] * 22]}))
    assert (gappy.comparisons[0].verdict, "missing-could-reverse" in codes(gappy)) == ("better", True)
    costs = {"a": [[1.0, 1.1] * 20], "b": [[0.4, 0.5] * 19 + [30, 30]]}
    skewed = compute_result(table(costs, scales={"primary": Scale(better="lower", range=None)}))
    assert "b beats a on typical primary" in render_result(skewed, "text")
    assert "totals-disagree" in codes(skewed)


def test_a_count_that_one_arm_never_had_gives_no_ratio():
    found = table({"a": [NONE], "b": [ALL]})
    trials = tuple(replace(t, metrics=t.metrics | {"tool_calls": float(t.arm == "b")}) for t in found.trials)
    scales = found.rule.scales | {"tool_calls": Scale(better="lower", range=None, floor=0.5)}
    (calls,) = compute_result(replace(found, trials=trials, rule=replace(found.rule, scales=scales))).secondary
    assert (calls.estimate, calls.interval, calls.p) == (None, None, pytest.approx(2 / 252))


@pytest.mark.parametrize(("repeats", "is_said"), [(10, True), (6, False)])
def test_trials_beyond_the_look_that_decided_are_pointed_out(repeats, is_said):
    found = table({"a": [[0] * repeats], "b": [[1] * repeats]})
    rule = replace(found.rule, looks=((6, 1.96, 0.05), (10, 1.96, 0.05)))
    text = render_result(compute_result(replace(found, rule=rule, waits_for_trials=True)), "text")
    assert ("count 8 trials from beyond" in text, "from beyond" in text) == (is_said, is_said)
