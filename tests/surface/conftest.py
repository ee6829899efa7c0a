"""What each command really prints, made once for the tests of this folder."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.caller import with_caller
from support.history import History
from support.lab import Lab
from support.model_server import ModelServer
from support.scripted_judge import RUBRIC, program

_JUNIT = """r='<failure/>'; grep -qx right answer.txt && r=
echo "<testsuite><testcase classname='a' name='b'>$r</testcase></testsuite>" > "$FAIRTRIAL_RESULTS/junit.xml"
"""


def _an_experiments_life(folder):
    lab = Lab(folder / "experiment").quick_task(suite={"command": _JUNIT})
    lab.write({"rubric.toml": RUBRIC, "tools/judge": program("print(answer(prompt.replace('right', 'careful')))")})
    with ModelServer() as server:
        arms = {"plain": "ask 1; echo wrong > answer.txt", "treated": "ask 1; echo right > answer.txt"}
        env = with_caller(lab, server, arms, judge={"command": "judge", "repeats": 1}, design={"repeats": 2})
        yield "calibrate", lab.json("calibrate", env=env)
        yield "freeze", lab.json("freeze", "--tag", env=env | _in_git(folder))
        yield "run --pilot", lab.run("--pilot", env=env)
        yield "run, paused", lab.run("--trials", 1, code=3, env=env)
        yield "status", lab.json("status")
        yield "amend", lab.change(question="Does it?").json("amend", "--reason", "Shorter.", env=env)
        yield "run", (result := lab.run(env=env))
        yield "try", lab.json("try", env=env)
    yield "show", lab.json("show", result["trials"][0]["id"])
    yield "note", lab.json("note", result["trials"][0]["id"], "--text", "Kind.", "--about", "quality", env=env)
    yield "gate", lab.json("gate")
    yield "export", lab.json("export", "--out", folder / "out.zip", "--withhold", "transcripts")
    yield "verify", lab.json("verify", folder / "out.zip")


def _in_git(folder):
    history = History(folder / "git")
    history.commit("Start", {"README.md": "A project.\n"})
    history.git("config", "user.name", "Ada")
    history.git("config", "user.email", "ada@example.invalid")
    (history.root / ".git").rename(folder / ".git")
    return {"GIT_CONFIG_GLOBAL": os.devnull}


def _the_rest(folder):
    lab = Lab(folder / "experiment").quick_task(suite={"command": _JUNIT}).experiment(design={"repeats": 1})
    yield "plan", lab.json("plan", "--trials", 12)
    yield "grade", lab.json("grade", "tasks/first", "tasks/first/references/naive")
    yield "doctor", lab.json("doctor", env={"PATH": ""})
    rows = [f"{a}{b},{a},{b},{(n + (a == 'x')) / 5}" for a in "xy" for b in "pq" for n in range(4)]
    lab.write({"table.csv": "\n".join(["arm,a,b,score", *rows])})
    yield "analyze", lab.json("analyze", "table.csv", "--metric", "score", "--control", "xp")
    yield "analyze, factorial", lab.json("analyze", "table.csv", "--metric", "score", "--factor", "a", "--factor", "b")
    history = History(folder / "project")
    history.commit("Start", {"answer.txt": "wrong\n", "tests/a.sh": "true\n"})
    history.commit("Say more", {"README.md": "More.\n"})
    fix = {"answer.txt": "right\n", "tests/a.sh": "grep -qx right answer.txt\n"}
    history.commit("Keep the correct reply on file", fix)
    suite = _JUNIT.replace("grep -qx right answer.txt", "sh tests/a.sh")
    lab.change(tasks=["mined/*"], design={"control": "treated"})
    yield "mine", lab.json("mine", history.root, "--out", "mined", "--test-command", suite)
    history.commit("Forget the reply", {"answer.txt": "wrong\n"})
    history.commit("File the correct reply once more", fix | {"tests/b.sh": "true\n"})
    lab.run("--pilot")
    yield "replace-tasks", lab.json("replace-tasks")


@pytest.fixture(scope="session")
def printed(tmp_path_factory):
    """JSON documents, by "command" or "command, occasion"."""
    stories = [story(tmp_path_factory.mktemp("surface")) for story in (_an_experiments_life, _the_rest)]
    with ThreadPoolExecutor() as pool:
        return dict(pair for pairs in pool.map(list, stories) for pair in pairs)
