"""Renders an agent's reply, which is untrusted Markdown, as HTML that loads nothing and links nowhere."""

from collections.abc import Iterator, Sequence
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from fairtrial.core.text import escape_unprintable

_MAX_NESTING = 20
_MAX_TABLE_CELLS = 5_000


def render_reply(text: str) -> Markup | None:
    """Return a reply as HTML, or None if it must be shown as plain text.

    That is so if it nests too deeply, has too large a table, or would lose some of its words.
    """
    text = escape_unprintable(text)
    if _count_possible_cells(text) > _MAX_TABLE_CELLS:
        return None
    parser = _create_parser()
    tokens = list(_simplify_blocks(parser.parse(text)))
    every = [each for token in tokens for each in token.children or [token]]
    if any(token.level >= _MAX_NESTING - 1 for token in every):
        return None
    # Markdown drops some text, such as a row's surplus cells. The checks and the judge saw it, so the reader must too.
    shown = "".join(token.content + token.info for token in every)  # a list item's number is its `info`
    if sum(map(str.isalnum, shown)) < sum(map(str.isalnum, text)):
        return None
    return Markup(parser.renderer.render(tokens, parser.options, {}))


@cache
def _create_parser() -> MarkdownIt:
    options = {"html": False, "breaks": True, "maxNesting": _MAX_NESTING}
    return MarkdownIt("js-default", options).disable(["image", "reference", "autolink", "entity"])


def _count_possible_cells(text: str) -> int:
    """Return the most cells that a text's tables could have. Short rows are filled, so a few lines can make many."""
    paragraphs = (part.split("\n") for part in text.split("\n\n"))
    return sum(len(lines) * max(line.count("|") for line in lines) for lines in paragraphs)


def _simplify_blocks(tokens: Sequence[Token]) -> Iterator[Token]:
    """Yield block tokens with no link and no attribute of the agent's, and with headings below the page's own."""
    for token in tokens:
        token.attrs.pop("style", None)  # a column's alignment, which the page's policy forbids
        if token.type.startswith("heading"):
            token.tag = "h4" if token.tag in ("h1", "h2") else "h5"
        elif token.type == "fence" and token.info:
            yield from _make_small_print(token.info)
            token.info = ""  # it would become a class
        elif token.children:
            token.children = list(_spell_out_links(token.children))
        yield token


def _spell_out_links(tokens: Sequence[Token]) -> Iterator[Token]:
    """Yield inline tokens with each link as its text and then its address, so that none can be followed."""
    target = ""
    for token in tokens:
        if token.type == "link_open":
            target = " ".join(map(str, token.attrs.values()))
        elif token.type == "link_close":
            # An entity in a link's title, such as &#x202e;, has by now become its character.
            yield from _make_small_print(f" ({escape_unprintable(target)})")
        else:
            yield token


def _make_small_print(text: str) -> list[Token]:
    return [Token("small_open", "small", 1), Token("text", "", 0, content=text), Token("small_close", "small", -1)]
