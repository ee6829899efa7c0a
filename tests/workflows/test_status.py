"""`status` and `status --watch`, beside a run in another process and after it."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager

import pytest

from fairtrial.analysis.trial_states import compute_trial_states
from fairtrial.core.run_control import SilentProgress
from fairtrial.core.run_status import count_states
from fairtrial.record.folder import Record
from fairtrial.record.status_file import STATUS_FILE, StatusFile, find_live_run
from fairtrial.runner.driver import RunOptions
from fairtrial.workflows.paths import ExperimentPaths
from fairtrial.workflows.run import run_experiment
from fairtrial.workflows.status import read_status, wait_for_run
from support.caller import REQUEST_USD, with_caller
from support.cluster import Cluster
from support.lab import FAIL, SOLVE, wait_until
from support.model_server import ModelServer, Say, Use

COMMAND = "curl -H made-up-key-of-one \x1b[2J"
SHOWN = "Bash curl -H [secret:"


def status_of(lab):
    return read_status(ExperimentPaths.from_folder(lab.root))


@contextmanager
def held_run(lab, *arguments):
    """Yield a run whose two trials have each made one tool call, with what lets them go on and its variables."""
    go = threading.Event()

    def script(seen):
        if "step 0" in seen.text:
            return Use("Bash", {"command": COMMAND})
        go.wait(120)
        return Say("Done.")

    def have_called():
        assert driver.poll() is None, driver.stderr.read()
        run = find_live_run(lab.record)
        return run and run.status and [trial["requests"] for trial in run.status["running"]] == [1, 1]

    with ModelServer(script) as server:
        env = with_caller(lab, server, {"plain": "ask 2", "treated": "ask 3"}, design={"repeats": 1})
        with lab.start("run", *arguments, env=env | {"FORCE_COLOR": "1"}) as driver:
            try:
                wait_until(have_called)
                yield driver, go, env
            finally:
                go.set()
                driver.kill()


def check_running(found):
    assert sorted(trial["id"] for trial in found["running"]) == ["first.1.plain", "first.1.treated"]
    for trial in found["running"]:
        assert (trial["phase"], trial["requests"], trial["spend_usd"]) == ("main", 1, pytest.approx(REQUEST_USD))
        assert trial["last_tool_call"].startswith(SHOWN) and trial["seconds"] >= 0
    assert found["in_progress"] and found["spend_usd"] == pytest.approx(2 * REQUEST_USD)


@pytest.mark.slow
def test_running_trials_are_listed_until_the_driver_is_killed(lab, tmp_path):
    with held_run(lab) as (driver, go, env):
        check_running(lab.json("status"))
        assert env["KEY_ONE"] not in (lab.record / STATUS_FILE).read_text()
        assert "curl" not in (lab.record / "ledger.jsonl").read_text()
        assert "A run is under way" in lab.cli("doctor", ".", env=env, code=1).stdout
        driver.kill()
        driver.wait()
        found = status_of(lab)
        assert (lab.record / STATUS_FILE).exists() and (found["running"], found["in_progress"]) == ([], False)
        assert "nothing to watch" in lab.cli("status", "--watch").stderr
        lab.cli("export", "--out", tmp_path / "out.zip", env=env)
        assert not [name for name in zipfile.ZipFile(tmp_path / "out.zip").namelist() if STATUS_FILE in name]
        assert STATUS_FILE not in lab.cli("verify").stdout
        go.set()
        lab.run(env=env)
    assert not list(lab.record.glob(".draft*"))


@pytest.mark.slow
def test_watching_prints_plain_lines_and_ends_with_the_run_or_on_ctrl_c_or_a_closed_pipe(lab):
    with held_run(lab) as (driver, go, _):
        forms = ("json", "text", "text", "text")
        watchers = [lab.start("status", "--watch", "--format", form, env={"FORCE_COLOR": "1"}) for form in forms]
        first_lines = [watcher.stdout.readline() for watcher in watchers]
        as_json, as_text, interrupted, unread = watchers
        interrupted.send_signal(signal.SIGINT)
        assert (interrupted.communicate(timeout=60)[1], interrupted.returncode) == ("", 0)
        unread.stdout.close()
        assert (unread.communicate(timeout=60)[1], unread.returncode) == ("", 0)
        go.set()
        printed = "".join(driver.communicate(timeout=120))
        with as_json, as_text:
            documents, text = [json.loads(line) for line in (first_lines[0], *as_json.stdout)], as_text.stdout.read()
    check_running(documents[0])
    assert documents[-1] == status_of(lab) and documents[-1]["graded"] == 2
    assert first_lines[1] == "0/2 graded. Spend so far: $0.65. 2 running.\n" and SHOWN in text
    assert "\x1b" not in text + printed and (as_json.returncode, as_text.returncode) == (0, 0)


@pytest.mark.slow
def test_trials_on_dask_workers_are_listed(lab, tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(1, [lab.root], threads=2)
        with held_run(lab, "--cluster", cluster.address) as (driver, go, _):
            check_running(status_of(lab))
            go.set()
            driver.communicate(timeout=120)
    assert status_of(lab)["graded"] == 2


class Follower(SilentProgress):
    """Keeps the driver's status at each count and at the end."""

    def __init__(self):
        self.seen = []

    def follow(self, get_status):
        self.get_status = get_status

    def count(self, what, done, total):
        if what == "trials":
            self.seen.append(self.get_status())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arms", "design", "has_unneeded"),
    [
        ({"plain": FAIL, "treated": SOLVE}, {"stopping": "sequential", "repeats": 16}, True),
        ({"plain": FAIL, "good": SOLVE, "broken": "exit 75"}, {"stopping": "sequential", "repeats": 4}, False),
        ({"plain": FAIL, "a": SOLVE, "b": FAIL + " ", "c": FAIL + "  "}, {"select": "best"}, False),
    ],
    ids=["early stop", "faults", "selection"],
)
def test_the_driver_the_ledger_and_the_analysis_count_alike(lab, arms, design, has_unneeded):
    lab.experiment(arms, design=design, limits={"attempts": 1})
    for trials in (3, None):
        follower = Follower()
        run_experiment(ExperimentPaths.from_folder(lab.root), follower, RunOptions(trials=trials))
        found, states = status_of(lab), compute_trial_states(Record(lab.record).history)
        assert follower.get_status() == found | {"in_progress": True, "stopped": None}
        assert count_states(states.by_id.values(), states.unlisted).items() <= found.items()
    assert bool(found["unneeded"]) == has_unneeded and bool(found["faulted"]) == ("broken" in arms)
    assert {each["planned"] for each in follower.seen} == {found["planned"]}
    if has_unneeded:
        code = (
            "import sys, fairtrial.cli\n"
            "fairtrial.cli.app(['status'], standalone_mode=False)\n"
            "assert not {'numpy', 'scipy', 'rich', 'fairtrial.analysis.verdicts'} & sys.modules.keys()"
        )
        subprocess.run([sys.executable, "-c", code], cwd=lab.root, check=True, capture_output=True)


