"""evals.json and trigger sets, as tasks."""

import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairtrial.config.schema import TaskFile
from fairtrial.core.errors import BadInput
from fairtrial.scaffold.evals import EvalContext, find_eval_paths, read_evals
from support.evals import Converted, read_checks, write_skill

PORT = "The reply names the port"


def convert(tmp_path, files=None, **case):
    evals = {"skill_name": "ferry", "evals": [{"id": 1, "prompt": "Which port?", **case}]}
    return Converted(tmp_path, {"evals/evals.json": evals, **(files or {})})


@pytest.mark.parametrize(
    "document",
    [
        {"evals": [{"id": 1, "prompt": "Which port?", "expected_output": "48213", "expectations": [PORT]}]},
        {"cases": [{"id": "a", "prompt": "Which port?", "assertions": [{"text": PORT}]}]},
        {"test_cases": [{"prompt": "Which port?", "assertions": [{"id": "a1", "text": PORT}]}]},
        [{"prompt": "Which port?", "assertions": [{"name": "names_the_port", "description": PORT}]}],
        {"query": "Which port?", "expected_behavior": [PORT]},
        {"testCases": [{"Prompt": "Which port?", "expectations": PORT}]},
        b"\xef\xbb\xbf" + json.dumps([{"prompt": "Which port?", "assertions": [PORT]}], indent=1).encode(),
        json.dumps([{"prompt": "Which port?", "assertions": [PORT]}], indent=1).replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_each_common_form_gives_the_same_task(tmp_path, document):
    made = Converted(tmp_path, {"evals/evals.json": document})
    assert made.files["instruction.md"] == b"Which port?\n"
    assert made.checks == {"names-the-port": {"judge": PORT}}
    assert (made.notes, made.set.needs_judge, made.set.needs_transcript) == ("", True, False)


def test_expected_output_is_the_check_only_where_there_is_no_other(tmp_path):
    (check,) = convert(tmp_path, expected_output="Port 48213.").checks.values()
    assert check == {"judge": "The work matches this expected output: Port 48213."}


def test_the_same_statement_has_one_name_and_different_ones_never_share(tmp_path):
    start = "The reply explains in plain and simple words how a passenger can get from the station to"
    cases = [
        {"name": "north", "prompt": "A", "assertions": [PORT, f"{start} pier 1", {"name": "tone", "text": "Is kind"}]},
        {"name": "south", "prompt": "B", "assertions": [f"{start} pier 2", {"name": "tone", "text": "Is curt"}, PORT]},
        {"name": "east", "prompt": "C", "assertions": ["回复给出端口 port", "回复没有广告"]},
    ]
    checks = Converted(tmp_path, {"evals/evals.json": cases}).checks_by_task
    assert checks["north"].keys() & checks["south"].keys() == {"names-the-port"}
    assert checks["south"]["tone-in-south"] == {"judge": "Is curt"}
    assert list(checks["east"]) == ["east-check-1", "east-check-2"]


@pytest.mark.parametrize(
    ("statement", "is_kept"),
    [
        ("The transcript shows a search", False),
        ("Uses the WebSearch tool", False),
        ("Agent reads references/ports.md first", False),
        ("Runs `npm test` before it commits", False),
        ("The skill is triggered", False),
        ("Does not invoke the ferry skill", False),
        ("Triggers on casual phrasing", False),
        ("Runs a full audit of the timetable", True),
        ("Recommends running `npm test`", True),
        ("Uses the right tool for the job", True),
        ("Summarises the transcript of the call", True),
    ],
)
def test_a_statement_about_steps_is_not_given_to_the_judge(tmp_path, statement, is_kept):
    made = convert(tmp_path, assertions=[PORT, statement])
    assert ({"judge": statement} in made.checks.values()) == is_kept
    assert (f'"{statement}" in evals/evals.json (1)' in made.notes) != is_kept
    assert statement in made.files["task.toml"].decode().replace("\n#   ", " ")


@pytest.mark.parametrize(
    ("assertion", "check"),
    [
        ({"type": "contains", "value": "a.b (c)"}, {"reply": r"a\.b \(c\)"}),
        ({"type": "not_contains", "value": "x", "description": "No x"}, {"reply": "x", "expect": False}),
        ({"type": "contains_any", "values": ["x", "y"]}, {"reply": "x|y"}),
        ({"type": "regex", "pattern": r"/\d$/i"}, {"reply": r"(?i)[0-9]\Z"}),
        ({"type": "contains", "value": "x", "file": "a.txt", "text": "a.txt has x"}, {"judge": "a.txt has x"}),
        ({"type": "negative", "text": "Does not guess"}, {"judge": "Does not guess"}),
        ({"type": "negative", "text": "Guesses a port"}, None),
        ({"text": "Guesses a port", "expected": False}, None),
        ({"type": "not_contains", "text": "TODO"}, None),
        ({"type": "contains", "value": "x", "file": "a.txt"}, None),
        ({"type": "regex", "pattern": "("}, None),
        (7, None),
    ],
)
def test_a_typed_assertion_keeps_its_meaning_or_is_named(tmp_path, assertion, check):
    made = convert(tmp_path, assertions=[PORT, assertion])
    assert list(made.checks.values())[1:] == ([check] if check else [])
    assert ("A check is left out" in made.notes) == (check is None)


@pytest.mark.parametrize(("expected", "kind"), [("The port.", "reply"), ("Creates a .cfg file.", "added")])
def test_must_have_searches_where_the_work_is_and_says_so(tmp_path, expected, kind):
    made = convert(tmp_path, expected_output=expected, must_have=[r"port\s+48213"], must_not_have=[r"\b80\b"])
    assert made.checks == {"has-port-48213": {kind: r"port\s+48213"}, "lacks-80": {kind: r"\b80\b", "expect": False}}
    assert f"change `{kind}`" in made.notes
    assert not made.set.needs_judge


def test_every_key_that_is_not_understood_is_named(tmp_path):
    case = {"prompt": "A", "setup": "make", "assertions": [{"text": PORT, "weight": 3}], "forbidden": ["x"]}
    made = Converted(tmp_path, {"evals/evals.json": {"threshold": 0.9, "evals": [case]}, "evals/tides.json": {}})
    assert "have no effect: assertions.weight, forbidden, setup, threshold." in made.notes
    assert "`setup` is not carried over" in made.notes
    assert "See evals/tides.json" in made.notes


def test_inputs_are_copied_and_the_skills_own_files_are_not(tmp_path):
    files = {"evals/files/a.csv": "1", "tests/data/b.csv": "2", "references/ports.md": "48213", "evals/app/c.py": "3"}
    listed = ["SKILL.md", "../SKILL.md", "references", "evals\\files\\a.csv", "tests/data/b.csv", "app"]
    evals = [
        {"prompt": "Read tests/data/b.csv", "assertions": [PORT], "files": [*listed, {"path": "d", "content": ""}]}
    ]
    made = Converted(tmp_path, {"evals/evals.json": evals, **files})
    assert {path: data for path, data in made.files.items() if path.startswith("repo/")} == {
        "repo/evals/files/a.csv": b"1",
        "repo/tests/data/b.csv": b"2",
        "repo/app/c.py": b"3",
        "repo/d": b"",
    }
    assert made.files["instruction.md"].endswith(b"Input files:\n- evals/files/a.csv\n- app\n- d\n")
    assert "the treatment's own files" in made.notes


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("../../private.txt", "not inside the eval's folder"),
        ("evals/../../private.txt", "not inside the eval's folder"),
        ("{tmp}/private.txt", "not inside the eval's folder"),
        ("evals/link.txt", "leads out of the eval's folder"),
        ("evals/skill.txt", "holds the answers or the treatment"),
        ("evals/evals.json", "holds the answers"),
        ("evals", "holds the answers"),
        ("evals/absent.txt", "does not exist"),
        ({"path": "../task.toml", "content": "x"}, "not inside the eval's folder"),
        ({"path": ".git/config", "content": "x"}, "not inside the eval's folder"),
    ],
)
def test_a_case_whose_input_cannot_be_given_is_left_out(tmp_path, entry, reason):
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "ferry/evals").mkdir(parents=True)
    (tmp_path / "ferry/evals/link.txt").symlink_to(tmp_path / "private.txt")
    (tmp_path / "ferry/evals/skill.txt").symlink_to("../SKILL.md")
    entry = entry.format(tmp=tmp_path) if isinstance(entry, str) else entry
    made = Converted(tmp_path, {"evals/evals.json": [{"prompt": "A", "assertions": [PORT], "files": [entry]}]})
    assert made.tasks == {}
    assert reason in made.notes


