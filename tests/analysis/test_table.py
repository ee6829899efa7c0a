"""Each of a Table's choices of statistics works by itself, with no record."""

from dataclasses import replace

from fairtrial.analysis.result import Scale
from fairtrial.analysis.verdicts import compare_arms
from support.tables import table


def with_metric(name, scale, control, treated):
    """Return a table of one task, decided on `name`. A value of None is a graded trial that did not report it."""
    made = table({"a": [[1] * len(control)], "b": [[1] * len(treated)]}, metric=name, scales={name: scale})
    trials = (replace(trial, metrics={name: v}) for trial, v in zip(made.trials, [*control, *treated], strict=True))
    return replace(made, trials=tuple(trials))


def test_a_look_waits_for_a_missing_trial_only_if_asked_to():
    made = table({"a": [[0, 0, None]], "b": [[1, 1, 1]]}, looks=((3, 1.96, 0.05),))
    assert compare_arms(made)[0].estimate == 1
    assert compare_arms(replace(made, waits_for_trials=True))[0].verdict == "incomplete"


def test_an_absent_score_is_the_worst_only_if_asked_to():
    made = with_metric("own", Scale(), [1, 1], [1, None])
    assert made.scaled_value(made.trials[-1], "own") is None
    assert replace(made, absent_is_worst=True).scaled_value(made.trials[-1], "own") == 0


def test_zero_and_unknown_costs_get_stand_ins_by_separate_choices():
    made = with_metric("cost_usd", Scale(better="lower", range=None, floor=1e-6), [1, 1], [4, 4, 0, None])
    zero, unknown = ((trial.id, "cost_usd") for trial in made.trials[-2:])
    assert made.stand_ins == {zero: 1}
    assert replace(made, replaces_zero_costs=False).stand_ins == {}
    assert replace(made, cost_estimates={unknown[0]: {"cost_usd": 7}}).stand_ins == {zero: 1, unknown: 7}
