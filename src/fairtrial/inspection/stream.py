"""Prints a trial's stages, its agent's words and tool calls, and a command's output, as they happen.

A command's output is shown for the first 300 lines of each phase.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable

from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import escape_unprintable, format_count, format_duration, shorten_to_line
from fairtrial.host.host import Host
from fairtrial.model.events import Event, RequestEvent, StageEvent, WaitEvent
from fairtrial.model.experiment import Arm

_MAX_OUTPUT_LINES = 300  # of each phase
_MAX_LINE_CHARACTERS = 500
_MAX_UNFINISHED_BYTES = 1 << 20


class TrialStream:
    """Turns one arm's events into lines for `say`. The agent's lines have a mark, so none can pass for ours."""

    def __init__(self, arm: Arm, host: Host, say: Callable[[str], None]) -> None:
        self._phases = {phase.name for phase in arm.phases}  # what the judge says is shown with the scores
        self._say, self._scrub, self._began = say, host.scrub, time.monotonic()
        self._lock = threading.Lock()
        self._unfinished: dict[tuple[str, str], bytes] = {}  # the last line so far, by phase and stream
        self._line_counts: Counter[str] = Counter()
        # A line is shown before the next is written, so each line of a longer secret must be known by itself.
        self._scrub_lines = Scrubber()
        for secret, name in host.keyring.secrets.items():
            for line in secret.splitlines() if "\n" in secret else ():
                self._scrub_lines.add(name, line)

    def show_event(self, event: Event) -> None:
        """Print what an event says, if anything."""
        if isinstance(event, StageEvent):
            self.flush()
        with self._lock:
            match event:
                case StageEvent():
                    self._print(shorten_to_line(f"phase {event.phase}" if event.phase else event.stage))
                case WaitEvent():
                    self._print(f"  waiting {format_duration(event.seconds)} after the provider's {event.reason}")
                case RequestEvent(usage, answer) if usage.phase in self._phases:
                    for line in answer.text.splitlines():
                        self._print(f"  | {line}")
                    for call in answer.calls:
                        self._print(f"  > {call}")
                    if answer.calls_left_out:
                        self._print(f"  > and {format_count(answer.calls_left_out, 'more call')}")

    def show_output(self, phase: str, stream: str, chunk: bytes) -> None:
        """Print the lines that a piece of a command's output completes."""
        with self._lock:
            if phase in self._phases and self._line_counts[phase] <= _MAX_OUTPUT_LINES:
                lines, end, rest = (self._unfinished.get((phase, stream), b"") + chunk).rpartition(b"\n")
                self._unfinished[phase, stream] = rest[:_MAX_UNFINISHED_BYTES]
                self._print_output(phase, lines + end)

    def flush(self) -> None:
        """Print any output that did not end in a newline."""
        with self._lock:
            for (phase, _), rest in self._unfinished.items():
                self._print_output(phase, rest)
            self._unfinished.clear()

    def _print_output(self, phase: str, data: bytes) -> None:
        for line in self._scrub_lines(self._scrub(data)).decode(errors="replace").splitlines():
            self._line_counts[phase] += 1
            if self._line_counts[phase] > _MAX_OUTPUT_LINES:
                if self._line_counts[phase] == _MAX_OUTPUT_LINES + 1:
                    self._print("  [the rest of this phase's output is not streamed]")
                return
            cut = "…" if len(line) > _MAX_LINE_CHARACTERS else ""
            self._print(f"  | {escape_unprintable(line[:_MAX_LINE_CHARACTERS])}{cut}")

    def _print(self, line: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        self._say(f"{minutes:2}:{seconds:02} {line}".rstrip())
