import codecs

import pytest

from fairtrial.config.differences import build_starting_trees
from fairtrial.config.load import load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.trees.blobs import BlobStore
from support.lab import FAIL, SOLVE


def load(lab):
    return load_experiment(lab.root, lab.record, BlobStore(lab.root.parent / "blobs"))


def refusal(lab):
    with pytest.raises(BadInput) as caught:
        load(lab)
    return str(caught.value)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"design": {"repeets": 3}}, ["experiment.toml, line", "'design.repeets'", "Did you mean 'repeats'?"]),
        ({"qestion": "?"}, ["'qestion'", "Did you mean 'question'?"]),
        ({"arms": {"plain": {"prompt-suffix": "x"}}}, ["'arms.plain.prompt-suffix'", "'prompt_suffix'"]),
        ({"arms": {"plain": {"files": {"git": ".", "comit": "x"}}}}, ["'arms.plain.files.comit'", "'commit'"]),
        ({"task_defaults": {"suite": {"protct": []}}}, ["'task_defaults.suite.protct'", "'protect'"]),
        ({"name": None}, ["'name' is missing"]),
        ({"design": {"repeats": "5"}}, ["'design.repeats' must be a whole number"]),
        ({"design": {"repeats": 0}}, ["'design.repeats' cannot be 0"]),
        ({"design": {"repeats": 10**9}}, ["the limit is 200,000"]),
        ({"design": {"control": "plian"}}, ["design.control", "Did you mean 'plain'?"]),
        ({"design": {"control": None}}, ["design.control must name"]),
        ({"design": {"repeats": 1, "scope": "these-tasks"}}, ["needs design.repeats of 2"]),
        ({"decision": {"margin": 10}}, ["write 0.10"]),
        ({"limits": {"timeout": 30}}, ["'limits.timeout'", "with its unit"]),
        ({"arms": None}, ["0 arm(s)"]),
        ({"arms": {"treated": {"command": FAIL}}}, ["plain and treated are identical"]),
        ({"arms": {"treated": {"agent": "chat"}}}, ["both agent and command"]),
        ({"arms": {"treated": {"command": None}}}, ["nothing to run"]),
        ({"arms": {"treated": {"phases": ["plan"]}}}, ["no [phases.plan]"]),
        ({"arms": {"treated": {"files": "absent"}}}, ["there is no folder absent"]),
        ({"arms": {"treated": {"mounts": ["tasks/first"]}}}, ["part of a task or the record"]),
        ({"arms": {"treated": {"env": {"HOME": "/x"}}}}, ["env.HOME"]),
        ({"arms": {"treated": {"base_url": "http://me:pw@localhost"}}}, ["holds a login"]),
        ({"task_defaults": {"memory": 512}}, ["task_defaults.memory", "with its unit"]),
        ({"phases": {"p": {"prompt": "{instructions}"}}, "defaults": {"phases": ["p"]}}, ["mean {instruction}?"]),
        ({"tasks": ["nowhere/*"]}, ["matches no folder"]),
    ],
)
def test_bad_keys_are_named_with_a_remedy(lab, keys, expected):
    message = refusal(lab.experiment().change(**keys))
    assert [part for part in expected if part not in message] == [], message


def test_a_misspelt_task_key_names_its_file_and_line(lab):
    lab.experiment().write({"tasks/first/task.toml": '[suite]\ncomand = "x"\n'})
    assert refusal(lab) == "tasks/first/task.toml, line 2: unknown key 'suite.comand'. Did you mean 'command'?"


def test_a_key_pasted_in_place_of_its_variable_is_not_repeated(lab):
    lab.experiment(defaults={"base_url": "http://localhost", "api_key_env": "sk-very-secret"})
    assert "sk-very-secret" not in refusal(lab)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_files_as_windows_saves_them_give_the_same_experiment(lab, save):
    clean = load(lab.experiment())
    for name in ("experiment.toml", "tasks/first/task.toml", "tasks/first/instruction.md"):
        (lab.root / name).write_bytes(save((lab.root / name).read_text()))
    assert load(lab).replace(inputs={}) == clean.replace(inputs={})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name = “lab”".encode(), "curly quotes"),
        (b'name = "caf\xe9"', "line 1: byte 0xe9 is not UTF-8"),
        (b"x = " + b"[" * 5000, "nested too deeply"),
        (b"#" * 5_000_000, "limit of 4 MB"),
    ],
    ids=["quotes", "latin", "nesting", "size"],
)
def test_unreadable_files_name_the_cause(lab, content, cause):
    assert cause in refusal(lab.write({"experiment.toml": content}))


