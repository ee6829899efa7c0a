"""A number that a command reports stays in the ledger for good, so it must not be one that no report can add up."""

from support.lab import SOLVE, scores, trials_of


def test_a_reported_number_too_large_to_add_up_harms_only_its_own_trial(lab):
    numbers = {"large": "1e100", "larger": "1.7e308"}
    arms = {arm: f"""echo '{{"x": {x}}}' > $FAIRTRIAL_METRICS_FILE; {SOLVE}""" for arm, x in numbers.items()}
    result = lab.experiment(arms).run()
    assert (scores(result, "large", "x"), scores(result, "larger", "x")) == ([1e100] * 2, [None] * 2)
    assert [trial["flags"] for trial in trials_of(result, "larger")] == [["bad-metrics"]] * 2
