"""Finds lines of withheld files in other text, whatever a diff, JSON or XML did to their punctuation."""

import re
from collections import defaultdict
from collections.abc import Iterable

_MIN_QUOTE_LENGTH = 16  # a shorter line, such as "import os", gives nothing away
_ESCAPE = re.compile(rb"\\+(?:[nrt]|u[0-9a-fA-F]{4})|&#?\w{2,6};")
_WORD = re.compile(rb"[A-Za-z0-9]+")


def _strip_punctuation(text: bytes) -> bytes:
    return b" ".join(_WORD.findall(_ESCAPE.sub(b" ", text)))


def _quotable_lines(texts: Iterable[bytes]) -> Iterable[bytes]:
    return (
        words
        for text in texts
        for line in text.splitlines()
        if len(words := _strip_punctuation(line)) >= _MIN_QUOTE_LENGTH
    )


class QuoteDetector:
    def __init__(self, private: Iterable[bytes], public: Iterable[bytes]) -> None:
        lines = set(_quotable_lines(private))
        lines.difference_update(_quotable_lines(public) if lines else ())
        self._by_start: dict[bytes, list[bytes]] = defaultdict(list)
        for line in lines:
            self._by_start[line[:_MIN_QUOTE_LENGTH]].append(line)

    def is_quoted_in(self, text: bytes) -> bool:
        words = _strip_punctuation(text) if self._by_start else b""
        starts = (match.start() for match in _WORD.finditer(words))
        return any(
            words.startswith(line, at)
            for at in starts
            for line in self._by_start.get(words[at : at + _MIN_QUOTE_LENGTH], ())
        )
