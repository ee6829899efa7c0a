"""Which skills a folder gives, and what `plan` says of treatments before any spend."""

import subprocess
import sys

import pytest

from fairtrial.config.load import load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.planning.command import make_plan
from fairtrial.scaffold.follow_up import copy_experiment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_tree
from support.agents import VERSIONS, installed, operator
from support.history import History
from support.lab import write_files
from support.model_server import ModelServer

RULES = "Write the test before the code that passes it.\n"
OTHER_RULES = "Keep all the harbour names in lower case.\n"


def skill(name, body="Sort every import by its name."):
    return f"---\nname: {name}\ndescription: Puts the {name} of a module in order.\n---\n{body}\n"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def with_arm(lab, agent="claude-code", **keys):
    return lab.experiment({"without": {}, "with": keys}, defaults={"agent": agent}, design={"repeats": 6})


def installed_files(root):
    blobs = BlobStore(root.parent / "blobs")
    arm = load_experiment(root, root / "record", blobs).arms[1]
    files = {
        f"{name}/{path}": entry for name, tree in arm.skills.items() for path, entry in load_tree(tree, blobs).items()
    }
    return {path: blobs.read(entry.blob).decode() if entry.kind != "link" else "link" for path, entry in files.items()}


def scattered(lab):
    """A folder of skills in which only `plain` is an ordinary folder at the top."""
    lab.write({"skills/plain/SKILL.md": skill("plain"), "skills/ops/deep/SKILL.md": skill("deep")})
    lab.write({"skills/_shared/style.md": "Style.", "docs/guide.md": "Guide."})
    write_files(lab.root.parent, {"store/linked/SKILL.md": skill("linked"), "store/notes.md": "Notes."})
    link(lab.root / "skills/linked", "../../store/linked")
    link(lab.root.parent / "store/linked/notes.md", "../notes.md")
    link(lab.root / "skills/plain/guide.md", "../../docs/guide.md")
    link(lab.root / "skills/plain/README.md", "SKILL.md")
    return with_arm(lab, skills="skills")


def test_linked_nested_and_shared_files_are_all_taken(lab):
    assert installed_files(scattered(lab).root) == {
        **{f"{name}/SKILL.md": skill(name) for name in ("plain", "deep", "linked")},
        "_shared/style.md": "Style.",
        "linked/notes.md": "Notes.",
        "plain/guide.md": "Guide.",
        "plain/README.md": "link",
    }


def test_only_the_neighbours_that_a_skill_uses_are_taken(lab):
    lab.write({"skills/tidy/SKILL.md": skill("tidy", "See ../common/a.md."), "skills/common/a.md": "A"})
    lab.write({"skills/tidy-workspace/snapshot/SKILL.md": skill("tidy", "Older."), "skills/notes/b.md": "B"})
    lab.write({"skills/evals/case/SKILL.md": skill("case"), "skills/_evals/answers.json": "[]"})
    assert sorted(installed_files(with_arm(lab, skills="skills").root)) == ["common/a.md", "tidy/SKILL.md"]


def test_a_skill_file_in_lower_case_is_refused(lab):
    lab.write({"skills/tidy/SKILL.md": skill("tidy"), "skills/neat/skill.md": skill("neat")})
    with pytest.raises(BadInput, match=r"holds neat/skill\.md, .* Rename it"):
        installed_files(with_arm(lab, skills="skills").root)


def test_an_edit_behind_a_link_is_a_change_of_input(lab, tmp_path):
    blobs = BlobStore(tmp_path / "blobs")
    before = load_experiment(scattered(lab).root, lab.record, blobs).inputs
    write_files(tmp_path, {"store/notes.md": "Other notes."})
    assert load_experiment(lab.root, lab.record, blobs).inputs != before


def test_a_follow_up_has_what_the_links_led_to(lab, tmp_path):
    blobs = BlobStore(tmp_path / "blobs")
    experiment, new = load_experiment(scattered(lab).root, lab.record, blobs), tmp_path / "elsewhere/new"
    copy_experiment(experiment, lab.root, new, {}, blobs)
    assert installed_files(new) == installed_files(lab.root)
    assert "linked/notes.md" in installed_files(new)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("../missing.md", "does not exist"),
        ("..", "a folder that holds it"),
        ("../../tasks/first/references/careful/answer.txt", "not part of a skill's own project"),
        ("../../../private.txt", "not part of a skill's own project"),
        ("../../.env", "not part of a skill's own project"),
    ],
)
def test_a_link_that_cannot_or_must_not_be_followed_is_refused(lab, target, expected):
    lab.write({"skills/tidy/SKILL.md": skill("tidy"), "../private.txt": "Mine.", ".env": "A=1"})
    link(lab.root / "skills/tidy/more", target)
    with pytest.raises(BadInput, match=f"the link skills/tidy/more .*{expected}"):
        installed_files(with_arm(lab, skills="skills").root)


def test_links_that_lead_to_each_other_are_refused(lab):
    for name, other in ("ab", "ba"):
        lab.write({f"skills/{name}/SKILL.md": skill(name)})
        link(lab.root / f"skills/{name}/other", f"../{other}")
    with pytest.raises(BadInput, match="in a loop"):
        installed_files(with_arm(lab, skills="skills").root)


