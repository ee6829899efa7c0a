"""Parses the files that evals are written in: JSON, JSON Lines, YAML, and Markdown with front matter."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.text import decode_text_file, shorten_to_line
from fairtrial.core.untrusted_json import JsonObject, as_str
from fairtrial.scaffold.evals.cases import Notes

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_document(path: Path, name: str, notes: Notes) -> Any:
    """Parse a JSON, JSON Lines or YAML file, which messages call `name`. Raise BadInput if it is malformed."""
    text = _read_text(path, name)
    if not text.strip():
        raise BadInput(f"{name} is empty. Write its cases, or delete it.")
    if text.lstrip().startswith("```"):
        raise BadInput(f"{name} begins with a Markdown fence. Delete its lines of ```.")
    if path.suffix.lower() in (".yaml", ".yml"):
        return _parse_yaml(text, name)
    if path.suffix.lower() == ".jsonl":
        lines = enumerate(text.split("\n"))
        return [_parse_json(line, name, notes, before) for before, line in lines if line.strip()]
    return _parse_json(text, name, notes)


def read_markdown(path: Path, name: str) -> tuple[JsonObject, str]:
    """Return the keys of a Markdown file's front matter, if it has any, and its body."""
    text = _read_text(path, name)
    if not (parts := _FRONT_MATTER.match(text)):
        if re.match(r"\s*---[ \t]*\n", text):
            raise BadInput(f"{name}: its front matter has no end. Put a line of --- after it.")
        return {}, as_str(text).strip()
    keys = _parse_yaml(parts[1], name, text.count("\n", 0, parts.start(1))) or {}
    if not isinstance(keys, dict):
        raise BadInput(f"{name}: its front matter holds no keys. Write each as `key: value`.")
    return keys, parts[2].strip()


def as_text(value: Any) -> str:
    """Return a string without the space around it, or a whole number as a string, and "" for anything else."""
    return str(value) if type(value) is int else as_str(value).strip()


def as_boolean(value: Any) -> bool | None:
    """Return what true, "yes", 0 and their like stand for, or None for any other value."""
    return value if isinstance(value, bool) else _BOOLEANS.get(as_text(value).lower())


def as_count(value: Any) -> int | None:
    """Return a whole number that is not negative, even if it was written as a string, or else None."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text := as_text(value)) else None


def as_items(value: Any) -> list[Any]:
    """Return a list as it is, nothing for an empty value, and any other value as a list of one."""
    if isinstance(value, list):
        return value
    return [] if value in (None, "", {}) else [value]


def _read_text(path: Path, name: str) -> str:
    data = read_untrusted_file(path.resolve(), limits.CONFIG_BYTES)
    if data is None:
        most = limits.format_megabytes(limits.CONFIG_BYTES)
        raise BadInput(f"{name} cannot be read. It must be an ordinary file of at most {most}.")
    return decode_text_file(data, name)


def _parse_json(text: str, name: str, notes: Notes, lines_before: int = 0) -> Any:
    def build_object(pairs: list[tuple[str, Any]]) -> JsonObject:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                notes.add(f"An object has the key `{key}` twice, and only the last is read.", name)
        return dict(pairs)

    try:
        return json.loads(text, strict=False, object_pairs_hook=build_object)
    except json.JSONDecodeError as error:
        place = f"{name}, line {error.lineno + lines_before}, column {error.colno}"
        remedy = "JSON has no comments, no comma before a closing bracket, and only straight double quotes"
        raise BadInput(f"{place}: {error.msg}. Mend it there. {remedy}.") from None
    except (RecursionError, ValueError):
        raise BadInput(f"{name} is nested too deeply, or holds too long a number. Simplify it.") from None


def _parse_yaml(text: str, name: str, lines_before: int = 0) -> Any:
    import yaml

    try:
        # This loader builds only strings, lists and tables. The others would read `pattern: no` as false.
        return yaml.load(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = (error.problem_mark.line if error.problem_mark else 0) + 1 + lines_before
        remedy = "Use no tab or no-break space, and put a value with a colon or a backslash in 'single quotes'"
        raise BadInput(f"{name}, line {line}: {shorten_to_line(str(error.problem))}. {remedy}.") from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        raise BadInput(f"{name} is nested too deeply, or holds a character that YAML forbids. Mend it.") from None
