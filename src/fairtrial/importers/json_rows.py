"""Finds the rows in a JSON document of no known format."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from fairtrial.core.errors import BadInput
from fairtrial.core.text import join_names
from fairtrial.core.untrusted_json import JsonObject, as_dicts
from fairtrial.importers.options import AnalyzeOptions, column_key
from fairtrial.importers.results import quote_value
from fairtrial.importers.sheet import flatten_keys, has_metric_column, missing_column_error


def find_rows(document: Any, name: str, options: AnalyzeOptions) -> tuple[str, list[Any]]:
    """Return the one list of objects that has the metric, and the key that holds it, or "" for the document itself."""
    if isinstance(document, list):
        return "", document
    lists = find_lists(document, name)
    own_columns = set(_list_columns([document]))
    could_be_row = has_metric_column(own_columns, options)
    if could_be_row and (not lists or own_columns & set(map(column_key, (options.task or "task", "arm")))):
        return "", [document]  # JSON Lines of one line
    fitting = {}
    for key, rows in lists.items():
        if column_key(options.metric).startswith(f"{column_key(key)}."):
            rows = [{f"{key}.{inner}": value for inner, value in row.items()} | row for row in as_dicts(rows)]
        if has_metric_column(_list_columns(rows), options):
            fitting[key] = rows
    if len(fitting) == 1:
        return fitting.popitem()
    if fitting:
        raise BadInput(
            f"{name} has rows with {quote_value(options.metric)} under {_join_keys(fitting)}. Choose one, as in "
            f"--metric {quote_value(f'{next(iter(fitting))}.{options.metric}')}. If they are arms, save each list as "
            "a file of its own."
        )
    if could_be_row:
        return "", [document]
    if not lists:
        raise no_rows_error(document, name)
    columns = dict.fromkeys(column for rows in lists.values() for column in _list_columns(rows))
    raise missing_column_error(f"{name}, under {_join_keys(lists)},", options.metric, "--metric", columns)


def find_lists(document: Any, name: str) -> dict[str, list[Any]]:
    """Return each list of objects in a JSON object by its key, where a nested key is `outer.inner`."""
    if not isinstance(document, dict):
        raise BadInput(f"{name} is a single JSON value, and has no rows. Give one object for each trial.")
    return {key: value for key, value in flatten_keys(document) if as_dicts(value)}


def describe_missing_metric(document: Any, name: str) -> BadInput:
    """Return the error for JSON of no known format when no metric was named."""
    lists = {"": document} if isinstance(document, list) else find_lists(document, name)
    if not lists:
        return no_rows_error(document, name)
    numbers = dict.fromkeys(
        quote_value(key)
        for rows in lists.values()
        for row in as_dicts(rows[:100])
        for key, value in flatten_keys(row)
        if isinstance(value, int | float)
    )
    under = "" if isinstance(document, list) else f", under {_join_keys(lists)},"
    return BadInput(
        f"{name} is JSON in no format that fairtrial knows, so name the key to decide on with --metric. Its rows"
        f"{under} have numbers in {join_names(list(numbers), 15) or 'no key'}."
    )


def no_rows_error(document: JsonObject, name: str) -> BadInput:
    """Return the error for a JSON object that has no list of objects, such as one that holds only averages."""
    return BadInput(
        f"{name} has no list with one object for each trial (its keys: {_join_keys(document) or 'none'}). Give "
        "the single runs as such a list, or as CSV. Averages alone cannot be analysed."
    )


def _list_columns(rows: list[Any]) -> Iterator[str]:
    return map(column_key, dict.fromkeys(key for row in as_dicts(rows) for key, _ in flatten_keys(row)))


def _join_keys(table: JsonObject) -> str:
    return join_names([quote_value(key) for key in islice(table, 1000)], 10)
