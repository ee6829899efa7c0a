"""Reads an experiment's input files from its folder or from a record, and explains any mistake in their TOML."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fairtrial.config.schema import TomlTable
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.text import decode_text_file, shorten_to_line

TableT = TypeVar("TableT", bound=TomlTable)

_EXPECTED_TYPES = {
    "string_type": "text in quotes",
    "int_type": "a whole number, with no quotes",
    "float_type": "a number such as 0.1, with no quotes",
    "bool_type": "true or false, with no quotes",
    "list_type": "a list in [brackets]",
    "dict_type": "a table",
    "model_type": "a table",
}


def read_limited_file(path: Path, name: str, max_bytes: int) -> bytes:
    """Return a file's content. Raise BadInput, calling it `name`, if it is missing, unreadable or too large."""
    try:
        if not path.is_file():
            raise BadInput(f"{name} is missing. Create it.")
        if path.stat().st_size > max_bytes:
            raise BadInput(f"{name} is larger than the limit of {limits.format_megabytes(max_bytes)}. Shorten it.")
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}.") from None


def parse_toml(data: bytes, name: str, model: type[TableT]) -> TableT:
    """Parse TOML and validate it as `model`. Raise BadInput with the line and the remedy for each mistake."""
    text = decode_text_file(data, name)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{name} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise BadInput(f"{name} is not valid TOML: {error}.{_syntax_hint(text, str(error))}") from None
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise BadInput(_describe_errors(error, table, text, name, model)) from None


def _syntax_hint(text: str, error: str) -> str:
    position = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(position[1]) - 1] if position else ""
    if re.search("[“”‘’]", line):
        hint = 'Replace the curly quotes with straight ones (").'
    elif re.search("[\u00a0\u200b\ufeff\u202f]", line):
        hint = "The line holds an invisible or non-breaking space: type it again."
    elif re.search(r"=\s*\d+,\d", line):
        hint = "Write decimals with a point."
    elif "\\" in line:
        hint = "Put text that holds a backslash in 'single quotes'."
    else:
        hint = "Write key = value, once for each key, with text in quotes."
    return f"\n  {shorten_to_line(line, 120)}\n{hint}" if position else f" {hint}"


def _describe_errors(failure: ValidationError, table: Any, text: str, name: str, model: type[TomlTable]) -> str:
    found: dict[str, str] = {}
    # A union reports once for each form: the most specific complaint is the useful one.
    for error in sorted(failure.errors(), key=lambda error: (error["type"] in _EXPECTED_TYPES, -len(error["loc"]))):
        path, owner = _find_error_key(error, table, model)
        key = ".".join(path)
        if not any(other == key or other.startswith(key + ".") for other in found):
            found[key] = f"{name}{_describe_line(text, path)}: {_describe_error(error, key, path[-1], owner)}"
    return "\n".join(list(found.values())[:10])


def _describe_error(error: ErrorDetails, key: str, last: str, owner: type[TomlTable]) -> str:
    kind = error["type"]
    if kind == "extra_forbidden":
        return f"unknown key '{key}'. {suggest_spelling(last, owner.model_fields)}"
    if kind == "missing":
        return f"'{key}' is missing. Add it."
    value = shorten_to_line(repr(error["input"]), 60) if isinstance(error["input"], str | int | float) else "this"
    if kind in _EXPECTED_TYPES:
        return f"'{key}' must be {_EXPECTED_TYPES[kind]}, not {value}."
    if error["loc"][-1] == "[key]" or last.endswith("_env"):
        value = "that"  # it may be a secret, pasted in the wrong place
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return f"'{key}' cannot be {value}: {reason[0].lower()}{reason[1:]}."


def _find_error_key(error: ErrorDetails, table: Any, model: type[TomlTable]) -> tuple[list[str], type[TomlTable]]:
    """Return the keys that lead to an error, less pydantic's labels, and the type of the table that holds the last."""
    path: list[str] = []
    owner, shape = model, model
    for step in error["loc"]:
        missing = error["type"] == "missing" and step == error["loc"][-1]
        if isinstance(table, dict) and (step in table or missing):
            path.append(str(step))
            table = table.get(step)
            owner, shape = _field_type(shape, str(step), owner)
    return path, owner


def _field_type(shape: Any, key: str, owner: type[TomlTable]) -> tuple[type[TomlTable], Any]:
    for form in _nested_types(shape):
        if get_origin(form) is dict:
            return owner, get_args(form)[1]
        if isinstance(form, type) and issubclass(form, TomlTable):
            return form, form.model_fields[key].annotation if key in form.model_fields else None
    return owner, None


def _nested_types(shape: Any) -> Iterator[Any]:
    yield shape
    for part in get_args(shape):
        yield from _nested_types(part)


def _describe_line(text: str, path: list[str]) -> str:
    """Return ", line N" for the line on which the longest part of `path` is written, or "" if there is none."""
    best, number, table = 0, 0, []
    for index, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[([^\[\]]+)\]\s*(#|$)", line):
            here = table = [part.strip(" \"'") for part in header[1].split(".")]
        elif key := re.match(r"\s*([^=#]+?)\s*=", line):
            here = table + [part.strip(" \"'") for part in key[1].split(".")]
        else:
            continue
        depth = min(len(here), len(path))
        if here[:depth] == path[:depth] and depth > best:
            best, number = depth, index
    return f", line {number}" if number else ""
