"""An agent, or the code that it delivers, takes too much of the machine and harms only its own trial."""

import json
import os
import shutil
import sys

import pytest

from support.caps import GB, capped, few_processes, on_small_disk
from support.containers import need_limits, usable
from support.lab import SOLVE, findings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="threads and memory are read from /proc")

SUITE = (
    "test -e work.sh && . ./work.sh; "
    'grep -qx right answer.txt && n=1 || n=0; echo "{\\"primary\\": $n}" >"$FAIRTRIAL_RESULTS/metrics.json"'
)
WAIT = "sleep 50; echo wrong >answer.txt"
SANDBOXES = ["bubblewrap", "none", pytest.param("podman", marks=pytest.mark.slow)]


def write(megabytes, path):
    return f"head -c {megabytes * 1024 * 1024} /dev/zero >{path}"


def sleepers(count):
    return f"i=0; while test $i -lt {count}; do sleep 50 & i=$((i+1)); done"


def python(code):
    return f"python -c 'import os, tempfile, threading, time\n{code}'"


def in_suite(command):
    return f"cat >work.sh <<'END'\n{command}\nEND"


def outcomes(lab, arms, task, sandbox="bubblewrap", jobs=4, **caps):
    """Each arm solves the task and then does its own thing. Gives its score and flags."""
    lab.quick_task(suite={"command": SUITE}, **task)
    commands = {name: f"{SOLVE}; {command}" for name, command in arms.items()}
    lab.experiment(commands, sandbox=sandbox, design={"repeats": 1})
    lab.result = json.loads(capped(lab, "run", "--jobs", jobs, "--format", "json", **caps).stdout)
    return {trial["arm"]: (trial["metrics"]["primary"], *trial["flags"]) for trial in lab.result["trials"]}


def faults(lab):
    return [(end["trial"], end["outcome"]["fault"]["kind"]) for end in lab.ledger("end") if "fault" in end["outcome"]]


def said(lab, arm, name="*stderr.txt"):
    return "".join(path.read_text() for path in lab.record.glob(f"trials/*.{arm}/attempt-1/{name}"))


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_trial_past_its_disk_or_processes_is_ended_graded_and_flagged(request, lab, sandbox):
    image = {"image": request.getfixturevalue("podman")} if sandbox == "podman" else {}
    if image:
        need_limits()
    arms = {
        "within": f"{write(7, 'a')}; ln a b; truncate -s 1G $HOME/sparse; {sleepers(24)}; sleep 0.3",
        "tree": f"{write(9, 'big')}; {WAIT}",
        "spread": f"{write(3, 'a')}; {write(3, '$HOME/b')}; {write(3, '$TMPDIR/c')}; {WAIT}",
        "empties": f"mkdir many; cd many; i=0; while test $i -lt 2100; do : >$i; i=$((i+1)); done; {WAIT}",
        "suite": in_suite(f"{write(9, '$FAIRTRIAL_RESULTS/big')}; {WAIT}"),
        # In a container, the shell is refused a process and gives up.
        "forks": f"sh -c '{sleepers(41)}; wait'",
    }
    found = outcomes(lab, arms, {"disk": "8MB", "processes": 40, **image}, usable(request, sandbox))
    assert found == {
        "within": (1,),
        **dict.fromkeys(["tree", "spread", "empties"], (1, "exit", "out-of-disk")),
        "suite": (0, "no-result", "out-of-disk"),
        "forks": (1, "exit", "too-many-processes"),
    }
    assert not faults(lab)
    assert "wrote more than 8 MB" in said(lab, "tree")
    assert "raise `processes` in task.toml" in said(lab, "forks")
    assert {"out-of-disk", "too-many-processes"} <= findings(lab.result).keys()


def test_what_no_folder_lists_is_counted_too(lab):
    threads = "for _ in range(41): threading.Thread(target=time.sleep, args=[50]).start()"
    sharing = 'held = b"x" * (40 << 20)\nos.fork(); os.fork(); time.sleep(0.4)'
    arms = {
        "sharing": python(sharing),
        "memory": python('held = b"x" * (65 << 20); time.sleep(50)'),
        "threads": python(f"threading.stack_size(1 << 16)\n{threads}"),
        "nameless": python("f = tempfile.TemporaryFile(); f.write(bytes(9 << 20)); time.sleep(50)"),
        "shm": f"{write(9, '/dev/shm/big')}; {WAIT}",
        "masked": f"{write(9, lab.root / 'big')}; {WAIT}",
    }
    lab.quick_task(disk="8MB", processes=40, memory="64MB")
    mounts = [str(lab.root.parent)]
    arms = {name: {"command": f"{SOLVE}; {command}", "mounts": mounts} for name, command in arms.items()}
    lab.experiment(arms, design={"repeats": 1})
    result = json.loads(capped(lab, "run", "--jobs", 3, "--format", "json").stdout)
    assert {trial["arm"]: (trial["metrics"]["primary"], *trial["flags"]) for trial in result["trials"]} == {
        "sharing": (1,),
        "memory": (1, "exit", "out-of-memory"),
        "threads": (1, "exit", "too-many-processes"),
        **dict.fromkeys(["nameless", "shm", "masked"], (1, "exit", "out-of-disk")),
    }


