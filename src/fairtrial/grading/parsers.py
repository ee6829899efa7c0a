"""Processes that parse delivered source. Nothing else stops a regular expression, or survives a parser's crash.

One takes longer to start than a small trial takes to run, so each serves many.
"""

import atexit
import json
import subprocess
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

_PROGRAM = Path(__file__).with_name("code_measures_program.py")
_SECONDS = 60.0
_MOST_IDLE = 4

_idle: deque[subprocess.Popen[bytes]] = deque()


def parse(job: str, texts: dict[str, str]) -> Any:
    """Raises ValueError or OSError if the texts cannot be parsed in time."""
    process = _take()
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(json.dumps([job, texts, _SECONDS]).encode() + b"\n")
        process.stdin.flush()
        answer = json.loads(process.stdout.readline())
    except BaseException:
        _end(process)
        raise
    if len(_idle) < _MOST_IDLE:
        _idle.append(process)
    else:
        _end(process)
    if answer is None:
        raise ValueError("the source does not parse")
    return answer


def _take() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:
            _end(process)
        return process
    return subprocess.Popen(
        [sys.executable, "-P", str(_PROGRAM)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,  # Ctrl-C must not turn a measure into an unknown
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())
