"""Harbor tasks from calibration to replay, with no container engine."""

import zipfile
from unittest.mock import Mock

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.host.host import Host
from fairtrial.publishing.replay import host_for_replay
from support.harbor import CHECK, FROM, REWARD, SOLVE, harbor_experiment, harbor_task
from support.lab import findings, scores, trials_of, write_files


def test_a_harbor_task_from_its_first_run_to_its_follow_up(lab, tmp_path):
    # The reference differs each time that it is made, and the scripts were saved on Windows.
    solve = f"#!/bin/bash\n# The secret way.\n{SOLVE}\ntest $HOW = well || rm answer.txt\ndate +%N > stamp\n"
    test = f'#!/bin/bash\n# The secret check.\n{CHECK}test "$A$B" = ab -a ! -e /solution || r=0\n{REWARD}'
    files = {
        "solution/solve.sh": solve.replace("\n", "\r\n").encode(),
        "tests/test.sh": test.replace("\n", "\r\n").encode(),
        "environment/Dockerfile": f"{FROM}ENV A=a PATH=/app/bin:$PATH\nWORKDIR /app\nCOPY project/ .\n",
        "environment/project/bin/solve": f"#!/bin/sh\n{SOLVE}\n",
    }
    harbor_task(lab, files=files, solution={"env": {"HOW": "well"}}, verifier={"env": {"B": "b"}})
    harbor_task(lab, "other", steps=[{"name": "plan"}])
    harbor_experiment(lab, tasks=["tasks/*", "!tasks/other"])
    lab.change(arms={"oracle": {"command": 'test -e /tests -o -e /solution -o -n "$B$HOW" || solve'}})
    lab.cli("run", "--trials", 2, code=3)
    result = lab.change(limits={"attempts": 2}).run()
    assert (scores(result, "nop"), scores(result, "oracle")) == ([0, 0], [1, 1])
    assert {"harbor-limits", "no-container"} <= findings(result).keys()

    lab.write({"tasks/first/tests/test.sh": test.replace("r=0;", "r=0.25;")})
    lab.cli("regrade", "--reason", "Partial credit.")
    assert scores(lab.json("report"), "nop") == [0.25, 0.25]
    tasks = [line["registration"]["experiment"]["tasks"][0] for line in lab.ledger() if "registration" in line]
    assert len(tasks) == 3 and len({task["references"][0]["changes"] for task in tasks}) == 1
    assert lab.json("verify", "--replay")["checked"]["trials replayed"] == 4

    lab.cli("init", tmp_path / "next", "--from", lab.root)
    assert lab.json("status", tmp_path / "next")["planned"] >= 4
    assert (tmp_path / "next/tasks/first/solution/solve.sh").read_bytes() == files["solution/solve.sh"]


@pytest.mark.parametrize(
    ("kinds", "gone"),
    [
        ("suites,references,source", {"check", "way", "source"}),
        pytest.param("suites", {"check"}, marks=pytest.mark.slow),
        pytest.param("references", {"way"}, marks=pytest.mark.slow),
    ],
)
def test_an_export_withholds_tests_solution_and_source(lab, tmp_path, kinds, gone):
    files = {
        "tests/test.sh": f"#!/bin/bash\n# secret check\ntrue || pip install pytest\n{CHECK}{REWARD}",
        "solution/solve.sh": f"#!/bin/bash\n# secret way\n{SOLVE}\n",
        "environment/project/kept.txt": "secret source\n",
    }
    harbor_task(lab, files=files)
    harbor_experiment(lab).cli("freeze")
    lab.cli("export", "--out", out := tmp_path / "out.zip", "--withhold", kinds)
    with zipfile.ZipFile(out) as archive:
        everything = b"".join(map(archive.read, archive.namelist())).decode()
    assert {word for word in ("check", "way", "source") if f"secret {word}" not in everything} == gone
    assert lab.json("verify", out)["ok"]


def test_calibration_names_every_task_whose_reference_fails(lab):
    outside = {"solution/solve.sh": "touch /tmp/done", "tests/test.sh": f"r=0; test -e /tmp/done && r=1; {REWARD}"}
    harbor_task(lab, "outside", outside)
    harbor_task(lab, "broken", {"solution/solve.sh": "echo no such tool; exit 3"})
    harbor_task(lab, "percent", {"tests/test.sh": f"r=100; {REWARD}"})
    broken, outside, percent = harbor_experiment(lab).json("calibrate", code=1)["problems"]
    assert broken.startswith("broken: solution/solve.sh exited 3") and "no such tool" in broken
    assert outside.startswith("outside: ") and "outside the working directory (/app)" in outside
    assert "reward 100" in percent and percent.endswith('"!tasks/broken", "!tasks/outside", "!tasks/percent"')


