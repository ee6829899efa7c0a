"""Sizes up another program's JSON before it is parsed, since `[{},{},…]` takes 25 times its bytes in memory."""

MAX_JSON_VALUES = 4_000_000


def has_too_many_values(data: bytes | str, most: int = MAX_JSON_VALUES) -> bool:
    """Each value follows one of three signs. Those inside strings count too, so the limits leave room."""
    if len(data) <= most:
        return False
    return sum(map(data.count, ",[{" if isinstance(data, str) else b",[{")) > most  # type: ignore[arg-type]
