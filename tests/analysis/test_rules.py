"""A treatment's rules, its costs, and the readings of checks at the sizes that people can afford."""

import numpy as np
import pytest
from scipy import stats

from fairtrial.analysis.checks import summarise_checks
from fairtrial.analysis.treatment_costs import measure_cost_differences
from fairtrial.analysis.verdicts import compare_arms
from support.check_tables import fill
from support.rule_tables import ARMS, TASKS, analyse_rules, register_rules, rule_check

FILE = """# Rules

- Add a **test** for each
  change.
- Keep the [linter](https://example.com/lint) quiet.
- Do not update the changelog.
<!-- Keep the code formatted. -->

## Never

- Push to main

Before you finish, run:

```sh
make lint  # quick
make docs
make test
```
"""
TEST, LINT = "Add a test for each change.", "Keep the linter quiet."
BEHAVIOURS = {
    "told": lambda arm, repeat: arm == "with",
    "put-off": lambda arm, repeat: arm != "with",
    "always": lambda arm, repeat: True,
    "never": lambda arm, repeat: False,
    "sometimes": lambda arm, repeat: repeat % 2 == 0,
    "mostly": lambda arm, repeat: arm == "with" or repeat > 1,
}


def behave(arm, task, repeat, name):
    return BEHAVIOURS[name](arm, repeat)


def analyse(folder, checks, passes=behave, metrics=lambda *_: {}, files=None, **keys):
    files = files or {"with": {"AGENTS.md": FILE}}
    return analyse_rules(folder, register_rules(checks, **keys), files, passes, metrics)


@pytest.mark.parametrize(
    ("rule", "is_in_file"),
    [
        (TEST, True),
        (LINT, True),
        ("Add a test for each cha…", True),
        ("Never: Push to main", True),
        ("Never … Push to main", True),
        ("Before you finish, run: `make lint`, `make test`", True),
        ("Before you finish, run: `make lint`, `make types`", False),
        ("Update the changelog.", False),
        ("Keep the code formatted.", False),
        ("Keep the project's linter passing.", False),
        ("Add a tes", False),
        ("...", False),
    ],
)
def test_only_the_treatments_own_words_are_its_rules(tmp_path, rule, is_in_file):
    result = analyse(tmp_path, [rule_check("told", rule), rule_check("always")], repeats=2)
    assert [each.rule for each in result.treatments[0].rules] == [rule] * is_in_file
    assert [each.name for each in result.checks] == ["told", "always"]


@pytest.mark.parametrize(
    ("names", "reading", "advice"),
    [
        (["told"], "helps", "Keep it."),
        (["put-off"], "hurts", "take it out"),
        (["always"], "followed-anyway", "may be cut, though that was not tested"),
        (["never"], "ignored", "enforce it with a hook"),
        (["sometimes"], "unclear", "more trials"),
        (["told", "always"], "helps", "Keep it."),
        (["told", "never"], "helps", "Keep it. Reword the part behind never"),
        (["told", "put-off"], "unclear", "disagree"),
        (["always", "never"], "unclear", "disagree"),
        (["always", "sometimes"], "unclear", "more trials"),
    ],
)
def test_a_rule_is_read_from_all_of_its_checks(tmp_path, names, reading, advice):
    (rule,) = analyse(tmp_path, [rule_check(name, TEST) for name in names]).treatments[0].rules
    assert (rule.checks, rule.reading) == (tuple(names), reading) and advice in rule.advice


def test_no_cut_is_offered_where_the_control_is_behind_or_was_told_the_rule_too(tmp_path):
    checks = [rule_check("mostly", TEST), rule_check("always", LINT), rule_check("never"), rule_check("sometimes")]
    files = {"without": {"AGENTS.md": LINT}, "with": {"AGENTS.md": FILE, "CLAUDE.md": FILE, "setup.py": "x"}}
    (treatment,) = analyse(tmp_path, checks, files=files).treatments
    behind, shared = treatment.rules
    assert (behind.reading, behind.in_control, shared.reading, shared.in_control) == (
        *("followed-anyway", False),
        *("followed-anyway", True),
    )
    assert "Do not cut it" in behind.advice and "cannot say whether it is needed" in shared.advice
    assert (treatment.files, treatment.control_files) == ({"AGENTS.md": len(FILE)}, {"AGENTS.md": len(LINT)})


@pytest.mark.parametrize(
    ("tasks", "repeats", "are_read"), [(6, 2, True), (3, 2, True), (2, 2, False), (2, 3, True), (1, 5, False)]
)
def test_a_check_that_few_tasks_have_is_read_on_those_alone(tmp_path, tasks, repeats, are_read):
    own = [rule_check("always", kind="ran"), rule_check("never", kind="ran")]
    checks = {task: [rule_check("sometimes"), *own * (number < tasks)] for number, task in enumerate(TASKS)}
    _, always, never = analyse(tmp_path, checks, repeats=repeats).checks
    assert (always.passed, never.control_passed) == ((tasks * repeats,) * 2, (0, tasks * repeats))
    assert [always.reading, never.reading] == (["followed-anyway", "ignored"] if are_read else ["unclear"] * 2)


