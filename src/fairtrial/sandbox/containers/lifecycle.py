"""Runs one container from start to removal: sends it a command, relays the gateway, and reads how it ended.

A container has only its own loopback, and no socket is mounted. The relay uses the standard streams of the engine's
`exec`, so the engine may run in a virtual machine. A container that does not start, or that the engine loses, is a
`sandbox` fault. So is losing the relay, unless the command itself killed it. A container is removed when its command
ends or the driver dies, even by `kill -9`.
"""

import os
import re
import select
import shlex
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.text import output_tail
from fairtrial.sandbox import process
from fairtrial.sandbox.base import ProcessResult, ProcessSpec, ProcessStats, format_limit_notice
from fairtrial.sandbox.containers.engine import ContainerEngine
from fairtrial.sandbox.containers.relay_program import READY, Relay
from fairtrial.sandbox.python_env import SandboxPython

CONTAINER_PYTHON = SandboxPython(Path("linux"), "/sandbox/python")
RELAY_SCRIPT = f"{CONTAINER_PYTHON.path_inside}/relay_program.py"
STDIN_TARGET = "/sandbox/stdin"
_START_SECONDS = 300
_END_SECONDS = 60
_LIMIT_MESSAGES = {
    "memory": "a process was killed for passing the task's limit on memory",
    "processes": "a process could not start, for the task's limit on processes",
}
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# Process 1. The command and its variables come on standard input, where no process list shows them.
# The last line tells the command's exit code from the engine's, and its time from the container's.
_INIT_SCRIPT = r"""
nl='
'
for needed; do test -e "$needed" || { echo "$needed is missing" >&2; exit 1; }; done
echo ready
IFS= read -r order || exit
read -r began _ </proc/uptime
exec 3>&2 2>/dev/null
(eval "$order") 2>&3 3>&-
code=$?
read -r ended _ </proc/uptime
kill -9 -1
killed=0
for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r key count; do test "$key" = oom_kill && killed=$count; done <$file
done
refused=0
for file in /sys/fs/cgroup/pids.events /sys/fs/cgroup/pids/pids.events; do
    while read -r key count; do test "$key" = max && refused=$count; done <$file
done
echo "$0 $code $began $ended $killed $refused" >&3
"""
# It runs on the host, and acts when the driver's end of its input closes, which kill -9 does too.
_GUARD_SCRIPT = 'read -r spared || exec "$@"'


def run_container(
    engine: ContainerEngine, options: Sequence[str], needed: Sequence[str], spec: ProcessSpec, keep_as: str = ""
) -> ProcessResult:
    """Run one command in a new container and remove it. With `keep_as`, first save a successful one as that image.

    `options` end with the image. The paths in `needed` must exist inside.
    """
    name, command_line = f"fairtrial-{uuid.uuid4().hex}", _encode_command_line(spec)
    argv = [*engine.command, "run", "--interactive", f"--name={name}"]
    if not keep_as:
        argv.append("--rm")
    argv += engine.run_options(spec.resources.max_processes)
    # With `env -i`, no variable that the engine's settings add can get in.
    argv += ["--entrypoint=/usr/bin/env", *options, "-i", "/bin/sh", "-c", _INIT_SCRIPT, name, *needed]
    guard_argv = ["/bin/sh", "-c", _GUARD_SCRIPT, "sh", *engine.removal_command(name)]
    with ExitStack() as stack:
        guard = stack.enter_context(_start_client(guard_argv, DEVNULL))
        client = stack.enter_context(_start_client(argv))
        assert client.stdin and client.stderr and guard.stdin
        shut_down = partial(_shut_down, client, guard)
        stack.callback(shut_down)
        if not _wait_until_ready(client):
            shut_down()
            raise _engine_fault(engine, client.stderr.read())
        _drop_warnings(client)
        relay = stack.enter_context(_run_relay(engine, name, spec)) if spec.gateway else None
        before = spec.uncharged_seconds()
        relay_monitor = _RelayMonitor(engine, name, relay)
        timed_spec = replace(
            spec,
            uncharged_seconds=lambda: spec.uncharged_seconds() - before,
            should_stop=lambda: spec.should_stop() or relay_monitor.is_lost(),
        )
        if show := spec.on_output:  # process 1's last line begins with the name, and is not the command's
            timed_spec = replace(timed_spec, on_output=lambda stream, data: show(stream, data.split(name.encode())[0]))
        with suppress(BrokenPipeError), open(client.stdin.fileno(), "wb", closefd=False) as stream:
            stream.write(command_line)
        client_result = process.wait_for_process(client, timed_spec, shut_down, ProcessStats())
        result = _apply_exit_report(client_result, name, timed_spec)
        if result is None or (relay and result.exit_code and relay.poll() == 125):
            raise _engine_fault(engine, b"it lost the container while the command ran")
        if result.exit_code != 0 and relay_monitor.is_lost():
            raise _engine_fault(engine, b"it lost the stream that carried the gateway's connections")
        if relay and (relay.poll() or 0) < 0:  # a signal on the host, which nothing in the container can send
            raise _engine_fault(engine, b"its client that carried the gateway's connections was killed")
        if result.exit_code is None and guard.returncode and engine.run_cli("ps", "--quiet").returncode:
            raise _engine_fault(engine, b"it stopped answering")
        if keep_as and result.exit_code == 0:
            if (kept := engine.run_cli("commit", name, keep_as, timeout=spec.timeout)).returncode:
                raise _engine_fault(engine, kept.stderr)
        elif not keep_as and not guard.stdin.closed:
            guard.stdin.write(b"spared\n")
        return result