def test_a_prompt_that_only_the_treated_arm_could_follow_is_named(tmp_path):
    cases = [
        {"prompt": "Sum up assets/a.md", "assertions": [PORT], "files": ["assets/a.md"]},
        {"prompt": "/ferry Dover", "assertions": [PORT]},
    ]
    made = Converted(tmp_path, {"evals/evals.json": cases, "assets/a.md": "x"})
    assert list(made.tasks) == ["02-ferry-dover"]
    assert "its prompt names assets/a.md" in made.notes
    assert "begins with a /command" in made.notes


@pytest.mark.parametrize(
    "document",
    [
        [{"query": "Ferry?", "should_trigger": True}, {"query": "Sum?", "should_trigger": False}],
        {"queries": [{"query": "Ferry?", "shouldTrigger": "true"}, {"query": "Sum?", "shouldTrigger": "false"}]},
        [{"input": "Ferry?", "expected": "trigger"}, {"input": "Sum?", "expected": "skip"}],
        {"edge_cases": [{"prompt": "Ferry?", "expected_trigger": True}, {"prompt": "Sum?", "expect": "no-use"}]},
        {"should_trigger": ["Ferry?"], "should_not_trigger": [{"prompt": "Sum?"}]},
        [{"query": "Ferry?", "should_trigger": "ferry"}, {"query": "Sum?", "should_not_trigger": ["ferry"]}],
    ],
)
def test_a_trigger_set_gives_skill_checks(tmp_path, document):
    made = Converted(tmp_path, {"evals/trigger-evals.json": document})
    assert made.checks_by_task == {
        "01-ferry": {"loads-ferry": {"skill": "ferry"}},
        "02-sum": {"does-not-load-ferry": {"skill": "ferry", "expect": False}},
    }
    assert (made.set.only_triggers, made.set.needs_transcript, made.set.needs_judge) == (True, True, False)