@pytest.mark.parametrize(
    ("options", "flood"),
    [
        ("size=64m", f"while {write(1, '>big')}; do sleep 0.01; done"),
        pytest.param("size=1g", "cat /dev/zero >big", marks=pytest.mark.slow),
        pytest.param("size=2g,nr_inodes=8000", "i=0; while true >$i; do i=$((i+1)); done", marks=pytest.mark.slow),
    ],
    ids=["steady", "fast", "files"],
)
def test_filling_a_small_disk_costs_a_neighbour_no_score(lab, tmp_path, options, flood):
    careful = "for i in $(seq 30); do echo $i >$i.txt || exec rm answer.txt; sleep 0.02; done"
    arms = {"neighbour": careful, "filler": f"sleep 0.2; {flood}; {WAIT}"}
    found = outcomes(lab, arms, {}, **on_small_disk(tmp_path / "disk", options))
    assert found == {"neighbour": (1,), "filler": (1, "exit", "out-of-disk")}
    assert all(trial.endswith(".neighbour") for trial, _ in faults(lab))


@pytest.mark.parametrize(
    ("task", "taken"), [({}, 40), pytest.param({"disk": "1GB"}, 0, marks=pytest.mark.slow)], ids=["taken", "stated"]
)
def test_a_disk_that_is_full_for_other_reasons_is_a_fault(lab, tmp_path, task, taken):
    lab.quick_task(**task).experiment({"a": f"{write(50, 'big')}; {WAIT}", "b": f"{write(50, 'big')}; {WAIT} "})
    disk = on_small_disk(tmp_path / "disk", "size=48m", first=write(taken, '"$0/other"'))
    assert "is full" in capped(lab, "run", "--jobs", 1, code=3, **disk).stderr
    assert len(faults(lab)) == len(lab.ledger("end")) == 1


def test_a_limit_too_low_for_the_correct_reference_is_refused(lab):
    lab.quick_task(disk="1MB", suite={"command": f"{SUITE}; {write(2, 'big')}; sleep 50"}).experiment()
    done = capped(lab, "calibrate", code=1)
    assert "Raise `disk` in task.toml" in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_the_usual_limit_on_processes(lab, sandbox):
    arms = {"within": f"{sleepers(4080)}; sleep 2", "past": f"{sleepers(4097)}; wait"}
    with few_processes(12_000) as caps:
        found = outcomes(lab, arms, {}, sandbox, jobs=1, seconds=200, **caps)
    assert found == {"within": (1,), "past": (1, "exit", "too-many-processes")}


@pytest.mark.slow
def test_a_fork_bomb(lab):
    bomb = "sh -c 'bomb() { bomb | bomb & sleep 50; }; bomb'"
    arms = {"neighbour": "for i in $(seq 100); do sleep 0.02 || exec rm answer.txt; done", "bomb": bomb}
    with few_processes(12_000) as caps:
        found = outcomes(lab, arms | {"suite": in_suite(bomb)}, {}, jobs=2, seconds=200, **caps)
    assert found == {
        "neighbour": (1,),
        "bomb": (1, "exit", "too-many-processes"),
        "suite": (0, "no-result", "too-many-processes"),
    }


@pytest.mark.slow
def test_the_usual_limits_on_disk_and_shared_memory(lab, tmp_path):
    if os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 6 * GB:
        pytest.skip("it needs 6 GB of free memory")
    arms = {"within": f"{write(2040, '/dev/shm/big')}; sleep 1", "past": f"{write(2049, '/dev/shm/big')}; {WAIT}"}
    expected = {"within": (1,), "past": (1, "exit", "out-of-memory")}
    if shutil.disk_usage(tmp_path).free > 48 * GB:  # reserved for a moment, and never written
        arms["disk"], expected["disk"] = f"fallocate -l 16385M big; {WAIT}", (1, "exit", "out-of-disk")
    assert outcomes(lab, arms, {}, jobs=1, seconds=200) == expected
