"""The short form of each kind of result: what it says, and that it fits one screen."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.phrases import format_ratio_with_interval
from fairtrial.analysis.result import Finding, Scale, Spend
from fairtrial.report.answer import caveats
from fairtrial.report.answer.location import Location
from fairtrial.report.forms import Presentation
from fairtrial.stats.decision import plan_looks, share_alpha
from fairtrial.workflows.project import ExperimentPaths
from fairtrial.workflows.report import open_record, render_result, result_from_record
from support.check_tables import check, fill, register
from support.rule_tables import analyse_rules, register_rules, rule_check
from support.tables import table

ROOT = Path(__file__).parents[2]
COST = Scale(better="lower", range=None, floor=1e-6)
QUESTION = "Does asking the agent to think about failure first make its work hold up better than it does now?"


@pytest.fixture(autouse=True)
def beside_an_experiment(tmp_path, monkeypatch):
    (tmp_path / "mine/record").mkdir(parents=True)
    (tmp_path / "mine/experiment.toml").touch()
    (tmp_path / "mine/record/report.html").touch()
    monkeypatch.chdir(tmp_path)


def short(result, lines=24, **how):
    """The short form as one line, once it is seen to fit a screen and to have its four parts in order."""
    location = Location(Path.cwd() / "mine", Path.cwd() / "mine/record") if result.registered else None
    text = render_result(result, "text", how=Presentation(location=location, **how))
    assert len(text.splitlines()) <= lines and max(map(len, text.splitlines())) <= 80
    assert re.findall(r"^(Verdict|Cost|Caveats|Next):", text, re.MULTILINE) == ["Verdict", "Cost", "Caveats", "Next"]
    return " ".join(text.split())


def passing(passes, trials=20):
    return [[1] * passes + [0] * (trials - passes)]


def compare(scores, *, asks="difference", costs=None, sequential=False, **rule):
    """A result that passes for a registered one. `costs` is each arm's dollars a trial, which vary a little."""
    alpha = share_alpha(0.05, (len(scores) - 1) * (1 + len(rule.get("guards", ()))), asks)
    looks = plan_looks(len(next(iter(scores.values()))[0]), alpha, sequential=sequential)
    start = table(scores, question=QUESTION, asks=asks, looks=looks, **rule)
    if costs:
        trials = []
        for trial in start.trials:
            usd = costs[trial.arm] * (1.1 if trial.repeat % 2 else 0.9)
            trials.append(replace(trial, metrics=trial.metrics | {"cost_usd": usd, "seconds": 600 * usd}))
        scales = start.rule.scales | {"cost_usd": COST, "seconds": COST}
        start = replace(start, trials=tuple(trials), rule=replace(start.rule, scales=scales))
    result = compute_result(replace(start, waits_for_trials=True))
    return replace(result, registered=True, publishable=True, unpublishable_because=())


def sample(name):
    with open_record(ExperimentPaths.from_folder(ROOT / name)) as record:
        return result_from_record(record)


def test_two_arms_have_levels_an_interval_costs_and_a_step():
    result = compare({"old": passing(5), "new": passing(18)}, costs={"old": 0.2, "new": 0.17})
    said = short(replace(result, spend=Spend(usd=7.4, known_usd=7.4, requests=9)))
    assert "Verdict: better. new beats old, on this task. Mean primary: new 90.0%, old 25.0%." in said
    assert re.search(r"Difference: \+65.0 points \(95% interval \+\d+\.\d to \+\d+\.\d\)\.", said)
    assert re.search(r"Dollars: 15% less \(\d+% less to \d+% less\); mean \$0.17 against \$0.20\.", said)
    assert "mean 1m42s against 2m." in said and "Spent $7.40 in all, for 40 trials." in said
    assert "Next: Use new" in said and "fairtrial export mine --out record.zip" in said
    assert "mine/record/report.html" in said and "SIMULATED" not in said and "noise-floor" not in said


