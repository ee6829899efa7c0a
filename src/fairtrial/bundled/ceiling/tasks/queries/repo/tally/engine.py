"""Carries out one statement."""

from pathlib import Path
from typing import Any

from .figures import lines, measure, split
from .model import PERIODS, Query, Refusal, holds
from .parser import ANY, FIGURES, Parser
from .planner import answer
from .store import Store
from .summary import Summary, summaries


def select(store: Store, query: Query) -> dict[str, Any]:
    for summary in sorted(summaries(store, query.table), key=lambda summary: len(summary.groups)):
        if (states := answer(query, summary)) is not None:
            return {"rows": lines(query, states), "source": summary.name}
    groups = split(query, store.rows(query.table), store.lookups)
    states = {key: [measure(f, rows, store.lookups) for f in query.figures] for key, rows in groups.items()}
    return {"rows": lines(query, states), "source": "rows"}


def create_table(store: Store, parser: Parser) -> None:
    name = parser.name()
    columns = parser.enclosed(lambda: parser.several(lambda: (parser.name(), parser.next(), parser.take("not null"))))
    types = {column: kind for column, kind, _ in columns}
    if name in store.tables or len(types) < len(columns) or not set(types.values()) <= set(ANY):
        raise Refusal("a name is taken, or a type is unknown")
    store.tables[name] = {"types": types, "required": [column for column, _, must in columns if must], "batches": []}


def insert(store: Store, parser: Parser) -> None:
    table = parser.table(parser.name())
    parser.need("values")
    rows = parser.several(lambda: dict(zip(parser.types, parser.record(list(parser.types.values())), strict=True)))
    parser.end()
    if any(row[column] is None for row in rows for column in store.tables[table]["required"]):
        raise Refusal("NULL in a NOT NULL column")
    store.append(table, list(rows))
    for summary in summaries(store, table):
        summary.add(list(rows))


def delete(store: Store, parser: Parser) -> None:
    table, where = parser.table(parser.name()), parser.where()
    parser.end()
    rows = store.rows(table)
    gone = [row for row in rows if holds(where, row, store.lookups)]
    kept = [row for row in rows if not holds(where, row, store.lookups)]
    store.replace(table, kept)
    for summary in summaries(store, table):
        summary.remove(gone, kept)


def set_lookup(store: Store, parser: Parser) -> None:
    name = parser.name()
    pairs = parser.several(lambda: parser.record(["text", "text"]))
    if name in ("bucket", *PERIODS, *FIGURES) or any(key is None for key, _ in pairs):
        raise Refusal("the name is taken, or a key is NULL")
    entries = store.lookups.get(name, {}) | dict(pairs)
    store.lookups[name] = {key: value for key, value in entries.items() if value is not None}


def execute(root: Path, text: str) -> dict[str, Any]:
    store = Store(root)
    parser = Parser(text, store)
    if parser.take("create table"):
        create_table(store, parser)
    elif parser.take("insert into"):
        insert(store, parser)
    elif parser.take("delete from"):
        delete(store, parser)
    elif parser.take("set lookup"):
        set_lookup(store, parser)
    elif parser.take("create summary"):
        if (name := parser.name()) in ("rows", *store.summaries):
            raise Refusal(f"the name {name} is taken")
        parser.need("as")
        table = parser.query().table
        store.summaries[name] = {"text": text, "table": table}
        Summary(store, name).build(store.rows(table))
    elif parser.take("drop summary"):
        if store.summaries.pop(parser.name(), None) is None:
            raise Refusal("no such summary")
    elif parser.take("refresh"):
        for name in store.summaries:
            if not (summary := Summary(store, name)).current:
                summary.build(store.rows(summary.query.table))
    else:
        return select(store, parser.query())
    parser.end()
    store.save()
    return {"ok": True}
