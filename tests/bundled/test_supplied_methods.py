"""Methods in a folder that the operator supplies: stand-ins, then the real ones where their variables are set.

The versions in docs/methods.md were tried under Claude Code 2.1.358 where they need an agent, and Verity's server also
under Codex 0.177.3. To repeat that, set the variables and run `pytest -m slow tests/bundled -k "supplied or verity or
compozy"`.

CompozyOS was built from source, without its web interface and its Daytona sandbox, and used claude-agent-acp 0.101.0.
No later commit has been run. Its loops' requests count as the arm's. That includes two that the adapter adds to each
conversation: one checks the model, and one resends the prompt to get a title. If `build` gives up, `review` runs only
with `continue_on_failure` under [phases."compozy.build"].

DeerFlow calls a model whose name starts with `claude` through Anthropic's API, and any other through OpenAI's chat API.
Subagents and the to-do list are on, while memory, titles, summarising, web tools and tracing are off. Up to eight
questions get a fixed answer, whatever the arm's `reply` is.
"""

import os
import subprocess
import sys

import pytest

from fairtrial.config.methods import BUNDLED_METHODS, MethodFile
from fairtrial.host.methods import check_local_method
from fairtrial.trees.git import init_repository
from support.agents import KEY, MODELS, VERSIONS, installed, operator
from support.lab import FAIL, SOLVE, findings, scores, trials_of, write_files
from support.model_server import ModelServer, Say, Shell, Use

KIT = MethodFile(summary="A kit", homepage="https://example.com/kit", installation="KIT_DIR")


@pytest.fixture
def kit(tmp_path):
    write_files(tmp_path / "kit", {"word": "right\n", ".gitignore": ".env\nconfig.yaml\n.venv\nbin\n"})
    return tmp_path / "kit"


def version(folder):
    ready, said = check_local_method("kit", KIT, {"KIT_DIR": str(folder)})
    assert ready, said
    return said.partition(", in ")[0]


def test_a_missing_folder_points_to_the_makers(tmp_path, kit):
    (tmp_path / "empty").mkdir()
    for value in ("", tmp_path / "gone", tmp_path / "empty", kit / "word", tmp_path):
        ready, said = check_local_method("kit", KIT, {"KIT_DIR": str(value), "HOME": str(tmp_path)})
        assert not ready and "KIT_DIR" in said and KIT.homepage in said


@pytest.mark.parametrize("checkout", [True, False])
def test_the_version_follows_whatever_a_trial_could_run(kit, checkout):
    if checkout:
        init_repository(kit)
    seen = [version(kit)]
    assert seen[0].startswith("content") != checkout
    write_files(kit, {"__pycache__/a.pyc": "cache", ".env": "A=1"})
    assert version(kit) == seen[0]
    packages = {".venv/pyvenv.cfg": "", ".venv/bin/python": "", ".venv/lib/python3/site-packages/a-1.dist-info/A": ""}
    for files in ({"word": "other"}, {"word": "third"}, {"new": ""}, {"bin/built": "1"}, {"bin/built": "2"}, packages):
        write_files(kit, files)
        seen.append(version(kit))
    assert len(set(seen)) == len(seen)


def test_a_trial_runs_its_programs_but_cannot_change_it_or_read_its_settings(lab, kit):
    init_repository(kit)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", kit / ".venv"], check=True)
    program = f"#!{kit}/.venv/bin/python\nimport os\nprint(open(os.environ['KIT_DIR'] + '/word').read(), end='')\n"
    write_files(kit, {".venv/bin/kit": program, ".env": "A=1", "config.yaml": "key: 1"})
    method = f'summary = "A kit"\nhomepage = "{KIT.homepage}"\ninstallation = "KIT_DIR"\n'
    checks = 'cd "$KIT_DIR" && ! touch new && test ! -s .env -a ! -s config.yaml -a ! -e .git/config'
    arms = {
        "plain": f"cat {kit}/word > answer.txt; true",
        "treated": {"method": "kit", "command": f"({checks}) && python -c 'import pytest' && kit > answer.txt"},
    }
    lab.write({"methods/kit/method.toml": method}).experiment(arms, design={"repeats": 1})
    result = lab.run(env={"KIT_DIR": str(kit)})
    assert (scores(result, "plain"), scores(result, "treated")) == ([0], [1])


