"""An agent, or the code that it delivers, takes too much of the machine and harms only its own trial."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from fairtrial.core import limits
from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap
from fairtrial.sandbox.session import SandboxSession
from support.caps import GB, capped, few_processes, on_own_disk
from support.containers import BASE_IMAGE, ENGINES, engine_for, need_limits
from support.lab import SOLVE, findings
from support.limits import SUITE, faults, in_suite, outcomes, python, said, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="threads and memory are read from /proc")

WAIT = "sleep 50; echo wrong >answer.txt"
SANDBOXES = ["bubblewrap", *(pytest.param(name, marks=pytest.mark.slow) for name in ("none", *ENGINES))]


def sleepers(count):
    return f"i=0; while test $i -lt {count}; do sleep 50 & i=$((i+1)); done"


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_trial_past_its_disk_or_processes_is_ended_graded_and_flagged(request, lab, sandbox):
    image = {}
    if engine := engine_for(request, sandbox):
        need_limits(engine)
        image = {"image": BASE_IMAGE}
    arms = {
        "within": f"{write(7, 'a')}; ln a b; truncate -s 1G $HOME/sparse; {sleepers(24)}; sleep 0.3",
        "tree": f"{write(9, 'big')}; {WAIT}",
        "spread": f"{write(3, 'a')}; {write(3, '$HOME/b')}; {write(3, '$TMPDIR/c')}; {WAIT}",
        "empties": f"mkdir many; cd many; i=0; while test $i -lt 2100; do : >$i; i=$((i+1)); done; {WAIT}",
        "suite": in_suite(f"{write(9, '$FAIRTRIAL_RESULTS/big')}; {WAIT}"),
        # In a container, the shell is refused a process and gives up.
        "forks": f"sh -c '{sleepers(41)}; wait'",
    }
    found = outcomes(lab, arms, {"disk": "8MB", "processes": 40, **image}, sandbox)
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


def test_space_that_no_folder_lists_counts_towards_the_limit(lab):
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
        ("size=48m", "cat /dev/zero >big"),
        pytest.param("size=1g", "cat /dev/zero >big", marks=pytest.mark.slow),
        pytest.param("size=2g,nr_inodes=8000", "i=0; while true >$i; do i=$((i+1)); done", marks=pytest.mark.slow),
    ],
    ids=["bytes", "more-bytes", "files"],
)
def test_filling_a_small_disk_costs_a_neighbour_no_score(lab, tmp_path, options, flood):
    careful = "for i in $(seq 30); do echo $i >$i.txt || exec rm answer.txt; sleep 0.02; done"
    arms = {"neighbour": careful, "filler": f"sleep 0.2; {flood}; {WAIT}"}
    found = outcomes(lab, arms, {}, **on_own_disk(tmp_path / "disk", options))
    assert found == {"neighbour": (1,), "filler": (1, "exit", "out-of-disk")}
    assert all(trial.endswith(".neighbour") for trial, _ in faults(lab))


@pytest.mark.parametrize(
    ("task", "taken"), [({}, 40), pytest.param({"disk": "1GB"}, 0, marks=pytest.mark.slow)], ids=["taken", "stated"]
)
def test_a_disk_that_is_full_for_other_reasons_is_a_fault(lab, tmp_path, task, taken):
    lab.quick_task(**task).experiment({"a": f"{write(50, 'big')}; {WAIT}", "b": f"{write(50, 'big')}; {WAIT} "})
    disk = on_own_disk(tmp_path / "disk", "size=48m", first=write(taken, '"$0/other"'))
    assert "is full" in capped(lab, "run", "--jobs", 1, code=3, **disk).stderr
    assert len(faults(lab)) == len(lab.ledger("end")) == 1


def test_a_limit_too_low_for_the_correct_reference_is_refused(lab):
    lab.quick_task(disk="1MB", suite={"command": f"{SUITE}; {write(2, 'big')}; sleep 50"}).experiment()
    done = capped(lab, "calibrate", code=1)
    assert "Raise `disk` in task.toml" in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_the_default_limit_on_processes_is_enforced(lab, sandbox):
    arms = {"within": f"{sleepers(4080)}; sleep 2", "past": f"{sleepers(4097)}; wait"}
    with few_processes(12_000) as caps:
        found = outcomes(lab, arms, {}, sandbox, jobs=1, seconds=200, **caps)
    assert found == {"within": (1,), "past": (1, "exit", "too-many-processes")}


@pytest.mark.slow
def test_a_fork_bomb_harms_only_its_own_trial(lab):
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
def test_the_default_limit_on_disk_is_enforced(lab, tmp_path):
    """On a sparse image, where space is only reserved and never written."""
    image = tmp_path / "image"
    with image.open("wb") as file:
        file.truncate(24 * GB)
    if os.getuid() or not shutil.which("mkfs.ext4"):
        pytest.skip("only root can mount an image")
    subprocess.run(["mkfs.ext4", "-q", "-m0", "-N20000", "-O^has_journal", image], check=True)
    disk = on_own_disk(tmp_path / "disk", "loop,noinit_itable", image=image)
    arms = {"within": "fallocate -l 16383M big; sleep 1; rm big", "past": f"fallocate -l 16385M big; {WAIT}"}
    assert outcomes(lab, arms, {}, jobs=1, **disk) == {"within": (1,), "past": (1, "exit", "out-of-disk")}


def test_shared_memory_is_limited_where_memory_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SHARED_MEMORY_BYTES", 4 * limits.MB)
    session = SandboxSession(Bubblewrap(tmp_path, []), tmp_path / "session", lambda: False)
    assert session.run(f"{write(3, '/dev/shm/big')}; sleep 0.2", timeout=30, env={}).exit_code == 0
    assert session.run(f"{write(5, '/dev/shm/big')}; sleep 50", timeout=30, env={}).exceeded == "memory"


@pytest.mark.slow
def test_the_default_limit_on_shared_memory_is_enforced(lab):
    arms = {
        "within": "fallocate -l 2047M /dev/shm/big || rm answer.txt; sleep 1",
        "past": f"fallocate -l 2049M /dev/shm/big; {WAIT}",
    }
    assert outcomes(lab, arms, {}, jobs=1) == {"within": (1,), "past": (1, "exit", "out-of-memory")}
    assert "2048 MB" in said(lab, "past")


@pytest.mark.slow
def test_the_default_limit_on_processes_is_enforced_in_a_container(lab, engine):
    need_limits(engine)
    arms = {"within": f"{sleepers(4080)}; sleep 2", "past": f"sh -c '{sleepers(4097)}; wait'"}
    found = outcomes(lab, arms, {"image": BASE_IMAGE}, engine.name, jobs=1, seconds=200)
    assert found == {"within": (1,), "past": (1, "exit", "too-many-processes")}
