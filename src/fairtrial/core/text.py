"""Decodes text files, parses and formats durations and sizes, and formats text for messages."""

import codecs
import math
import re
from collections.abc import Sequence
from decimal import Decimal

from fairtrial.core.errors import BadInput

# Control characters, direction overrides and lone surrogates: all can disguise or break output.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"
_MAX_DURATION_SECONDS = 365 * 86400
_BYTES_PER_UNIT = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def try_decode_text_file(data: bytes, encodings: Sequence[str] = ("utf_8", "utf_16")) -> str | None:
    """Return a saved file's text in the first of `encodings` that fits, or None if none does.

    A byte-order mark is dropped, and every line ending becomes a newline. "utf_16" and "utf_32" fit only with a mark.
    """
    has_nul = b"\0" in data
    if data.isascii() and not has_nul:  # true of most files, and the import takes 30 ms
        return _normalise_newlines(data.decode())
    from charset_normalizer import from_bytes

    # The library may stop at the first encoding that fits, so rule out those that could fit by accident. Almost any
    # bytes are valid UTF-16: with no mark, only the zero bytes of Latin letters tell that it is, and in which order.
    ruled_out, head = ["utf_16_le", "utf_16_be"], data[:400]
    if head.count(0) > len(head) / 4:
        ruled_out.remove("utf_16_le" if head[1::2].count(0) > head[::2].count(0) else "utf_16_be")
    if has_nul:
        ruled_out += ["utf_8", "cp1252"]
    # No threshold, and our own order in place of its ranking: odd text, such as ANSI codes, must not change the choice.
    matches = from_bytes(
        data, cp_isolation=list(encodings), cp_exclusion=ruled_out, threshold=math.inf, preemptive_behaviour=False
    )
    for match in sorted(matches, key=lambda match: encodings.index(match.encoding)):
        if "\0" not in (text := str(match)):
            return _normalise_newlines(text)
    return None


def _normalise_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_text_file(data: bytes, name: str) -> str:
    """Decode a UTF-8 or UTF-16 file, normalising line endings. Raise BadInput, naming it, for any other file."""
    if (text := try_decode_text_file(data)) is not None:
        return text
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line, byte = data.count(b"\n", 0, error.start) + 1, data[error.start]
        raise BadInput(f"{name}, line {line}: byte 0x{byte:02x} is not UTF-8. Save the file as UTF-8.") from None
    raise BadInput(f"{name} holds NUL bytes, so it is binary or UTF-16. Save the file as UTF-8.")


def has_utf16_mark(data: bytes) -> bool:
    """Return whether a file begins with a UTF-16 byte-order mark, even if the rest is damaged."""
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def escape_unprintable(text: str) -> str:
    """Return `text` with control characters escaped so that it is safe to print. Newlines and tabs stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten_to_line(text: str, most: int = 300) -> str:
    """Return `text` as one printable line of at most `most` characters."""
    line = " ".join(escape_unprintable(text).split())
    return line if len(line) <= most else line[: most - 1] + "…"


def output_tail(*outputs: bytes, lines: int = 6) -> str:
    """Return the last non-blank lines of a process's output, made printable for an error message."""
    text = b"\n".join(output[-4000:] for output in outputs).decode(errors="replace")
    return "\n".join([shorten_to_line(line) for line in text.splitlines() if line.strip()][-lines:])


def split_words(text: str) -> frozenset[str]:
    """Return the words of a text as a set, so that a long list of names takes a few lines of source."""
    return frozenset(text.split())


def format_count(number: int, noun: str) -> str:
    """Format a number with its noun, in the plural if needed: "1 file" or "1,200 files"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def format_dollars(usd: float | None) -> str:
    """Format an amount in US dollars, to two significant digits if it is under ten cents. None gives "unknown"."""
    if usd is None:
        return "unknown"
    if usd >= 0.1 or not usd:
        return f"${usd:,.2f}"
    return f"${Decimal(f'{usd:.2g}'):f}"  # a float would be written as 4.3e-05


def join_names(items: Sequence[str], most: int = 5) -> str:
    """Join items as "a, b and c". Past `most` of them, end with "and N more"."""
    if len(items) > most:
        return f"{', '.join(items[:most])} and {len(items) - most} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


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
