"""`analyze --asks` and `--pass-fail`."""

import pytest
from pytest import approx

import fairtrial
from support.lab import Lab


def write_table(path, cells):
    """`cells` has the scores of each (arm, task)."""
    rows = [f"{arm},{task},{score}\n" for (arm, task), scores in cells.items() for score in scores]
    path.write_text("arm,task,score\n" + "".join(rows))
    return path


@pytest.fixture
def analyze(tmp_path):
    def run(cells, **options):
        path = write_table(tmp_path / "scores.csv", cells)
        return fairtrial.analyze(path, **{"metric": "score", "control": "a", **options})

    return run


def messages(result):
    return {finding.code: finding.message for finding in result.findings}


EIGHT_OF_TEN = {("a", "t"): [0] * 10, ("b", "t"): [1] * 8 + [0] * 2}
ALL_PASS = {(arm, task): [1] * 5 for arm in "ab" for task in "tu"}


@pytest.mark.parametrize(
    ("cells", "asks", "interval", "verdict"),
    [
        (EIGHT_OF_TEN, "difference", (0.3622, 1), "better"),
        (EIGHT_OF_TEN, "gain", (0.4245, 1), "better"),
        (ALL_PASS, "difference", (-0.3445, 0.3445), "inconclusive"),
        (ALL_PASS, "gain", (-0.2847, 0.2847), "no-gain"),
        (ALL_PASS, "no-loss", (-0.2847, 0.2847), "no-loss"),
    ],
)
def test_each_question_gets_its_reference_interval_and_its_own_verdict(analyze, cells, asks, interval, verdict):
    result = analyze(cells, asks=asks, pass_fail=True, margin=0.3)
    assert (result.comparisons[0].interval, result.comparisons[0].verdict) == (approx(interval, abs=1e-4), verdict)
    assert not {"partial-scores", "padded-interval"} & messages(result).keys()


def test_arms_share_the_alpha_of_a_one_sided_question(analyze):
    result = analyze(EIGHT_OF_TEN | {("c", "t"): [1] * 8 + [0] * 2}, asks="gain", pass_fail=True)
    assert [each.interval for each in result.comparisons] == [approx((0.3622, 1), abs=1e-4)] * 2


def test_partial_scores_count_as_failures_and_the_result_says_how_many(analyze):
    cells = {("a", "t"): [0] * 7 + [90] * 3, ("b", "t"): [100] * 8 + [50, 0]}
    result = analyze(cells, pass_fail=True, range=(0, 100))
    assert result.comparisons[0].interval == approx((36.22, 100), abs=1e-2)
    assert [arm.means["score"] for arm in result.arms] == [0, 80]
    assert "4 of 20 trials: 3 in a and 1 in b" in messages(result)["partial-scores"]
    assert "partial-scores" not in messages(analyze(cells, range=(0, 100)))


def test_where_lower_is_better_only_the_lowest_score_passes(analyze):
    result = analyze({("a", "t"): [1] * 10, ("b", "t"): [0] * 8 + [2] * 2}, pass_fail=True, range=(0, 5), cost=True)
    assert (result.comparisons[0].estimate, result.comparisons[0].verdict) == (approx(-4), "better")
    assert "how often it is 0" in messages(result)["partial-scores"]


@pytest.mark.parametrize(
    ("cells", "scope", "reason"),
    [
        (ALL_PASS | {("b", "u"): [1, 1, 1, 1, ""]}, None, "their counts differ"),
        (ALL_PASS | {("a", "u"): [1] * 4, ("b", "u"): [1] * 4}, None, "their counts differ"),
        (ALL_PASS, "similar-tasks", "these were repeated"),
    ],
)
def test_counts_that_keep_the_padded_interval_are_named(analyze, cells, scope, reason):
    result = analyze(cells, pass_fail=True, scope=scope)
    assert result.comparisons[0].interval == analyze(cells, scope=scope).comparisons[0].interval
    assert reason in messages(result)["padded-interval"]


def test_a_task_that_a_comparison_leaves_out_does_not_cost_it_the_tighter_interval(analyze):
    result = analyze(ALL_PASS | {("a", "v"): [1, 1], ("c", "t"): [1, 1]}, pass_fail=True)
    assert result.comparisons[0].interval == approx(
        analyze(ALL_PASS, pass_fail=True, alpha=0.025).comparisons[0].interval
    )
    assert "not used for c:" in messages(result)["padded-interval"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"asks": "better"}, "--asks must be"),
        ({"asks": "gain", "alpha": 0.5}, "under 0.5"),
        ({"asks": "gain", "factors": ["arm"], "control": None}, "Name one with --control"),
        ({"pass_fail": True, "cost": True}, "compared as a cost"),
    ],
)
def test_options_that_do_not_go_together_are_refused(analyze, options, message):
    with pytest.raises(fairtrial.FairtrialError, match=message):
        analyze(ALL_PASS, **options)


def test_the_command_takes_both_flags(tmp_path):
    path = write_table(tmp_path / "scores.csv", ALL_PASS)
    flags = ("--metric=score", "--control=a", "--margin=0.3", "--asks=no-loss", "--pass-fail")
    result = Lab(tmp_path / "lab").json("analyze", path, *flags)
    assert (result["comparisons"][0]["verdict"], result["decision"]["pass_fail"]) == ("no-loss", True)
    assert result["question"] == "Does b lose anything against a on score?"


@pytest.mark.parametrize(
    ("column", "arms", "values", "message"),
    [
        ("stage", "a b", "deciding selection", "row 4: this trial helped to choose"),
        ("section::Ports", "half-a half-b", "0 1", "trials of an ablation"),
        ("stage", "a b", "deciding deciding", None),
        ("stage", "a b", "interview selection", None),
    ],
)
def test_the_rows_of_a_selection_or_an_ablation_are_refused(column, arms, values, message, tmp_path):
    rows = [f"{arm},t,1,{value}\n" for value in values.split() for arm in arms.split()]
    (path := tmp_path / "trials.csv").write_text(f"arm,task,score,{column}\n" + "".join(rows))
    if message is None:
        assert len(fairtrial.analyze(path, metric="score", control="a").trials) == 4
        return
    with pytest.raises(fairtrial.FairtrialError, match=message):
        fairtrial.analyze(path, metric="score", control=arms.split()[0])
