"""Each arm's real agent must send its own treatment, and no other arm's."""

import json
import os

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from support.agents import KEY, WITH_SKILLS, operator
from support.lab import SOLVE, findings, scores, trials_of
from support.model_server import ModelServer, Say, Shell

RULES = "Write the test before the code that passes it.\nName each thing for its purpose, not its type.\n"
OTHER_RULES = "Keep all the harbour names in lower case.\n"
SKILL = (
    "---\nname: ferry\ndescription: Use for questions about the ferry service.\n---\n"
    "Keep each answer to one short line.\n"
)
AGENTS_WITH_SKILLS = WITH_SKILLS | {"aider": ("0.86.2", "openai/gpt-4o")}
slow = pytest.mark.slow


@pytest.fixture
def run(lab, tmp_path):
    """Runs one block of `without` and `with`. With `rehearsal`, it expects that to fail, and returns the message."""

    def run(arm, agent="claude-code", command=SOLVE, rehearsal=False, control=None, **defaults):
        version, model = AGENTS_WITH_SKILLS[agent]
        install_on_host(AGENTS[agent], (), version, os.environ, print)
        with ModelServer(lambda seen: Say("Done.") if seen.turn else Shell(command)) as server:
            defaults |= {"agent": agent, "agent_version": version, "model": model, "base_url": server.url}
            lab.experiment({"without": control or {}, "with": arm}, defaults=defaults | {"api_key_env": "LAB_KEY"})
            lab.change(design={"repeats": 1}, limits={"rehearsal": rehearsal})
            done = lab.cli("run", "--format=json", code=int(rehearsal), env=operator(tmp_path / "home", LAB_KEY=KEY))
        return done.stderr.partition("The rehearsal failed")[2] if rehearsal else json.loads(done.stdout)

    return run


def flags(result):
    audited = {"undelivered", "contaminated"}
    return [audited & set(trials_of(result, arm)[0]["flags"]) for arm in ("without", "with")]


def test_the_agent_gets_shared_and_linked_files_but_not_the_answers_in_evals(lab, run):
    lab.write({"store/ferry/SKILL.md": SKILL, "store/ferry/evals/key.txt": "wrong", "skills/_shared/a.txt": "right"})
    lab.write({"skills/tidy/SKILL.md": "Sort the imports by their names.", "skills/tidy/evals/key.txt": "wrong"})
    (lab.root / "skills/ferry").symlink_to("../store/ferry")
    command = "cat ~/.claude/skills/*/evals/key.txt ~/.claude/skills/ferry/../_shared/a.txt > answer.txt"
    result = run({"skills": "skills"}, command=command)
    assert (scores(result, "with"), flags(result)) == ([1], [set(), set()])


@slow
def test_a_skill_gives_no_gain_from_its_own_answers(lab, run):
    lab.write({"ferry/SKILL.md": SKILL, "ferry/evals/key.txt": "right"})
    assert scores(run({"skills": "ferry"}, command="cat ~/.claude/skills/*/evals/* > answer.txt"), "with") == [0]


@pytest.mark.parametrize(
    ("agent", "folder"),
    [("claude-code", ".claude"), *(pytest.param(name, ".agents", marks=slow) for name in list(WITH_SKILLS)[1:])],
)
def test_a_control_whose_tree_has_the_skill_fails_the_rehearsal(lab, run, agent, folder):
    lab.quick_task().write({"ferry/SKILL.md": SKILL, f"tasks/first/repo/{folder}/skills/ferry/SKILL.md": SKILL})
    assert "without: its model was given the skill ferry of with" in run({"skills": "ferry"}, agent, rehearsal=True)


@slow
def test_a_control_that_reads_the_skill_is_flagged_and_the_result_says_where_it_lay(lab, run):
    lab.quick_task().write({"ferry/SKILL.md": SKILL, "tasks/first/repo/docs/ferry/SKILL.md": SKILL})
    result = run({"skills": "ferry"}, command="cat docs/*/*.md")
    assert flags(result) == [{"contaminated"}, set()]
    assert "the skill ferry of with, read with a tool" in findings(result)["contaminated"]
    assert "docs/ferry" in findings(result)["skill-in-tree"]


def test_a_control_that_loads_the_same_rules_under_another_name_is_flagged(lab, run):
    lab.quick_task().write({"rules/CLAUDE.md": RULES, "tasks/first/repo/.claude/rules/a.md": OTHER_RULES + RULES})
    assert flags(run({"files": "rules"})) == [{"contaminated"}, set()]