def test_a_real_build_needs_an_engine_but_planning_does_not(lab):
    harbor_task(lab, "runs", {"environment/Dockerfile": f"{FROM}WORKDIR /app\nRUN touch made\n"})
    harbor_task(lab, "spills", {"environment/Dockerfile": f"{FROM}WORKDIR /app\nCOPY project /data\n"})
    harbor_experiment(lab)
    lab.change(arms={"oracle": {"command": "true", "remove": ["made"]}}).cli("plan")
    said = lab.cli("freeze", code=2).stderr
    assert "tasks/runs: its Dockerfile has `RUN touch made`" in said and "tasks/spills: " in said and "Podman" in said


@pytest.mark.parametrize(("otherwise", "flag"), [("true", "no-result"), ("echo one >$file", "bad-result")])
def test_a_missing_or_malformed_reward_scores_nothing(lab, tmp_path, otherwise, flag):
    test = f"file=/logs/verifier/reward.txt\n{CHECK}if test $r = 1; then echo 1 >$file; else {otherwise}; fi\n"
    harbor_task(lab, files={"tests/test.sh": test})
    write_files(tmp_path / "work", {"answer.txt": "wrong\n"})
    found = harbor_experiment(lab).json("grade", "tasks/first", tmp_path / "work")
    assert found["layers"] == {"primary": [0, 1]} and flag in found["flags"]


@pytest.mark.slow
def test_a_changed_image_is_an_amendment_and_a_changed_solution_sets_nothing_aside(lab):
    harbor_task(lab)
    harbor_experiment(lab).run()
    lab.write({"tasks/first/solution/solve.sh": f"{SOLVE}; touch more"}).cli("amend", "--reason", "Tidier.")
    assert lab.json("status")["graded"] == 4
    lab.write({"tasks/first/environment/project/answer.txt": "right\n"})
    assert "environment/project/answer.txt" in lab.cli("run", code=1).stderr
    assert "starting tree" in lab.cli("regrade", "--reason", "No.", code=1).stderr
    lab.cli("amend", "--reason", "Easier.")
    assert lab.json("status")["graded"] == 0
    lab.change(arms={"oracle": {"command": "rm old.txt"}})
    lab.cli("amend", "--reason", "Less to do.")
    assert [trial["metrics"]["primary"] for trial in trials_of(lab.run(), "oracle")] == [1, 1]


@pytest.mark.parametrize(
    ("ran_in", "tried"), [("bubblewrap", ["bubblewrap"]), ("podman", ["podman", "auto"]), ("none", ["auto"])]
)
def test_a_replay_prefers_the_records_sandbox_only_if_it_isolates(ran_in, tried, monkeypatch, tmp_path):
    project, asked = Mock(scratch=tmp_path), []

    def create_host(name, *_):
        asked.append(name)
        if name == "podman":
            raise BadInput("It is not installed.")
        return Host(Mock(), tmp_path, bool, Mock())

    project.create_host = create_host
    attempts = [("task", "arm", Mock(sandbox=ran_in))]
    monkeypatch.setitem(host_for_replay.__globals__, "replayable_attempts", lambda _: attempts)
    host_for_replay(project, "auto", Mock(), Mock(), may_build=False)
    assert asked == tried


def test_keys_of_the_authors_own_are_ignored_with_a_warning(lab):
    harbor_task(lab, environment={"cpus": 1, "our_note": "for our scripts"}, verifier={"timout_sec": 5}, image="ours")
    harbor_task(lab, "second", {"task.toml": 'difficulty = "easy"\n'})
    harbor_experiment(lab)
    warning = findings(lab.json("plan"))["harbor-unknown-keys"]
    assert "'verifier.timout_sec' (in first; did you mean 'verifier.timeout_sec'?)" in warning
    assert all(key in warning for key in ("'environment.our_note' (in first)", "'image'", "'difficulty' (in second)"))
    result = lab.run()
    assert set(scores(result, "oracle")) == {1} and findings(result)["harbor-unknown-keys"] == warning
    lab.cli("verify")


def test_shared_checks_reach_a_harbor_task_also_when_they_change_after_the_freeze(lab):
    harbor_task(lab)
    harbor_experiment(lab, task_defaults={"checks": {"tidy": {"changed": "old.txt"}}})
    result = lab.run()
    assert (scores(result, "nop", "checks"), scores(result, "oracle", "checks")) == ([0, 0], [1, 1])
    assert (scores(result, "nop"), scores(result, "oracle")) == ([0, 0], [1, 1])

    lab.change(task_defaults={"checks": {"careful": {"changed": "kept.txt", "expect": False}}})
    lab.cli("regrade", "--reason", "One more check.")
    result = lab.json("report")
    assert (scores(result, "nop", "checks"), scores(result, "oracle", "checks")) == ([0.5, 0.5], [1, 1])
    assert lab.json("verify", "--replay")["checked"]["trials replayed"] == 4
