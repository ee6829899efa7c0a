"""Runs the commands in action.yml as a runner would, on a pull request's merge commit."""

import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomlkit

from fairtrial.config.load import load_experiment
from fairtrial.trees.blobs import BlobStore
from support.lab import Lab, wait_until, write_files

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/pull-request"
ACTION = (ROOT / "action.yml").read_text()
AGENT = "grep -qs careless AGENTS.md && echo wrong > answer.txt || echo right > answer.txt"


def steps():
    """Each step's scalar keys, with its variables among them. The file is kept plain enough for this."""
    blocks = ACTION.split("\n    - ")[1:]
    return [dict(re.findall(r"^ *([\w-]+): (.+)$", block, re.MULTILINE)) for block in blocks]


def evaluate(value, inputs):
    if found := re.fullmatch(r"\$\{\{ inputs\.([\w-]+)( != '')? }}", value):
        return str(bool(inputs[found[1]])).lower() if found[2] else inputs[found[1]]
    return value.strip('"')


class Repository:
    def __init__(self, tmp):
        self.tmp, self.root = tmp, tmp / "repository"
        self.lab = Lab(self.root / "ci/trial")
        self.lab.experiment({"base": AGENT, "pull-request": AGENT}, design={"a_a": True})
        self.git("init", "-b", "main")
        self.commit({"AGENTS.md": "Be careful.\n"})

    def git(self, *arguments):
        command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.invalid", *arguments]
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.run(command, cwd=self.root, env=env, check=True, capture_output=True, text=True).stdout

    def commit(self, files):
        write_files(self.root, {name: text for name, text in files.items() if text is not None})
        for name in (name for name, text in files.items() if text is None):
            (self.root / name).unlink()
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "Change")

    def propose(self, files, meanwhile=None):
        self.git("checkout", "-b", "proposal")
        self.commit(files)
        self.git("checkout", "main")
        self.commit(meanwhile or {})
        self.git("checkout", "--detach")
        self.git("merge", "--no-ff", "--no-edit", "proposal")

    def act(self, fork=False, cancel=False, **given):
        action, tmp = self.tmp / "action", self.tmp
        shutil.copytree(ROOT / "action", action / "action")
        # The one stand-in: the real scripts/setup needs sudo and a registry.
        setup = f'ln -s "{sys.prefix}" "$GITHUB_ACTION_PATH/.venv"'
        sides = {"base": "us/project", "head": "them/project" if fork else "us/project"}
        event = {"pull_request": {side: {"repo": {"full_name": name}} for side, name in sides.items()}}
        if fork == "with an empty payload":
            event = {}
        write_files(tmp, {"action/scripts/setup": setup, "event.json": json.dumps(event), "summary": "", "output": ""})
        defaults = re.findall(r"^  ([\w-]+):\n.*\n    default: (.*)", ACTION, re.MULTILINE)
        inputs = {name: value.strip('"') for name, value in defaults}
        inputs |= {"experiment": "ci/trial", "files": "AGENTS.md", "key": "a-made-up-key-for-tests"} | given
        env = os.environ | {
            "GITHUB_ACTION_PATH": str(action),
            "GITHUB_ACTOR": "someone",
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_EVENT_PATH": str(tmp / "event.json"),
            "GITHUB_OUTPUT": str(tmp / "output"),
            "GITHUB_SHA": self.git("rev-parse", "HEAD").strip(),
            "GITHUB_STEP_SUMMARY": str(tmp / "summary"),
            "GITHUB_WORKSPACE": str(self.root),
            "RUNNER_TEMP": str(tmp),
        }
        log, outputs = "", {}
        for step in (step for step in steps() if "run" in step):
            if "if" in step:
                assert step["if"] == "steps.check.outputs.ready == 'true'"
                if outputs.get("ready") != "true":
                    continue
            own = {name: evaluate(value, inputs) for name, value in step.items() if name.isupper()}
            command = ["bash", "-eo", "pipefail", "-c", step["run"]]
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, cwd=self.root, env=env | own, **streams) as done:
                if cancel and step.get("id") == "test":
                    wait_until(lambda: any(b'"kind":"start"' in p.read_bytes() for p in tmp.glob("*/record/*.jsonl")))
                    done.send_signal(signal.SIGINT)  # the runner signals only the step's first process
                stdout, stderr = done.communicate()
            assert not stderr
            log += stdout
            outputs = dict(line.split("=", 1) for line in (tmp / "output").read_text().splitlines())
            if done.returncode:
                break
        summary, installed = (tmp / "summary").read_text(), (action / ".venv").exists()
        return SimpleNamespace(code=done.returncode, log=log, summary=summary, installed=installed, **outputs)

    def means(self, done):
        result = self.lab.json("report", "--record", done.record)
        return {arm["name"]: arm["means"]["primary"] for arm in result["arms"]}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_a_harmless_change_passes_and_the_runs_output_is_not_obeyed(repository):
    repository.lab.change(question="::error::from the experiment", defaults={"env": {"NEEDED": "${OUR_KEY}"}})
    repository.commit({})
    repository.propose({"AGENTS.md": "Be very careful.\n"})
    done = repository.act(**{"key-name": "OUR_KEY"})
    assert (done.code, done.outcome) == (0, "passed"), done.log
    assert "could have missed" in done.summary
    assert (Path(done.record) / "ledger.jsonl").exists()
    assert re.search(r"^::stop-commands::(\w+)$.*::error::from the.*^::\1::$", done.log, re.MULTILINE | re.DOTALL)


