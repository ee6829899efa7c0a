"""Guards for another program's JSON, which may be huge, and any part of which may be absent or of the wrong type."""

from typing import Any

MAX_JSON_VALUES = 4_000_000
JsonObject = dict[str, Any]


def has_too_many_values(data: bytes | str, most: int = MAX_JSON_VALUES) -> bool:
    """Return whether unparsed JSON may hold over `most` values. Parsed, it can take 25 times its size in memory."""
    if len(data) <= most:
        return False
    # Each value follows one of three characters. Those inside strings count too, so the limits leave slack.
    return sum(map(data.count, ",[{" if isinstance(data, str) else b",[{")) > most  # type: ignore[arg-type]


def as_dict(value: Any) -> JsonObject:
    """Return `value` if it is a dict, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, and otherwise an empty one."""
    return value if isinstance(value, list) else []


def as_dicts(value: Any) -> list[JsonObject]:
    """Return the dicts among the items of `value`, or none if it is not a list."""
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_str(value: Any) -> str:
    """Return `value` if it is a string, else "". Half a surrogate pair becomes "?", since UTF-8 cannot hold one."""
    if not isinstance(value, str):
        return ""
    return value if value.isascii() else value.encode(errors="replace").decode()