def test_factors_cross_and_their_keys_add_up_in_order(lab):
    factors = {
        "kit": {"none": {}, "spec": {"phases": ["plan"], "setup": "a", "prompt_suffix": "One.", "env": {"A": "1"}}},
        "crew": {
            "solo": {"phases": ["build"]},
            "team": {"phases": ["build"], "setup": "b", "prompt_suffix": "Two.", "env": {"B": "2"}},
        },
    }
    phases = {"plan": {"model": "big", "timeout": "1h"}, "build": {"prompt": "Go."}}
    lab.experiment({}, factors=factors, phases=phases, defaults={"command": SOLVE, "model": "small", "env": {"C": "3"}})
    experiment = load(lab.change(design={"control": {"crew": "team"}}))
    assert [arm.name for arm in experiment.arms] == ["none+solo", "none+team", "spec+solo", "spec+team"]
    assert experiment.design.control == "none+team"
    both = experiment.arm("spec+team")
    assert (both.setup, both.prompt_suffix) == (("a", "b"), "One.\n\nTwo.")
    assert both.env == {"A": "1", "B": "2", "C": "3"}
    assert [(p.name, p.model, p.timeout) for p in both.phases] == [("plan", "big", 3600), ("build", "small", 120)]
    assert both.phases[1] == experiment.arm("none+solo").phases[0]


def test_two_factors_cannot_set_one_key(lab):
    factors = {"a": {"x": {"model": "1"}, "y": {}}, "b": {"p": {"model": "2"}, "q": {}}}
    message = refusal(lab.experiment({}, factors=factors, defaults={"command": SOLVE}))
    assert "factors.a.x and factors.b.p both set 'model'" in message


def test_identical_arms_are_allowed_on_purpose(lab):
    assert len(load(lab.experiment({"a": SOLVE, "b": SOLVE}, design={"a_a": True})).arms) == 2


def test_arms_that_differ_only_in_a_glob_that_matches_nothing_are_identical(lab):
    experiment = load(lab.experiment({"with": SOLVE, "without": {"command": SOLVE, "remove": ["AGENTS.md"]}}))
    with pytest.raises(BadInput, match="leave the same starting tree"):
        build_starting_trees(experiment, BlobStore(lab.root.parent / "blobs"))


def test_task_defaults_merge_key_by_key(lab):
    lab.quick_task(suite={"timeout": "5s"}, env={"A": "own"})
    lab.experiment(task_defaults={"suite": {"protect": ["t/**"], "timeout": "9s"}, "env": {"A": "x", "B": "y"}})
    (task,) = load(lab).tasks
    assert (task.suite.timeout, task.suite.protect, task.env) == (5, ("t/**",), {"A": "own", "B": "y"})


def test_braces_in_a_prompt_or_an_instruction_stay_text(lab):
    lab.experiment(phases={"p": {"prompt": "{x} {instruction}"}}, defaults={"phases": ["p"], "prompt_suffix": "End."})
    arm = load(lab).arms[0]
    assert arm.render_prompt(arm.phases[0], "{instruction} {0}\n") == "{x} {instruction} {0}\n\nEnd."


def test_arms_that_differ_only_in_a_skills_content_stay_apart(lab):
    lab.write({f"{name}/SKILL.md": f"---\nname: tidy\n---\n{name}\n" for name in ("old", "new")})
    arms = {"old": {"skills": "old"}, "new": {"skills": ["new"]}}
    old, new = load(lab.experiment(arms, defaults={"agent": "claude-code"})).arms
    assert old.skills.keys() == new.skills.keys() == {"tidy"}
    assert old.skills != new.skills
    lab.write({"new/SKILL.md": (lab.root / "old/SKILL.md").read_text()})
    assert "old and new are identical" in refusal(lab)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"seats": ["wrok"]}, "Did you mean 'work'?"),
        ({"seats": ["work"], "base_url": "http://localhost"}, "both seats and base_url"),
        ({"network": ["https://example.com"]}, "no scheme or path"),
        ({"skills": ["tasks"]}, "holds no SKILL.md"),
        ({"mcp": "bad.json"}, "bad.json is not valid JSON"),
        ({"uptake": {"skil": "x"}}, "Did you mean 'skill'?"),
    ],
)
def test_bad_seats_and_treatments_are_refused(lab, keys, expected):
    lab.write({"bad.json": '{"mcpServers": {},}'}).experiment(seats={"work": {"base_url": "http://localhost"}})
    assert expected in refusal(lab.change(arms={"treated": keys}))


def test_a_treatment_that_the_agent_cannot_use_is_refused(lab):
    lab.write({"tidy/SKILL.md": "Tidy.\n"}).experiment(
        arms={"plain": FAIL, "treated": {"command": SOLVE, "skills": "tidy"}}
    )
    said = lab.cli("run", code=2).stderr
    assert "skills, which a command cannot use. Set `agent`" in said and "`files`" in said
    lab.change(arms={"treated": {"command": None, "agent": "chat", "model": "m", "base_url": "http://localhost"}})
    assert "skills, which chat cannot use" in lab.cli("run", code=2).stderr
