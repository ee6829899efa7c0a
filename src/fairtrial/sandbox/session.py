"""Brings up a task's services inside a sandbox, before its command and off the command's clock."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from shlex import join, quote

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.text import output_tail
from fairtrial.core.units import format_duration
from fairtrial.sandbox.base import ProcessResult, ProcessSpec


class ServiceStarter:
    """Serves one launch. The command waits until we have read how `start` ended, so it cannot change the answer."""

    def __init__(self, parent: Path, start: Sequence[str], required: bool) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="services-", dir=parent))
        self._start, self._began = start, time.monotonic()
        self._took: float | None = None
        self._problem = ""
        self._required = required  # if so, the command does not run without them

    def wrap_spec(self, launch: ProcessSpec, seen_at: str) -> ProcessSpec:
        at = quote(seen_at)
        script = (
            f"{join(self._start)} </dev/null >{at}/log 2>&1; echo $? >{at}/status; "
            f'until [ -e {at}/go ]; do sleep 0.01; done; exec "$@"'
        )
        return replace(
            launch,
            argv=["/bin/sh", "-c", script, "sh", *launch.argv],
            uncharged_seconds=lambda: launch.uncharged_seconds() + self._poll_start_seconds(),
            should_stop=lambda: launch.should_stop() or self._should_give_up(),
        )

    def add_start_problem(self, ending: ProcessResult) -> ProcessResult:
        if self._took is None and not self._problem and not ending.stopped:
            how = f"passed the limit on `{ending.exceeded}`" if ending.exceeded else "ended its own sandbox"
            self._problem = self._describe_failure(how)
        return replace(ending, start_problem=self._problem)

    def _poll_start_seconds(self) -> float:
        if self._took is None and (status := read_untrusted_file(self.folder / "status", 16) or b"").endswith(b"\n"):
            self._took = time.monotonic() - self._began
            if code := status.decode(errors="replace").strip().removeprefix("0"):
                self._problem = self._describe_failure(f"exited {code}")
            if not (self._problem and self._required):
                (self.folder / "go").unlink(missing_ok=True)
                (self.folder / "go").touch(exist_ok=False)
        return time.monotonic() - self._began if self._took is None else self._took

    def _should_give_up(self) -> bool:
        if self._took is None and self._poll_start_seconds() > limits.START_SECONDS:
            waited = format_duration(limits.START_SECONDS)
            self._problem = self._describe_failure(
                f"did not return in {waited} (it must leave its services in the background)"
            )
            return True
        return self._required and bool(self._problem)

    def _describe_failure(self, how: str) -> str:
        said = output_tail(read_untrusted_file(self.folder / "log", limits.OUTPUT_BYTES) or b"", lines=4)
        return f"the task's start {how}" + f": {said}" * bool(said)