def test_a_link_in_a_commit_is_followed_only_within_the_named_folder(lab, tmp_path):
    history = History(tmp_path / "repo")
    link(history.root / "skills/tidy/guide.md", "../guide.md")
    history.commit("Start", {"skills/tidy/SKILL.md": skill("tidy"), "skills/guide.md": "Guide."})
    with_arm(lab, skills=[{"git": "../repo", "commit": "HEAD", "path": "skills"}])
    assert installed_files(lab.root)["tidy/guide.md"] == "Guide."
    with_arm(lab, skills=[{"git": "../repo", "commit": "HEAD", "path": "skills/tidy"}])
    with pytest.raises(BadInput, match="leads out of the folder"):
        installed_files(lab.root)


FIRST_RELEASE = """
from fairtrial.workflows import project
from fairtrial.cli import main
from fairtrial.config.load import load_experiment
project._load_as_frozen = lambda *given: load_experiment(*given, top_skills_only=True)
main()
"""


def test_a_run_that_was_frozen_without_its_linked_skills_resumes_as_it_began(lab, tmp_path):
    installed("claude-code")
    env = operator(tmp_path / "home")
    with ModelServer() as server:
        keys = {"agent_version": VERSIONS["claude-code"], "base_url": server.url}
        scattered(lab).change(defaults=keys, design={"repeats": 1})
        subprocess.run([sys.executable, "-c", FIRST_RELEASE, "freeze"], cwd=lab.root, check=True, timeout=300)
        lab.change(limits={"jobs": 1}).run(env=env)
    assert [any(f"the {name} of" in seen.text for seen in server.requests) for name in ("plain", "deep")] == [
        True,
        False,
    ]
    lab.cli("verify")


def plan(lab):
    found = make_plan(lab.root, None, None, None)
    return found.instruction_files, {finding.code: finding.message for finding in found.findings}


@pytest.mark.parametrize(
    ("agent", "tree", "given", "loaded", "code"),
    [
        ("claude-code", "AGENTS.md", "CLAUDE.md", ["CLAUDE.md"], "displaced-instructions"),
        ("acp", "AGENTS.md", "CLAUDE.md", ["CLAUDE.md"], "displaced-instructions"),
        ("claude-code", "CLAUDE.md", "AGENTS.md", ["CLAUDE.md"], "unread-instructions"),
        ("claude-code", "AGENTS.md", ".claude/rules/a.md", [".claude/rules/a.md", "AGENTS.md"], None),
        ("codex", "AGENTS.override.md", "AGENTS.md", ["AGENTS.override.md"], "unread-instructions"),
        ("codex", "AGENTS.md", "GEMINI.md", ["AGENTS.md"], "unread-instructions"),
        ("codex", "AGENTS.md", "AGENTS.md", ["AGENTS.md"], None),
        ("codex", "AGENTS.md", "docs/design.md", ["AGENTS.md"], None),
    ],
)
def test_the_plan_says_which_instruction_file_wins(lab, agent, tree, given, loaded, code):
    with_arm(lab, agent, files="rules").write({f"tasks/first/repo/{tree}": OTHER_RULES, f"rules/{given}": RULES})
    files, warnings = plan(lab)
    assert (list(files["without"]), list(files["with"])) == ([tree], loaded)
    assert list(warnings) == ([code] if code else [])


@pytest.mark.parametrize(("given", "text"), [("CLAUDE.md", f"@AGENTS.md\n{RULES}"), ("CLAUDE.md", OTHER_RULES + RULES)])
def test_a_file_that_includes_the_one_that_it_hides_displaces_nothing(lab, given, text):
    with_arm(lab, files="rules").write({"tasks/first/repo/AGENTS.md": OTHER_RULES, f"rules/{given}": text})
    assert plan(lab)[1] == {}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (skill("tidy").encode("utf-16"), "is UTF-16"),
        (b"", "is empty"),
        (b"\n" + skill("tidy").encode(), "space before"),
        (skill("tidy", "Read ../_shared/style.md, and `import '../util'`.").encode(), "to ../_shared/style.md, which"),
    ],
)
def test_the_plan_names_a_skill_that_agents_cannot_read(lab, content, expected):
    with_arm(lab, skills="tidy").write({"tidy/SKILL.md": content})
    assert expected in plan(lab)[1]["broken-skill"]


def test_the_plan_names_the_tasks_whose_trees_hold_the_tested_skill(lab):
    with_arm(lab, skills="tidy").quick_task("second")
    lab.write({"tidy/SKILL.md": skill("tidy"), "tasks/second/repo/tools/neat/SKILL.md": skill("tidy", "Older.")})
    assert plan(lab)[1]["skill-in-tree"].startswith("On second, the tree holds a copy of the skill tidy")
    assert plan(lab.change(defaults={"remove": ["/tools/neat"]}))[1] == {}


def test_the_plan_names_answers_that_files_would_lay_in_the_tree(lab):
    lab.write({"given/.claude/skills/tidy/SKILL.md": skill("tidy"), "given/.claude/skills/tidy/evals/evals.json": "[]"})
    assert "can read the answers" in plan(with_arm(lab, files="given"))[1]["skill-in-tree"]
