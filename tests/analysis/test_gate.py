from dataclasses import replace

import pytest

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.gate import evaluate_gate
from fairtrial.analysis.result import Comparison, Scale
from support.lab import FAIL, SOLVE
from support.tables import table

SCORE, LATENCY = Scale(), Scale(better="lower", range=(0, 500))
COST, SPEED = Scale(better="lower", range=None), Scale(range=None)


def result(interval, scale=SCORE, verdict="inconclusive", guard=None):
    """A finished result with this interval on the metric `m`, and a margin of 0.1."""
    start = compute_result(table({"old": [[0, 1]], "new": [[0, 1]]}))
    rule = replace(start.decision, metric="m", scales={"m": scale, "g": COST}, guards={"g": 0.2} if guard else {})
    first = Comparison(arm="new", control="old", metric="m", interval=interval, verdict=verdict)
    guarded = replace(first, metric="g", interval=(0.9, 1.5), verdict=None)
    first = replace(first, guards={"g": guard} if guard else {})
    return replace(start, decision=rule, comparisons=(first,), secondary=(guarded,))


def codes(found):
    return [evaluate_gate(found, require).exit_code for require in ("no-harm", "not-worse", "better")]


@pytest.mark.parametrize(
    ("scale", "interval", "not_worse", "missed"),
    [
        (SCORE, (-0.09, 0.5), 0, "9 points lower"),
        (SCORE, (-0.11, 0.05), 4, "11 points lower"),
        (SCORE, (-0.1, 0.05), 4, "10 points lower"),
        (LATENCY, (-200, 49), 0, "49 higher"),
        (LATENCY, (-10, 51), 4, "51 higher"),
        (COST, (0.5, 1.09), 0, "9% higher"),
        (COST, (0.95, 1.11), 4, "11% higher"),
        (COST, (0.95, 12), 4, "12 times as high as"),
        (SPEED, (0.91, 3), 0, "9% lower"),
        (SPEED, (0.905, 1.05), 4, "9.5% lower"),
        (COST, None, 4, "unknown"),
    ],
)
def test_the_loss_is_read_from_the_bad_end_in_the_metrics_own_units(scale, interval, not_worse, missed):
    found = result(interval, scale)
    assert codes(found) == [0, not_worse, 4]
    (sentence,) = evaluate_gate(found, "no-harm").could_have_missed
    assert missed in sentence


def test_better_passes_everything_and_misses_no_loss():
    found = result((0.2, 0.6), verdict="better")
    assert codes(found) == [0, 0, 0]
    assert not evaluate_gate(found, "no-harm").could_have_missed


def test_worse_fails_even_inside_the_margin_or_unfinished():
    found = result((-0.05, -0.01), verdict="worse")
    assert codes(found) == codes(replace(found, complete=False)) == [1, 1, 1]


def test_unfinished_never_passes():
    assert codes(replace(result((0.2, 0.6), verdict="better"), complete=False)) == [4, 4, 4]


def test_guards():
    assert codes(result((-0.01, 0.3), guard="held")) == [0, 0, 4]
    undecided = result((0.1, 0.3), guard="undecided")
    assert codes(undecided) == [0, 4, 4]
    assert evaluate_gate(undecided, "no-harm").could_have_missed == (
        "new's typical g could be up to 50% higher than old's on this task.",
    )
    assert evaluate_gate(result((0.1, 0.3), verdict="worse", guard="broken"), "no-harm").reasons == (
        "new is worse than old on g.",
    )


def test_every_arm_counts():
    arms = {"old": [[0.5] * 30], "good": [[1] * 30]}
    assert codes(compute_result(table(arms))) == [0, 0, 0]
    assert codes(compute_result(table(arms | {"noisy": [[0, 1] * 15]}))) == [0, 4, 4]
    assert codes(compute_result(table(arms | {"bad": [[0] * 30]}))) == [1, 1, 1]


def test_the_command(lab):
    lab.experiment({"plain": FAIL, "treated": SOLVE}).run("--trials", 2, code=3)
    assert "could not decide" in lab.cli("gate", code=4).stdout
    report = lab.run()
    document = lab.json("gate", "--require", "better", code=4)
    assert document.pop("gate")["outcome"] == "undecided"
    assert document == report
    assert lab.cli("gate").stdout.startswith("Gate (no-harm, simulated): passed.")
