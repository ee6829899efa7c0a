"""`fairtrial shell`."""

import fcntl
import os
import pty
import select
import signal
import subprocess
import termios
import time
import uuid
from contextlib import contextmanager, suppress

import psutil
import pytest

from support.containers import BASE_IMAGE, engine_for
from support.lab import FAIL, FAIRTRIAL, SOLVE, wait_until

SLOW = pytest.mark.slow


def shell(lab, *arguments, given=b"", env=None):
    command = [*FAIRTRIAL, "shell", *arguments]
    return subprocess.run(
        command, cwd=lab.root, input=given, capture_output=True, env=os.environ | (env or {}), timeout=120
    )


def is_running(mark):
    return any(mark in (process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))


def make_mark():
    """Return a time for `sleep` that no other process has."""
    return f"600.{uuid.uuid4().int % 10**9}"


class Terminal:
    def __init__(self, master):
        self.master, self.unread = master, ""

    def type(self, keys, expect):
        os.write(self.master, keys.encode())
        deadline = time.monotonic() + 90
        while expect not in self.unread:
            assert time.monotonic() < deadline, self.unread
            if select.select([self.master], [], [], 0.1)[0]:
                self.unread += os.read(self.master, 4096).decode()
        self.unread = self.unread.partition(expect)[2]


@contextmanager
def in_terminal(lab):
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (30, 100))
    options = {"stdin": slave, "stdout": slave, "stderr": slave, "cwd": lab.root, "start_new_session": True}
    with subprocess.Popen(
        [*FAIRTRIAL, "shell"], preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **options
    ) as process:
        try:
            yield Terminal(master), process, slave
        finally:
            process.terminate()
    os.close(master)
    os.close(slave)


def test_a_failing_test_runs_again_by_hand_and_nothing_hidden_can_be_read(finished):
    lab, _, server, env = finished
    script = f"""
        sh visible.sh; echo "before $?"; git status --short; cat; {SOLVE}; sh visible.sh; echo "after $?"
        ls {lab.root}/tasks {lab.record} 2>/dev/null
        find / -name hidden-suite.txt -o -name ledger.jsonl -o -name careful -o -path '/[pu]*' -prune -false
        grep -rls HIDDEN-SUIT[E] /sandbox/work /sandbox/home /sandbox/tools /tmp
        cat /proc/*/environ 2>/dev/null | grep -ac made-up-key; ask 1 2>/dev/null || echo no model; exit 7
    """
    files = {path: path.read_bytes() for path in lab.root.rglob("*") if path.is_file()}
    sent, done = (
        len(server.requests),
        shell(lab, "--trial", "first.1.plain", "--", "sh", "-c", script, given=b"in\n", env=env),
    )
    expected = ["before 1", " D README.md", "?? answer.txt", "in", "after 0", "0", "no model"]
    assert (done.returncode, done.stdout.decode().splitlines()) == (7, expected), done.stderr
    assert files == {path: path.read_bytes() for path in lab.root.rglob("*") if path.is_file()}
    assert len(server.requests) == sent


