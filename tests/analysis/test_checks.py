"""A result check by check, its trigger rates, and the findings on work that is not code."""

import pytest
from scipy.stats import binomtest, fisher_exact

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.gate import evaluate_gate
from fairtrial.analysis.statements import describe_check
from support.check_tables import check, fill, register

TWO = ("without", "with")
LOADS, STAYS_OUT = check("loads", "skill", "ferry"), check("stays-out", "skill", "ferry", expect=False)


def analyse(registration, passes, *extras):
    return compute_result(fill(registration, passes, *extras))


def by_counts(counts):
    """`counts` is check -> how many repeats pass, without and with."""
    return lambda arm, task, repeat, name: repeat <= counts[name][TWO.index(arm)]


def findings(result):
    return {finding.code: finding.message for finding in result.findings}


def exact_interval(passes, trials):
    return pytest.approx(tuple(binomtest(passes, trials).proportion_ci()))


def test_each_reading_with_holms_adjustment_of_an_exact_test():
    counts = {"helps": (0, 10), "hurts": (10, 2), "followed-anyway": (10, 10), "ignored": (1, 0), "unclear": (4, 9)}
    result = analyse(register(TWO, {"task": [*map(check, counts)]}, 10), by_counts(counts))
    assert [(c.name, c.arm, c.reading, c.control_passed, c.passed) for c in result.checks] == [
        (name, "with", name, (control, 10), (arm, 10)) for name, (control, arm) in counts.items()
    ]
    p = {name: fisher_exact([[a, 10 - a], [b, 10 - b]]).pvalue for name, (a, b) in counts.items()}
    assert [c.p_adjusted for c in result.checks] == pytest.approx(
        [5 * p["helps"], 4 * p["hurts"], 1, 1, 3 * p["unclear"]]
    )
    assert result.checks[4].interval == exact_interval(9, 10)


@pytest.mark.parametrize(("repeats", "readings"), [(5, ["unclear"] * 2), (6, ["followed-anyway", "ignored"])])
def test_followed_anyway_and_ignored_need_the_pooled_interval_and_not_only_the_rate(repeats, readings):
    counts = {"always": (9, 9), "never": (0, 0)}
    result = analyse(register(TWO, {"task": [*map(check, counts)]}, repeats), by_counts(counts))
    assert [each.reading for each in result.checks] == readings


def test_repeats_of_two_tasks_say_nothing_of_tasks_like_them():
    tasks, counts = {task: [check("a"), check("b")] for task in "xy"}, {"a": (0, 20), "b": (20, 20)}
    these, similar = (analyse(register(TWO, tasks, 20, s), by_counts(counts)) for s in ("these-tasks", "similar-tasks"))
    assert [each.reading for each in these.checks] == ["helps", "followed-anyway"]
    assert [(each.reading, each.passed) for each in similar.checks] == [("unclear", (40, 40))] * 2


def test_a_check_in_no_score_is_shown_and_takes_no_share_of_alpha():
    checks, counts = [check("port"), LOADS.replace(layers=())], {"port": (0, 6), "loads": (0, 5)}
    result = analyse(register(TWO, {"task": checks}, 6, skills={"with": ["ferry"]}), by_counts(counts))
    port, loads = result.checks
    assert (port.reading, port.p_adjusted) == ("helps", pytest.approx(2 / 924))
    assert (loads.scored, loads.passed, loads.p_adjusted, loads.reading) == (False, (5, 6), None, "unclear")
    assert [(each.arm, each.missed, each.false_trigger_rate) for each in result.triggers] == [("with", (1, 6), None)]


def test_a_trial_with_no_grade_fails_nothing_and_an_unfinished_run_gets_only_counts():
    def passes(arm, task, repeat, name):
        return None if (arm, repeat) == ("with", 10) else arm == "with"

    result = analyse(register(TWO, {"task": [LOADS]}, 10), passes)
    (found,) = result.checks
    assert (found.control_passed, found.passed) == ((0, 9), (9, 9))
    assert (found.reading, found.p_adjusted, found.interval) == ("unclear", None, None)
    assert [(each.missed, each.miss_interval) for each in result.triggers] == [((10, 10), None), ((0, 9), None)]


def test_each_arm_is_read_at_the_look_that_decided_it():
    registration = register(("plain", "good", "same"), {"task": [LOADS]}, 40, stopping="sequential")
    result = analyse(registration, lambda arm, task, repeat, name: arm == "good" and repeat < 30)
    good, same = (comparison.looks[-1].size for comparison in result.comparisons)
    assert good < 30 < same
    assert [(c.passed, c.control_passed) for c in result.checks] == [((good, good), (0, good)), ((0, same), (0, same))]
    assert [each.missed for each in result.triggers] == [(same, same), (0, good), (same, same)]


def test_a_name_that_tasks_share_says_when_its_statements_differ():
    tasks = {
        "x": [check("1", "judge", "It is short.", rule="Be brief.")],
        "y": [check("1", value="8443")],
        "z": [LOADS],
    }
    result = analyse(register(TWO, tasks, 2), lambda *_: True)
    shared = result.checks[0]
    assert shared.statement == "By task: It is short. / The reply matches “8443”."
    assert (shared.tasks, shared.passed, shared.rule, shared.model_judged) == (("x", "y"), (4, 4), "", True)
    assert result.model_judged == ("primary",)


