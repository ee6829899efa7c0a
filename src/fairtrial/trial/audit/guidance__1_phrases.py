"""Cuts a file's text into phrases that can be found in a request, however the agent quoted or indented it."""

import html
import posixpath
import re
from collections.abc import Iterable

from fairtrial.core.text import try_decode_text_file
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree

_WORD = re.compile(r"[^\W_]+")
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Agents replace imports and placeholders, so such a line may never arrive as written.
_EXPANDED = re.compile(r"(?:^|\s)@\S|\$[A-Z{\d]|!`")
PHRASE_WORDS = 12
_MIN_DISTINCTIVE_LENGTH = 24
_LARGEST_FILE = 2 << 20


def normalize_words(text: str) -> str:
    """Return the words of `text` in lower case, separated by single spaces and with no punctuation."""
    return " ".join(_WORD.findall(html.unescape(text).lower()))


def searchable_text(texts: Iterable[str]) -> str:
    """Normalize several texts and join them into one string, in which phrases can be searched for."""
    return " " + " \n ".join(map(normalize_words, texts)) + " "


def skill_path_phrase(skill: str) -> str:
    """Return the phrase by which a request names the skill's SKILL.md."""
    return searchable_text([f"{skill}/SKILL.md"])


def split_front_matter(text: str) -> tuple[str, str]:
    """Split a Markdown file into its YAML front matter, which may be empty, and its body."""
    match = _FRONT_MATTER.match(text)
    return (match[1], text[match.end() :]) if match else ("", text)


def front_matter_value(front: str, key: str) -> str:
    """Return the value of a top-level key in YAML front matter, or "" if it is absent."""
    match = re.search(rf"^{key}:(.*(?:\n[ \t]+.*)*)", front, re.MULTILINE)
    return match[1].strip().strip("\"'>|-").strip() if match else ""


def normalized_lines(text: str) -> list[str]:
    """Return, normalized, the lines of a Markdown file that any agent passes on to its model unchanged."""
    body = _COMMENT.sub("\n", split_front_matter(text)[1])
    return [found for line in body.splitlines() if not _EXPANDED.search(line) and (found := normalize_words(line))]


def first_words(line: str, most: int = PHRASE_WORDS) -> str:
    """Return the first few words of a line."""
    return " ".join(line.split()[:most])[:200]


def closing_phrase(lines: list[str]) -> str:
    """Return the last phrase of a file that does not also come earlier, by which a cut-off copy is told."""
    whole = "\n".join(lines)
    tails = [" ".join(line.split()[-PHRASE_WORDS:])[-200:] for line in reversed(lines[-200:])]
    # A word or two, such as "done", is in any request.
    return next((tail for tail in tails if len(tail) >= 12 and whole.count(tail) == 1), tails[0])


def is_distinctive(phrase: str) -> bool:
    """Return whether a phrase is long enough not to appear in a request by chance."""
    return len(phrase) >= _MIN_DISTINCTIVE_LENGTH


def read_tree_text(tree: Tree, path: str, blobs: BlobStore) -> str:
    """Return a file's text as its author meant it, or "" if there is no such file."""
    entry = tree.get(path)
    if entry and entry.kind == "link":  # CLAUDE.md is often a link to AGENTS.md
        target = blobs.read(entry.blob).decode(errors="replace")
        entry = tree.get(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
    if not entry or entry.kind not in ("file", "exec") or blobs.path(entry.blob).stat().st_size > _LARGEST_FILE:
        return ""
    data = blobs.read(entry.blob)
    return try_decode_text_file(data) or data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
