"""A ceiling or a floor comes before the verdict that it empties."""

import re
from dataclasses import replace

import pytest

import fairtrial
from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.gate import evaluate_gate
from fairtrial.analysis.result import Scale
from fairtrial.workflows.report import render_result
from support.lab import FAIL, findings
from support.tables import table

REQUIREMENTS = ("no-harm", "not-worse", "better")


def words(result, form):
    text = render_result(result, form)
    return re.sub(r"<[^>]*>", " ", text.partition("<main>")[2]) if form == "html" else text


def codes(result):
    return [evaluate_gate(result, require).exit_code for require in REQUIREMENTS]


@pytest.mark.parametrize("form", ["text", "md", "html"])
@pytest.mark.parametrize("arms", ["ab", "abc"])
@pytest.mark.parametrize(("score", "limit"), [(1, "Ceiling"), (0, "Floor")])
def test_every_form_leads_with_it(form, arms, score, limit):
    result = compute_result(table({arm: [[score] * 60] for arm in arms}))
    assert result.comparisons[0].verdict == "equivalent"
    shown = words(result, form)
    assert shown.index(limit) < shown.index("could not have told") < shown.lower().index("equivalent")


def test_the_advice_at_a_floor_follows_its_cause():
    hard, late = (compute_result(table({arm: [[0] * 4] for arm in "ab"}, flags=f)) for f in ((), ("timeout",)))
    assert "easier tasks" in hard.follow_up.advice
    assert "8 of 8 trials timed out" in late.follow_up.advice and "easier" not in words(late, "text")


def test_analyze_leads_with_it(tmp_path):
    (tmp_path / "r.csv").write_text("arm,task,solved\n" + "".join(f"{a},t{n},1\n" for a in "ab" for n in range(60)))
    shown = render_result(fairtrial.analyze(tmp_path / "r.csv", metric="solved", control="a"), "text")
    assert shown.index("Ceiling") < shown.index("Verdict")


def test_a_result_with_room_to_differ_has_no_such_lead():
    result = compute_result(table({"a": [[1] * 60, [0] * 60], "b": [[1] * 60, [0] * 60]}))
    assert not re.search("Ceiling|Floor", words(result, "text") + words(result, "html"))


def test_no_gate_passes_at_a_floor_and_a_ceiling_still_shows_that_nothing_was_lost():
    floor, ceiling = (compute_result(table({arm: [[score] * 60] for arm in "ab"})) for score in (0, 1))
    assert (codes(floor), codes(ceiling)) == ([4, 4, 4], [0, 0, 4])
    assert "floor" in evaluate_gate(floor, "not-worse").reasons[0]
    assert "ceiling" in evaluate_gate(ceiling, "not-worse").reasons[0]


def test_one_good_arm_does_not_hide_that_another_ties_at_the_floor():
    result = compute_result(table({"a": [[0] * 60], "b": [[0] * 60], "c": [[1] * 60]}))
    assert codes(result) == [4, 4, 4]
    assert render_result(result, "text").count("at the floor") == 1
    assert codes(compute_result(table({"a": [[0] * 60], "c": [[1] * 60]}))) == [0, 0, 0]


def test_failing_more_cheaply_passes_no_gate():
    scales = {"seconds": Scale(better="lower", range=None), "primary": Scale()}
    start = table({arm: [[0] * 60] for arm in "ab"}, metric="seconds", guards={"primary": 0.2}, scales=scales)
    seconds = {"a": 100, "b": 10}
    trials = [replace(t, metrics={"primary": 0, "seconds": seconds[t.arm] + t.repeat % 3}) for t in start.trials]
    result = compute_result(replace(start, trials=tuple(trials)))
    assert (result.comparisons[0].verdict, codes(result)) == ("better", [4, 4, 4])
    shown = words(result, "html")
    assert shown.index("Floor") < shown.index("Better")


def test_the_gate_names_the_floor_in_its_first_line(lab):
    lab.experiment({"plain": FAIL, "treated": "true"}).run()
    assert "floor" in lab.cli("gate", "--format", "md", code=4).stdout.partition("\n")[0]


def test_an_unguarded_decision_on_cost_passes_no_gate_at_the_floor(lab):
    arms = {"slow": f"sleep 0.3; {FAIL}", "quick": FAIL}
    result = lab.experiment(arms, decision={"metric": "seconds"}, design={"repeats": 5}).run()
    assert "floor" in findings(result) and any("no guard on primary" in line for line in result["does_not_show"])
    lab.cli("gate", "--require", "no-harm", code=4)
