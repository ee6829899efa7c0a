"""Figures as states that can be stored and merged, and the lines of a result."""

from typing import Any

from .model import Figure, Lookups, Query, Row, Value, apply, holds

State = Any
Key = tuple[Value, ...]


def measure(figure: Figure, rows: list[Row], lookups: Lookups) -> State:
    values = [row[figure.column] if figure.column else 1 for row in rows if holds(figure.where, row, lookups)]
    values = [value for value in values if value is not None]
    match figure.func:
        case "count":
            return len(values)
        case "distinct":
            return len(set(values))
        case "avg":
            return [sum(values), len(values)]
        case "sum":
            return sum(values) if values else None
    return (min if figure.func == "min" else max)(values, default=None)


def merge(func: str, a: State, b: State) -> State:
    if a is None or b is None:
        return b if a is None else a
    if func == "avg":
        return [a[0] + b[0], a[1] + b[1]]
    return min(a, b) if func == "min" else max(a, b) if func == "max" else a + b


def split(query: Query, rows: list[Row], lookups: Lookups) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        if holds(query.where, row, lookups):
            groups.setdefault(tuple(apply(key, row[key.column], lookups) for key in query.keys), []).append(row)
    return groups


def lines(query: Query, states: dict[Key, list[State]]) -> list[list[Value]]:
    if not query.keys and not states:
        states = {(): [measure(figure, [], {}) for figure in query.figures]}
    result = []
    for key in sorted(states, key=lambda key: [(value is not None, value) for value in key]):
        cells: dict[object, Value] = dict(zip(query.keys, key, strict=True))
        for figure, state in zip(query.figures, states[key], strict=True):
            cells[figure] = state if figure.func != "avg" else state[0] / state[1] if state[1] else None
        result.append([cells[item] for item in query.items])
    return result
