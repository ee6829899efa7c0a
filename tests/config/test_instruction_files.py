"""Which files Claude Code is expected to load through imports and rules."""

import pytest

from fairtrial.config.differences import list_instruction_files
from fairtrial.config.load import load_experiment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.audit.warnings import treatment_warnings


def forecast(lab, files, agent="claude-code"):
    """Return what the arm that is given `files` loads, and the warnings."""
    lab.quick_task().write({f"given/{path}": text for path, text in files.items()})
    lab.experiment({"without": {}, "with": {"files": "given"}}, defaults={"agent": agent})
    blobs = BlobStore(lab.root.parent / "blobs")
    experiment = load_experiment(lab.root, lab.record, blobs)
    warnings = " ".join(found.message for found in treatment_warnings(experiment, blobs))
    return set(list_instruction_files(experiment, blobs)["with"]), warnings


@pytest.mark.parametrize(
    ("text", "is_imported"),
    [
        *((text, True) for text in ("@a.md", "See @./a.md, then.", "- **@a.md**", "@a.md#style", "@docs/../a.md")),
        *((text, False) for text in ("`@a.md`", "```\n@a.md\n```", "<!-- @a.md -->", "me@a.md", "Ask @maintainers.")),
    ],
)
def test_an_import_is_followed_unless_it_is_code_or_a_comment(lab, text, is_imported):
    loaded, warnings = forecast(lab, {"CLAUDE.md": text.encode(), "a.md": "Prices are whole cents."})
    assert ("a.md" in loaded, warnings) == (is_imported, "")


def test_imports_go_four_deep_and_may_loop(lab):
    chain = {f"docs/{n}.md": f"@{n + 1}.md @../CLAUDE.md" for n in range(1, 6)}
    assert forecast(lab, {"CLAUDE.md": "@docs/1.md"} | chain)[0] == {"CLAUDE.md", *list(chain)[:4]}


def test_codex_follows_no_import(lab):
    assert forecast(lab, {"AGENTS.md": "@a.md @b.md", "a.md": "Text."}, "codex") == ({"AGENTS.md"}, "")


def test_an_import_that_the_tree_lacks_is_named(lab):
    warnings = forecast(lab, {"CLAUDE.md": "\ufeff@docs/rules.md\r\n".encode()})[1]
    assert "the CLAUDE.md of with imports docs/rules.md, which is not in the tree" in warnings


@pytest.mark.parametrize(
    ("paths", "is_matched"),
    [('\n  - "src/**"', False), ("\n- src/**\n- '*.md'", True), (' ["**/*.{ts,md}"]', True), (" lib/**, *.ts", False)],
)
def test_a_rule_for_paths_that_no_task_has_is_named(lab, paths, is_matched):
    warnings = forecast(lab, {".claude/rules/a.md": f"---\npaths:{paths}\n---\nBe brief.\n"})[1]
    assert ("match no file in the tree" not in warnings) == is_matched
