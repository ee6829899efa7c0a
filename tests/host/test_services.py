import glob
import re
from pathlib import Path

import pytest

from fairtrial.core import limits
from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap
from fairtrial.sandbox.session import SandboxSession
from support.lab import SOLVE, findings, scores, trials_of

DOCS = Path(__file__).parents[2] / "docs/tasks.md"
QUERY = """
import subprocess

def ask(query):
    return subprocess.check_output(["psql", "-h", "localhost", "-Atc", query, "test"], text=True).strip()

def test_{name}():
    assert ask({query}) == "{answer}"
"""


@pytest.mark.skipif(not glob.glob("/usr/lib/postgresql/*/bin/initdb"), reason="needs Debian's PostgreSQL")
def test_a_task_on_postgresql_calibrates_and_its_agent_can_run_the_visible_tests(lab):
    lab.write(
        {
            "tasks/sum/instruction.md": "Make total.sql add up 1 to 10.\n",
            "tasks/sum/task.toml": 'start = "./start-postgres"\n',
            "tasks/sum/repo/start-postgres": re.search(r"```sh\n(#!.*?)```", DOCS.read_text(), re.DOTALL)[1],
            "tasks/sum/repo/total.sql": "select 0",
            "tasks/sum/repo/check_up.py": QUERY.format(name="up", query='"select 6 * 7"', answer=42),
            "tasks/sum/tests/test_sum.py": QUERY.format(name="sum", query='open("total.sql").read()', answer=55),
            "tasks/sum/references/careful/total.sql": "select sum(n) from generate_series(1, 10) n",
        }
    )
    check = "pytest -q check_up.py"
    lab.experiment(
        {"plain": check, "treated": {"command": f"{check} && echo 'select 55' > total.sql", "phases": ["a", "b"]}},
        phases={"a": {"prompt": "{instruction}"}, "b": {"prompt": "Again."}},
        design={"repeats": 1},
    )
    result = lab.run()
    assert (scores(result, "plain"), scores(result, "treated")) == ([0], [1])
    (trial,) = trials_of(result, "treated")
    assert trial["flags"] == []
    assert "1 passed" in lab.evidence(trial["id"], "2-b.stdout.txt")


def test_work_that_breaks_the_services_is_scored_and_flagged_but_an_arm_is_never_started_without_them(lab):
    lab.quick_task(start='test -z "$NO_SERVICE" && sh up.sh').write({"tasks/first/repo/up.sh": "true\n"})
    arms = {"plain": "echo 'exit 3' > up.sh", "treated": {"command": "echo ran; " + SOLVE, "env": {"NO_SERVICE": "1"}}}
    result = lab.experiment(arms, limits={"attempts": 1}).run(code=3)
    assert [(t["metrics"]["primary"], t["flags"]) for t in trials_of(result, "plain")] == [(0, ["start-failed"])] * 2
    assert "2 of plain" in findings(result)["start-failed"]
    assert [trial["status"] for trial in trials_of(result, "treated")] == ["faulted"] * 2
    assert lab.evidence(trials_of(result, "treated")[0]["id"], "1-main.stdout.txt") == ""
    assert "the task's start exited 1" in result["stopped"]


def test_services_that_never_start_fail_calibration_with_their_output(lab):
    (problem,) = lab.quick_task(start="echo port in use; exit 10").experiment().json("calibrate", code=1)["problems"]
    assert "the task's start exited 10: port in use" in problem


def test_starting_is_off_the_commands_clock_but_has_a_limit_of_its_own(tmp_path, monkeypatch):
    session = SandboxSession(Bubblewrap(tmp_path, ()), tmp_path / "room", lambda: False)
    session.services_command = "sleep 3; echo up > /tmp/state"
    ending = session.run("cat /tmp/state", timeout=2.5, env={})
    assert (ending.exit_code, ending.stdout, ending.start_problem) == (0, b"up\n", "")
    monkeypatch.setattr(limits, "START_SECONDS", 0.2)
    session.services_command = "sleep 600"
    ending = session.run("echo ran", timeout=600, env={})
    assert ending.stdout == b""
    assert "did not return in 0.2s" in ending.start_problem
