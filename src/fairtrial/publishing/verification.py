"""Collects the problems, notes and counts that `verify` reports."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fairtrial.core.errors import FairtrialError, is_disk_full_error
from fairtrial.core.text import shorten_to_line

_MAX_PROBLEMS = 10_000


@dataclass
class Verification:
    """What verifying a record has found: its problems, notes, and counts of what was and was not checked."""

    problems: dict[str, None] = field(default_factory=dict)  # in order, and each once
    notes: dict[str, None] = field(default_factory=dict)
    checked: Counter[str] = field(default_factory=Counter)
    unchecked: Counter[str] = field(default_factory=Counter)
    withheld: tuple[str, ...] = ()
    withheld_files: list[str] = field(default_factory=list)
    head: str | None = None

    def add_problem(self, sentence: str) -> None:
        """Note a mismatch, which makes the record fail verification."""
        full = len(self.problems) >= _MAX_PROBLEMS
        self.problems["There are more problems than these." if full else shorten_to_line(sentence, 600)] = None

    def add_note(self, sentence: str) -> None:
        """Note something that a reader should know, and that does not make the record fail."""
        self.notes[shorten_to_line(sentence, 600)] = None

    def compare(self, stored: dict[str, Any], found: dict[str, Any], problem: str) -> None:
        """Add `problem`, with the two values, for each key at which `stored` and `found` differ."""
        for difference in describe_differences(stored, found):
            self.add_problem(f"{problem}: {difference}.")

    @contextmanager
    def catch_errors(self, what: str) -> Iterator[None]:
        """Report any error in the block as a problem with `what`, and go on. A forged value can raise anything."""
        try:
            yield
        except FairtrialError as error:
            self.add_problem(f"{what}: {error}")
        except Exception as error:
            if is_disk_full_error(error):
                raise  # which says nothing about the record
            self.add_problem(f"{what} cannot be checked, because of {type(error).__name__}: {error}.")

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as `verify --format json` prints them."""
        return {
            "ok": not self.problems,
            "problems": list(self.problems),
            "head": self.head,
            "checked": dict(+self.checked),
            "unchecked": dict(+self.unchecked),
            "withheld": list(self.withheld),
            "withheld_files": [shorten_to_line(path) for path in self.withheld_files],
            "notes": list(self.notes),
        }


def describe_differences(stored: dict[str, Any], found: dict[str, Any]) -> list[str]:
    """Return a phrase such as "x is 1, not 2" for each key at which `stored` and `found` differ."""
    return [
        f"{key} is {shorten_to_line(str(stored.get(key)), 120)}, not {shorten_to_line(str(found.get(key)), 120)}"
        for key in sorted(stored.keys() | found.keys())
        if stored.get(key) != found.get(key)
    ]