@pytest.mark.parametrize("argv", [["deerflow/tools/deerflow-drive"], ["compozy/tools/compozy-loop", "name", "a=b"]])
def test_a_broken_installation_is_a_fault_and_not_a_low_score(kit, argv):
    env = {"DEERFLOW_DIR": str(kit), "PATH": str(kit)}
    assert (
        subprocess.run([sys.executable, BUNDLED_METHODS / argv[0], *argv[1:]], env=env, capture_output=True).returncode
        == 75
    )


def really(variable):
    reason = f"it has no package: install it yourself, and set {variable} to its folder"
    return lambda test: pytest.mark.slow(pytest.mark.skipif(not os.environ.get(variable), reason=reason)(test))


def try_out(lab, tmp_path, script, **arm):
    """Runs one trial of the arm, which must deliver and be seen to use its method. Returns the model's requests."""
    if "model" not in arm:
        installed("claude-code")
        arm |= {"agent": "claude-code", "agent_version": VERSIONS["claude-code"], "model": MODELS["claude-code"]}
    with ModelServer(script) as server:
        arm |= {"base_url": server.url, "api_key_env": "MADE_UP_KEY"}
        lab.experiment({"plain": FAIL, "treated": arm}, design={"repeats": 1}, limits={"attempts": 1})
        result = lab.run(env=operator(tmp_path / "home", MADE_UP_KEY=KEY))
    assert scores(result, "treated") == [1], result["trials"]
    assert not trials_of(result, "treated")[0]["flags"]
    assert "idle-method" not in findings(result)
    return server.requests


def in_turn(seen, *steps):
    return steps[seen.turn] if seen.has_tools and seen.turn < len(steps) else Say("Done.")


def with_skills(commands):
    def script(seen):
        skill = next((skill for skill in commands if f"Use the skill {skill}" in seen.text), None)
        return in_turn(seen, Use("Skill", {"skill": skill}), Shell(commands[skill])) if skill else Say("Done.")

    return script


def skills_loaded(requests):
    return sum("Base directory for this skill" in seen.text for seen in requests if seen.turn == 1)


@really("SUPERPOWERS_DIR")
def test_superpowers_runs_from_its_checkout(lab, tmp_path):
    commands = {
        "superpowers:brainstorming": "mkdir -p docs/superpowers/specs; echo A > docs/superpowers/specs/a-design.md",
        "superpowers:writing-plans": "mkdir -p docs/superpowers/plans; echo A > docs/superpowers/plans/a.md",
        "superpowers:subagent-driven-development": SOLVE,
    }
    requests = try_out(lab, tmp_path, with_skills(commands), method="superpowers")
    assert skills_loaded(requests) == 3
    assert all("You have superpowers" in seen.text for seen in requests if "Use the skill" in seen.text)  # its hook


@really("COMPOZY_DIR")
def test_the_planning_skills_of_compozy_run(lab, tmp_path):
    folder = ".compozy/tasks/work"
    commands = {
        "spec-cycle:cy-create-spec": f"mkdir -p {folder}; echo A > {folder}/_spec.md",
        "spec-cycle:cy-create-tasks": f"echo A | tee {folder}/_tasks.md {folder}/task_01.md; {SOLVE}",
    }
    requests = try_out(lab, tmp_path, with_skills(commands), phases=["compozy.plan", "compozy.convert"])
    assert skills_loaded(requests) == 2


@really("VERITY_DIR")
def test_verity_runs_from_its_checkout(lab, tmp_path):
    lab.quick_task().write({"tasks/first/repo/shop.py": "def checkout():\n    pass\n"})
    step = Shell(f"verity graph find checkout | grep shop && verity handoff | grep Haggle && {SOLVE}")
    try_out(lab, tmp_path, lambda seen: in_turn(seen, step), method="verity", setup="verity remember decision Haggle")


@really("DEERFLOW_DIR")
@pytest.mark.parametrize("model", ["gpt-5.5", "claude-sonnet-4-6"])
def test_deerflow_runs_from_its_checkout(lab, tmp_path, model):
    def script(seen):
        if "Be the subagent" in str(seen.body["messages"][:2]):
            return in_turn(seen, Shell(f"cd /mnt/project && {SOLVE}"))
        return in_turn(
            seen,
            Use("ask_clarification", {"question": "Which answer?", "clarification_type": "missing_info"}),
            Use("write_todos", {"todos": [{"content": "Answer", "status": "completed"}]}),
            Use("task", {"description": "Answer", "prompt": "Be the subagent.", "subagent_type": "general-purpose"}),
        )

    requests = try_out(lab, tmp_path, script, method="deerflow", model=model)
    assert any("Nobody is here to answer" in seen.text for seen in requests)
