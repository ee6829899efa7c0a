"""`init --compare` on instruction files and rules, with what they import."""

import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.errors import BadInput
from fairtrial.scaffold.compare.imports import GuidanceFiles
from support.comparing import Made
from support.history import History
from support.lab import write_files


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return History(tmp_path / "shop")


NESTED = {
    "CLAUDE.md": "@docs/rules.md\nAsk @ada about @types/node. `@docs/unused.md`\n```\n@docs/unused.md\n```\n",
    "docs/rules.md": "Prices are cents. See @more/tax.md.\n",
    "docs/more/tax.md": "Tax is added last.\n@../rules.md\n",
}


def test_claude_code_gets_the_imports_where_they_were(project):
    write_files(project.root, NESTED | {"docs/unused.md": "Only an example."})
    made = Made("shop/CLAUDE.md")
    assert made.files() == NESTED
    assert made.keys["arms"] == {"without": {}, "with": {"files": "treatment"}}
    assert "An import" not in made.notes


def test_an_agent_that_follows_no_imports_gets_their_text_once(project):
    write_files(project.root, NESTED)
    made = Made("shop/CLAUDE.md", agent="codex")
    ((name, text),) = made.files().items()
    assert (name, text.count("Prices are cents."), text.count("Tax is added last.")) == ("AGENTS.md", 1, 1)
    assert "replaced by its text" in made.notes


def test_imports_still_lead_to_their_files_when_the_instruction_file_moves(project):
    write_files(project.root, {".claude/CLAUDE.md": "@../docs/my\\ rules.md\n", "docs/my rules.md": "Cents.\n"})
    assert Made("shop/.claude/CLAUDE.md").files() == {
        "CLAUDE.md": "@docs/my\\ rules.md\n",
        "docs/my rules.md": "Cents.\n",
    }


def test_private_missing_and_distant_imports_are_named_and_not_copied(project, tmp_path):
    chain = {f"{n}.md": f"Step {n}.\n@{n + 1}.md\n" for n in range(1, 8)}
    text = "@.env\n@../diary.md\n@link.md\n@gone.md\n@.git/config\n@logo.png\n@1.md\n"
    write_files(project.root, chain | {"CLAUDE.md": text, ".env": "A=b", "../diary.md": "-", "logo.png": b"\0\xff\x00"})
    (project.root / "link.md").symlink_to(tmp_path / "diary.md")
    made = Made("shop/CLAUDE.md")
    assert sorted(made.files()) == ["1.md", "2.md", "3.md", "4.md", "5.md", "CLAUDE.md"]
    for named in (
        "../diary.md and link.md, from outside",
        "gone.md, but",
        ".env, .git/config and logo.png,",
        "6.md, t",
    ):
        assert named in made.notes


def test_too_many_imports_are_refused(project):
    files = {f"{n}.md": "Some." for n in range(201)}
    write_files(project.root, files | {"CLAUDE.md": "".join(f"@{name}\n" for name in files)})
    with pytest.raises(BadInput, match="more than 200 files"):
        Made("shop/CLAUDE.md")


PATHS = ("CLAUDE.md", "AGENTS.md", "a.md", "docs/b.md", "docs/deep/c.md")


@given(
    st.fixed_dictionaries(
        {path: st.lists(st.tuples(st.sampled_from(PATHS), st.booleans()), max_size=3) for path in PATHS}
    )
)
def test_each_text_that_imports_reach_is_given_exactly_once(imports):
    reached = ["CLAUDE.md"]
    for path in reached:
        reached += {target for target, _ in imports[path]} - set(reached)

    def marks(texts):
        return sorted(re.findall(r"<(\S+)>", "\n".join(texts.values())))

    def read(root):
        return GuidanceFiles({"CLAUDE.md": root / "CLAUDE.md"}, root, root, guidance_only=False)

    with tempfile.TemporaryDirectory() as scratch:
        root, copy = Path(scratch).resolve() / "first", Path(scratch).resolve() / "copy"
        for path, targets in imports.items():
            lines = [f"{'See ' if in_prose else ''}@{'../' * path.count('/')}{to}" for to, in_prose in targets]
            write_files(root, {path: "\n".join([f"<{path}>", *lines, ""])})
        write_files(copy, read(root).copy_imports())
        assert marks(read(root).inline_imports()) == marks(read(copy).inline_imports()) == sorted(reached)
        assert marks(read(root).copy_imports()) == sorted(reached)


RULES = {
    ".claude/rules/money.md": "Prices are cents.\n",
    ".claude/rules/web/style.md": '---\npaths:\n  - "web/**/*.ts"\n---\nNever use any.\n',
}


def test_rules_stay_rules_for_claude_code_and_a_sham_keeps_their_scope(project):
    write_files(project.root, RULES | {".claude/rules/draft.txt": "Not a rule."})
    made = Made("shop/.claude/rules", sham=True)
    assert made.files() == RULES
    assert "draft.txt" in made.notes
    sham = made.files("sham")
    assert [len(text) for text in sham.values()] == [len(text) for text in RULES.values()]
    assert "web/**/*.ts" in sham[".claude/rules/web/style.md"] and "Never" not in str(sham)


def test_rules_are_joined_for_another_agent_with_their_scope_in_words(project):
    write_files(project.root, RULES)
    assert Made("shop/.claude/rules", agent="codex").files() == {
        "AGENTS.md": "Prices are cents.\n\nThe next rule is only for files that match web/**/*.ts.\n\nNever use any.\n"
    }


def test_slash_commands_are_not_taken_for_rules(project):
    write_files(project.root, {".claude/commands/ship.md": "Ship it."})
    with pytest.raises(BadInput, match=r"holds no SKILL\.md"):
        Made("shop/.claude/commands")


def test_an_old_revision_brings_its_own_imports(project):
    project.commit("Start", {"CLAUDE.md": "@docs/rules.md\n", "docs/rules.md": "Dollars.\n"})
    write_files(project.root, {"docs/rules.md": "Cents.\n"})
    made = Made("shop/CLAUDE.md", against="main")
    assert (made.files("treatment-old")["docs/rules.md"], made.files()["docs/rules.md"]) == ("Dollars.\n", "Cents.\n")