@pytest.mark.slow
def test_status_and_the_report_agree_on_a_spend_that_is_partly_known(lab):
    with ModelServer(fail=lambda seen: "no-usage" if "step 1" in seen.text else None) as server:
        lab.run(env=with_caller(lab, server, design={"repeats": 1}))
    assert "at least $0.65" in lab.cli("status").stdout and "at least $0.65" in lab.cli("report").stdout
    assert (status_of(lab)["spend_usd"], status_of(lab)["unpriced_requests"]) == (None, 1)


def test_only_a_file_that_its_writer_still_holds_tells_of_a_run(tmp_path):
    record, copy = tmp_path / "record", tmp_path / "copy"
    record.mkdir()
    with StatusFile(record) as file:
        assert find_live_run(record) == (None,)
        file.follow(lambda: {"graded": 1})
        wait_until(lambda: find_live_run(record) == ({"graded": 1},))
        shutil.copytree(record, copy)
        assert find_live_run(copy) is None
    assert find_live_run(record) is None and not list(record.iterdir())


def test_a_status_file_that_cannot_be_written_is_no_error(tmp_path):
    with StatusFile(tmp_path / "gone"):
        assert find_live_run(tmp_path / "gone") is None


def test_watching_waits_for_a_run_that_is_only_starting(lab):
    paths = ExperimentPaths.from_folder(lab.experiment().root)
    lab.record.mkdir()
    started = StatusFile(lab.record)
    (timer := threading.Timer(1, started.__enter__)).start()
    try:
        wait_for_run(paths)
        assert read_status(paths)["in_progress"]
    finally:
        timer.join()
        started.__exit__()
