"""Renders an agent's reply, which is untrusted Markdown, as HTML that loads nothing and links nowhere."""

from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from fairtrial.core.text import escape_unprintable

_MAX_NESTING = 20
_MAX_TABLE_CELLS = 5_000


def render_reply(text: str) -> Markup | None:
    """Return a reply as HTML, or None if it nests too deeply or has too large a table, and must be shown as it is."""
    # The parser fills a table's short rows, so a few lines can make very many cells.
    text = escape_unprintable(text)
    paragraphs = (part.split("\n") for part in text.split("\n\n"))
    if sum(len(lines) * max(line.count("|") for line in lines) for lines in paragraphs) > _MAX_TABLE_CELLS:
        return None
    parser = _create_parser()
    tokens = parser.parse(text)
    if any(token.level >= _MAX_NESTING - 1 for token in tokens):  # the parser drops what lies deeper
        return None
    for token in tokens:
        token.attrs.pop("style", None)  # a column's alignment, which the page's policy forbids
        if token.type.startswith("heading"):
            token.tag = "h4" if token.tag in ("h1", "h2") else "h5"  # below the page's own
        elif token.type == "fence":
            token.info = ""  # it would become a class
        elif token.children:
            if any(child.level >= _MAX_NESTING for child in token.children):
                return None
            token.children = _spell_out_links(token.children)
    # Again, since an entity such as &#x202e; has by now become its character.
    return Markup(escape_unprintable(parser.renderer.render(tokens, parser.options, {})))


@cache
def _create_parser() -> MarkdownIt:
    options = {"html": False, "breaks": True, "maxNesting": _MAX_NESTING}
    # A link's definition is not drawn, so it could hide text that the judge and the checks saw.
    return MarkdownIt("js-default", options).disable(["image", "reference", "autolink"])


def _spell_out_links(tokens: list[Token]) -> list[Token]:
    """Return inline tokens with each link as its text and then its address, so that none can be followed."""
    spelt, target = [], ""
    for token in tokens:
        if token.type == "link_open":
            target = " ".join(map(str, token.attrs.values()))
        elif token.type == "link_close":
            address = Token("text", "", 0, content=f" ({target})")
            spelt += [Token("small_open", "small", 1), address, Token("small_close", "small", -1)]
        else:
            spelt.append(token)
    return spelt
