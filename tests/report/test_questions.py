"""What the reports and the gate say of a one-sided question, of passes and fails, and of a cheaper model."""

import html
import re
from dataclasses import replace

import pytest

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.gate import evaluate_gate
from fairtrial.analysis.phrases import describe_trade_off
from fairtrial.analysis.result import Scale
from fairtrial.report.html.charts import build_interval_axis
from fairtrial.stats.decision import plan_looks, share_alpha
from fairtrial.workflows.report import render_result
from support.tables import table

FORMS = ("text", "md", "html")
COST = Scale(better="lower", range=None)


def passing(passes, trials=20):
    return [[1] * passes + [0] * (trials - passes)]


def ask(asks, scores, *, costs=None, sequential=False, **rule):
    """The result of a question on these scores. `costs` is each arm's dollars a trial."""
    alpha = share_alpha(0.05, len(scores) - 1, asks)
    looks = plan_looks(len(scores["old"][0]), alpha, sequential=sequential)
    start = table(scores, asks=asks, looks=looks, **rule)
    if costs:
        trials = (replace(t, metrics=t.metrics | {"cost_usd": costs[t.arm]}) for t in start.trials)
        scales = start.rule.scales | {"cost_usd": replace(COST, floor=1e-6)}
        start = replace(start, trials=tuple(trials), rule=replace(start.rule, scales=scales))
    return compute_result(replace(start, waits_for_trials=sequential))


def first_screen(result, form):
    text = render_result(result, form)
    assert "could not be drawn" not in text
    if form == "html":
        return html.unescape(re.sub(r"<[^>]*>", "", text.partition("<main>")[2].partition('<dl class="facts">')[0]))
    return text.partition("What this shows")[0].replace("\\", "")


def codes(result):
    return [evaluate_gate(result, require).exit_code for require in ("no-harm", "not-worse", "better")]


@pytest.mark.parametrize(
    ("asks", "old", "new", "verdict", "said", "exits"),
    [
        ("gain", 5, 18, "better", "new beats old", [0, 0, 0]),
        ("gain", 10, 11, "inconclusive", "cannot tell whether new is better than old, on", [0, 4, 4]),
        ("gain", 12, 8, "no-gain", "Any gain of new over old is less than 20 points", [0, 4, 4]),
        ("gain", 18, 5, "no-gain", "the interval shows harm", [1, 1, 1]),
        ("no-loss", 5, 18, "no-loss", "loses nothing", [0, 0, 4]),
        ("no-loss", 20, 20, "no-loss", "harder tasks may yet show a loss", [0, 0, 4]),
        ("no-loss", 0, 0, "no-loss", "at the floor", [4, 4, 4]),
        ("no-loss", 10, 10, "inconclusive", "cannot tell whether new loses less than 20 points", [0, 4, 4]),
        ("no-loss", 18, 5, "worse", "loses at least", [1, 1, 1]),
    ],
)
def test_each_answer_in_every_form_and_at_every_gate(asks, old, new, verdict, said, exits):
    result = ask(asks, {"old": passing(old), "new": passing(new)}, margin=0.2, pass_fail=True)
    assert (result.comparisons[0].verdict, codes(result)) == (verdict, exits)
    for form in FORMS:
        shown = first_screen(result, form)
        assert said in shown
        assert f"never gives the verdict {'worse' if asks == 'gain' else 'better'}" in shown
        assert "also needs" not in shown
    assert any("90% interval, not a 95% one" in line and "half as many" in line for line in result.does_not_show)


def test_harm_shows_among_several_arms_and_where_lower_is_better():
    scores = {"old": passing(10), "good": passing(0), "bad": passing(20)}
    result = ask("gain", scores, scales={"primary": Scale(better="lower")})
    assert [each.verdict for each in result.comparisons] == ["better", "no-gain"]
    assert "1 better and 1 no-gain with harm" in first_screen(result, "html")
    assert '<div class="row worse"><span><b>bad' in render_result(result, "html")
    assert codes(result) == [1, 1, 1]


def test_a_gain_that_stopped_before_harm_could_show_does_not_pass_for_harmless():
    result = ask("gain", {"old": [[1, 1, 0, 1] * 10], "new": [[1, 0, 0, 1] * 10]}, sequential=True, margin=0.3)
    (comparison,) = result.comparisons
    assert (comparison.verdict, comparison.stopped_early) == ("no-gain", "decided")
    assert comparison.interval[0] < -0.3 < 0 < comparison.interval[1]
    assert codes(result) == [4, 4, 4]


def test_a_small_loss_is_said_and_passes():
    result = ask("no-loss", {"old": passing(160, 200), "new": passing(140, 200)}, margin=0.25)
    assert (result.comparisons[0].verdict, codes(result)) == ("no-loss", [0, 0, 4])
    assert all("There is a small loss" in first_screen(result, form) for form in FORMS)
    reasons = " ".join(evaluate_gate(result, "no-harm").reasons)
    assert "small loss" in reasons and "No harm" not in reasons