def test_an_unknown_cost_is_never_zero():
    result = compare({"old": passing(5), "new": passing(18)})
    assert "$" not in short(result) and "The spend on 40 trials is unknown" in short(result)
    assert "Spent at least $2.00" in short(replace(result, spend=Spend(known_usd=2, unpriced_requests=1)))


@pytest.mark.parametrize(
    ("asks", "old", "new", "verdict", "step"),
    [
        ("difference", 18, 5, "worse", r"Keep old.* fairtrial show 0\.6\.new mine"),
        ("difference", 10, 11, "inconclusive", r"would probably settle it.* fairtrial init follow-up --from mine "),
        ("difference", 20, 20, "equivalent|inconclusive", "Make the tasks or the checks harder"),
        ("difference", 0, 0, "equivalent|inconclusive", "why almost every trial failed.* fairtrial show"),
        ("gain", 5, 18, "better", "Use new"),
        ("gain", 12, 8, "no-gain", "Keep old, since nothing gains"),
        ("gain", 18, 5, "no-gain, and the interval shows harm", "see where new lost"),
        ("no-loss", 20, 20, "no-loss", "Use new, if what it saves"),
        ("no-loss", 0, 0, "no-loss", "why almost every trial failed"),
    ],
)
def test_the_step_follows_from_the_verdict(asks, old, new, verdict, step):
    scores, costs = {"old": passing(old), "new": passing(new)}, {"old": 0.3, "new": 0.1}
    said = short(compare(scores, asks=asks, margin=0.2, costs=costs))
    assert re.search(rf"Verdict: ({verdict})\.", said) and re.search(step, said.partition("Next:")[2])
    assert ("90% interval" in said and "set for a one-sided question" in said) == (asks != "difference")


def test_the_levels_are_those_of_the_look_that_decided():
    result = compare({"old": [[0] * 12 + [1] * 8], "new": passing(20)}, sequential=True)
    assert result.arms[0].means["primary"] == 0.4
    said = short(result)
    assert "new 100.0%, old 0.0%. Difference: +100.0 points" in said and "early stop runs high" in said


def test_a_broken_guard_is_given_with_its_figures():
    scores, costs = {"old": passing(5), "new": passing(18)}, {"old": 0.1, "new": 0.3}
    said = short(compare(scores, costs=costs, guards={"cost_usd": 0.2}))
    assert "Verdict: worse" in said and "Guard on cost_usd: broken, at ×3 (97.5% interval" in said
    assert "Dollars: 3 times as much" in said


def test_a_decision_on_cost_alone_says_that_the_work_may_be_worse():
    result = compare({"old": passing(10), "new": passing(10)}, costs={"old": 0.3, "new": 0.1}, metric="cost_usd")
    assert "Ratio of typical trials: ×0.333" in short(result) and "may be worse on primary" in short(result)


def test_a_caveat_explains_an_interval_that_is_not_at_the_overall_confidence():
    scores, costs = {"old": passing(5), "new": passing(18)}, {"old": 0.1, "new": 0.1}
    guarded, plain = compare(scores, asks="gain", costs=costs, guards={"cost_usd": 0.2}), compare(scores, asks="gain")
    assert "beside the verdict is a 95% one" in " ".join(guarded.does_not_show)
    assert "beside the verdict" not in " ".join(plain.does_not_show)


def test_serious_findings_come_first_and_the_rest_are_counted():
    codes = ["outlier", *(f"mine-{number}" for number in range(9)), "low-uptake", "post-hoc", "post-hoc"]
    findings = tuple(Finding(code=code, message="It went wrong in this way. " * 8) for code in codes)
    result = replace(compare({"old": passing(5), "new": passing(18)}, costs={"old": 1, "new": 1}), findings=findings)
    said = short(replace(result, simulated=True, publishable=False, unpublishable_because=("post-hoc",)))
    shown, left = re.findall(r"- ([\w-]+)", said), int(re.search(r"And (\d+) more in --full", said)[1])
    assert shown[:2] == ["post-hoc", "low-uptake"] and len(shown) + left == 12 and "(first of 2)" in said
    assert "Not publishable: it is post-hoc" in said and "Do not act on this result until post-hoc" in said
    assert said.index("SIMULATED") < said.index("Verdict")