def test_a_run_that_stops_early_says_how_to_settle_its_unclear_rules(tmp_path):
    checks = {task: [rule_check("told", TEST), *[rule_check("never", LINT)] * (task == "task0")] for task in TASKS}
    result = analyse(tmp_path, checks, metrics=lambda *_: {"primary": 1}, repeats=10, stopping="sequential")
    (treatment,), rounds = result.treatments, result.comparisons[0].looks[-1].size
    assert [rule.reading for rule in treatment.rules] == ["helps", "unclear"]
    (step,) = treatment.next_steps
    assert f"after {12 * rounds} of 120 trials" in step and "at least 11 trials" in step and '"fixed"' in step


def test_one_repeat_of_each_task_needs_more_tasks(tmp_path):
    (treatment,) = analyse(tmp_path, [rule_check("always", TEST)], repeats=1, scope="similar-tasks").treatments
    assert treatment.rules[0].reading == "unclear" and "at least 11 tasks" in treatment.next_steps[0]


def test_a_missing_trial_leaves_counts_and_no_advice_or_cost(tmp_path):
    def passes(arm, task, repeat, name):
        return None if (arm, task, repeat) == ("with", "task3", 2) else arm == "with"

    result = analyse(tmp_path, [rule_check("told", TEST)], passes, lambda *_: {"seconds": 3.0})
    (treatment,) = result.treatments
    assert (result.checks[0].control_passed, result.checks[0].passed) == ((0, 29), (29, 29))
    assert [(rule.reading, rule.advice) for rule in treatment.rules] == [("unclear", "")]
    assert (treatment.next_steps, {cost.difference for cost in treatment.costs}) == ((), {None})


def test_costs_are_differences_of_means_and_one_unknown_trial_makes_a_cost_unknown(tmp_path):
    seconds = {"without": [10, 12, 17, 11, 15], "with": [20, 22, 27, 21, 25]}

    def metrics(arm, task, repeat):
        tokens = {"input_tokens": 100, "cache_read_tokens": 700 * (arm == "with"), "cache_write_tokens": 50}
        cost = None if (arm, repeat) == ("with", 3) else 0.5
        return tokens | {"output_tokens": 9 * repeat, "cost_usd": cost, "seconds": seconds[arm][repeat - 1]}

    tokens, dollars, time = analyse(tmp_path, {"only": [rule_check("told", TEST)]}, behave, metrics).treatments[0].costs
    assert (tokens.control_mean, tokens.mean, tokens.difference, tokens.interval) == (150, 850, 700, None)
    assert (dollars.control_mean, dollars.mean, dollars.difference, dollars.interval) == (None,) * 4
    expected = stats.ttest_ind(seconds["with"], seconds["without"]).confidence_interval()
    assert (time.difference, time.interval) == (10, pytest.approx(tuple(expected)))


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [2, 5])
def test_a_costs_interval_holds_the_true_difference_of_skewed_costs(repeats):
    rng, registration, held = np.random.default_rng(0), register_rules([rule_check("a")], repeats), 0
    sizes = dict(zip(TASKS, [1, 1, 2, 3, 5, 12], strict=True))

    def extras(arm, task, repeat):
        mean = sizes[task] * (1.3 if arm == "with" else 1)
        return {"metrics": {"primary": 1, "seconds": mean * rng.lognormal(-0.18, 0.6)}}

    comparison = compare_arms(fill(registration, lambda *_: True, extras))[0]
    for _ in range(1000):
        low, high = list(measure_cost_differences(fill(registration, lambda *_: True, extras), comparison))[2].interval
        held += low <= 0.3 * 4 <= high
    print(f"\n{repeats} repeats: held in {held} of 1000")
    assert held >= 930


@pytest.mark.slow
@pytest.mark.parametrize("checks", [1, 5])
def test_equal_arms_rarely_have_a_rule_that_helps_or_hurts_under_a_question_of_gain(checks):
    rng, wrong = np.random.default_rng(0), 0
    registration = register_rules([rule_check(str(number)) for number in range(checks)], stopping="sequential")
    for _ in range(500):
        table = fill(registration, lambda *_: rng.random() < 0.5, lambda *_: {"metrics": {"primary": 1}})
        wrong += any(each.reading in ("helps", "hurts") for each in summarise_checks(table, compare_arms(table)))
    print(f"\n{checks} checks, arms {ARMS}: wrong in {wrong} of 500")
    assert wrong <= 25