def test_triggers_are_kept_out_of_the_score_of_the_work(tmp_path):
    triggers = {"evals/trigger-eval.json": [{"query": "Sum?", "should_trigger": False}]}
    made = convert(tmp_path, triggers, assertions=[PORT], should_trigger=True)
    assert made.checks["loads-ferry"] == {"skill": "ferry", "layer": "indicators"}
    assert (list(made.set.trigger_tasks), made.set.only_triggers) == (["01-sum"], False)


def test_a_trigger_may_name_a_skill_or_a_plugins_command(tmp_path):
    cases = [{"query": "A", "expected": "ferry"}, {"query": "B", "should_trigger": "book", "should_not_trigger": "bus"}]
    made = Converted(tmp_path, {"evals/triggers.json": cases, "commands/book.md": "Book."}, plugin=tmp_path / "ferry")
    assert [list(checks) for checks in made.checks_by_task.values()] == [["loads-ferry"], ["loads-book"]]
    assert '"should_not_trigger: bus" in evals/triggers.json (2)' in made.notes


def test_among_several_skills_a_trigger_is_for_those_that_are_named(tmp_path):
    skills = {name: write_skill(tmp_path / name, {}, name) for name in ("bus", "ferry")}
    cases = [{"query": "A", "should_trigger": True}, {"query": "B", "should_trigger": False}]
    (file := tmp_path / "triggers.json").write_text(json.dumps(cases))
    assert read_evals([file], EvalContext(skills)).tasks == {}
    file.write_text(json.dumps([cases[0] | {"expect_skill": "bus"}, cases[1]]))
    tasks = read_evals([file], EvalContext(skills)).tasks
    assert [list(read_checks(files)) for files in tasks.values()] == [["loads-bus"], ["does-not-load-bus"]]


