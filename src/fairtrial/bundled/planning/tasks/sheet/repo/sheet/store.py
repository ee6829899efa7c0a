"""The book file: tables of JSON values, and the journal of changes to them."""

import json
from pathlib import Path
from typing import Any

from .grid import Refused

UNDO_DEPTH = 50


class Book:
    def __init__(self, path: Path) -> None:
        self.path = path
        data: Any = {"tables": {"sheets": {"1": ["Main"]}}, "history": []}
        if path.exists():
            data = json.loads(path.read_text("utf-8"))
        self.tables: dict[str, dict[str, Any]] = data["tables"]
        self.history: list[list[tuple[str, str, Any]]] = data["history"]
        self.pending: list[tuple[str, str, Any]] = []
        self.dirty = False

    def get(self, table: str, key: str, default: Any = None) -> Any:
        return self.tables.get(table, {}).get(key, default)

    def items(self, table: str) -> list[tuple[str, Any]]:
        return list(self.tables.get(table, {}).items())

    def put(self, table: str, key: str, value: Any) -> None:
        """Store a value, or remove the key if it is None."""
        old = self.get(table, key)
        if value != old:
            self.pending.append((table, key, old))
            self._write(table, key, value)

    def _write(self, table: str, key: str, value: Any) -> None:
        if value is None:
            self.tables.get(table, {}).pop(key, None)
        else:
            self.tables.setdefault(table, {})[key] = value

    def commit(self) -> None:
        if self.pending:
            self.history = [*self.history, self.pending][-UNDO_DEPTH:]
            self.pending, self.dirty = [], True

    def rollback(self) -> None:
        while self.pending:
            self._write(*self.pending.pop())

    def undo(self) -> None:
        if not self.history:
            raise Refused("nothing to undo")
        self.pending, self.dirty = self.history.pop(), True
        self.rollback()

    def save(self) -> None:
        if self.dirty:
            draft = self.path.with_name(self.path.name + ".tmp")
            draft.write_text(json.dumps({"tables": self.tables, "history": self.history}), "utf-8")
            draft.replace(self.path)

    def find(self, name: str) -> str | None:
        """The id of the sheet."""
        return next((key for key, names in self.items("sheets") if name.lower() in map(str.lower, names)), None)

    def title(self, sheet: str) -> str:
        return str(self.get("sheets", sheet)[-1])