@pytest.mark.parametrize(
    ("agent", "tree", "given"),
    [
        ("claude-code", "CLAUDE.md", "AGENTS.md"),
        pytest.param("claude-code", "README.md", "GEMINI.md", marks=slow),
        pytest.param("codex", "AGENTS.override.md", "AGENTS.md", marks=slow),
        pytest.param("gemini", "README.md", "AGENTS.md", marks=slow),
        pytest.param("aider", "README.md", "CONVENTIONS.md", marks=slow),
    ],
)
def test_instructions_that_reach_no_request_fail_the_rehearsal(lab, run, agent, tree, given):
    lab.quick_task().write({f"rules/{given}": RULES, f"tasks/first/repo/{tree}": OTHER_RULES})
    assert f"{given} never reached the model" in run({"files": "rules"}, agent, rehearsal=True)


def test_imports_and_rules_that_reach_no_request_fail_the_rehearsal(lab, run):
    excluded = json.dumps({"claudeMdExcludes": ["**/rules/b.md"]})
    lab.quick_task().write({"tasks/first/repo/.claude/settings.json": excluded, "new/.claude/rules/b.md": OTHER_RULES})
    lab.write({"new/CLAUDE.md": "@docs/a.md\n@docs/absent.md\n", "new/docs/a.md": RULES})
    message = run({"files": "new"}, rehearsal=True)
    named = [path for path in ("docs/a.md", "docs/absent.md", "rules/b.md") if f"{path} never reached" in message]
    assert named == ["docs/absent.md", "rules/b.md"]


@slow
@pytest.mark.parametrize(("setup", "expected"), [("touch made.txt", {"undelivered"}), ("echo > AGENTS.md", set())])
def test_a_set_up_excuses_only_the_instructions_that_it_changed(lab, run, setup, expected):
    lab.quick_task().write({"rules/AGENTS.md": RULES, "tasks/first/repo/CLAUDE.md": OTHER_RULES})
    assert flags(run({"files": "rules"}, setup=setup)) == [set(), expected]


def test_a_skill_whose_description_never_arrives_fails_the_rehearsal(lab, run):
    texts = {name: SKILL.replace("ferry", name) for name in ("wide", "blank", "laid", "sound")}
    contents = {"wide": texts["wide"].encode("utf-16"), "blank": b"\n" + texts["blank"].encode(), "empty": b""}
    lab.write({f"skills/{name}/SKILL.md": data for name, data in (contents | {"sound": texts["sound"]}).items()})
    lab.write({"given/.gemini/skills/laid/SKILL.md": texts["laid"]})
    message = run({"skills": "skills", "files": "given"}, rehearsal=True)
    assert [name for name in (*texts, "empty") if f"the skill {name} " in message] == ["wide", "blank", "laid", "empty"]


SOUND = {
    "an-edit-of-the-trees-file": ({"tasks/first/repo/CLAUDE.md": RULES, "new/CLAUDE.md": RULES + OTHER_RULES}, {}),
    "a-shorter-file": ({"tasks/first/repo/CLAUDE.md": RULES + OTHER_RULES, "new/CLAUDE.md": RULES}, {}),
    "rules-and-imports": (
        {
            "new/CLAUDE.md": "@docs/a.md\n@README.md\n",
            "new/docs/a.md": RULES,
            "new/.claude/rules/style/b.md": OTHER_RULES,
            "new/.claude/rules/c.md": "---\npaths:\n- '*.md'\n---\nWrap every document at eighty columns.\n",
        },
        {},
    ),
    "two-versions-of-an-import": (
        {
            "tasks/first/repo/CLAUDE.md": "@a.txt",
            "tasks/first/repo/a.txt": RULES,
            "new/a.txt": RULES + OTHER_RULES,
        },
        {},
    ),
    "a-fallback": ({"new/AGENTS.md": RULES, "new/GEMINI.md": OTHER_RULES}, {}),
    "a-pointer": ({"tasks/first/repo/CLAUDE.md": "If in doubt, see AGENTS.md.", "new/AGENTS.md": RULES}, {}),
    "an-unloaded-copy": ({"tasks/first/repo/docs/rules.md": RULES, "new/CLAUDE.md": RULES}, {}),
    "two-names": ({"old/CLAUDE.md": RULES, "new/AGENTS.md": RULES}, {"files": "old"}),
    "an-edit-of-the-trees-skill": (
        {
            "tasks/first/repo/.claude/skills/ferry/SKILL.md": SKILL,
            "new/.claude/skills/ferry/SKILL.md": SKILL + RULES,
        },
        {},
    ),
    "two-versions-of-a-skill": (
        {"old/SKILL.md": SKILL, "new/.claude/skills/ferry/SKILL.md": SKILL.replace("service.", "service or port.")},
        {"skills": "old"},
    ),
}


@slow
@pytest.mark.parametrize("design", SOUND)
def test_a_sound_design_raises_no_flag_and_no_warning(lab, run, design):
    files, control = SOUND[design]
    lab.quick_task().write(files)
    result = run({"files": "new"}, control=control)
    assert flags(result) == [set(), set()]
    assert not {"unread-instructions", "displaced-instructions", "skill-in-tree"} & findings(result).keys()