class _RelayMonitor:
    """Distinguishes a relay that the engine lost from one that ended with its container or that the command killed."""

    def __init__(self, engine: ContainerEngine, container: str, relay: Popen[bytes] | None) -> None:
        self._engine, self._container, self._relay = engine, container, relay
        self._is_lost: bool | None = None

    def is_lost(self) -> bool:
        if self._is_lost is None and self._relay and self._relay.poll() in self._engine.lost_engine_exit_codes():
            # Docker's client also exits 1 if the container was removed just before it asked for the relay's code.
            listed = self._engine.run_cli("ps", "--quiet", f"--filter=name={self._container}")
            self._is_lost = bool(listed.returncode or listed.stdout.strip())
        return bool(self._is_lost)


def _encode_command_line(spec: ProcessSpec) -> bytes:
    steps = [f"cd {shlex.quote(spec.cwd)} || exit"]
    if spec.resources.memory:  # so that the kernel takes the command's processes before ours
        steps.append("{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null")
    command = shlex.join(spec.argv)
    variables = (f"{name}={shlex.quote(value)}" for name, value in spec.env.items() if _VARIABLE_NAME.fullmatch(name))
    steps += [f"export PWD {' '.join(variables)}", f"exec {command} <{STDIN_TARGET if spec.stdin else os.devnull}"]
    command_line = "; ".join(steps)
    if "\0" in command_line:
        raise FaultError(FaultKind.SANDBOX, "a path or a variable holds a NUL character")
    return os.fsencode(command_line.replace("\n", "'\"$nl\"'") + "\n")


def _apply_exit_report(result: ProcessResult, name: str, spec: ProcessSpec) -> ProcessResult | None:
    """Correct a result with the exit code and time that process 1 reported. Return None if the container vanished."""
    output, _, last = result.stderr.rpartition(name.encode())
    report = re.match(rb" (\d+) ([\d.]+) ([\d.]+) (\d+) (\d+)\n", last)
    if report is None:
        return result if result.exit_code is None else None
    seconds = max(float(report[3]) - float(report[2]) - spec.uncharged_seconds(), 0.001)
    exceeded = "processes" if int(report[5]) else ""
    if spec.resources.memory and int(report[4]):
        exceeded = "memory"
    notice = format_limit_notice(exceeded, _LIMIT_MESSAGES[exceeded]) if exceeded else b""
    result = replace(result, stderr=output + notice, exceeded=exceeded)
    if result.stopped or (result.timed_out and seconds > spec.timeout):
        return result
    return replace(result, exit_code=int(report[1]), timed_out=False, seconds=min(seconds, result.seconds))


@contextmanager
def _run_relay(engine: ContainerEngine, name: str, spec: ProcessSpec) -> Iterator[Popen[bytes]]:
    """Carry the gateway's connections over the standard streams of a second process in the container."""
    assert spec.gateway
    port, path = spec.gateway
    program = ["/usr/bin/env", "-i", CONTAINER_PYTHON.executable, "-I", "-S", RELAY_SCRIPT, str(port)]
    argv = [*engine.command, "exec", "--interactive", name, *program]
    with tempfile.TemporaryFile() as errors, _start_client(argv, errors=errors.fileno()) as client:
        assert client.stdin and client.stdout
        try:
            if not _wait_until_ready(client):
                errors.seek(0)
                raise _engine_fault(engine, errors.read())
            with Relay(client.stdout.fileno(), client.stdin.fileno()).forward_to_socket(str(path), client.kill):
                yield client
        finally:
            client.kill()


def _start_client(argv: Sequence[str], output: int = PIPE, errors: int | None = None) -> Popen[bytes]:
    stderr = output if errors is None else errors
    try:
        # In a session of its own, Ctrl-C cannot reach it and be scored as the arm's failure.
        return Popen(argv, bufsize=0, stdin=PIPE, stdout=output, stderr=stderr, cwd="/", start_new_session=True)
    except (OSError, ValueError) as error:
        raise FaultError(FaultKind.SANDBOX, f"the container engine did not run: {error}") from None


def _wait_until_ready(child: Popen[bytes]) -> bool:
    assert child.stdout
    deadline, output, poll = time.monotonic() + _START_SECONDS, b"", select.poll()
    poll.register(child.stdout, select.POLLIN)
    while len(output) < len(READY) and time.monotonic() < deadline:
        if poll.poll(1000):
            if not (chunk := os.read(child.stdout.fileno(), len(READY) - len(output))):
                break
            output += chunk
    return output == READY


def _drop_warnings(child: Popen[bytes]) -> None:
    """Discard what the engine printed while starting, which would pass for the command's output."""
    assert child.stderr
    poll = select.poll()
    poll.register(child.stderr, select.POLLIN)
    while poll.poll(0) and os.read(child.stderr.fileno(), 1 << 16):
        pass


def _shut_down(client: Popen[bytes], guard: Popen[bytes]) -> None:
    """Close both processes' input, which has the guard remove the container, and wait for them or kill them."""
    for child in (client, guard):
        assert child.stdin
        with suppress(OSError):
            child.stdin.close()
    for child in (guard, client):
        try:
            child.wait(_END_SECONDS)
        except TimeoutExpired:
            child.kill()
            child.wait()


def _engine_fault(engine: ContainerEngine, output: bytes) -> FaultError:
    return FaultError(FaultKind.SANDBOX, f"{engine.name}: {output_tail(output) or 'the container did not start'}")
