"""A stored summary, and its upkeep."""

from typing import Any

from .figures import Key, measure, merge, split
from .model import Lookups, Row, tests
from .parser import Parser
from .store import Store

Group = dict[str, Any]  # key, size, states


def label(key: Key) -> str:
    return "\t".join("" if value is None else str(value) for value in key)


class Summary:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.data = store.summaries[name]
        parser = Parser(self.data["text"], store)
        parser.need(f"create summary {name} as")
        self.query = parser.query()

    @property
    def groups(self) -> list[Group]:
        return list(self.data["groups"].values())

    @property
    def current(self) -> bool:
        return not self.data["stale"] and self.data["lookups"] == self.lookups_used()

    def lookups_used(self) -> Lookups:
        terms = [*self.query.keys, *(test.term for test in tests(self.query.where))]
        return {term.func: dict(self.store.lookups[term.func]) for term in terms if term.is_lookup}

    def condense(self, rows: list[Row]) -> list[Group]:
        lookups = self.store.lookups
        return [
            {"key": list(key), "size": len(part), "states": [measure(f, part, lookups) for f in self.query.figures]}
            for key, part in split(self.query, rows, lookups).items()
        ]

    def build(self, rows: list[Row]) -> None:
        self.data.update(groups={}, stale=False, lookups=self.lookups_used())
        self.add(rows)

    def add(self, rows: list[Row]) -> None:
        if self.data["stale"]:
            return
        funcs = [figure.func for figure in self.query.figures]
        for new in self.condense(rows):
            group = self.data["groups"].setdefault(label(new["key"]), new)
            if group is not new:
                group["size"] += new["size"]
                group["states"] = [merge(*each) for each in zip(funcs, group["states"], new["states"], strict=True)]
                self.data["stale"] = "distinct" in funcs

    def remove(self, gone: list[Row], kept: list[Row]) -> None:
        if not self.current or any(figure.func not in ("count", "sum") for figure in self.query.figures):
            self.build(kept)
            return
        for old in self.condense(gone):
            if group := self.data["groups"].get(label(old["key"])):
                group["size"] -= old["size"]
                group["states"] = [
                    a - b if a is not None and b else a for a, b in zip(group["states"], old["states"], strict=True)
                ]
                if not group["size"]:
                    del self.data["groups"][label(old["key"])]


def summaries(store: Store, table: str) -> list[Summary]:
    return [Summary(store, name) for name, data in store.summaries.items() if data["table"] == table]
