"""Links in texts and notes."""

import re
from collections.abc import Callable

TOKEN = re.compile(r"`[^`]*`|\[\[([0-9]{1,9})\]\]")


def linked(text: str) -> list[int]:
    return [int(match[1]) for match in TOKEN.finditer(text) if match[1]]


def substitute(text: str, replacement: Callable[[int], str | None]) -> str:
    return TOKEN.sub(lambda match: (replacement(int(match[1])) if match[1] else None) or match[0], text)


def title(text: str) -> str:
    """A form of the text that is safe inside another."""
    return '"' + text.replace("`", "").replace("[", "(").replace("]", ")") + '"'
