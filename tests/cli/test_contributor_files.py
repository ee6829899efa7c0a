"""The files that serve contributors: the GitHub workflow and the pre-commit hooks."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_actionlint_accepts_our_own_workflow():
    assert shutil.which("actionlint"), "Install actionlint, for instance from conda-forge."
    done = subprocess.run(["actionlint", ROOT / ".github/workflows/ci.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_pre_commit_hooks_run_the_checks_of_make_lint():
    hooks = re.findall(r"entry: \.venv/bin/(ruff \w+|\S+)", (ROOT / ".pre-commit-config.yaml").read_text())
    recipe = (ROOT / "Makefile").read_text().partition("\nlint:")[2].partition("\n\n")[0]
    assert hooks == re.findall(r"\$\(BIN\)/(ruff \w+|\S+)", recipe)
    assert len(hooks) == 4
