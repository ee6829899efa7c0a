"""Puts the judge's citations of a reply or a commit message into words."""

import re
from typing import NamedTuple

from fairtrial.model.outcome import COMMIT_NAME, REPLY_NAME

_PLACE = re.compile(rf"(?:{REPLY_NAME}|{COMMIT_NAME}-(\d{{1,9}})):(\d{{1,9}})(?:-(\d{{1,9}}))?(?:: |\Z)")


class CitedLines(NamedTuple):
    """Some lines of the reply or of a commit message."""

    commit: int | None  # counted from 1. None is the reply
    first: int
    last: int
    text: str  # empty if the citation gives only the place

    @property
    def place(self) -> str:
        """The place in words, such as "Reply, lines 2–4"."""
        lines = f"lines {self.first}–{self.last}" if self.last > self.first else f"line {self.first}"
        return f"{'Reply' if self.commit is None else f'Commit {self.commit}'}, {lines}"


def parse_cited_lines(citation: str) -> CitedLines | None:
    """Parse "REPLY:2-4" or "COMMIT-1:1: its text". Return None for a citation of a file."""
    if (match := _PLACE.match(citation)) is None:
        return None
    commit = int(match[1]) if match[1] else None
    return CitedLines(commit, int(match[2]), int(match[3] or match[2]), citation[match.end() :])


def split_quote(quote: str, is_judged: bool) -> tuple[str, str]:
    """Return the place of a check's quote, if the judge took it from the reply or a commit, and its text."""
    cited = parse_cited_lines(quote) if is_judged else None
    return (cited.place, cited.text) if cited else ("", quote)
