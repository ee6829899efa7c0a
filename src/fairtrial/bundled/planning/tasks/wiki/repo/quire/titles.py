"""Titles, in their one canonical spelling."""

import re

from .errors import BadInput

TALK = "Talk:"
TEMPLATE = "Template:"
FORBIDDEN = re.compile(r"[\[\]{}|#<>:`\x00-\x1f]")


def parse(typed: str) -> str:
    rest, prefix = typed.replace("_", " ").strip(), ""
    for space in (TALK, TEMPLATE):
        if rest.lower().startswith(space.lower()):
            prefix, rest = prefix + space, rest[len(space) :].lstrip()
    parts = [" ".join(part.split()) for part in rest.split("/")]
    if FORBIDDEN.search(rest) or any(part in ("", ".", "..") for part in parts):
        raise BadInput(f"invalid title: {typed!r}")
    return prefix + "/".join(part[0].upper() + part[1:] for part in parts)


def resolve(typed: str, here: str) -> str:
    """The title that `typed` stands for in the source of the page `here`."""
    typed = typed.strip()
    if not typed.startswith(("/", "../")):
        return parse(typed or here)
    while typed.startswith("../"):
        typed, here = typed[3:], parent(here)
    return parse("/".join(part for part in (here, typed.strip("/")) if part))


def parent(title: str) -> str:
    return title.rpartition("/")[0]


def subject(title: str) -> str:
    return title.removeprefix(TALK)


def slug(title: str) -> str:
    """The title as one segment of a path or a URL."""
    return re.sub(r"[^\w:.-]", lambda m: "".join(f"~{b:02X}" for b in m[0].encode()), title.replace(" ", "_"))
