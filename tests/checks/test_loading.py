"""How checks are read from TOML, and which are refused or left out of the scores before anything is spent."""

import json

import pytest

from fairtrial.checks.calibration import refuse_endless_patterns
from fairtrial.config.load import load_experiment
from fairtrial.config.validation import design_warnings
from fairtrial.core.errors import BadInput
from fairtrial.trees.blobs import BlobStore
from support.checks import checked_task

SKILL = "---\nname: ferry\ndescription: For ferries.\n---\nBe brief.\n"
AGENT = {"agent": "claude-code"}


def load(lab):
    return load_experiment(lab.root, lab.record, BlobStore(lab.root.parent / "blobs"))


def layers(lab):
    return {check.name: check.layers for check in load(lab).tasks[0].checks}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"expect": False}, "checks.bad does not say what to check"),
        ({"changed": []}, "checks.bad does not say what to check"),
        ({"reply": "a", "added": "b"}, "checks.bad has reply and added"),
        ({"reply": "(a"}, "checks.bad.reply is not a regular expression: missing )"),
        ({"reply": "/timeout/i"}, "checks.bad.reply is written as in JavaScript"),
        ({"commit": "[[:digit:]]"}, "checks.bad.commit is not a regular expression"),
        ({"added": "\bany\b"}, "checks.bad.added: in double quotes"),
        ({"reply": "a", "files": "*.ts"}, "checks.bad.files says where"),
        ({"changed": "a\\"}, "checks.bad.changed is not a glob"),
        ({"reply": "a", "layer": "seconds"}, "checks.bad.layer has the name of a built-in"),
        ({"replies": "a"}, "unknown key 'checks.bad.replies'. Did you mean 'reply'?"),
        ({"judge": "It is kind."}, "checks.bad.judge needs a judge"),
        ({"skill": "fery"}, "checks.bad.skill names the skill 'fery', which no arm has. Did you mean 'ferry'?"),
        ({"tool": "mcp__db__query"}, "checks.bad.tool names a tool of an MCP server that no arm has"),
    ],
)
def test_a_bad_check_is_refused_by_its_file_and_key(lab, keys, said):
    checked_task(lab, {"bad": keys}).write({"ferry/SKILL.md": SKILL})
    lab.experiment({"without": AGENT, "with": AGENT | {"skills": "ferry"}})
    with pytest.raises(BadInput) as error:
        load(lab)
    assert said in str(error.value) and str(error.value).startswith("tasks/first/task.toml")


def test_a_bad_shared_check_is_blamed_on_the_experiments_file(lab):
    checked_task(lab, {}).experiment(task_defaults={"checks": {"bad": {"reply": "*"}}})
    with pytest.raises(BadInput, match=r"^experiment.toml: task_defaults.checks.bad.reply is not"):
        load(lab)


@pytest.mark.parametrize("arm", ["true", {"agent": "chat", "model": "m", "base_url": "http://localhost:1"}])
@pytest.mark.parametrize("kind", ["ran", "tool", "skill"])
def test_a_check_on_tool_calls_is_refused_for_an_arm_that_shows_none(lab, kind, arm):
    checked_task(lab, {"habit": {kind: "pytest*"}}).experiment({"real": AGENT, "silent": arm})
    with pytest.raises(BadInput, match=f"checks.habit.{kind} is read from .* silent leaves none"):
        load(lab)


@pytest.mark.parametrize("pattern", [r"(a+)+$", r"^(\w+\s?)*$", r"(x+x+)+y", r"(\d*)*\."])
def test_a_pattern_that_backtracks_on_a_short_text_is_refused(lab, pattern, monkeypatch):
    monkeypatch.setattr("fairtrial.checks.evaluate._BASE_SECONDS", 0.2)
    checked_task(lab, {"slow": {"reply": pattern}}).experiment()
    with pytest.raises(BadInput, match=r"checks.slow.reply backtracks without end"):
        refuse_endless_patterns(load(lab).tasks[0])


def test_shared_checks_merge_with_a_tasks_own_by_name(lab):
    shared = {"a": {"reply": "x", "expect": False}, "b": {"reply": "y", "expect": False}, "c": {"reply": "z"}}
    checked_task(lab, {"a": {"added": "mine"}, "b": {"layer": "style"}, "d": {"changed": "*.md"}})
    lab.experiment(task_defaults={"checks": shared})
    assert {c.name: (c.kind, c.value, c.expect, c.layers) for c in load(lab).tasks[0].checks} == {
        "a": ("added", "mine", True, ("primary",)),
        "b": ("reply", "y", False, ("style",)),
        "c": ("reply", "z", True, ("primary",)),
        "d": ("changed", ("*.md",), True, ("primary",)),
    }


def test_beside_a_suite_checks_have_a_layer_of_their_own_unless_one_is_named(lab):
    checks = {"a": {"reply": "a"}, "no-b": {"reply": "b"}, "c": {"reply": "c", "layer": "primary"}}
    lab.quick_task(checks=checks, layers={"style": ["check::no-*"]}).experiment()
    assert layers(lab) == {"a": ("checks",), "no-b": ("style",), "c": ("primary",)}
    assert load(lab).tasks[0].suite.layers == {}


def test_a_check_that_some_arm_could_not_pass_is_in_no_score(lab):
    checks = {
        "loads": {"skill": "ferry"},
        "does-not-load": {"skill": "ferry", "expect": False},
        "shared": {"skill": "tidy"},
        "any-skill": {"tool": "Skill"},
        "queries": {"tool": "mcp__db__query"},
        "any-server": {"tool": "mcp__*"},
        "by-name": {"tool": "*db*"},
        "shell": {"tool": "Bash"},
    }
    checked_task(lab, checks, files={"repo/.claude/skills/tidy/SKILL.md": "Tidy."})
    lab.write({"ferry/SKILL.md": SKILL, "mcp.json": json.dumps({"mcpServers": {"db": {"command": "db"}}})})
    lab.experiment({"without": AGENT, "with": AGENT | {"skills": "ferry", "mcp": "mcp.json"}})
    assert [name for name, found in layers(lab).items() if not found] == ["loads", "queries", "any-server", "by-name"]
    lab.change(arms={"without": {"skills": "ferry", "remove": ["/.claude"]}})
    assert layers(lab)["loads"] == ("primary",) and layers(lab)["shared"] == ()


def test_a_judge_with_nothing_to_judge_is_refused(lab):
    lab.experiment(judge={"command": "judge"})
    with pytest.raises(BadInput, match=r"rubric.toml is missing"):
        load(lab)


@pytest.mark.parametrize(("agent", "is_warned"), [("codex", True), ("claude-code", False)])
def test_triggering_is_warned_of_where_the_model_sees_no_description(lab, agent, is_warned):
    checked_task(lab, {"loads": {"skill": "ferry"}}).write({"ferry/SKILL.md": SKILL})
    lab.experiment({"only": {"agent": agent, "skills": "ferry"}})
    assert ("unseen-descriptions" in {warning.code for warning in design_warnings(load(lab))}) == is_warned
