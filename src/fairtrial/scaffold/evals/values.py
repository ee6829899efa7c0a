"""What `read_evals` is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

# By path in the task's folder. A file that begins with #! is to be made executable.
TaskFiles = dict[str, bytes]


@dataclass(frozen=True)
class EvalContext:
    """The treatment whose evals are read."""

    skills: Mapping[str, Path] = field(default_factory=dict)  # each folder, by the name that its SKILL.md declares
    plugin: Path | None = None
    in_every_arm: bool = False  # true if the control has a version of the treatment too


@dataclass(frozen=True)
class EvalSet:
    """Tasks that are ready to write, and notes on what could not be carried over."""

    tasks: dict[str, TaskFiles]
    notes: tuple[str, ...] = ()
    needs_judge: bool = False
    only_triggers: bool = False  # then every arm must have the skills
    trigger_tasks: dict[str, TaskFiles] = field(default_factory=dict)  # kept apart, when `tasks` grade the work
    needs_transcript: bool = False  # true if some check of `tasks` is `ran`, `tool` or `skill`
    repeats: int | None = None
    timeout: float | None = None
    setup: str | None = None  # a command for `setup` under [defaults], without which some tasks lack their files
