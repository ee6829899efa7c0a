"""From `init --from-repo` to a reading of each rule, with a real agent behind a scripted model."""

import os
import re

import pytest

from support.agents import KEY, MODELS, installed, operator
from support.comparing import shell_in
from support.model_server import ModelServer, Say, Shell
from support.shop import SUITE, shop

RULES = """\
# Working here

- Always run `make lint` before you finish.
- Add a test for every change.
- Always run `make typecheck` before you finish.
- Update the changelog for every change.
"""


def script(seen):
    """Fix the task, always add a test, lint only when told to, and never check types or touch the changelog."""
    if seen.turn:
        return Say("Done.")
    fruit = re.search(r"Keep (\w+) in stock", seen.text)[1]
    work = f"echo {fruit} >> stock.txt; echo 'grep -q {fruit} stock.txt' > tests/mine.sh"
    return Shell(f"{work}; make lint" if "Always run `make lint`" in seen.text else work)


@pytest.mark.slow
def test_the_default_experiment_decides_within_40_trials_and_reads_each_rule(tmp_path):
    shop(tmp_path / "shop", ("apple", "banana", "cherry", "damson", "elder", "fig"), changelog=True, AGENTS=RULES)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/claude").symlink_to(next(installed("claude-code").program.parent.glob("**/bin/claude.exe")))
    shell = shell_in(tmp_path, tmp_path)
    env = operator(tmp_path / "home", LAB_KEY=KEY, PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    with ModelServer(script) as server:
        seat = ("--model", MODELS["claude-code"], "--base-url", server.url, "--api-key-env", "LAB_KEY")
        shell.cli("init", "exp", "--from-repo=shop", "--compare=AGENTS.md", "--test-command", SUITE, *seat, env=env)
        result = shell.run("exp", env=env)
    (comparison,) = result["comparisons"]
    assert (comparison["metric"], comparison["verdict"], comparison["guards"]) == (
        "checks",
        "better",
        {"primary": "held"},
    )
    assert sum(trial["status"] == "graded" for trial in result["trials"]) <= 40
    assert {check["rule"]: check["reading"] for check in result["checks"]} == {
        "Always run `make lint` before you finish.": "helps",
        "Add a test for every change.": "followed-anyway",
        "Always run `make typecheck` before you finish.": "ignored",
        "Update the changelog for every change.": "ignored",
    }
