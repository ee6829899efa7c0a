"""`fairtrial plan` for checks, trigger sets and a single arm."""

import json

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.planning.command import make_plan
from fairtrial.planning.document import build_plan_document
from fairtrial.report.document import render_text
from support.checks import checked_task, with_judge
from support.model_server import ModelServer, Say

PORT = {"port": {"reply": "8443"}}
SKILL = {"ferry/SKILL.md": "---\nname: ferry\ndescription: Use for ferries.\n---\nBe brief.\n"}
AGENT = {"agent": "claude-code", "model": "sonnet"}


def plan(lab, trials=None):
    found = make_plan(lab.root, None, None, trials)
    return found.to_dict(), render_text(build_plan_document(found))


def test_the_judges_requests_and_their_cost_are_those_that_a_run_makes(lab):
    verdict = {"reason": "No.", "citations": [], "verdict": "fail"}
    answer = json.dumps({"dimensions": {}, "requirements": {"a": verdict, "b": verdict}})
    checked_task(
        lab, {"a": {"judge": "It is kind."}, "b": {"judge": "It is short."}}, files={"references/naive.reply.md": "x"}
    )
    checked_task(lab, PORT, "second").experiment({"one": "echo 1", "two": "echo 2"}, limits={"rehearsal": True})
    with ModelServer(lambda seen: Say(answer)) as server:
        judge = {"agent": "chat", "model": "m", "base_url": server.url, "api_key_env": "LAB_KEY", "repeats": 2}
        lab.change(judge=judge, prices={"m": {"input": 1000, "output": 1000}}, design={"repeats": 1})
        before, text = plan(lab)
        spend = lab.run(env={"LAB_KEY": "made-up-key-for-a-test"})["spend"]
    asked = [seen for seen in server.requests if "It is kind." in seen.text]
    assert before["judge"] == {"requests": len(asked), "before_trials": 8, "usd": None}
    assert "The judge adds up to 12 requests" in text
    learnt = make_plan(lab.root, None, lab.root, None).judge
    assert learnt.usd == pytest.approx(spend["usd"] * len(asked) / spend["requests"])


def test_one_arm_gets_the_precision_of_its_rates_and_no_chances(lab):
    for number in range(10):
        checked_task(lab, {"loads": {"skill": "ferry"}}, f"should{number}")
    found, text = plan(lab.write(SKILL).experiment({"only": AGENT | {"skills": "ferry"}}, design={"repeats": 3}), 50)
    assert (found["power"], found["reachable"], found["findings"], found["budget"], found["judge"]) == ([],) * 4 + (
        None,
    )
    assert [(rate["rate"], rate["observations"], rate["if_none"][1]) for rate in found["rates"]] == [
        ("miss rate of ferry", 10, pytest.approx(1 - 0.025 ** (1 / 10))),
        ("mean primary", 30, pytest.approx(1 - 0.025 ** (1 / 30))),
    ]
    assert "design.repeats = 5" in text and "should not load ferry" in text
    assert [word for word in ("control", "Margin", "gain", "differs") if word in text] == []


def test_it_says_how_many_repeats_a_reading_needs(lab):
    checks = {f"check{number}": {"reply": "8443"} for number in range(25)}
    checked_task(lab, checks).experiment(design={"repeats": 6})
    assert "design.repeats = 7. The verdict pools" in plan(lab)[1]  # 25 × 2/924 is just over .05
    assert "reading" not in plan(lab.change(design={"repeats": 7}))[1]


def test_a_task_that_could_get_no_score_is_refused_by_the_plan(lab):
    checked_task(lab, {"loads": {"skill": "ferry"}}).write(SKILL)
    lab.experiment({"without": {}, "with": {"skills": "ferry"}}, defaults=AGENT)
    with pytest.raises(BadInput, match="One arm is enough"):
        plan(lab)


def test_a_command_judge_has_requests_and_no_known_cost(lab):
    with_judge(checked_task(lab, {"a": {"judge": "It says 'a'."}}).experiment())
    assert plan(lab)[0]["judge"] == {"requests": 5, "before_trials": 1, "usd": None}


@pytest.mark.parametrize(("is_mined", "guess"), [(True, "has 25% of the variance"), (False, "passes or fails")])
def test_a_mined_tasks_checks_are_guessed_to_vary_less_than_a_pass_or_a_fail(lab, is_mined, guess):
    origin = {"origin": {"order": "newest", "rank": 1, "candidates": 1}} if is_mined else {}
    lab.quick_task(checks={name: {"changed": name} for name in "abcd"}, **origin)
    assert f"On checks a trial {guess}" in plan(lab.experiment(decision={"metric": "checks"}))[1]
