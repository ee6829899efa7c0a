"""Follows each guide word for word, with the real Claude Code on a scripted model, and checks the output shown.

With UPDATE_PICTURES=1, the guides' pictures are taken again.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.agents import KEY, installed, operator
from support.browser import chromium, visit
from support.checks import with_judge_model
from support.history import python_project
from support.model_server import ModelServer, Say, Shell, Use

ROOT = Path(__file__).parents[2]
RULES = """\
# Working here

- Add a test for every change.
- Always run `python -m pytest` before you finish.
- Update the changelog for every change.
"""
FACTORS = {"double": 2, "triple": 3, "quadruple": 4, "quintuple": 5, "sextuple": 6, "septuple": 7}


def follow(guide, folder, script, tmp_path):
    """Runs the guide's `sh` blocks in `folder`, saves its `toml` blocks, and finds its `text` blocks in the output."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/claude").symlink_to(next(installed("claude-code").program.parent.glob("**/bin/claude.exe")))
    (tmp_path / "bin/fairtrial").symlink_to(Path(sys.executable).with_name("fairtrial"))
    text = (ROOT / "docs" / guide).read_text()
    with ModelServer(with_judge_model(script)) as server:
        env = os.environ | operator(tmp_path / "home", ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=server.url)
        env |= {"PATH": f"{tmp_path / 'bin'}:{env['PATH']}", "NPM_CONFIG_USERCONFIG": str(Path.home() / ".npmrc")}
        for block in re.finditer(r"(?ms)^```(\w+)\n(.*?)^```", text):
            kind, content = block.groups()
            if kind == "sh":
                output = "".join(run(command, folder, env) for command in content.splitlines())
            elif kind == "toml":
                (folder / re.findall(r"Save this as `(.+?)`", text[: block.start()])[-1]).write_text(content)
            else:
                shown = [line for line in content.splitlines() if line != "..."]
                assert [line for line in shown if without_figures(line) not in without_figures(output)] == []
    (page,) = re.findall(r"`(\S+/report\.html)`", text)
    run(f"fairtrial verify {Path(page).parent}", folder, env)
    assert "simulated" in (folder / page).read_text()
    if os.environ.get("UPDATE_PICTURES"):
        (picture,) = re.findall(r"!\[.*\]\((.+)\)", text)
        with chromium() as browser, visit(browser, (folder / page).resolve(), 1100, 700) as shown:
            shown.screenshot(path=ROOT / "docs" / picture)


def run(command, folder, env):
    # The one thing that the guides leave out, since their readers' models are real.
    for file in folder.parent.glob("*/experiment.toml"):
        if not (keys := file.read_text()).startswith("simulated"):
            file.write_text(f"simulated = true\n{keys}")
    done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=1800)
    print(f"$ {command}\n{done.stderr}{done.stdout}")
    assert done.returncode == 0
    return done.stderr + done.stdout


def without_figures(text):
    """Times, and the counts of a run that stops early, differ from run to run."""
    return " ".join(re.sub(r"[-+]?\d[\d.,]*", "0", text).split())


def calculator(folder):
    """A project with six commits that make tasks, and then an AGENTS.md."""
    history = python_project(folder, tasks=0)
    for name, factor in FACTORS.items():
        history.add_function(name, factor, changelog=True)
    history.commit("Add guidance", {"AGENTS.md": RULES})
    return folder


def solution(seen, wrong=()):
    """Returns the name of the function that the task asks for, and a command that writes it."""
    name = re.search(r"Add (\w+) to calc", seen.text)[1]
    factor = FACTORS[name] + (name in wrong)
    return name, f"printf '\\n\\ndef {name}(number):\\n    return number * {factor}\\n' >> calc.py"


@pytest.mark.slow
def test_a_skill(tmp_path):
    def script(seen):
        if "The runbook of the shop" in seen.text and not seen.turn:
            return Use("Skill", {"skill": "on-call"})
        for question, line in zip(questions, facts, strict=True):
            if question in seen.text and line in seen.text:
                return Say(line)
        return Say("I do not know this service. Take a backup, use HTTPS, and ask whoever is on call.")

    skill = shutil.copytree(ROOT / "examples/on-call", tmp_path / "clone/examples/on-call")
    questions = ("shipped ten", "has stalled", "a migration on", "reach the shop", "are failing")
    facts = re.findall(r"(?m)^- (.*)", (skill / "SKILL.md").read_text())
    follow("test-a-skill.md", tmp_path / "clone", script, tmp_path)


@pytest.mark.slow
def test_an_agents_md(tmp_path):
    def script(seen):
        """Always adds a test, runs the tests only when told to, and never updates the changelog."""
        if seen.turn or "to calc" not in seen.text:
            return Say("Done.")
        name, work = solution(seen)
        work += f"; printf '\\n\\ndef test_mine():\\n    assert calc.{name}(0) == 0\\n' >> tests/test_calc.py"
        return Shell(f"{work}; python -m pytest" if "Always run `python -m pytest`" in seen.text else work)

    follow("test-agents-md.md", calculator(tmp_path / "calc"), script, tmp_path)


@pytest.mark.slow
def test_methods_and_models(tmp_path):
    def script(seen):
        """Sonnet gets most tasks wrong unless it has a plan, and the other models get all of them right."""
        change = "openspec/changes/add"
        if not seen.turn and "openspec instructions apply" in seen.text and "to calc" not in seen.text:
            return Shell(f"sh {change}/steps.sh")
        if seen.turn or "to calc" not in seen.text:
            return Say("Done.")
        if "Propose a new change - create the change" in seen.text:
            plan = f"mkdir -p {change}/specs/a; cd {change}; echo A | tee proposal.md tasks.md specs/a/spec.md"
            return Shell(f'{plan}; echo "{solution(seen)[1]}" > steps.sh')
        return Shell(solution(seen, wrong=list(FACTORS)[1:] if "sonnet" in seen.model else ())[1])

    follow("compare.md", calculator(tmp_path / "calc"), script, tmp_path)


def test_the_readme_leads_to_each_guide_and_each_is_one_page():
    first_screen = "".join((ROOT / "README.md").read_text().splitlines(keepends=True)[:30])
    for guide in ("test-a-skill.md", "test-agents-md.md", "compare.md"):
        assert f"(docs/{guide})" in first_screen
        assert len((ROOT / "docs" / guide).read_text().split()) < 1000
