"""One container's life: it starts, waits for its command, says how that ended, and is removed."""

import os
import re
import select
import shlex
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.text import output_tail
from fairtrial.sandbox import process
from fairtrial.sandbox.base import ProcessResult, ProcessSpec, format_limit_notice
from fairtrial.sandbox.containers.engine import ContainerEngine
from fairtrial.sandbox.containers.layers import CONTAINER_PYTHON, RELAY_SCRIPT
from fairtrial.sandbox.containers.relay_program import READY, Relay
from fairtrial.sandbox.process_stats import ProcessStats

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
_REMOVAL_GUARD_SCRIPT = 'read -r spared || exec "$@"'


def run_container(
    engine: ContainerEngine, options: Sequence[str], needed: Sequence[str], launch: ProcessSpec, keep_as: str = ""
) -> ProcessResult:
    """`options` end with the image, in which `needed` must exist. If all goes well, it becomes the image `keep_as`."""
    name, order = f"fairtrial-{uuid.uuid4().hex}", _encode_command_line(launch)
    argv = [*engine.command, "run", "--interactive", f"--name={name}", *["--rm"] * (not keep_as)]
    argv += engine.run_options(launch.resources.max_processes)
    # With `env -i`, no variable that the engine's settings add can get in.
    argv += ["--entrypoint=/usr/bin/env", *options, "-i", "/bin/sh", "-c", _INIT_SCRIPT, name, *needed]
    with ExitStack() as stack:
        guard = stack.enter_context(
            _start_client(
                ["/bin/sh", "-c", _REMOVAL_GUARD_SCRIPT, "sh", *engine.removal_command(name)], subprocess.DEVNULL
            )
        )
        client = stack.enter_context(_start_client(argv))
        assert client.stdin
        assert guard.stdin

        def end() -> None:
            _close_stdin(client)
            _close_stdin(guard)
            for each in (guard, client):
                _wait_or_kill(each)

        stack.callback(end)
        if not _wait_until_ready(client):
            end()
            assert client.stderr
            raise _engine_fault(engine, client.stderr.read())
        _drop_warnings(client)
        relay = stack.enter_context(_run_relay(engine, name, launch)) if launch.gateway else None
        before = launch.uncharged_seconds()
        lost_relay = _RelayMonitor(engine, name, relay)
        clocked = replace(
            launch,
            uncharged_seconds=lambda: launch.uncharged_seconds() - before,
            should_stop=lambda: launch.should_stop() or lost_relay.is_lost(),
        )
        with suppress(BrokenPipeError), open(client.stdin.fileno(), "wb", closefd=False) as stream:
            stream.write(order)
        ending = _apply_exit_report(process.wait_for_process(client, clocked, end, ProcessStats()), name, clocked)
        if ending is None or (relay and ending.exit_code and relay.poll() == 125):
            raise _engine_fault(engine, b"it lost the container while the command ran")
        if ending.exit_code != 0 and lost_relay.is_lost():
            raise _engine_fault(engine, b"it lost the stream that carried the gateway's connections")
        if relay and (relay.poll() or 0) < 0:  # a signal on the host, which nothing in the container can send
            raise _engine_fault(engine, b"its client that carried the gateway's connections was killed")
        if ending.exit_code is None and guard.returncode and engine.call("ps", "--quiet").returncode:
            raise _engine_fault(engine, b"it stopped answering")
        if keep_as and ending.exit_code == 0:
            if (kept := engine.call("commit", name, keep_as, timeout=launch.timeout)).returncode:
                raise _engine_fault(engine, kept.stderr)
        elif not keep_as and not guard.stdin.closed:
            guard.stdin.write(b"spared\n")
        return ending


class _RelayMonitor:
    """Tells a relay that the engine lost from one that ended with its container, or that the command killed."""

    def __init__(self, engine: ContainerEngine, container: str, relay: subprocess.Popen[bytes] | None) -> None:
        self._engine, self._container, self._relay = engine, container, relay
        self._is_lost: bool | None = None

    def is_lost(self) -> bool:
        if self._is_lost is None and self._relay and self._relay.poll() in self._engine.lost_engine_exit_codes():
            # Docker's client also exits 1 if the container was removed just before it asked for the relay's code.
            listed = self._engine.call("ps", "--quiet", f"--filter=name={self._container}")
            self._is_lost = bool(listed.returncode or listed.stdout.strip())
        return bool(self._is_lost)


