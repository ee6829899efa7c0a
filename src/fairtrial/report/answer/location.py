"""Writes commands and paths for an experiment that work from the folder in which the user stands."""

import os
import shlex
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from fairtrial.record.folder import REPORT_FILE


@dataclass(frozen=True)
class Location:
    """Where a result's experiment and record are, and which of `run`'s flags a resumed run needs again."""

    root: Path  # as DIR gave it: an experiment's folder, a record or an export
    record: Path
    run_flags: tuple[str, ...] = ()

    @property
    def is_experiment(self) -> bool:
        """Whether the experiment's own folder is at hand, as `run` and `init --from` need it to be."""
        return (self.root / "experiment.toml").is_file()

    def list_arguments(self) -> list[str]:
        """Return the DIR and --record that name this result, leaving out each that is the default."""
        folder = [] if self.root == Path.cwd() else [shorten_path(self.root)]
        return [*folder, *self.list_record_flag()]

    def list_record_flag(self) -> list[str]:
        """Return --record and its value, if the record is not in its usual place."""
        return [] if self.record == self.root / "record" else ["--record", shorten_path(self.record)]

    def find_page(self) -> str | None:
        """Return the path of the page that the experiment's last run wrote, if there is one."""
        page = self.record / REPORT_FILE
        return shorten_path(page) if self.is_experiment and page.is_file() else None


def shorten_path(path: Path) -> str:
    """Return an absolute path as a relative one if it is inside the current folder. It never looks like a flag."""
    text = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    return f"./{text}" if text.startswith(("-", "~")) else text


def choose_unused_name(stem: str, suffix: str = "") -> str:
    """Return a name that nothing in the current folder has, so that a pasted command replaces nothing."""
    names = (f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def join_command(*arguments: str) -> str:
    """Return a command line of fairtrial's, quoted for a shell."""
    return shlex.join(["fairtrial", *arguments])
