"""`run --cluster`, with a real scheduler and real workers."""

import json
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest
from distributed import LocalCluster, get_task_stream

import fairtrial
from support.caller import fault_kinds, seat_of, with_caller
from support.cluster import Cluster, count_tasks, repeat_task_elsewhere
from support.lab import SOLVE, Lab, wait_until, write_files
from support.model_server import ModelServer, Say

BY_SEED = "[ $((FAIRTRIAL_SEED % 10)) -lt {} ] && echo right > answer.txt || echo wrong > answer.txt"


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as started:
        yield started


def sleepers(worker, seconds="600"):
    found = []
    for process in worker.children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline() == ["sleep", seconds]:
                found.append(process)
    return found


def numbers(result):
    scores = {trial["id"]: (trial["status"], trial["metrics"]["primary"]) for trial in result["trials"]}
    return scores, result["comparisons"]


def test_a_worker_killed_midway_changes_no_score_and_no_paid_phase_runs_again(tmp_path, cluster):
    # Only on the doomed worker does this folder hold a file, which makes the second phase hang.
    signs, doomed_signs = tmp_path / "signs", tmp_path / "doomed"
    write_files(tmp_path, {"signs/none": "", "doomed/hang": ""})
    phases = {
        "plan": {"command": "ask 1; head -c 9000000 /dev/urandom > plan.bin; sha256sum plan.bin > plan.sum"},
        "build": {"command": f"ask 1; [ -e {signs}/hang ] && sleep 600; sha256sum -c plan.sum && {BY_SEED.format(8)}"},
    }
    arms = {"plain": BY_SEED.format(3), "treated": {"phases": ["plan", "build"], "mounts": [str(signs)]}}
    local, remote = (Lab(tmp_path / name).quick_task("a").quick_task("b") for name in ("local", "remote"))
    hide = [local.root, remote.root]
    (doomed,) = cluster.add_workers(1, hide, mounts=["--bind", doomed_signs, signs])
    with ModelServer() as server:
        for lab in (local, remote):
            env = with_caller(lab, server, arms, phases=phases, design={"repeats": 3})
        with remote.start("run", "--cluster", cluster.address, "--format", "json", env=env) as driver:
            try:
                (sleeper,) = wait_until(lambda: sleepers(doomed))
                cluster.add_workers(1, hide)
                wait_until(lambda: len(remote.ledger("end")) >= 5)
                doomed.kill()
                stdout, stderr = driver.communicate(timeout=200)
            finally:
                driver.kill()
        assert driver.returncode == 0, stderr
        # Two for each treated trial, and the lost build's once more. None was in flight at the kill.
        assert len(server.requests) == len(remote.ledger("usage")) == 13
        result = json.loads(stdout)
        assert numbers(result) == numbers(local.run(env=env))
    assert {score for _, score in numbers(result)[0].values()} == {0, 1}
    assert fault_kinds(remote) == {"lost-worker": 1}
    (again,) = [trial for trial in result["trials"] if trial["attempts"] == 2]
    assert "resumed" in again["flags"]
    assert not remote.evidence(again["id"], "1-plan.prompt.txt", attempt=2)
    assert not sleeper.is_running()
    assert remote.json("verify", "--replay")["ok"]
    assert "127.0.0.1" not in (remote.record / "ledger.jsonl").read_text().replace(server.url, "")


