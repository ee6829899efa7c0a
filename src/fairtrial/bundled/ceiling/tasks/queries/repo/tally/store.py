"""The files of a store. Saving the catalog commits a statement."""

import json
from pathlib import Path
from typing import Any

from .model import Lookups, Refusal, Row


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = root / "catalog.json"
        empty = {"serial": 0, "tables": {}, "lookups": {}, "summaries": {}}
        self.catalog: dict[str, Any] = json.loads(self.path.read_text()) if self.path.exists() else empty
        self.tables: dict[str, dict[str, Any]] = self.catalog["tables"]
        self.lookups: Lookups = self.catalog["lookups"]
        self.summaries: dict[str, dict[str, Any]] = self.catalog["summaries"]
        self.retired: list[str] = []

    def rows(self, table: str) -> list[Row]:
        found = []
        for name in self.tables[table]["batches"]:
            try:
                found += json.loads((self.root / "rows" / name).read_text())
            except FileNotFoundError:
                raise Refusal(f"rows/{name} must be brought back first", "archived") from None
        return found

    def append(self, table: str, rows: list[Row]) -> None:
        self.catalog["serial"] += 1
        name = f"{self.catalog['serial']}.json"
        (self.root / "rows").mkdir(exist_ok=True)
        (self.root / "rows" / name).write_text(json.dumps(rows))
        self.tables[table]["batches"].append(name)

    def replace(self, table: str, rows: list[Row]) -> None:
        self.retired += self.tables[table]["batches"]
        self.tables[table]["batches"] = []
        self.append(table, rows)

    def save(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".new")
        draft.write_text(json.dumps(self.catalog))
        draft.replace(self.path)
        for name in self.retired:
            (self.root / "rows" / name).unlink(missing_ok=True)
