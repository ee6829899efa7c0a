"""An eval case between reading and writing, and the notes on what it loses."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fairtrial.core.text import join_names, shorten_to_line

INDICATORS_LAYER = "indicators"


class CannotConvert(Exception):
    """Raised for a case or a check that no task can stand for. Its message is a clause that gives the reason."""


@dataclass(frozen=True)
class CaseCheck:
    """A check that has no name yet. Two are equal if they state the same thing."""

    kind: str
    value: str | tuple[str, ...]
    expect: bool = True
    label: str = field(default="", compare=False)  # the words from which its name is made
    is_indicator: bool = field(default=False, compare=False)  # its author shows it, and keeps it out of the score

    @property
    def is_about_loading(self) -> bool:
        """Whether it asks only if a skill was loaded."""
        return self.kind == "skill" or (self.kind, self.value) == ("tool", "Skill")


@dataclass
class Case:
    """One prompt with its checks and its input files."""

    source: str  # its file and its place in that, for messages
    label: str  # the words from which the task's name is made
    group: str = ""  # the skill or the file that it belongs to
    prompt: str = ""
    checks: list[CaseCheck] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # by path in the starting tree
    env: dict[str, str] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)  # for the top of its task.toml
    repeats: int | None = None
    timeout: float | None = None

    @property
    def is_trigger(self) -> bool:
        """Whether all that it asks is if a skill was loaded."""
        return all(check.is_about_loading for check in self.checks)


class Notes:
    """Collects what the user must be told. A remark that holds in many places is made once, and lists them."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}
        self._unread_keys: dict[str, None] = {}

    def add(self, remark: str, place: str) -> None:
        """Note that `remark` holds at `place`."""
        self._places.setdefault(remark, {})[shorten_to_line(place, 160)] = None

    def add_for_case(self, case: Case, remark: str) -> None:
        """Note that `remark` holds for a case, and say so in its task.toml too."""
        self.add(remark, case.source)
        if remark not in case.comments:
            case.comments.append(remark)

    def leave_out_case(self, case: Case, reason: CannotConvert | str) -> None:
        """Note that a case gives no task."""
        self.add(f"A case is left out, since {reason}.", case.source)

    def leave_out_check(self, case: Case, text: str, reason: CannotConvert | str) -> None:
        """Note that a statement or a grader gives no check, and keep its text in the case's task.toml."""
        self.add(f"A check is left out, since {reason}.", f'"{shorten_to_line(text, 60)}" in {case.source}')
        case.comments.append(f"Left out, since {reason}: {text}")

    def add_unread_keys(self, keys: Iterable[str], case: Case | None = None) -> None:
        """Note keys that were not understood."""
        names = [shorten_to_line(key, 60) for key in keys]
        self._unread_keys |= dict.fromkeys(names)
        if case and names and (comment := f"Not understood: {', '.join(names)}") not in case.comments:
            case.comments.append(comment)

    def to_lines(self) -> tuple[str, ...]:
        """Return one line for each remark."""
        lines = []
        for remark, places in self._places.items():
            # A check that is left out is named in its task.toml, and a case that is left out has only this line.
            most = 20 if remark.startswith("A case is left out") else 3
            lines.append(f"{shorten_to_line(remark, 500)} See {join_names(list(places), most)}.")
        if keys := sorted(self._unread_keys):
            lines.append(f"These keys of the evals are not understood, and have no effect: {', '.join(keys)}.")
        return tuple(lines)
