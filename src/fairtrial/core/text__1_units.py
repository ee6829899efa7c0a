import re

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"
_MAX_DURATION_SECONDS = 365 * 86400
_BYTES_PER_UNIT = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def parse_duration(value: object) -> float:
    """Parse a duration such as "1h30m" into seconds. A bare number is refused: 30 may be seconds or minutes."""
    if value == 0 and not isinstance(value, bool):
        return 0.0
    text = value.strip().lower() if isinstance(value, str) else ""
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError('write a duration in quotes with its unit, such as "45s", "30m" or "1h30m"')
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(_DURATION_PART, text))
    if seconds > _MAX_DURATION_SECONDS:
        raise ValueError("write a duration of at most a year")
    return seconds


def format_duration(seconds: float) -> str:
    """Format seconds as a duration such as "4.5s" or "1h30m"."""
    if seconds < 60:
        return f"{seconds:.3g}s"
    hours, rest = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number)


def parse_size(value: object) -> int:
    """Parse a size such as "2GB" into bytes, in powers of 1,024 as engines count. A bare number is refused."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([kmgt])(?:i?b)?", value.strip().lower() if type(value) is str else "")
    if not found:
        raise ValueError('write a size in quotes with its unit, such as "512MB" or "2GB"')
    return int(float(found[1]) * _BYTES_PER_UNIT[found[2]])
