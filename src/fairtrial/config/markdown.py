"""Parses the Markdown of an instruction file into blocks, as a model would read it."""

import re
from typing import TYPE_CHECKING

from fairtrial.core.front_matter import split_front_matter

if TYPE_CHECKING:
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_VERBATIM_HTML = re.compile(r"<!--|<(?:pre|script|style|textarea)\b", re.IGNORECASE)
_MAX_COMMENT_LENGTH = 10_000


def split_lines(text: str) -> list[str]:
    """Return a text's lines with their endings, as Markdown counts them, which `splitlines` does not."""
    return _LINE.findall(text)


def parse_blocks(lines: list[str]) -> "list[Token]":
    """Parse the lines as Markdown, less any front matter. Every token keeps its line's number."""
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import html_block

    def verbatim_html(state: "StateBlock", first: int, last: int, silent: bool) -> bool:
        # Instructions often use tags such as <rules>, which in CommonMark would hide a heading on the next line.
        is_verbatim = _VERBATIM_HTML.match(state.src, state.bMarks[first] + state.tShift[first])
        return bool(is_verbatim) and html_block(state, first, last, silent)

    text = "".join(line.rstrip("\r\n") + "\n" for line in lines)
    body = split_front_matter(text)[1].replace("\u00a0", " ")  # a model reads a no-break space after # as any other
    parser = MarkdownIt("commonmark").enable("table").disable("inline")
    parser.block.ruler.at("html_block", verbatim_html, {"alt": ["paragraph", "reference", "blockquote"]})
    return parser.parse("\n" * (len(lines) - body.count("\n")) + _blank_trailing_comments(body))


def _blank_trailing_comments(text: str) -> str:
    """Empty the lines of each comment that opens in the middle of a line of prose, which CommonMark would parse."""
    pieces, done = [], 0
    for opening in re.finditer(r"(?m)^[^\s`<][^\n`]*?(<!--)", text):
        end = text.find("-->", opening.end(), opening.end() + _MAX_COMMENT_LENGTH)
        if end < 0:
            continue
        comment = text[opening.start(1) : end]
        # With a fence or another opening inside, it is more likely an example of a comment.
        if opening.start(1) >= done and not re.search("```|~~~|<!--", comment[4:]):
            pieces += [text[done : opening.start(1)], "<!--" + "\n" * comment.count("\n")]
            done = end
    return "".join([*pieces, text[done:]])
