"""Answers a query from a summary, where one fits."""

from .figures import Key, State, merge
from .model import PERIODS, Cond, Logic, Query, Term, Test, apply, holds, tests
from .summary import Summary


def clauses(cond: Cond) -> list[Cond]:
    if isinstance(cond, Logic) and cond.op == "and":
        return [clause for part in cond.parts for clause in clauses(part)]
    return [cond]


def gives(key: Term, term: Term) -> bool:
    if key.column != term.column:
        return False
    if key.func in PERIODS and term.func in PERIODS:
        return PERIODS.index(key.func) <= PERIODS.index(term.func)
    if key.func == term.func == "bucket":
        return term.width % key.width == 0
    return key == term or not key.func


def decides(key: Term, test: Test) -> bool:
    if key.column == test.term.column and key.func in PERIODS and not test.term.func:
        return all(apply(key, value, {}) == value for value in test.values)
    return gives(key, test.term)


def answer(query: Query, summary: Summary) -> dict[Key, list[State]] | None:
    stored, lookups = summary.query, summary.store.lookups
    asked, built = clauses(query.where), clauses(stored.where)
    rest = Logic("and", tuple(clause for clause in asked if clause not in built))
    keys = [key for key in stored.keys if not key.is_lookup]
    if not (
        summary.current
        and all(clause in asked for clause in built)
        and all(any(decides(key, test) for key in keys) for test in tests(rest))
        and all(term in stored.keys or any(gives(key, term) for key in keys) for term in query.keys)
        and all(figure in stored.figures for figure in query.figures)
    ):
        return None
    funcs = [figure.func for figure in query.figures]
    if "distinct" in funcs and {key.column for key in stored.keys} != {key.column for key in query.keys}:
        return None
    result: dict[Key, list[State]] = {}
    for group in summary.groups:
        values = dict(zip(stored.keys, group["key"], strict=True))
        row = {key.column: values[key] for key in keys}
        if holds(rest, row, lookups):
            line = tuple(values[t] if t in values else apply(t, row[t.column], lookups) for t in query.keys)
            states = [group["states"][stored.figures.index(figure)] for figure in query.figures]
            result[line] = (
                [merge(*each) for each in zip(funcs, result[line], states, strict=True)] if line in result else states
            )
    return result
