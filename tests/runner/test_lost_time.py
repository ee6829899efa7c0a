"""An arm is charged only for time in which it could work, and one trial's failure ends no other."""

import socket
import sys
import time

import psutil
import pytest

from support.caller import fault_kinds, with_caller
from support.killer import suspend
from support.lab import SOLVE, scores, wait_until
from support.model_server import ModelServer, Say

# Usage: listen PATH. One streamed request, read to its end.
LISTEN = """#!/usr/bin/env python3
import os, sys, urllib.request
body = b'{"model": "lab-model", "stream": true, "messages": [], "tools": [{"name": "bash"}]}'
headers = {"x-api-key": os.environ["FAIRTRIAL_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["FAIRTRIAL_BASE_URL"] + sys.argv[1], body, headers)).read()
"""
PATHS = ["/v1/messages", "/v1/chat/completions", "/v1/responses", "/v1beta/models/lab-model:streamGenerateContent"]


def test_a_stream_of_keep_alives_is_a_fault_on_every_api_and_however_late_it_begins(lab):
    arms = {f"api{number}": f"listen {path}; {SOLVE}" for number, path in enumerate(PATHS)}
    arms["late"] = f"sleep 2.5; {arms['api0']}"
    lab.write({"tools/listen": LISTEN})
    with ModelServer(fail=lambda seen: "stall") as server:
        env = with_caller(lab, server, arms, limits={"timeout": "4s", "attempts": 1, "jobs": 5})
        result = lab.run("--trials", 5, env=env, code=3)
    assert not any(trial["status"] == "graded" for trial in result["trials"])
    assert fault_kinds(lab) == {"overload": 5}


def test_a_timeout_while_the_model_is_thinking_is_the_arms_own(lab):
    lab.write({"tools/listen": LISTEN})
    with ModelServer(lambda seen: time.sleep(1.5) or Say("Yes.")) as server:
        arms = {"plain": SOLVE, "slow": f"while true; do listen {PATHS[0]}; done"}
        result = lab.run("--jobs", 4, env=with_caller(lab, server, arms, limits={"timeout": "6s"}))
    assert [trial["flags"][0] for trial in result["trials"] if trial["arm"] == "slow"] == ["timeout"] * 2
    assert not fault_kinds(lab)


def is_running(driver, word):
    try:
        return any(word in child.cmdline() for child in psutil.Process(driver.pid).children(recursive=True))
    except psutil.Error:
        return False


@pytest.mark.parametrize("with_children", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_phase_in_which_the_driver_was_suspended_is_run_again_at_no_cost_in_attempts(lab, with_children):
    # Left to run on while the driver sleeps, the slow arm would finish work that it has no time for.
    arms = {"quick": f"sleep 2.01; {SOLVE}", "slow": f"sleep 4.51; {SOLVE}"}
    lab.experiment(arms, limits={"timeout": "4s", "attempts": 1})
    with lab.start("run", "--trials", 2) as driver:
        wait_until(lambda: is_running(driver, "2.01") and is_running(driver, "4.51"))
        suspend(driver, 5, with_children)
        driver.communicate(timeout=120)
    result = lab.json("report")
    assert (scores(result, "quick")[0], scores(result, "slow")[0]) == (1, 0)
    assert 2 <= scores(result, "quick", "seconds")[0] <= 4
    assert fault_kinds(lab) == {"paused": 2}


def test_a_suite_that_was_suspended_is_run_again(lab):
    # Its own limit on the delivered program runs out during the pause, as a test's timeout would.
    grade = 'echo "{\\"primary\\": $n}" > "$FAIRTRIAL_RESULTS/metrics.json"'
    timed = "began=$SECONDS; [ -e slow ] && sleep 1.02; [ $((SECONDS - began)) -lt 4 ] && grep -qx right answer.txt"
    lab.quick_task(suite={"command": f"{timed} && n=1 || n=0; {grade}", "timeout": "4s"})
    lab.experiment({"plain": f"{SOLVE}; touch slow", "treated": f"touch slow; {SOLVE}"}, limits={"jobs": 1})
    with lab.start("run", "--trials", 2) as driver:
        wait_until(lambda: is_running(driver, "1.02"))
        suspend(driver, 5, with_children=True)
        driver.communicate(timeout=120)
    trials = [trial for trial in lab.json("report")["trials"] if trial["status"] == "graded"]
    assert [(trial["metrics"]["primary"], trial["flags"]) for trial in trials] == [(1, [])] * 2


# A bug of ours that strikes one arm's trial, once the other's is under way.
BUGGY = """
import sys
from fairtrial.cli import main
from fairtrial.trial import attempt

real = attempt.run_phase

def run_phase(phase, *rest):
    outcome = real(phase, *rest)
    return 1 / 0 if phase.command.startswith("sleep 0.5") else outcome

attempt.run_phase = run_phase
main()
"""


def test_a_bug_in_one_trial_lets_the_others_finish(lab, monkeypatch):
    lab.experiment({"unlucky": f"sleep 0.5; {SOLVE}", "paid": f"sleep 2; {SOLVE}"}).cli("freeze")
    with monkeypatch.context() as patch:
        patch.setattr("support.lab.FAIRTRIAL", [sys.executable, "-c", BUGGY])
        result = lab.run(code=3)
    assert (scores(result, "paid")[0], fault_kinds(lab)) == (1, {"internal-error": 1})
    assert "ZeroDivisionError" in result["stopped"] and "in run_phase" in lab.evidence("first.1.unlucky", "error.txt")
    assert lab.run()["complete"] and lab.json("verify")["problems"] == []


def test_an_address_that_has_never_answered_stops_the_run_and_names_the_key(lab):
    with ModelServer() as server, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        env = with_caller(lab, server, limits={"jobs": 1})
        lab.change(seats={"one": {"base_url": f"http://127.0.0.1:{unused.getsockname()[1]}"}})
        result = lab.run(env=env, code=3)
        assert "`base_url`" in result["stopped"] and fault_kinds(lab) == {"wrong-address": 1}
        lab.change(seats={"one": {"base_url": server.url}}).run("--trials", 2, env=env, code=3)
    # Now that it has answered, the same silence is an outage.
    assert "ran out of attempts" in lab.change(limits={"attempts": 1}).run(env=env, code=3)["stopped"]
    assert fault_kinds(lab) == {"wrong-address": 1, "overload": 2}
