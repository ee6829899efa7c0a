"""Reads the front matter of a Markdown file as leniently as agents do: much of it is not valid YAML."""

import re

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)


def split_front_matter(text: str) -> tuple[str, str]:
    """Split a Markdown file into its YAML front matter, which may be empty, and its body."""
    match = _FRONT_MATTER.match(text)
    return (match[1], text[match.end() :]) if match else ("", text)


def front_matter_value(front: str, key: str) -> str:
    """Return the value of a top-level key in YAML front matter, or "" if it is absent."""
    match = re.search(rf"^{key}:(.*(?:\n(?:[ \t]|- ).*)*)", front, re.MULTILINE)
    return match[1].strip().strip("\"'>|-").strip() if match else ""