def test_seats_and_budget_hold_across_workers_and_the_dashboard_shows_each_attempt_and_no_key(tmp_path, lab):
    inside, most, lock = Counter(), Counter(), threading.Lock()

    def slow(seen):
        with lock:
            inside[seat_of(seen)] += 1
            most[seat_of(seen)] = max(most[seat_of(seen)], inside[seat_of(seen)])
        time.sleep(0.3)
        inside[seat_of(seen)] -= 1
        return Say("Yes.")

    write_files(tmp_path, {"dask.yaml": "logging: {distributed: debug}\n"})
    with (
        ModelServer(slow) as server,
        Cluster(tmp_path / "cluster", {"DASK_CONFIG": f"{tmp_path}/dask.yaml"}) as cluster,
    ):
        cluster.add_workers(2, [lab.root], threads=2)
        arms = {"plain": "ask 1", "treated": {"command": "ask 1; echo $WORD", "env": {"WORD": "${HIDDEN_WORD}"}}}
        env = with_caller(lab, server, arms, design={"repeats": 10}) | {"HIDDEN_WORD": "a-word-of-the-operator"}
        lab.change(seats={"one": {"jobs": 1}})
        with cluster.client() as client, get_task_stream(client) as stream:
            first = lab.run("--cluster", cluster.file, "--trials", 2, env=env, code=3)
            budget = first["spend"]["usd"] * 3.2
            result = lab.run("--cluster", cluster.address, "--budget", budget, env=env, code=3)
            # The dashboard's own page for this can fail, since Dask's metrics have keys that JSON cannot hold.
            counts, identity = count_tasks(client), str(client.scheduler_info())
        dashboard = f"http://127.0.0.1:{cluster.identity['services']['dashboard']}"
        pages = ("info/main/logs.html", "info/main/workers.html", "info/main/exceptions.html")
        shown = identity + cluster.logs() + "".join(urlopen(f"{dashboard}/{page}").read().decode() for page in pages)
    attempts = [f"attempt-{start['attempt']}-of-{start['trial']}" for start in lab.ledger("start")]
    drawn = [task["key"].rpartition("-")[0] for task in stream.data]
    assert sorted(drawn) == sorted(attempts) + ["check-worker"] * 4
    assert counts["attempt"]["memory"] == len(attempts) == 6
    assert most == {"one": 1}
    assert len(server.requests) == len(lab.ledger("usage")) == 6
    assert "budget" in result["stopped"]
    assert lab.evidence("first.1.treated", "1-main.stdout.txt").endswith("[secret:HIDDEN_WORD]\n")
    assert "'op': 'queue_put'" in shown  # at this level, Dask logs each message
    files = [path for folder in (lab.record, cluster.folder) for path in folder.rglob("*") if path.is_file()]
    recorded = b"".join(path.read_bytes() for path in files).decode(errors="replace")  # with the workers' disks
    assert [secret for secret in env.values() if secret in shown + recorded] == []


def test_a_worker_with_another_version_of_the_agent_is_refused_before_anything_is_spent(tmp_path, lab, cluster):
    def machine(version):
        write_files(tmp_path / version, {"bin/claude": f"#!/bin/sh\necho {version}\n"})
        return {"PATH": f"{tmp_path / version}/bin:/usr/bin:/bin", "FAIRTRIAL_CACHE": str(tmp_path / version / "cache")}

    cluster.add_workers(1, env=machine("1.0.0"))
    cluster.add_workers(1, env=machine("1.0.1"))
    agent = {"agent": "claude-code", "base_url": "http://127.0.0.1:1", "api_key_env": "THE_KEY"}
    lab.experiment({"plain": agent, "treated": agent | {"prompt_suffix": "Take care."}})
    said = lab.cli("run", "--cluster", cluster.address, env=machine("1.0.0") | {"THE_KEY": "made-up"}, code=2).stderr
    assert said.count("is refused") == 1
    assert "claude-code 1.0.1, and the registration has 1.0.0" in said
    assert not lab.ledger("start")


def test_a_worker_on_which_the_suite_cannot_pass_scores_nothing(lab, cluster):
    program = shutil.which("grep", path="/usr/bin:/bin")
    cluster.add_workers(1, mounts=["--ro-bind", shutil.which("false"), program])
    said = lab.experiment().cli("run", "--cluster", cluster.address, code=3).stderr
    assert "Calibration does not hold there" in said
    assert lab.json("status")["graded"] == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_end_of_the_driver_ends_its_trials_on_the_workers(lab, cluster, how):
    (worker,) = cluster.add_workers(1)
    lab.experiment({"plain": "sleep 600; true", "treated": f"sleep 600; {SOLVE}"})
    with lab.start("run", "--cluster", cluster.address) as driver:
        try:
            wait_until(lambda: sleepers(worker))
            driver.send_signal(how)
            assert driver.wait(50) == (3 if how == signal.SIGINT else -how)
        finally:
            driver.kill()
    wait_until(lambda: not sleepers(worker), seconds=50)  # sooner than the worker would give up on an answer
    assert lab.json("status")["graded"] == 0
    wait_until(lambda: len(list(cluster.folder.glob("worker-*/fairtrial-*/*"))) == 1)  # only the inputs stay


