"""The files of a book."""

import json
from pathlib import Path

from . import journal
from .model import BadInput, Month, Run, Settings


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise BadInput(f"cannot read {path}: {error}") from error


class Book:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            self.settings = Settings.from_json(json.loads(read(folder / "settings.json")))
        except ValueError as error:
            raise BadInput(f"settings.json: {error}") from error
        self.records = journal.parse(read(folder / "journal.jsonl"))
        paths = folder.glob("runs/*/*.json")
        self._closed = sorted(Month.parse(f"{path.parent.name}-{path.stem}") for path in paths)
        self._loaded: dict[Month, Run] = {}
        self._unsaved: list[Run] = []

    def _path(self, month: Month) -> Path:
        return self._folder / "runs" / str(month.year) / f"{month.number:02}.json"

    def next_month(self) -> Month:
        return self._closed[-1].plus(1) if self._closed else self.settings.first_month

    def run(self, month: Month) -> Run:
        if month not in self._closed:
            raise BadInput(f"{month} is not closed")
        if month not in self._loaded:
            try:
                self._loaded[month] = Run.from_json(json.loads(read(self._path(month))))
            except (ValueError, KeyError, TypeError) as error:
                raise BadInput(f"{self._path(month)} is damaged: {error}") from error
        return self._loaded[month]

    def runs(self) -> list[Run]:
        """The closed runs that the next one builds on, oldest first."""
        opening = Month(self.next_month().year, 1).plus(-12)
        return [self.run(month) for month in self._closed if month >= opening]

    def archived(self) -> list[Month]:
        """The closed months whose files are in the archive, oldest first."""
        months = []
        if self._closed:
            month = self.run(self._closed[0]).settings.first_month
            while month < self._closed[0]:
                months.append(month)
                month = month.plus(1)
        return months

    def add(self, run: Run) -> None:
        self._closed.append(run.month)
        self._loaded[run.month] = run
        self._unsaved.append(run)

    def save(self) -> None:
        for run in self._unsaved:
            path = self._path(run.month)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".tmp")
            draft.write_text(json.dumps(run.to_json(), indent=1) + "\n", encoding="utf-8")
            draft.replace(path)
        self._unsaved.clear()