@pytest.mark.parametrize(
    "sandbox", ["bubblewrap", pytest.param("none", marks=SLOW), pytest.param("podman", marks=SLOW)]
)
def test_a_terminal_of_its_own_has_job_control_and_ends_all_that_it_started(lab, request, sandbox):
    image = {"image": BASE_IMAGE} if engine_for(request, sandbox) else {}
    lab.quick_task(**image).experiment(sandbox=sandbox)
    mark = make_mark()
    with in_terminal(lab) as (terminal, process, slave):
        terminal.type("", "[sandbox] ")
        terminal.type("echo $LINES $COLUMNS\n", "30 100")
        termios.tcsetwinsize(terminal.master, (40, 120))
        terminal.type("until test $COLUMNS = 120; do sleep 0.05; done; echo $LINES $COLUMNS\n", "40 120")
        terminal.type("sh -c 'echo $((6 * 7)); exec sleep 600'\n", "42")
        terminal.type("\x1a", "Stopped")
        terminal.type("sh -c 'echo $((7 * 7)); exec sleep 600'\n", "49")
        terminal.type("\x03", "[sandbox] ")
        terminal.type("echo code $?\n", "code 130")
        ours = os.fstat(slave)
        terminal.type(f"test $(stat -Lc %d.%i /dev/stdin) != {ours.st_dev}.{ours.st_ino}; echo own $?\n", "own 0")
        terminal.type(f"kill -9 %1; (setsid sleep {mark} &); echo $((8 * 8))\n", "64")
        wait_until(lambda: is_running(mark))
        terminal.type("exec sh -c 'echo $((9 * 9)); exit 5'\n", "81")
        assert process.wait(90) == 5
        assert termios.tcgetattr(slave)[3] & termios.ICANON
    assert not is_running(mark) and not lab.record.exists()


def test_a_command_gets_the_arms_treatment_set_up_services_and_variables(lab):
    arm = {"command": SOLVE, "files": "kit", "setup": "echo set-up > ~/note", "env": {"MOOD": "calm"}}
    lab.write({"kit/AGENTS.md": "Be brief.\n"}).quick_task().quick_task("second", start="echo served > /tmp/service")
    script = 'cat AGENTS.md ~/note /tmp/service "$FAIRTRIAL_PROMPT_FILE"; echo $MOOD >&2; cat; kill -TERM $$'
    data = bytes(range(256)) * 4096
    done = shell(
        lab.experiment({"plain": FAIL, "treated": arm}), "--task", "second", "--", "sh", "-c", script, given=data
    )
    assert done.stdout == b"Be brief.\nset-up\nserved\nWrite the answer to answer.txt.\n" + data
    assert (done.returncode, done.stderr.splitlines()[-1]) == (-signal.SIGTERM, b"calm")


@SLOW
@pytest.mark.parametrize(
    ("number", "trap", "code"),
    [(signal.SIGINT, "trap 'exit 9' INT", 9), (signal.SIGTERM, "trap '' TERM", -15), (signal.SIGKILL, ":", -9)],
)
def test_a_signal_reaches_the_command_and_leaves_nothing_running(lab, number, trap, code):
    mark = make_mark()
    command = [*FAIRTRIAL, "shell", "--", "sh", "-c", f"{trap}; sleep {mark} & wait"]
    options = {"cwd": lab.experiment().root, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    ) as process:
        try:
            wait_until(lambda: is_running(mark))
            process.send_signal(number)
            assert process.wait(60) == code
        finally:
            with suppress(ProcessLookupError):
                process.kill()
    wait_until(lambda: not is_running(mark))


@SLOW
def test_a_missing_program_a_closed_pipe_and_a_broken_set_up(lab):
    lab.experiment({"plain": {"command": FAIL, "setup": "echo no-such-kit; exit 4"}, "treated": SOLVE})
    assert shell(lab, "--", "no-such-program").returncode == 127
    with lab.start("shell", "--", "yes") as process:
        process.stdout.close()
        assert process.wait(90) == -signal.SIGPIPE
    assert "no-such-kit" in lab.cli("shell", "--arm", "plain", "--", "true", code=1).stderr


@SLOW
def test_a_record_cannot_ask_for_more_of_the_machine_than_the_folder_does(lab):
    env = {"LAB_TOKEN": "x7Kq93ZpLm20vBn4"}
    arms = {"plain": FAIL, "treated": {"command": SOLVE, "env": {"TOKEN": "${LAB_TOKEN}"}}}
    lab.experiment(arms, design={"repeats": 1}).run(env=env)
    lab.change(arms={"treated": {"env": None}})
    assert "is given LAB_TOKEN" in lab.cli("shell", "--trial", "first.1.treated", "--", "env", code=2, env=env).stderr