def test_no_finding_that_invalidates_is_dropped_for_room():
    findings = tuple(Finding(code=code, message="It went wrong. " * 9) for code in reversed(caveats.INVALIDATING))
    said = short(replace(compare({"old": passing(5), "new": passing(18)}), findings=findings), lines=30)
    assert tuple(re.findall(r"- ([\w-]+):", said)) == caveats.INVALIDATING


def test_every_finding_that_is_ranked_exists():
    promised = set((ROOT / "tests/surface/promised.txt").read_text().split())
    assert {*caveats._ALWAYS_SHOWN, *caveats._MINOR, *caveats._ABOUT_SCORES} - promised == set()


def test_many_arms_are_a_table_with_the_best_first():
    scores = {"old": passing(10), "bad": passing(0), "same": passing(10), "good": passing(20)}
    said = short(compare(scores, costs={"old": 0.2, "bad": 0.1, "same": 0.2, "good": 0.5}))
    assert re.search(r"old 50.0% control good 100.0% \+50.0 points .* better same .* bad 0.0% .* worse", said)
    assert "Dollars: bad 50% less, same about as much, good 2.5 times as much." in said and "Use good" in said


def test_very_many_arms_with_long_names_stay_within_the_width():
    scores = {f"{'a-long-name-' * 5}{number}": passing(number % 5, 4) for number in range(23)}
    said = short(compare(scores, costs=dict.fromkeys(scores, 1)), lines=50)
    assert "The 2 arms with the lowest estimates are left to --full" in said and re.search(
        r"a-long-\S+…\S+-name-19 100.0%", said
    )


def test_checks_are_a_table_with_the_notable_ones_first():
    checks = [*(check(f"usual-{number}") for number in range(30)), check("warns", "judge"), check("brief")]
    outcomes = {"warns": "with", "brief": "without"}
    registration = register(("without", "with"), {"one": checks}, 20)
    said = short(compute_result(fill(registration, lambda arm, task, repeat, name: outcomes.get(name, arm) == arm)))
    assert re.search(r"check without with reading brief 20/20 0/20 hurts warns\* 0/20 20/20 helps usual", said)
    assert said.count("usual-") + int(re.search(r"And (\d+) more in --full: \d+ followed-anyway", said)[1]) == 30
    assert "* is model-judged" in said


def test_checks_that_are_all_unclear_make_room_for_a_caveat():
    checks = [check(f"detail-{number}") for number in range(12)]
    registration = register(("without", "with"), {"one": checks}, 4)
    result = compute_result(fill(registration, lambda arm, task, repeat, name: repeat % 2 == 0))
    findings = tuple(Finding(code=f"mine-{n}", message="It went wrong in this way, " * 7) for n in range(2))
    said = short(replace(result, findings=findings))
    assert "Checks: All 12 are unclear" in said and "- mine-0: It went wrong" in said


def test_rules_are_quoted_beside_the_hidden_tests(tmp_path):
    rules = {"told": "Write notes in NOTES, " + "and be thorough " * 6 + "too.", "kept": "Be kind.", "lost": "Sign."}
    registration = register_rules([rule_check(name, text) for name, text in rules.items()], repeats=10)
    files = {"with": {"AGENTS.md": "".join(f"- {text}\n" for text in rules.values())}}

    def passes(arm, task, repeat, name):
        return name == "kept" or (name == "told" and arm == "with")

    said = short(analyse_rules(tmp_path, registration, files, passes, lambda *_: {"cost_usd": 0.1, "seconds": 30}))
    assert re.search(r"“Write notes in .*… 0/60 60/60 helps “Sign.” 0/60 0/60 ignored “Be kind.” 60/60", said)
    assert "better on the checks" in said and "On the hidden tests (primary), “with” scored 50%" in said


