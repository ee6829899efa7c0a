"""A judge that is one arm's own model."""

import pytest

from fairtrial.planning.command import make_plan
from support.lab import findings
from support.model_server import ModelServer, Say
from support.scripted_judge import answer, judged

CODE = "judge-is-a-contestant"


def contest(lab, big, small, judge, base_url="http://model.invalid/v1"):
    judged(lab, {"big": {"prompt_suffix": "Be brief."}, "small": {"model": small}})
    defaults = {"agent": "chat", "model": big, "base_url": base_url}
    return lab.change(defaults=defaults, judge={"command": None, "model": judge, "repeats": 1}, design={"repeats": 1})


@pytest.mark.parametrize(
    ("big", "small", "judge", "expected"),
    [
        ("big-model", "small-model", None, True),
        ("claude-opus-4-1", "claude-haiku-4-5", "anthropic/claude-haiku-4.5-20251001", True),
        ("sonnet", "haiku", "claude-sonnet-4-6", True),
        ("gpt-5", "gpt-5-mini", "gpt-5-nano", False),
        ("big-model", "big-model", None, False),
    ],
)
def test_the_plan_warns_only_if_the_judge_could_favour_one_arm(lab, big, small, judge, expected):
    plan = make_plan(contest(lab, big, small, judge).root, None, None, None)
    assert (CODE in [finding.code for finding in plan.findings]) == expected


def test_the_warning_is_on_the_result_once(lab):
    def script(seen):
        prompt = seen.body["messages"][-1]["content"]
        return Say(answer(prompt) if "quality" in prompt else "Done.")

    with ModelServer(script) as server:
        result = contest(lab, "big-model", "small-model", None, f"{server.url}/v1").run()
    assert "The judge, big-model, also does work in big" in findings(result)[CODE]
    assert [finding["code"] for finding in result["findings"]].count(CODE) == 1