@pytest.mark.parametrize(
    ("keys", "statement"),
    [
        (
            {"kind": "added", "value": "a{2}", "files": ["*.ts"], "expect": False},
            "No added line in *.ts matches “a{2}”.",
        ),
        ({"kind": "changed", "value": ["a", "b"]}, "A file that matches “a” or “b” was changed."),
        ({"kind": "command", "value": ["make", "test"]}, "The command “make test” succeeds."),
        (
            {"kind": "command", "value": 'test -s "$FAIRTRIAL_CHANGED_FILE" || exit 1; make lint'},
            "A file was changed, and the command “make lint” succeeds.",
        ),
        ({"kind": "judge", "value": "It is rude.", "expect": False}, "It is not true that: It is rude."),
    ],
)
def test_a_statement_says_what_passing_means(keys, statement):
    assert describe_check(check("name", **keys)) == statement


def trigger_set(arms, repeats, **keys):
    tasks = {f"should{n}": [LOADS] for n in range(4)} | {f"not{n}": [STAYS_OUT] for n in range(5)}
    return register(arms, tasks, repeats, skills=dict.fromkeys(arms, ("ferry",)), **keys)


@pytest.mark.parametrize("repeats", [2, 30])
def test_repeating_a_prompt_does_not_narrow_a_trigger_rate(repeats):
    result = analyse(trigger_set(["only"], repeats), lambda arm, task, repeat, name: task != "should0")
    (rates,) = result.triggers
    assert (rates.missed, rates.miss_rate, rates.miss_interval) == ((repeats, 4 * repeats), 0.25, exact_interval(1, 4))
    assert (rates.false_trigger_rate, rates.false_trigger_interval) == (0, exact_interval(0, 5))
    assert result.arms[0].intervals == {"primary": exact_interval(8 * repeats, 9 * repeats)}


def test_one_arm_that_passes_everything_has_no_ceiling_and_nothing_followed_anyway():
    result = analyse(trigger_set(["only"], 5), lambda *_: True)
    assert (result.complete, result.comparisons, result.findings, result.follow_up) == (True, (), (), None)
    assert [(c.reading, c.control_passed, c.p_adjusted) for c in result.checks] == [("unclear", None, None)] * 2
    assert evaluate_gate(result, "no-harm").exit_code == 4
    failing = analyse(trigger_set(["only"], 5), lambda *_: False)
    assert findings(failing)["floor"].startswith("only scored at most 5%")
    assert [each.reading for each in failing.checks] == ["ignored"] * 2


def test_one_arm_has_no_interval_until_it_is_finished():
    result = analyse(trigger_set(["only"], 3), lambda arm, task, repeat, name: repeat < 3 or None)
    assert (result.complete, result.arms[0].intervals, result.shows) == (False, {}, ())
    assert {each.interval for each in result.checks} == {None} and result.triggers[0].miss_interval is None


@pytest.mark.parametrize("passed", [False, True])
def test_advice_on_replies_is_about_the_checks_and_not_about_files(passed):
    registration = register(TWO, {"task": [check("port")]}, 4)
    result = analyse(registration, lambda *_: passed, lambda *_: {"flags": ("no-change", "question")})
    assert list(findings(result)) == ["ceiling" if passed else "floor"]
    said = " ".join([*findings(result).values(), *result.does_not_show, result.follow_up.advice])
    assert [word for word in ("changed nothing", "easier", "harder", "suite", "coding") if word in said] == []


def test_changing_nothing_is_still_a_finding_where_a_check_asks_for_a_change():
    registration = register(TWO, {"task": [check("app", "changed", "app.ts")]}, 4)
    found = findings(analyse(registration, lambda *_: False, lambda *_: {"flags": ("no-change", "question")}))
    assert {"no-change", "questions"} <= found.keys() and "changed nothing" in found["floor"]


def loads_only_in_new(arm, task, repeat):
    ended = arm == "new" and task.startswith("should")
    metrics = {"cost_usd": (0.01 if ended else 1.0) + repeat / 1000, "uptake": float(ended)}
    return {"flags": ("ended-early",) * ended, "metrics": metrics}


def test_an_arm_does_not_look_cheap_or_idle_for_trials_that_were_ended_early():
    def passes(arm, task, repeat, name):
        return arm == "new" or not task.startswith("should")

    result = analyse(trigger_set(["old", "new"], 3), passes, loads_only_in_new)
    assert result.comparisons[0].verdict == "better"
    assert [each.metric for each in result.secondary] == ["uptake"]
    assert list(findings(result)) == ["ended-early"] and "12 of 27 trials of new" in findings(result)["ended-early"]
    mixed = register(["old", "new"], {"should": [LOADS], "work": [check("port")]}, 3)
    (cost,) = (each for each in analyse(mixed, passes, loads_only_in_new).secondary if each.metric == "cost_usd")
    assert (cost.estimate, cost.blocks) == (pytest.approx(1), 3)
    amended = analyse(trigger_set(["old", "new"], 3, metric="cost_usd"), passes, loads_only_in_new)
    assert "amended to rest on cost_usd" in findings(amended)["ended-early"]


def test_at_the_last_look_the_only_check_helps_only_if_the_verdict_is_better():
    def passes(arm, task, repeat, name):
        return repeat % 2 == 0 or (arm == "with" and repeat > 168)

    for stopping, verdict, reading in (("fixed", "better", "helps"), ("sequential", "inconclusive", "unclear")):
        result = analyse(register(TWO, {"task": [check("port")]}, 214, stopping=stopping, margin=0.01), passes)
        assert (result.comparisons[0].verdict, result.checks[0].reading) == (verdict, reading)
