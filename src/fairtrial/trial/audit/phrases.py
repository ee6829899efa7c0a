"""Recognises a file's text in a request, however the agent quoted, escaped or indented it."""

import html
import re
from collections.abc import Iterable

_WORD = re.compile(r"[^\W_]+")
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Agents replace imports and placeholders, so such a line may never arrive as written.
_EXPANDED = re.compile(r"(?:^|\s)@\S|\$[A-Z{\d]|!`")
PHRASE_WORDS = 12
_MIN_DISTINCTIVE_LENGTH = 24


def normalize_words(text: str) -> str:
    return " ".join(_WORD.findall(html.unescape(text).lower()))


def searchable_text(texts: Iterable[str]) -> str:
    return " " + " \n ".join(map(normalize_words, texts)) + " "


def skill_path_phrase(skill: str) -> str:
    """Return the phrase by which a request names the skill's SKILL.md."""
    return searchable_text([f"{skill}/SKILL.md"])


def split_front_matter(text: str) -> tuple[str, str]:
    match = _FRONT_MATTER.match(text)
    return (match[1], text[match.end() :]) if match else ("", text)


def front_matter_value(front: str, key: str) -> str:
    match = re.search(rf"^{key}:(.*(?:\n[ \t]+.*)*)", front, re.MULTILINE)
    return match[1].strip().strip("\"'>|-").strip() if match else ""


def normalized_lines(text: str) -> list[str]:
    """The lines that any agent passes on unchanged."""
    body = _COMMENT.sub("\n", split_front_matter(text)[1])
    return [found for line in body.splitlines() if not _EXPANDED.search(line) and (found := normalize_words(line))]


def first_words(line: str, most: int = PHRASE_WORDS) -> str:
    return " ".join(line.split()[:most])[:200]


def closing_phrase(lines: list[str]) -> str:
    """The last phrase that does not also come earlier, where it would hide a cut."""
    whole = "\n".join(lines)
    tails = [" ".join(line.split()[-PHRASE_WORDS:])[-200:] for line in reversed(lines[-200:])]
    # A word or two, such as "done", is in any request.
    return next((tail for tail in tails if len(tail) >= 12 and whole.count(tail) == 1), tails[0])


def is_distinctive(phrase: str) -> bool:
    return len(phrase) >= _MIN_DISTINCTIVE_LENGTH