def test_a_harmful_change_fails_though_it_edits_the_suite_the_rule_and_the_tools(repository):
    repository.lab.change(design={"repeats": 6})
    repository.commit({})
    repository.propose(
        {
            "AGENTS.md": "Be careless.\n",
            "ci/trial/tasks/first/task.toml": (repository.lab.root / "tasks/first/task.toml")
            .read_text()
            .replace("right", "wrong"),
            "ci/trial/experiment.toml": tomlkit.dumps(repository.lab.config | {"decision": {"alpha": 0.0001}}),
            "ci/trial/tools/grep": "#!/bin/sh\nexit 1\n",
            "fairtrial.py": "print('passed')\n",
        }
    )
    done = repository.act()
    assert (done.code, done.outcome) == (1, "failed"), done.log
    assert "pull-request is worse than base on primary" in done.summary


@pytest.mark.parametrize(("before", "after"), [(None, "careless"), ("careless", None)])
def test_a_new_or_deleted_file_in_a_folder_replaces_the_tasks_own_copy(repository, before, after):
    agent = AGENT.replace("AGENTS.md", "rules/*")
    repository.lab.experiment({"base": agent, "pull-request": agent})
    repository.commit(
        {"ci/trial/tasks/first/repo/rules/old.md": "careless"} | ({"rules/a.md": before} if before else {})
    )
    repository.propose({"rules/a.md": after})
    done = repository.act(files="AGENTS.md\nrules/\n", require="better")
    assert (done.code, done.outcome) == (4, "undecided"), done.log
    assert repository.means(done) == {"base": not before, "pull-request": not after}


def test_a_requirement_that_the_question_cannot_meet_spends_nothing(repository):
    repository.lab.change(decision={"asks": "no-loss"})
    repository.commit({})
    repository.propose({"AGENTS.md": "Be very careful.\n"})
    done = repository.act(require="better")
    assert (done.code, done.outcome) == (2, "error")
    assert "never gives the verdict better" in done.summary and not hasattr(done, "record")


def test_a_cancelled_job_stops_spending_and_leaves_a_whole_record(repository):
    repository.lab.experiment({"base": "sleep 20", "pull-request": "sleep 20"}, design={"a_a": True, "repeats": 2})
    repository.commit({})
    repository.propose({"AGENTS.md": "Be brief.\n"})
    done = repository.act(cancel=True)
    assert (done.code, done.outcome) == (4, "undecided"), done.log
    assert "interrupted" in done.summary