def test_no_loss_at_a_ceiling_is_an_answer_and_no_gain_there_is_not():
    scores = {"old": passing(20), "new": passing(20)}
    no_loss, no_gain = (first_screen(ask(asks, scores, margin=0.25), "html") for asks in ("no-loss", "gain"))
    assert "No loss that matters" in no_loss and "says little" not in no_loss
    assert "At the ceiling" in no_gain


@pytest.mark.parametrize("asks", ["difference", "gain"])
def test_a_large_p_is_no_caveat_where_the_interval_decides(asks):
    result = ask(
        asks, {"old": [[0, 0], [0, 0]], "new": [[1, 1], [1, 1 if asks == "difference" else 0]]}, pass_fail=True
    )
    (comparison,) = result.comparisons
    assert comparison.verdict == "better" and comparison.p > 1 - comparison.confidence
    text = render_result(result, "text")
    assert "The interval alone decides" in text
    assert not re.search("suggests|also needs", text)


@pytest.mark.parametrize(
    ("asks", "scale", "shaded"),
    [
        ("difference", Scale(), (-0.25, 0.25)),
        ("gain", Scale(), (0, 0.25)),
        ("no-loss", Scale(), (-0.25, 0)),
        ("gain", COST, (0.8, 1)),
        ("no-loss", COST, (1, 1.25)),
    ],
)
def test_the_margin_is_drawn_on_the_side_that_was_asked(asks, scale, shaded):
    result = ask(asks, {"old": [[0.2, 0.4]], "new": [[0.3, 0.5]]}, margin=0.25, scales={"primary": scale})
    assert build_interval_axis(result, result.comparisons).margin == shaded


@pytest.mark.parametrize(
    ("costs", "answer"),
    [
        ({"old": 0.3, "new": 0.1}, "new costs 67% less, and loses at most 16 points."),
        ({"old": 0.3, "new": None}, "new loses at most 16 points. How their costs compare is unknown."),
        (None, "new loses at most 16 points. How their costs compare is unknown."),
        ({"old": 0.3, "new": 0}, "new loses at most 16 points. There is no ratio of costs, since one cost nothing."),
    ],
)
def test_a_cheaper_model_gets_its_answer_even_when_inconclusive(costs, answer):
    result = ask("no-loss", {"old": passing(20), "new": passing(20)}, costs=costs, pass_fail=True)
    assert result.comparisons[0].verdict == "inconclusive"
    assert result.shows[0] == f"Against old, {answer}"
    assert all(answer in first_screen(result, form) for form in FORMS)


def test_a_gain_in_cost_with_a_guarded_score_gets_the_same_answer():
    scales = {"primary": Scale(), "cost_usd": COST}
    scores, costs = {"old": passing(20), "new": passing(20)}, {"old": 0.3, "new": 0.1}
    result = ask("gain", scores, costs=costs, metric="cost_usd", guards={"primary": 0.1}, scales=scales, pass_fail=True)
    assert result.shows[0] == "Against old, new costs 67% less, and loses at most 16 points on primary."


@pytest.mark.parametrize(("low", "most"), [(-0.151, "16 points"), (-0.122, "12.2 points"), (-0.004, "1 point")])
def test_the_loss_is_rounded_up_but_not_across_the_margin(low, most):
    result = ask("no-loss", {"old": passing(10), "new": passing(10)}, margin=0.125)
    assert f"at most {most}." in describe_trade_off(result, replace(result.comparisons[0], interval=(low, 0.1)))


@pytest.mark.parametrize(
    ("decision", "said"),
    [
        ({"asks": "gain", "guards": {"seconds": 0.5}}, "never worse, unless a guard is broken"),
        ({"asks": "no-loss"}, "rules out a loss of 10 points"),
        ({"pass_fail": True}, "blended-wilson"),
    ],
)
def test_the_preregistration_states_the_rule_that_will_be_applied(lab, decision, said):
    lab.experiment(decision=decision).cli("freeze")
    text = (lab.record / "PREREGISTRATION.md").read_text()
    assert said in text and "the p is only shown" in text
    assert "permutation test" not in text


@pytest.mark.parametrize(("passes", "is_warned"), [(6, True), (9, False)])
def test_no_gain_warns_of_a_large_estimated_loss_that_is_not_yet_certain(passes, is_warned):
    scores = {"old": [[1] * 10 + [0] * 10], "new": [[1] * passes + [0] * (20 - passes)]}
    found = table(scores, asks="gain", margin=0.2 if is_warned else 0.3, looks=((1, 1.645, 0.1),))
    text = render_result(compute_result(found), "text")
    assert "Verdict: no-gain. " in text
    assert ("It may do harm: the estimate is a loss of 20 points" in text) == is_warned