@pytest.mark.slow
def test_a_frozen_worker_is_a_fault_and_its_late_answer_is_not_counted(tmp_path, lab):
    lab.experiment({"plain": "sleep 1.01", "treated": f"sleep 1.01; {SOLVE}"}, design={"repeats": 6})
    with Cluster(tmp_path / "cluster", {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "15s"}) as cluster:
        (frozen,) = cluster.add_workers(1)
        with lab.start("run", "--cluster", cluster.address) as driver:
            try:
                wait_until(lambda: lab.ledger("end") and sleepers(frozen, "1.01"))
                frozen.suspend()
                wait_until(lambda: fault_kinds(lab), seconds=200)
                frozen.resume()
                cluster.add_workers(1)  # Dask does not take a worker back
                assert driver.wait(200) == 0
            finally:
                driver.kill()
    assert len(lab.ledger("end")) - fault_kinds(lab).total() == 12
    assert lab.json("verify")["ok"]


@pytest.mark.slow
def test_a_task_that_dask_repeats_spends_nothing_and_the_attempt_resumes_from_its_checkpoint(tmp_path, lab, cluster):
    signs, first_signs = tmp_path / "signs", tmp_path / "first"
    write_files(tmp_path, {"signs/none": "", "first/hang": ""})
    phases = {"plan": {"command": "ask 1"}, "build": {"command": f"[ -e {signs}/hang ] && sleep 600; ask 1"}}
    (first,) = cluster.add_workers(1, mounts=["--bind", first_signs, signs])
    with ModelServer() as server, cluster.client() as client:
        (address,) = client.nthreads()
        env = with_caller(lab, server, {"plain": "true", "treated": {"phases": list(phases), "mounts": [str(signs)]}})
        lab.change(phases=phases)
        options = ("--cluster", cluster.address, "--jobs", 1, "--trials", 2)
        with get_task_stream(client) as stream, lab.start("run", *options, env=env) as driver:
            try:
                wait_until(lambda: sleepers(first))
                cluster.add_workers(1)
                first.suspend()  # so that only the repeat can tell the driver of the loss
                key = repeat_task_elsewhere(client, address)
                wait_until(lambda: fault_kinds(lab))
                (first_signs / "hang").unlink()
                first.resume()
                assert driver.wait(100) == 3
            finally:
                driver.kill()
    (repeat,) = [task for task in stream.data if task["key"] == key]
    assert repeat["worker"] != address
    assert fault_kinds(lab) == {"lost-worker": 1}
    assert [(usage["attempt"], usage["phase"]) for usage in lab.ledger("usage")] == [(1, "plan"), (2, "build")]
    assert len(server.requests) == 2
    wait_until(lambda: not sleepers(first))


@pytest.mark.slow
def test_a_cluster_under_adapt_grows_from_no_workers_and_finishes(tmp_path, lab):
    lab.experiment({"plain": "sleep 3", "treated": f"sleep 3; {SOLVE}"}, design={"repeats": 6})
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=0, threads_per_worker=1, **places) as cluster, cluster.get_client() as client:
        cluster.adapt(minimum=0, maximum=3, target_duration="1s")
        with get_task_stream(client) as stream:
            done = lab.cli("run", "--cluster", cluster.scheduler_address, "--format", "json")
        wait_until(lambda: not client.nthreads())
    assert "Waiting for a worker" in done.stderr
    assert json.loads(done.stdout)["complete"] and not fault_kinds(lab)
    assert len({task["worker"] for task in stream.data if task["key"].startswith("attempt")}) > 1


