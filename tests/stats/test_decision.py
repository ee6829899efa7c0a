import pytest

from fairtrial.stats.decision import MetricGoal, evaluate_looks, plan_looks

SCORE, COST = MetricGoal(False, False, 0.1), MetricGoal(True, True, 0.1)
LOOKS = plan_looks(30, 0.05, sequential=True)
PASS, FAIL, MIXED = [1.0] * 30, [0.0] * 30, [0.0, 1.0] * 15
DEAR, CHEAP = [2.0, 2.5] * 15, [1.0, 1.25] * 15


def run(goals, pairs, *, tasks=4, futility=False, ready=30):
    def data(size):
        return [[(a[:size], b[:size])] * tasks for a, b in pairs] if size <= ready else None

    return evaluate_looks(goals, LOOKS, data, "within", 0, futility)


def test_a_clear_difference_stops_at_once():
    [step] = run([SCORE], [(FAIL, PASS)])
    assert (step.verdict, step.final, step.futile, step.look) == ("better", True, False, LOOKS[0])
    # The look's own alpha, not the experiment's: (12 − 1 − 3.481·√2) / 13.
    assert step.contrasts[0].interval[0] == pytest.approx(0.4675, abs=1e-4)


def test_a_look_waits_for_its_data():
    assert [(step.look.size, step.final) for step in run([SCORE], [(MIXED, MIXED)], ready=8)] == [
        (3, False),
        (6, False),
    ]
    assert run([SCORE], [(FAIL, PASS)], ready=2) == []


def test_the_last_look_is_final_without_being_futile():
    steps = run([SCORE], [(MIXED, MIXED)])
    assert [step.final for step in steps] == [False] * 9 + [True]
    assert (steps[-1].verdict, steps[-1].futile) == ("inconclusive", False)


def test_a_saving_waits_until_its_guard_is_held():
    assert len(run([COST], [(DEAR, CHEAP)])) == 1
    steps = run([COST, SCORE], [(DEAR, CHEAP), (PASS, PASS)])
    assert (steps[0].verdict, steps[0].guards) == ("inconclusive", ("undecided",))
    assert (steps[-1].verdict, steps[-1].guards, steps[-1].look.size) == ("better", ("held",), 15)


@pytest.mark.parametrize(
    ("goals", "pairs", "verdict", "guards"),
    [
        ([COST, SCORE], [(DEAR, CHEAP), (PASS, FAIL)], "worse", ("broken",)),
        ([SCORE, COST], [(FAIL, PASS), (CHEAP, DEAR)], "worse", ("broken",)),
        ([SCORE, COST], [(FAIL, PASS), (DEAR, CHEAP)], "better", ("held",)),
        ([COST, SCORE], [(CHEAP, DEAR), (MIXED, MIXED)], "worse", ("undecided",)),
        ([COST, SCORE, SCORE], [(DEAR, CHEAP), (PASS, FAIL), (MIXED, MIXED)], "worse", ("broken", "undecided")),
        ([COST, SCORE, SCORE], [(DEAR, CHEAP), (MIXED, MIXED), (PASS, PASS)], "inconclusive", ("undecided", "held")),
        # A sure loss that lies inside the margin is one that the guard allows.
        ([SCORE, MetricGoal(True, True, 2.0)], [(FAIL, PASS), (CHEAP, DEAR)], "better", ("held",)),
        # Costs that never vary have no interval.
        ([SCORE, COST], [(FAIL, PASS), (PASS, PASS)], "inconclusive", ("undecided",)),
    ],
)
def test_a_guard_can_hold_back_or_overturn_the_verdict(goals, pairs, verdict, guards):
    last = run(goals, pairs)[-1]
    assert (last.verdict, last.guards) == (verdict, guards)


@pytest.mark.parametrize(("goal", "values"), [(SCORE, MIXED), (MetricGoal(True, True, 0.01), DEAR)])
def test_futility_stops_a_hopeless_run_from_four_tenths_of_the_cap(goal, values):
    last = run([goal], [(values, values)], futility=True)[-1]
    assert (last.look.size, last.verdict, last.futile, last.final) == (12, "inconclusive", True, True)


def test_futility_spares_a_run_that_waits_only_for_a_guard():
    steps = run([MetricGoal(False, False, 0.3), SCORE], [(PASS, PASS), (MIXED, MIXED)], futility=True)
    assert len(steps) == len(LOOKS)
    assert not any(step.futile for step in steps)


def test_repeats_are_not_pooled_as_tasks():
    def general(tasks, repeats):
        strata = [([0.0] * repeats, [1.0] * repeats)] * tasks
        looks = plan_looks(tasks, 0.05, sequential=True)
        return evaluate_looks([SCORE], looks, lambda size: [strata[:size]], "across", 0, False)[-1]

    few = general(2, 100)
    assert (few.verdict, few.contrasts[0].interval, few.contrasts[0].p) == ("inconclusive", (-1, 1), 0.5)
    assert general(200, 1).verdict == "better"
