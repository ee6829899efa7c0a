"""Figures that seem to disagree are explained where they stand."""

import pytest


def report(lab, rows, control):
    lab.write({"trials.csv": "arm,task,primary,primary_passed,primary_total\n" + "\n".join(rows)})
    return lab.full("analyze", "trials.csv", "--metric", "primary", "--control", control)


@pytest.mark.parametrize(("control", "lean"), [("a", "b is better than a"), ("b", "a is worse than b")])
def test_an_interval_on_one_side_with_too_large_a_p(lab, control, lean):
    said = report(lab, [f"{arm},{task},{n},{n},1" for arm, n in (("a", 0), ("b", 1)) for task in "xxyy"], control)
    assert f"Verdict: inconclusive. These trials suggest that {lean}" in said
    assert "p = 0.056" in said and "needs a p of at most 0.05" in said


def test_a_mean_is_told_from_a_pooled_count(lab):
    said = report(lab, [f"{arm},{cells}" for arm in "ab" for cells in ("x,1,1,1", "y,0,0,3") * 2], "a")
    assert "50.0% (pooled 2/8)" in said and "tasks weigh equally" in said
    assert "cannot tell whether" in said and "needs a p" not in said
