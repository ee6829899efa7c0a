"""One command in a container: what it can reach, how it ends, and what it leaves."""

import hashlib
import os
import socket
import socketserver
import subprocess
import sys
import threading
import time
import uuid

import psutil
import pytest

from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.sandbox.base import ResourceLimits
from fairtrial.sandbox.registry import choose_sandbox
from fairtrial.sandbox.session import BRIDGE_PORT, SandboxSession
from support.containers import BASE_IMAGE, containers, has_controllers, need_limits
from support.lab import wait_until, write_files

STRAY = "(setsid sh -c 'trap \"\" TERM HUP; touch up; while :; do sleep 0.1; done' {} &); sleep 600"


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    folder = tmp_path_factory.mktemp('a shelf, "odd": name')
    write_files(folder, {"public.txt": "public\n", "hidden/key.txt": "planted\n"})
    return folder


@pytest.fixture(scope="module")
def sandbox(engine, tmp_path_factory, shelf):
    chosen = choose_sandbox(engine.name, tmp_path_factory.mktemp("scratch"), [shelf / "hidden"], images=True)
    return chosen.with_image(BASE_IMAGE, None, True, print)


@pytest.fixture
def session(sandbox, tmp_path):
    return SandboxSession(sandbox, tmp_path / "session", lambda: False, "/app")


def running(word):
    return [each for each in psutil.process_iter(["cmdline"]) if word in " ".join(each.info["cmdline"] or ())]


def test_a_command_is_confined(engine, session, shelf, monkeypatch):
    monkeypatch.setenv("https_proxy", "planted")
    monkeypatch.setenv("OPERATOR_NOTE", "planted")
    session.mount(shelf, "/data")
    script = """
        grep -e CapEff -e CapBnd -e NoNewPrivs /proc/self/status | cut -f2
        ls /sys/class/net; cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max
        cat /data/public.txt /data/hidden/key.txt; touch /data/new /data/hidden/new
        cat /proc/[0-9]*/environ | grep -ac planted
        mkdir made && touch made/file
    """
    said = session.run(script, timeout=60, env={}).stdout.decode().split()
    assert said == ["0" * 16, "0" * 16, "1", "lo", *["4096"] * has_controllers(engine, "pids"), "public", "0"]
    assert sorted(path.name for path in shelf.rglob("*")) == ["hidden", "key.txt", "public.txt"]
    assert (session.tree / "made/file").stat().st_uid == os.getuid()


def test_text_streams_and_exit_code_125_are_the_commands_own(session, tmp_path):
    text = 'it\'s "$HOME" `id` \\n\n\ttwo é\n'
    (tmp_path / "input").write_bytes(b"\0in\xff")
    argv = ["sh", "-c", 'printf "%s|%s|" "$TEXT" "$0"; cat; printf problem >&2; exit 125', text]
    began = time.monotonic()
    result = session.run(argv, timeout=60, env={"TEXT": text}, stdin=tmp_path / "input")
    assert (result.exit_code, result.stderr) == (125, b"problem")
    assert result.stdout == f"{text}|{text}|".encode() + b"\0in\xff"
    assert result.seconds < (time.monotonic() - began) / 2  # the container's own start and end are left out


def test_a_container_that_cannot_start_or_is_lost_is_a_fault(engine, session, tmp_path):
    def remove_it():
        if (session.tree / "up").exists():
            for name in engine.run_cli("ps", "--quiet").stdout.decode().split():
                if str(session.tree).encode() in engine.run_cli("container", "inspect", name).stdout:
                    subprocess.run(engine.removal_command(name), check=True, capture_output=True)
        return False

    with pytest.raises(FaultError) as lost:
        session.run("touch up; sleep 600", timeout=60, env={}, abort=remove_it)
    session.mount(tmp_path / "absent", "/data")
    with pytest.raises(FaultError) as unstarted:
        session.run("true", timeout=60, env={})
    assert lost.value.fault.kind == unstarted.value.fault.kind == FaultKind.SANDBOX


# As Docker's client does when it loses its engine, it exits 1 while the container runs on.
FLAKY_CLIENT = """#!/bin/bash
case " $* " in *" exec "*) ;; *) exec "$@" ;; esac
"$@" <&0 &
for _ in $(seq 600); do test -e "{0}/up" && break; sleep 0.1; done
kill -9 $!
exit 1
"""


@pytest.mark.slow
def test_a_relay_that_the_engine_loses_is_a_fault_but_one_that_the_command_kills_is_not(session, tmp_path, monkeypatch):
    write_files(tmp_path, {"client": FLAKY_CLIENT.format(session.tree)})
    assert session.run("kill -9 -1; sleep 1; exit 1", timeout=60, env={}, gateway=tmp_path / "unused").exit_code == 1
    monkeypatch.setattr(
        session.sandbox._engine, "command", [str(tmp_path / "client"), *session.sandbox._engine.command]
    )
    with pytest.raises(FaultError, match="gateway's connections"):
        session.run("touch up; sleep 20; exit 1", timeout=60, env={}, gateway=tmp_path / "unused")