def test_one_arm_has_rates_and_no_verdict():
    registration = register(("only",), {"one": [check("a"), check("b")]}, 10)
    said = short(compute_result(fill(registration, lambda arm, task, repeat, name: name == "a" or repeat != 4)))
    assert "Verdict: none." in said and re.search(r"Mean primary: 95% \(95% interval", said)
    assert re.search(r"b 9/10 \d+% to \d+%", said) and "fairtrial show one.4.only mine" in said


def test_an_ablation_answers_with_its_sections():
    said = short(sample("tests/record/samples/ablation.tar.gz"))
    assert "Of 2 sections, 1 helps" in said and "Answers helps +100.0 points +50.6 to +100.0 Style not found" in said


def test_a_selection_says_that_the_verdict_is_on_fresh_trials():
    said = short(sample("tests/record/samples/selection.tar.gz"))
    assert "good was chosen from 3 variants" in said and "does not show that it is the best" in said


def test_an_unfinished_result_has_scores_only_if_they_are_asked_for():
    result = compare({"old": [[0, 0, 0, None]], "new": [[1, 1, 1, None]]}, flags=("no-change", "timeout"))
    assert "new 100.0%, old 0.0%, so far" in short(result) and "no-change" in short(result)
    for how in ({}, {"full": True, "study_rules": True}):
        said = short(result, interim_scores=False, **how)
        assert "6 of 8 trials graded" in said and "timeout" in said and "fairtrial run mine" in said
        assert "%" not in said and "no-change" not in said and "held back: 1" in said
    assert "%" not in render_result(result, "md", how=Presentation(interim_scores=False))


def test_markdown_folds_the_full_form_under_the_short_one_and_names_no_path():
    result = compare({"old": passing(10), "new": passing(11)})
    how = Presentation(location=Location(Path.cwd() / "mine", Path.cwd() / "mine/record"))
    top, _, folded = render_result(result, "md", how=how).partition("<details><summary>The full result</summary>")
    assert re.findall(r"^\*\*(\w+):\*\*", top, re.MULTILINE) == ["Verdict", "Cost", "Caveats", "Next"]
    assert render_result(result, "md") in folded and "mine" not in top + folded


def test_the_studies_rules_need_their_flag_and_are_closed_on_the_page():
    result = compare({"old": passing(10), "new": passing(11)})
    for form in ("text", "md"):
        assert "noise-floor" not in render_result(result, form, how=Presentation(full=True))
        assert "noise-floor" in render_result(result, form, how=Presentation(study_rules=True))
    before, _, rest = render_result(result, "html").partition('<details class="fold" id="study-rules">')
    inside, _, after = rest.partition("</details>")
    assert "noise-floor" in inside and "noise-floor" not in before + after


def test_the_full_form_fits_a_terminals_width():
    arms = ("the-old-set-up", "a-new-set-up-with-a-plan", "another-with-a-review")
    result = compare(dict.fromkeys(arms, passing(9)), costs=dict.fromkeys(arms, 1), guards={"cost_usd": 0.2})
    text = render_result(result, "text", how=Presentation(full=True, study_rules=True, terminal_width=80))
    assert "Other metrics" in text and max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("ratio", "interval", "words"),
    [
        (0.852, (0.63, 1.15), "15% less (37% less to 15% more)"),
        (1.001, None, "about as much"),
        (1.997, (1.49, 1234), "2 times as much (1.5 to 1,200)"),
        (0.001, (0.0001, 3), "over 99% less (over 99% less to 3 times as much)"),
    ],
)
def test_a_ratio_reads_as_a_change(ratio, interval, words):
    assert format_ratio_with_interval(ratio, interval) == words