def _encode_command_line(launch: ProcessSpec) -> bytes:
    steps = [f"cd {shlex.quote(launch.cwd)} || exit"]
    if launch.resources.memory:  # so that the kernel takes the command's processes before ours
        steps.append("{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null")
    command = shlex.join(launch.argv)
    variables = (f"{name}={shlex.quote(value)}" for name, value in launch.env.items() if _VARIABLE_NAME.fullmatch(name))
    steps += [f"export PWD {' '.join(variables)}", f"exec {command} <{STDIN_TARGET if launch.stdin else os.devnull}"]
    order = "; ".join(steps)
    if "\0" in order:
        raise FaultError(FaultKind.SANDBOX, "a path or a variable holds a NUL character")
    return os.fsencode(order.replace("\n", "'\"$nl\"'") + "\n")


def _apply_exit_report(ending: ProcessResult, name: str, launch: ProcessSpec) -> ProcessResult | None:
    """The command's own ending. None if the container went without a word."""
    said, _, last = ending.stderr.rpartition(name.encode())
    report = re.match(rb" (\d+) ([\d.]+) ([\d.]+) (\d+) (\d+)\n", last)
    if report is None:
        return ending if ending.exit_code is None else None
    seconds = max(float(report[3]) - float(report[2]) - launch.uncharged_seconds(), 0.001)
    exceeded = "memory" if launch.resources.memory and int(report[4]) else "processes" if int(report[5]) else ""
    notice = format_limit_notice(exceeded, _LIMIT_MESSAGES[exceeded]) if exceeded else b""
    ending = replace(ending, stderr=said + notice, exceeded=exceeded)
    if ending.stopped or (ending.timed_out and seconds > launch.timeout):
        return ending
    return replace(ending, exit_code=int(report[1]), timed_out=False, seconds=min(seconds, ending.seconds))


@contextmanager
def _run_relay(engine: ContainerEngine, name: str, launch: ProcessSpec) -> Iterator[subprocess.Popen[bytes]]:
    """Carries the gateway's connections over the standard streams of a second process in the container."""
    assert launch.gateway
    port, path = launch.gateway
    program = ["/usr/bin/env", "-i", CONTAINER_PYTHON.executable, "-I", "-S", RELAY_SCRIPT, str(port)]
    argv = [*engine.command, "exec", "--interactive", name, *program]
    with tempfile.TemporaryFile() as errors, _start_client(argv, errors=errors.fileno()) as inside:
        assert inside.stdin
        assert inside.stdout
        try:
            if not _wait_until_ready(inside):
                errors.seek(0)
                raise _engine_fault(engine, errors.read())
            with Relay(inside.stdout.fileno(), inside.stdin.fileno()).joined_to(str(path), inside.kill):
                yield inside
        finally:
            inside.kill()


def _start_client(
    argv: Sequence[str], output: int = subprocess.PIPE, errors: int | None = None
) -> subprocess.Popen[bytes]:
    stderr = output if errors is None else errors
    try:
        # In a session of its own, Ctrl-C cannot reach it and be scored as the arm's failure.
        return subprocess.Popen(
            argv, bufsize=0, stdin=subprocess.PIPE, stdout=output, stderr=stderr, cwd="/", start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise FaultError(FaultKind.SANDBOX, f"the container engine did not run: {error}") from None


def _wait_until_ready(child: subprocess.Popen[bytes]) -> bool:
    assert child.stdout
    deadline, said, poll = time.monotonic() + _START_SECONDS, b"", select.poll()
    poll.register(child.stdout, select.POLLIN)
    while len(said) < len(READY) and time.monotonic() < deadline:
        if poll.poll(1000):
            if not (chunk := os.read(child.stdout.fileno(), len(READY) - len(said))):
                break
            said += chunk
    return said == READY


def _drop_warnings(child: subprocess.Popen[bytes]) -> None:
    """What the engine said while it started would pass for the command's output."""
    assert child.stderr
    poll = select.poll()
    poll.register(child.stderr, select.POLLIN)
    while poll.poll(0) and os.read(child.stderr.fileno(), 1 << 16):
        pass


def _close_stdin(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    with suppress(OSError):
        child.stdin.close()


def _wait_or_kill(child: subprocess.Popen[bytes]) -> None:
    try:
        child.wait(_END_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def _engine_fault(engine: ContainerEngine, said: bytes) -> FaultError:
    return FaultError(FaultKind.SANDBOX, f"{engine.name}: {output_tail(said) or 'the container did not start'}")
