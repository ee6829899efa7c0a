"""Splits a Markdown file into the sections that an ablation tests."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

from fairtrial.config.markdown import parse_blocks, split_lines
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file, shorten_to_line
from fairtrial.model.experiment import Section

if TYPE_CHECKING:
    from markdown_it.token import Token

_MAX_NAME_LENGTH = 80
_MAX_UNDERLINED_LENGTH = 100
_MAX_INTRODUCTION_LENGTH = 300
_MOST_OF_THE_FILE = 0.75


class _Start(NamedTuple):
    """A heading or a list item: a place at which a section may begin."""

    line: int
    written: str  # its Markdown, which gives the section's name
    level: int = 0  # of a heading
    is_only_a_label: bool = False  # a heading with nothing between it and its first sub-heading


def decode_ablated_file(data: bytes, name: str) -> str:
    """Return a file's text. UTF-8 keeps its byte-order mark and line endings, so that it encodes to the same bytes."""
    if len(data) > limits.ABLATED_FILE_BYTES:
        most = limits.format_megabytes(limits.ABLATED_FILE_BYTES)
        raise BadInput(f"{name} is larger than the limit of {most}. Shorten it.")
    text = decode_text_file(data, name)
    is_utf16 = b"\0" in data or data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return text if is_utf16 else data.decode()


def split_sections(text: str, name: str) -> tuple[Section, ...]:
    """Split a file at its headings, or else at its top-level list items. Raise BadInput, naming it, if neither serves.

    The sections follow each other, and the last one ends the text. What comes before the first is in every trial.
    """
    lines = split_lines(text.removeprefix("\ufeff"))  # a byte-order mark must stay at the start of every version
    tokens = parse_blocks(lines)
    starts = _choose_headings(list(_list_headings(tokens)), lines) or _choose_list_items(tokens, lines)
    if len(starts) < 2:
        raise BadInput(
            f"{name} has fewer than two sections, so there is nothing to ablate. Give each part a heading such as "
            '"## Tests", or make each a list item. To test the file as a whole, compare an arm that has it with one '
            "that does not."
        )
    if len(starts) > limits.SECTIONS:
        raise BadInput(
            f"{name} has {len(starts):,} {'sections' if starts[0].level else 'list items'}, and an ablation takes at "
            f"most {limits.SECTIONS}. Group them under fewer headings of a higher level."
        )
    names = _make_unique([_to_name(start.written) or f"Line {start.line + 1}" for start in starts])
    return tuple(Section(name=n, characters=size) for n, size in zip(names, _measure(starts, lines), strict=True))


def _list_headings(tokens: "list[Token]") -> Iterator[_Start]:
    """Yield the headings that are in no list or quotation."""
    for index, token in enumerate(tokens):
        if token.type != "heading_open" or token.level or not token.map:
            continue
        written = tokens[index + 1].content
        if token.markup in ("=", "-") and not _looks_like_a_title(written):
            continue
        following = tokens[index + 3 : index + 4]
        is_only_a_label = any(other.type == "heading_open" and other.tag > token.tag for other in following)
        yield _Start(token.map[0], written, int(token.tag[1]), is_only_a_label)


def _looks_like_a_title(text: str) -> bool:
    """Tell an underlined heading from a paragraph or a tag that merely has a rule, `---`, right below it."""
    return "\n" not in text and len(text) <= _MAX_UNDERLINED_LENGTH and not text.endswith((".", ">"))


def _choose_headings(headings: list[_Start], lines: list[str]) -> list[_Start]:
    """Return the headings at which to split, or none if there are too few.

    The highest level with two sections serves, unless one of them is most of the file and the next level splits it.
    """
    # A title, which has all the other headings under it, is no section.
    while headings and all(other.level > headings[0].level for other in headings[1:]):
        headings = headings[1:]
    chosen: list[_Start] = []
    for level in sorted({heading.level for heading in headings}):
        deeper = _join_labels([heading for heading in headings if heading.level <= level], headings)
        if len(chosen) >= 2:
            sizes, finer = _measure(chosen, lines), _measure(deeper, lines)
            is_lopsided = max(sizes) > _MOST_OF_THE_FILE * sum(sizes) and max(finer) < max(sizes)
            if not (is_lopsided and len(chosen) + 2 <= len(deeper) <= limits.SECTIONS):
                break
        chosen = deeper
    return chosen if len(chosen) >= 2 else []


def _join_labels(cuts: list[_Start], headings: list[_Start]) -> list[_Start]:
    """Make one section of a heading with no text and the sub-heading that follows it, under the latter's name."""
    next_line = {heading.line: following.line for heading, following in pairwise(headings)}
    joined = cuts[:1]
    for previous, cut in pairwise(cuts):
        if previous.is_only_a_label and next_line[previous.line] == cut.line:
            joined[-1] = cut._replace(line=joined[-1].line)
        else:
            joined.append(cut)
    return joined


def _choose_list_items(tokens: "list[Token]", lines: list[str]) -> list[_Start]:
    """Return the top-level list items, or none if there are too few.

    A little text between two lists goes with the second, which it may introduce. More of it is a section of its own,
    or an item would be credited with its effect.
    """
    items = [
        (token.map, tokens[index + 2].content if tokens[index + 1].type in ("paragraph_open", "heading_open") else "")
        for index, token in enumerate(tokens)
        if token.type == "list_item_open" and token.level == 1 and token.map
    ]
    if len(items) < 2:
        return []
    starts, begin = [], items[0][0][0]
    next_lines = [*(first for (first, _), _ in items[1:]), len(lines)]
    for ((_, end), written), next_line in zip(items, next_lines, strict=True):
        starts.append(_Start(begin, written))
        begin, between = end, "".join(lines[end:next_line]).strip()
        if len(between) > _MAX_INTRODUCTION_LENGTH:
            starts.append(_Start(end, between.splitlines()[0].lstrip("# ")))
            begin = next_line
    return starts


def _measure(starts: list[_Start], lines: list[str]) -> list[int]:
    """Return the number of characters in each section."""
    offsets = [0, *accumulate(map(len, lines))]
    return [offsets[end] - offsets[begin] for begin, end in pairwise([*(start.line for start in starts), len(lines)])]


def _to_name(markdown: str) -> str:
    """Return a heading or an item as one short line, without its emphasis, link addresses, images and comments."""
    from markdown_it import MarkdownIt

    parts = MarkdownIt("commonmark").parseInline(markdown[: 10 * _MAX_NAME_LENGTH])[0].children or []
    shown = (part for part in parts if part.type != "image" and not part.content.startswith("<!--"))
    text = "".join(" " if part.type.endswith("break") else part.content for part in shown)
    return shorten_to_line(text, _MAX_NAME_LENGTH)


def _make_unique(names: list[str]) -> list[str]:
    """Add a number to each name that repeats an earlier one, as in "Tests (2)"."""
    unique: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in unique or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name} ({number})"
        unique.append(candidate)
    return unique