def test_a_plugins_trigger_set_is_for_the_skill_of_its_name_with_a_note(tmp_path):
    skills = {name: write_skill(tmp_path / "skills" / name, {}, name) for name in ("bus", "ferry")}
    files = {".claude-plugin/plugin.json": {"name": "ferry"}, "evals/triggers.json": {"should_trigger": ["Go"]}}
    (write_skill(tmp_path, files) / "SKILL.md").unlink()
    made = read_evals(find_eval_paths(tmp_path), EvalContext(skills, plugin=tmp_path))
    assert list(read_checks(made.tasks["01-go"])) == ["loads-ferry"]
    assert "taken to be for ferry" in made.notes[0]


def test_each_skill_of_a_collection_gets_its_own_triggers(tmp_path):
    files = {"evals/trigger-evals.json": [{"query": "Go", "should_trigger": True}]}
    skills = {name: write_skill(tmp_path / "travel" / name, files, name) for name in ("bus", "ferry")}
    write_skill(tmp_path / "bus-workspace/old", files, "bus")
    made = read_evals(find_eval_paths(tmp_path), EvalContext(skills))
    assert {name: list(read_checks(files)) for name, files in made.tasks.items()} == {
        "bus-01-go": ["loads-bus"],
        "ferry-01-go": ["loads-ferry"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [('[\n{"prompt": "A",}]', "evals/evals.json, line 2"), ("[" * 100_000, "too deeply"), (" " * 5_000_000, "4 MB")],
    ids=["comma", "deep", "large"],
)
def test_a_file_that_cannot_be_read_is_refused_or_beside_others_named(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        Converted(tmp_path, {"evals/evals.json": text})
    made = Converted(tmp_path, {"evals/more-evals.json": [{"prompt": "A", "assertions": [PORT]}]})
    assert len(made.tasks) == 1
    assert message in made.notes


TEXT = st.text(st.characters() | st.sampled_from("'\"\\\n#\x7f\x1b\ud800 ./"), max_size=12)
KEYS = st.sampled_from(["text", "type", "value", "name", "path", "content", "check"])
VALUES = st.recursive(
    TEXT | st.booleans() | st.none() | st.integers() | st.sampled_from(["contains", "regex"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | TEXT, inner, max_size=3),
    max_leaves=6,
)
CASE_KEYS = ["id", "name", "assertions", "expected_output", "must_have", "files", "should_trigger", "description"]
CASES = st.fixed_dictionaries({"prompt": TEXT}, optional=dict.fromkeys(CASE_KEYS, VALUES))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(CASES, min_size=1, max_size=3))
def test_any_cases_give_valid_tasks_or_notes(cases):
    with tempfile.TemporaryDirectory() as folder:
        made = Converted(Path(folder), {"evals/evals.json": cases})
    assert made.tasks or made.set.trigger_tasks or made.notes
    assert not re.search("[\x00-\x08\x1b]", made.notes)
    meanings = {}
    for task, checks in made.checks_by_task.items():
        TaskFile.model_validate({"checks": checks})
        for name, check in checks.items():
            assert re.fullmatch(r"[a-z0-9-]{1,60}", name)
            assert re.fullmatch(r"[a-z0-9-]+", task)
            check.pop("layer", None)
            assert meanings.setdefault(name, check) == check


def test_a_malformed_file_does_not_leave_an_experiment_on_triggering_alone(tmp_path):
    triggers = [{"query": "When is the ferry?", "should_trigger": True}]
    with pytest.raises(BadInput, match=r"evals\.json"):
        Converted(tmp_path, {"evals/evals.json": b'{"evals": [1,]}', "evals/trigger-evals.json": triggers})


def test_a_misspelt_prompt_is_named_and_the_other_keys_are_not_blamed(tmp_path):
    cases = [{"promt": "x", "expectations": [PORT]}, {"prompt": "Which port?", "expectations": [PORT]}]
    notes = Converted(tmp_path, {"evals/evals.json": cases}).notes
    assert "`promt`" in notes and "expectations" not in notes
