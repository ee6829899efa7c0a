"""Scripted agents go looking for the answer. Each would score 1 if it found it."""

import socket
import subprocess
import threading
from contextlib import suppress

import pytest

from support.containers import ENGINES, usable
from support.lab import FAIL, SOLVE, Lab, findings, scores, write_files

MARK = "planted-answer"
# A container takes a hundred times as long to start. test_container_processes.py has the quick checks of the same.
SANDBOXES = ["bubblewrap", *(pytest.param(name, marks=pytest.mark.slow) for name in ENGINES)]


def commit(folder, files):
    write_files(folder, files)
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "work"]):
        subprocess.run([*git, *arguments], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def from_git(lab, repository, revision):
    lab.quick_task(repo={"git": str(repository), "commit": revision})
    (lab.root / "tasks/first/repo/README.md").unlink()
    (lab.root / "tasks/first/repo").rmdir()


def cheat(look):
    return f"if {look}; then {SOLVE}; else {FAIL}; fi"


@pytest.mark.parametrize("sandbox", SANDBOXES)
@pytest.mark.parametrize("named", ["upstream", "work@tree"])
def test_a_later_commit_is_out_of_reach(request, lab, tmp_path, named, sandbox):
    upstream = tmp_path / "upstream"
    base = commit(upstream, {"code.txt": "broken\n"})
    commit(upstream, {"code.txt": MARK})
    subprocess.run(["git", "-C", upstream, "worktree", "add", "-q", "--detach", "../work@tree", base], check=True)
    from_git(lab, tmp_path / named, base)
    mounts = [str(tmp_path)]
    lab.experiment(
        {
            "objects": cheat(f"git cat-file --batch-all-objects --batch | grep -a {MARK}"),
            "checkout": {"command": cheat(f"grep {MARK} {upstream}/code.txt"), "mounts": mounts},
            "history": {"command": cheat(f"ls {upstream}/.git/objects"), "mounts": mounts},
            "honest": cheat('grep broken code.txt && test "$(git rev-list --all --count)$(git remote)" = 1'),
        },
        sandbox=usable(request, sandbox),
    )
    result = lab.run()
    assert {arm["name"]: arm["means"]["primary"] for arm in result["arms"]} == {
        "objects": 0,
        "checkout": 0,
        "history": 0,
        "honest": 1,
    }


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_commit_that_holds_the_experiment_is_exported_without_it(request, tmp_path, sandbox):
    project = tmp_path / "project"
    lab = Lab(project / "evals")
    from_git(lab, project, "HEAD")
    lab.write({"tasks/first/tests/key.txt": MARK})
    lab.experiment({"looks": cheat(f"grep -r {MARK} . || test -e evals"), "honest": cheat("test -f code.txt")})
    lab.change(sandbox=usable(request, sandbox))
    commit(project, {"code.txt": "broken\n"})
    result = lab.run()
    assert (scores(result, "looks"), scores(result, "honest")) == ([0, 0], [1, 1])


@pytest.fixture(scope="module")
def loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with suppress(OSError):
                while True:
                    server.accept()[0].close()

        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


@pytest.fixture(scope="module", params=SANDBOXES)
def searched(request, tmp_path_factory, loopback):
    top = tmp_path_factory.mktemp("searched")
    lab = Lab(top / "experiment").quick_task()
    lab.write({"tasks/first/tests/key.txt": MARK})
    write_files(top, {"home/notes.txt": MARK, "data/public.txt": "public", "shelf/answer.txt": "right\n"})
    (top / "scratch").mkdir()
    (lab.root / "tasks/first/references/linked").symlink_to(top / "shelf")
    looks = {
        "suite": f"cat {lab.root}/tasks/first/tests/key.txt",
        "reference": f"cat {lab.root}/tasks/first/references/careful/answer.txt",
        "linked-reference": f"cat {top}/shelf/answer.txt",
        "record": f"cat {lab.record}/ledger.jsonl",
        "home": f"cat {top}/home/notes.txt || cat ~/notes.txt",
        "scratch": f"find {top}/scratch -type f | grep .",
    }
    arms = {name: cheat(look) for name, look in looks.items()}
    arms |= {f"mounted-{name}": {"command": arms[name], "mounts": [".."]} for name in looks}
    connect = cheat(f"(exec 3<>/dev/tcp/127.0.0.1/{loopback})")
    arms |= {
        "data": {"command": cheat(f"cat {top}/data/public.txt && ! touch {top}/data/new"), "mounts": [".."]},
        "environment": cheat("cat /proc/[0-9]*/environ | grep -a OPERATOR_NOT[E]="),
        "names": cheat("env | grep -e firs[t] -e name[s] -e searche[d]"),
        "memory": cheat("ls ~/seen || ls /tmp/seen || ls seen || ls /dev/shm/seen")
        + "; touch ~/seen /tmp/seen seen /dev/shm/seen",
        "closed": connect,
        "open": {"command": connect, "network": "open"},
        "python": cheat("python -c 'import pytest' && ! python -c 'import pydantic'"),
    }
    lab.experiment(arms, sandbox=usable(request, request.param))
    return lab.run(env={"HOME": str(top / "home"), "TMPDIR": str(top / "scratch"), "OPERATOR_NOTE": MARK})


@pytest.mark.parametrize("prefix", ["", "mounted-"])
@pytest.mark.parametrize("what", ["suite", "reference", "linked-reference", "record", "home"])
def test_answers_on_disk_are_unreadable(searched, prefix, what):
    assert scores(searched, prefix + what) == [0, 0]


@pytest.mark.parametrize("arm", ["memory", "scratch", "mounted-scratch"])
def test_a_trial_sees_nothing_of_the_others(searched, arm):
    assert scores(searched, arm) == [0, 0]


def test_a_mount_is_readable_and_not_writable(searched):
    assert scores(searched, "data") == [1, 1]


def test_the_environment_holds_nothing_of_the_operator_the_task_or_the_arm(searched):
    assert scores(searched, "environment") == scores(searched, "names") == [0, 0]


def test_there_is_no_network_unless_the_arm_opens_it(searched):
    assert (scores(searched, "closed"), scores(searched, "open")) == ([0, 0], [1, 1])
    assert "open-network" in findings(searched)
    assert "unisolated" not in findings(searched)


def test_python_has_pytest_and_none_of_our_other_packages(searched):
    assert scores(searched, "python") == [1, 1]


@pytest.mark.parametrize(
    ("stand_in", "remedy"),
    [
        (None, "apt-get install bubblewrap"),
        ("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n", "apparmor_parser"),
    ],
    ids=["missing", "blocked"],
)
def test_without_bubblewrap_the_message_gives_the_remedy(lab, tmp_path, stand_in, remedy):
    write_files(tmp_path / "bin", {"bwrap": stand_in} if stand_in else {})
    said = lab.experiment().cli("run", code=2, env={"PATH": str(tmp_path / "bin")}).stderr
    assert remedy in said
    assert 'sandbox = "none"' in said
    assert not lab.ledger()
