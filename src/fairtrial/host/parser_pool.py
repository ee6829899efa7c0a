"""A pool of helper processes that parse untrusted source code under a time limit.

Only a separate process can stop a regular expression, or survive a parser's crash. Each is reused, since it takes
longer to start than a small trial takes to run.
"""

import atexit
import json
import subprocess
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

_PARSER_PROGRAM = Path(__file__).with_name("parser_program.py")
_PARSER_TIMEOUT_SECONDS = 60.0
_MAX_IDLE_PARSERS = 4

_idle_parsers: deque[subprocess.Popen[bytes]] = deque()


def run_parser_job(job: str, texts: dict[str, Any], seconds: float | None = None) -> Any:
    """Run a job of parser_program.py on `texts`. Raise ValueError or OSError if they cannot be parsed in time."""
    process = _get_parser_process()
    assert process.stdin and process.stdout
    try:
        process.stdin.write(json.dumps([job, texts, seconds or _PARSER_TIMEOUT_SECONDS]).encode() + b"\n")
        process.stdin.flush()
        answer = json.loads(process.stdout.readline())
    except BaseException:
        _kill_parser(process)
        raise
    if len(_idle_parsers) < _MAX_IDLE_PARSERS:
        _idle_parsers.append(process)
    else:
        _kill_parser(process)
    if answer is None:
        raise ValueError("the source does not parse")
    return answer


def _get_parser_process() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (process := _idle_parsers.pop()).poll() is not None:
            _kill_parser(process)
        return process
    return subprocess.Popen(
        [sys.executable, "-P", str(_PARSER_PROGRAM)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,  # Ctrl-C must not turn a measure into an unknown
    )


def _kill_parser(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


@atexit.register
def _kill_idle_parsers() -> None:
    while _idle_parsers:
        _kill_parser(_idle_parsers.pop())