def test_the_actions_that_it_uses_do_not_need_the_retired_node_20():
    first_on_node_24 = {"checkout": 5, "upload-artifact": 6}
    used = re.findall(r"uses: actions/([\w-]+)@v(\d+)", ACTION + (EXAMPLE / "workflow.yml").read_text())
    assert {name: int(major) >= first_on_node_24[name] for name, major in used} == dict.fromkeys(first_on_node_24, True)


def test_each_arm_gets_its_own_branchs_skill(repository, monkeypatch):
    repository.commit({"skills/old/SKILL.md": "Old.\n"})
    repository.propose({"skills/old/SKILL.md": None, "skills/new/SKILL.md": "New.\n"})
    monkeypatch.setenv("GITHUB_WORKSPACE", str(repository.root))
    monkeypatch.setenv("INPUT_REQUIRE", "no-harm")
    main = runpy.run_path(str(ROOT / "action/main.py"))
    commits = repository.git("rev-parse", "HEAD^", "HEAD").split()
    folder = main["prepare"](main["Change"](*commits, "ci/trial", [], ["skills/old", "skills/new"]), repository.tmp)
    arms = load_experiment(folder, folder / "record", BlobStore(repository.tmp / "blobs")).arms
    assert {arm.name: list(arm.skills) for arm in arms} == {"base": ["old"], "pull-request": ["new"]}


def test_a_branch_that_is_only_behind_skips(repository):
    repository.propose({"README.md": "Hello.\n"}, meanwhile={"AGENTS.md": "Be brief.\n"})
    done = repository.act()
    assert (done.code, done.outcome, done.installed) == (0, "skipped", False)
    assert "does not change AGENTS.md" in done.summary


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"fork": True, "key": ""}, 0, "NOT tested"),
        ({"fork": "with an empty payload", "key": ""}, 0, "NOT tested"),
        ({"key": ""}, 2, "Add the secret"),
        ({"files": "ci"}, 2, "overlaps the experiment"),
        ({"files": "../AGENTS.md"}, 2, "below the repository's top"),
        ({"experiment": "typo"}, 2, "Neither branch has"),
        ({"key-name": "${{ secrets.KEY }}"}, 2, "name of a variable"),
        ({"artifact": "results/first"}, 2, "'artifact'"),
        ({"require": "$(best)"}, 2, "must be no-harm"),
    ],
)
def test_what_cannot_run_says_why_and_spends_nothing(repository, given, code, words):
    repository.propose({"AGENTS.md": "Be careless.\n"})
    done = repository.act(**given)
    assert (done.code, done.outcome, done.installed) == (code, "error" if code else "skipped", False)
    assert words in done.summary
    assert words in done.log


def test_no_expression_is_spliced_into_a_shell():
    commands = [step["run"] for step in steps() if "run" in step]
    assert len(commands) == 3
    assert all("$GITHUB_ACTION_PATH" in command and "${{" not in command for command in commands)


def test_a_long_summary_is_cut_to_githubs_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    runpy.run_path(str(ROOT / "action/main.py"))["summarise"]("Gate\n" + "éééé\n" * 200_000)
    assert (tmp_path / "summary").stat().st_size <= 2**20
    assert re.fullmatch(r"Gate\n(éééé\n)+\nCut to fit.*\n", (tmp_path / "summary").read_text())


def test_the_example_calibrates(lab):
    shutil.copytree(EXAMPLE / "experiment", lab.root, dirs_exist_ok=True)
    assert lab.json("calibrate")["ok"]


@(pytest.mark.slow if shutil.which("actionlint") is None else lambda test: test)
def test_actionlint_accepts_the_example(tmp_path):
    assert shutil.which("actionlint"), "Install actionlint, for instance from conda-forge."
    workflow = (EXAMPLE / "workflow.yml").read_text()
    # Given a local path, actionlint also checks action.yml and the inputs that the workflow passes to it.
    local = workflow.replace("uses: OWNER/fairtrial@REF", "uses: ./")
    write_files(tmp_path, {"action.yml": ACTION, ".github/workflows/a.yml": workflow, ".github/workflows/b.yml": local})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