@pytest.mark.slow
@pytest.mark.parametrize("client", ["run", "exec"])
def test_a_killed_client_of_the_engine_is_a_fault(engine, session, tmp_path, client):
    def kill_it():
        if (session.tree / "up").exists() and not (session.tree / "done").exists():
            (child,) = (each for each in psutil.Process().children() if client in each.cmdline())
            child.kill()
            (session.tree / "done").touch()
        return False

    with pytest.raises(FaultError) as lost:
        script = "touch up; until test -e done; do sleep 0.1; done; sleep 1"
        session.run(script, timeout=60, env={}, gateway=tmp_path / "unused", abort=kill_it)
    assert lost.value.fault.kind == FaultKind.SANDBOX
    assert str(session.tree) not in containers(engine)


def test_a_timeout_leaves_nothing_and_no_variable_was_ever_listed(engine, session):
    word, secret, shown = uuid.uuid4().hex, uuid.uuid4().hex, []

    def look():
        if (session.tree / "up").exists() and not shown:
            shown.append((bool(running(word)), bool(running(secret)), secret in containers(engine)))
        return False

    def uncharged():
        return 0 if shown else time.monotonic() - began

    began = time.monotonic()
    result = session.run(STRAY.format(word), timeout=0.5, env={"SECRET": secret}, abort=look, uncharged=uncharged)
    assert (result.timed_out, result.exit_code, shown) == (True, None, [(True, False, False)])
    assert not running(word)
    assert str(session.tree) not in containers(engine)


def test_a_killed_driver_leaves_nothing(engine, tmp_path):
    word = uuid.uuid4().hex
    program = (
        "import sys, pathlib; from fairtrial.sandbox import registry, session; here = pathlib.Path.cwd()\n"
        f"sandbox = registry.choose_sandbox('{engine.name}', here, ()).with_image('{BASE_IMAGE}', None, False, print)\n"
        "session.SandboxSession(sandbox, here, lambda: False).run(sys.argv[1], timeout=600, env={})"
    )
    with subprocess.Popen([sys.executable, "-c", program, STRAY.format(word)], cwd=tmp_path) as driver:
        try:
            wait_until((tmp_path / "work/up").exists)
        finally:
            driver.kill()
    wait_until(lambda: not running(word) and str(tmp_path) not in containers(engine), seconds=30)


def test_limits_are_enforced(engine, sandbox, tmp_path):
    need_limits(engine)
    session = SandboxSession(sandbox, tmp_path, lambda: False, resources=ResourceLimits(cpus=0.5, memory=32 << 20))
    script = "cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us; head -c 200000000 /dev/zero | tail -n 1 >/dev/null"
    result = session.run(script, timeout=60, env={})
    assert (result.stdout.split()[0], result.exceeded, result.exit_code) == (b"50000", "memory", 137)
    assert b"limit on memory" in result.stderr


def test_a_limit_that_cannot_be_enforced_is_refused(engine, sandbox, tmp_path):
    with pytest.raises(BadInput, match="cannot enforce"):
        SandboxSession(
            sandbox,
            tmp_path,
            lambda: False,
            resources=ResourceLimits(cpus=0.0001 if has_controllers(engine, "cpu") else 1),
        ).run("true", timeout=60, env={})


CLIENT = f"""
import hashlib, socket, pytest, fairtrial.terminal
from concurrent.futures import ThreadPoolExecutor
def ask(number):
    with socket.create_connection(("127.0.0.1", {BRIDGE_PORT})) as line:
        line.sendall(bytes([number]) * 3_000_000)
        line.shutdown(socket.SHUT_WR)
        return hashlib.sha256(line.makefile("rb").read()).hexdigest()
unread = socket.create_connection(("127.0.0.1", {BRIDGE_PORT}))
unread.sendall(b"x" * 9_000_000)
unread.shutdown(socket.SHUT_WR)
print(*ThreadPoolExecutor(8).map(ask, range(8)))
"""


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read())


def test_the_gateway_is_reached_with_no_network_and_a_stalled_connection_holds_up_no_other(
    engine, session, tmp_path_factory
):
    path = tmp_path_factory.mktemp("s") / "s"
    with socketserver.ThreadingUnixStreamServer(str(path), Echo, bind_and_activate=False) as server:
        server.daemon_threads, server.request_queue_size, server.handle_error = True, socket.SOMAXCONN, lambda *_: None
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        result = session.run([session.sandbox.python.executable, "-c", CLIENT], timeout=60, env={}, gateway=path)
        server.shutdown()
    expected = [hashlib.sha256(bytes([number]) * 3_000_000).hexdigest() for number in range(8)]
    assert result.stdout.decode().split() == expected, result.stderr
    assert str(session.tree) not in containers(engine)
