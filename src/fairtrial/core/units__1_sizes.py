"""Sizes such as "512MB" and "2GB"."""

import re

_BYTES_PER_UNIT = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def parse_size(value: object) -> int:
    """Bytes, in powers of 1,024 as container engines count. A bare number is refused: 512 may mean anything."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([kmgt])(?:i?b)?", value.strip().lower() if type(value) is str else "")
    if not found:
        raise ValueError('write a size in quotes with its unit, such as "512MB" or "2GB"')
    return int(float(found[1]) * _BYTES_PER_UNIT[found[2]])