@pytest.mark.slow
def test_the_budget_cuts_off_a_runaway_on_a_worker_and_the_attempt_that_waits_behind_it(lab, cluster):
    cluster.add_workers(1)
    with ModelServer() as server:
        env = with_caller(lab, server, {"plain": "ask 500", "treated": "ask 501"})
        lab.run("--cluster", cluster.address, "--budget", 1, env=env, code=3)
    assert (len(server.requests), len(lab.ledger("usage")), fault_kinds(lab)) == (4, 4, {"budget": 2})


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_busy_agent_stops_spending_when_the_driver_ends(lab, cluster, how):
    (worker,) = cluster.add_workers(1)
    with ModelServer() as server:
        env = with_caller(lab, server, {"plain": "sleep 600 & ask 9000", "treated": "sleep 600 & ask 9001"})
        with lab.start("run", "--cluster", cluster.address, env=env) as driver:
            try:
                wait_until(lambda: len(server.requests) > 5)
                driver.send_signal(how)
                driver.wait(20)
            finally:
                driver.kill()
        wait_until(lambda: not sleepers(worker), seconds=20)
    assert len(server.requests) - len(lab.ledger("usage")) <= (1 if how == signal.SIGKILL else 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "refusal"), [("# another checkout", "Install the same on both"), ("raise ImportError", "cannot load")]
)
def test_a_worker_with_other_code_is_refused_at_the_start_and_passed_over_later(
    tmp_path, lab, cluster, change, refusal
):
    other = shutil.copytree(Path(fairtrial.__file__).parent, tmp_path / "other/fairtrial")
    with (other / "core/version.py").open("a") as file:
        file.write(f"{change}\n")
    signs = tmp_path / "signs"
    signs.mkdir()
    waiting = {"command": f"until [ -e {signs}/go ]; do sleep 0.1; done", "mounts": [str(signs)]}
    lab.experiment({"plain": waiting, "treated": waiting | {"prompt_suffix": "Take care."}}, design={"repeats": 4})
    cluster.add_workers(1)
    with lab.start("run", "--cluster", cluster.address, "--trials", 6) as driver:
        try:
            wait_until(lambda: lab.ledger("start"))
            cluster.add_workers(1, env={"PYTHONPATH": str(other.parent)})
            wait_until(lambda: "Compute Failed" in cluster.logs())
            (signs / "go").touch()
            said = driver.communicate(timeout=100)[1]
        finally:
            driver.kill()
    assert "Going on without the worker" in said and refusal in said
    assert (lab.json("status")["graded"], fault_kinds(lab)) == (6, {})
    said = lab.cli("run", "--cluster", cluster.address, code=2).stderr
    assert said.count("is refused") == 1 and refusal in said
    assert len(lab.ledger("start")) == 6


@pytest.mark.slow
def test_a_worker_that_is_shut_down_gives_a_fault_and_no_score(lab, cluster):
    (worker,) = cluster.add_workers(1)
    lab.experiment({"plain": "sleep 600; true", "treated": f"sleep 600; {SOLVE}"})
    with lab.start("run", "--cluster", cluster.address) as driver:
        try:
            wait_until(lambda: sleepers(worker))
            worker.terminate()
            said = driver.communicate(timeout=150)[1]
        finally:
            driver.kill()
    assert (driver.returncode, fault_kinds(lab)["lost-worker"], lab.json("status")["graded"]) == (3, 1, 0)
    assert "no worker for a minute" in said


@pytest.mark.slow
def test_a_run_over_tls(tmp_path, lab):
    pem = tmp_path / "cluster.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cluster", "-days", "2"]
    subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    names = ("CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT")
    env = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(pem) for name in names}
    env["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] = "True"
    with Cluster(tmp_path / "cluster", env, ["--protocol", "tls"]) as cluster:
        cluster.add_workers(1, [lab.root])
        assert "certificates" in lab.experiment().cli("run", "--cluster", cluster.address, code=2).stderr
        assert lab.run("--cluster", cluster.address, env=env)["complete"]


def test_a_missing_scheduler_file_and_a_mount_that_workers_cannot_see_are_refused(lab, cluster):
    lab.write({"shared/file": ""}).experiment({"plain": "true", "treated": {"command": SOLVE, "mounts": ["shared"]}})
    assert "no scheduler file" in lab.cli("run", "--cluster", "gone.json", code=2).stderr
    assert "Move it to tools/" in lab.cli("run", "--cluster", cluster.address, code=2).stderr


@pytest.mark.parametrize("interrupted", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_port_that_is_no_scheduler_cannot_hang_the_run_and_freezes_nothing(lab, interrupted):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(90)
        with lab.experiment().start("run", "--cluster", f"tcp://127.0.0.1:{server.getsockname()[1]}") as driver:
            try:
                with server.accept()[0]:
                    if interrupted:
                        driver.send_signal(signal.SIGINT)
                    said = driver.communicate(timeout=60)[1]
            finally:
                driver.kill()
    assert driver.returncode == (3 if interrupted else 2)
    assert len(said.splitlines()) == 1
    assert not lab.ledger()


@pytest.mark.slow
def test_the_end_of_the_scheduler_pauses_the_run(lab, cluster):
    (worker,) = cluster.add_workers(1)
    lab.experiment({"plain": "sleep 600; true", "treated": f"sleep 600; {SOLVE}"})
    with lab.start("run", "--cluster", cluster.address) as driver:
        try:
            wait_until(lambda: sleepers(worker))
            cluster.scheduler.kill()
            said = driver.communicate(timeout=120)[1]
        finally:
            driver.kill()
    assert (driver.returncode, "Traceback" in said, lab.json("status")["graded"]) == (3, False, 0)
