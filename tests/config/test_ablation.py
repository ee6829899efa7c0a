"""Loading [ablation] and `design.select`, and what is warned of before a run."""

import pytest

from fairtrial.config.differences import build_starting_trees
from fairtrial.config.load import load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_tree
from fairtrial.workflows.freeze import input_warnings
from support.ablation import FRONT_MATTER, OPENING, SECTIONS, WHOLE, ablation
from support.lab import write_files

CLAUDE, CODEX = {"agent": "claude-code"}, {"agent": "codex"}
OLDER = WHOLE.replace("heron", "gull")


@pytest.fixture
def blobs(tmp_path):
    return BlobStore(tmp_path / "blobs")


def load(lab, blobs):
    return load_experiment(lab.root, lab.record, blobs)


def start_of(lab, blobs):
    return load_tree(build_starting_trees(load(lab, blobs), blobs)["first"]["half-a"], blobs)


def test_the_sections_give_the_file_byte_for_byte(lab, blobs):
    text = "\ufeff" + WHOLE.replace("\n", "\r\n").replace("heron", "héron 🪶")
    experiment = load(ablation(lab, text=text), blobs)
    assert ([arm.name for arm in experiment.arms], experiment.design.control) == (["half-a", "half-b"], "half-a")
    assert [section.name for section in experiment.ablation.sections] == ["Style", "Answers", "Commits"]
    assert experiment.ablation.assemble(None, blobs) == text
    assert experiment.ablation.assemble([2], blobs) == "\ufeff" + (OPENING + SECTIONS[2]).replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("runs", "name", "path"),
    [
        (CLAUDE, "AGENTS.md", "CLAUDE.md"),
        (CODEX, "CLAUDE.md", "AGENTS.md"),
        ({"agent": "copilot"}, "CLAUDE.md", "CLAUDE.md"),
        ({"agent": "gemini"}, "rules.md", "GEMINI.md"),
        ("true", "rules.md", "rules.md"),
        ("true", "SKILL.md", "SKILL.md"),
    ],
)
def test_the_file_has_the_name_that_the_agent_reads(lab, blobs, runs, name, path):
    assert load(ablation(lab, runs, file=f"treatment/{name}"), blobs).ablation.paths == (path,)


def test_versions_copies_and_links_to_them_leave_the_tree(lab, blobs):
    repo = ablation(lab, CLAUDE).root / "tasks/first/repo"
    other = "Another package has rules of its very own.\n"
    write_files(repo, {"AGENTS.md": OLDER, "docs/old.md": OLDER, "data/x.bin": WHOLE, "lib/AGENTS.md": other})
    (repo / "CLAUDE.md").symlink_to("AGENTS.md")
    (repo / "GEMINI.md").symlink_to("AGENTS.md")
    (repo / ".cursorrules").symlink_to("CLAUDE.md")
    start = start_of(lab, blobs)
    assert start.keys() == {"README.md", "CLAUDE.md", ".cursorrules", "lib/AGENTS.md"}
    assert blobs.read(start["CLAUDE.md"].blob).decode() == OPENING


def test_a_skill_keeps_its_folder_and_loses_its_copies(lab, blobs):
    ablation(lab, CLAUDE, FRONT_MATTER + WHOLE, "treatment/x/SKILL.md")
    lab.write({"treatment/x/run.sh": "true\n", "treatment/x/SKILL.md.bak": FRONT_MATTER + OLDER})
    theirs = {"tidy/SKILL.md": FRONT_MATTER + "Sort.\n", "tidy/a.py": "", "other/SKILL.md": "Other.\n"}
    write_files(lab.root / "tasks/first/repo/.claude/skills", theirs)
    experiment = load(lab, blobs)
    assert (experiment.ablation.skill, experiment.ablation.paths) == ("tidy", ())
    assert [set(load_tree(arm.skills["tidy"], blobs)) for arm in experiment.arms] == [{"SKILL.md", "run.sh"}] * 2
    assert start_of(lab, blobs).keys() == {"README.md", ".claude/skills/other/SKILL.md"}


@pytest.mark.parametrize(
    ("runs", "files", "code", "words"),
    [
        (CLAUDE, {"AGENTS.md": OLDER, "CLAUDE.md": "Do as it says in @AGENTS.md\n"}, None, ""),
        (CLAUDE, {"CLAUDE.md": "Quite another rule for this project.\n"}, "displaced-instructions", "own CLAUDE.md"),
        (CODEX, {"AGENTS.override.md": "Other.\n"}, "unread-instructions", "the tree has AGENTS.override.md"),
        (
            "true",
            {"docs/style.md": SECTIONS[0]},
            "sections-in-tree",
            '"Style" can still read that text in docs/style.md',
        ),
        (CODEX, {"README.md": WHOLE}, "sections-in-tree", "in README.md"),
    ],
)
def test_what_would_spoil_an_ablation_is_warned_of(lab, blobs, runs, files, code, words):
    write_files(ablation(lab, runs).root / "tasks/first/repo", files)
    found = {warning.code: warning.message for warning in input_warnings(load(lab, blobs), blobs)}
    assert list(found) == ([code] if code else [])
    assert words in found.get(code, "")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arms": {"a": {}}}, r"both \[ablation\] and \[arms\]"),
        ({"factors": {"f": {"a": {}, "b": {}}}}, r"and \[factors\]"),
        ({"design": {"control": "half-a"}}, "and design.control"),
        ({"design": {"select": "best"}}, "and design.select"),
        ({"design": {"a_a": True}}, "and design.a_a"),
        ({"design": {"futility": True}}, "and design.futility"),
        ({"decision": {"asks": "gain"}}, "and decision.asks"),
        ({"decision": {"guards": {"seconds": 0.1}}}, "and decision.guards"),
        ({"ablation": {"file": "treatment"}}, "there is no file treatment"),
        ({"ablation": {"file": "none.md"}}, "there is no file none.md"),
        ({"ablation": {"file": "~/AGENTS.md"}}, "must be relative"),
        ({"defaults": {"mounts": ["treatment"]}}, "every trial could read all its sections"),
        ({"file": "tools/AGENTS.md"}, "every trial could read all its sections"),
        ({"file": "SKILL.md", "runs": CLAUDE}, "needs a folder of its own"),
        ({"file": "x/skill.md", "runs": CLAUDE}, "Rename it SKILL.md"),
    ],
)
def test_keys_that_contradict_an_ablation_are_refused(lab, blobs, keys, message):
    arguments = {key: keys[key] for key in ("file", "runs") if key in keys}
    with pytest.raises(BadInput, match=message):
        load(ablation(lab, **arguments).change(**{key: keys[key] for key in keys.keys() - arguments.keys()}), blobs)


@pytest.mark.parametrize(
    ("arms", "keys", "message"),
    [
        (2, {"design": {"select": "best"}}, "two or more arms besides the control"),
        (3, {"design": {"selection_repeats": 2}}, 'only for select = "best"'),
        (0, {"design": {"select": "best"}, "factors": {"f": {"a": {}, "b": {}, "c": {}}}}, r"with \[factors\]"),
        (6, {"design": {"select": "best", "selection_repeats": 20_000}}, "plans 200,004 trials"),
    ],
)
def test_keys_that_contradict_a_selection_are_refused(lab, blobs, arms, keys, message):
    with pytest.raises(BadInput, match=message):
        load(lab.experiment({f"arm{number}": f"echo {number}" for number in range(arms)}, **keys), blobs)
