"""Defines a document as headings, paragraphs, lists and tables, and renders one as plain text or Markdown.

Elements hold text and never markup, so that nothing in them can inject any.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fairtrial.core.text import shorten_to_line

_MAX_TEXT_LENGTH = 4000
_MAX_CELL_LENGTH, _MAX_PROSE_CELL_LENGTH = 70, 280
_PROSE_TABLE_WIDTH = 80
# An underscore inside a word is not emphasis. "://", "www." and "@" would become links or mentions.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")


@dataclass(frozen=True)
class Heading:
    """A section heading in a report."""

    text: str
    level: int = 2
    folded: bool = False  # in Markdown, the section starts closed


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of plain text in a report, in bold if `strong`."""

    text: str
    strong: bool = False


@dataclass(frozen=True)
class Bullets:
    """A bulleted list in a report."""

    items: Sequence[str]


@dataclass(frozen=True)
class Entry:
    """A labelled statement, with some lines about it."""

    label: str
    text: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Entries:
    """A list in which each item has lines indented under it."""

    items: Sequence[Entry]


@dataclass(frozen=True)
class TextTable:
    """A table of strings in a report, with a header row."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    ends_in_prose: bool = False  # if that last column does not fit, plain text puts it under its row
    may_split: bool = False  # if it does not fit, plain text goes on below, and repeats the first columns
    keys: int = 1  # how many columns that repeats


@dataclass(frozen=True)
class Quote:
    """A passage quoted from somebody's work."""

    text: str


@dataclass(frozen=True)
class Details:
    """Content that Markdown folds under a summary. Plain text cannot fold, and leaves it out."""

    summary: str
    content: Sequence["Element"]


@dataclass(frozen=True)
class TextOnly:
    """Content for plain text alone, such as a short form of what Markdown has in `Details`."""

    content: Sequence["Element"]


Element = Heading | Paragraph | Bullets | Entries | TextTable | Quote | Details | TextOnly


def build_section(title: str, *elements: Element, folded: bool = False) -> list[Element]:
    """Return a heading and the non-empty elements under it, or nothing if its lists and tables are all empty."""
    kept = [e for e in elements if not (isinstance(e, Bullets) and not e.items)]
    kept = [e for e in kept if not (isinstance(e, TextTable) and not e.rows)]
    has_content = len(kept) == len(elements) or any(isinstance(element, Bullets | TextTable) for element in kept)
    return [Heading(title, folded=folded), *kept] if has_content else []


def render_text(elements: Iterable[Element], width: int | None = None) -> str:
    """Return a document's elements as plain text. With a `width`, paragraphs and lists are wrapped between words."""
    parts = (_render_element_as_text(element, width) for element in elements if not isinstance(element, Details))
    return "\n".join(parts).strip("\n") + "\n"


def render_markdown(elements: Iterable[Element]) -> str:
    """Return a document's elements as Markdown, with their text escaped."""
    parts, is_open = [], False
    for element in elements:
        if isinstance(element, TextOnly):
            continue
        if isinstance(element, Heading):
            if is_open:
                parts.append("</details>")
            is_open = element.folded
        parts.append(_render_element_as_markdown(element))
    if is_open:
        parts.append("</details>")
    return "\n\n".join(parts) + "\n"


def _render_element_as_text(
    element: Heading | Paragraph | Bullets | Entries | TextTable | Quote | TextOnly, width: int | None
) -> str:
    match element:
        case Heading():
            title = shorten_to_line(element.text, _MAX_TEXT_LENGTH)
            return f"{title}\n{('=' if element.level == 1 else '-') * min(len(title), 79)}"
        case Paragraph():
            return _wrap(element.text, width) + "\n"
        case Bullets():
            return "".join(_wrap(item, width, "- ", "  ") + "\n" for item in element.items)
        case Entries():
            return "\n".join(map(_render_entry_as_text, element.items))
        case TextTable():
            return render_table_as_text(element)
        case Quote():
            return f"  > {shorten_to_line(element.text, _MAX_TEXT_LENGTH)}\n"
        case TextOnly():
            return render_text(element.content, width)


def _wrap(text: str, width: int | None, first: str = "", rest: str = "") -> str:
    line = shorten_to_line(text, _MAX_TEXT_LENGTH)
    if width is None:
        return first + line
    return textwrap.fill(line, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def _render_entry_as_text(entry: Entry) -> str:
    # A terminal would wrap these itself, but lose the indentation that tells one entry from the next.
    title = _wrap(f"{entry.label}: {entry.text}" if entry.label else entry.text, _PROSE_TABLE_WIDTH, "", "  ")
    lines = (_wrap(line, _PROSE_TABLE_WIDTH, "    ", "      ") for line in entry.lines)
    return "".join(f"{line}\n" for line in (title, *lines))


def render_table_as_text(table: TextTable, width: int = _PROSE_TABLE_WIDTH) -> str:
    """Return a table in aligned columns. One that is wider than `width` is rearranged, if it allows that."""
    limits = [_MAX_CELL_LENGTH] * len(table.header)
    if table.ends_in_prose:
        limits[-1] = _MAX_PROSE_CELL_LENGTH
    rows = [list(map(shorten_to_line, row, limits)) for row in (table.header, *table.rows)]
    lines = _align_columns(rows)
    if table.may_split and max(map(len, lines)) > width:
        parts = _split_columns(rows, table.keys, width)
        return "\n".join("".join(f"{line}\n" for line in _align_columns(part)) for part in parts)
    if table.ends_in_prose and max(map(len, lines)) > width:
        header, *starts = _align_columns([row[:-1] for row in rows])
        lines = [header]
        for start, row in zip(starts, rows[1:], strict=True):
            lines += [start, *(f"    {line}" for line in textwrap.wrap(row[-1], width - 4))]
    return "".join(f"{line}\n" for line in lines)


def _split_columns(rows: Sequence[Sequence[str]], keys: int, most: int) -> list[list[tuple[str, ...]]]:
    """Return tables that fit a terminal, each with the key columns. A column with only its title is left out."""
    columns = list(zip(*rows, strict=True))
    parts = [columns[:keys]]
    for column in (column for column in columns[keys:] if any(column[1:])):
        width = sum(max(map(len, each)) + 2 for each in (*parts[-1], column)) - 2
        if width > most and len(parts[-1]) > keys:
            parts.append(columns[:keys])
        parts[-1].append(column)
    return [list(zip(*part, strict=True)) for part in parts]


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _render_element_as_markdown(element: Heading | Paragraph | Bullets | Entries | TextTable | Quote | Details) -> str:
    import html

    match element:
        case Details():
            summary = html.escape(shorten_to_line(element.summary))
            return f"<details><summary>{summary}</summary>\n\n{render_markdown(element.content)}\n</details>"
        case Quote():
            return f"> {_escape_markdown(element.text)}"
        case Heading(folded=True):
            return f"<details><summary>{html.escape(shorten_to_line(element.text))}</summary>"
        case Heading():
            return f"{'#' * element.level} {_escape_markdown(element.text)}"
        case Paragraph():
            return f"**{_escape_markdown(element.text)}**" if element.strong else _escape_markdown(element.text)
        case Bullets():
            return "\n".join(f"- {_escape_markdown(item)}" for item in element.items)
        case Entries():
            return "\n".join(map(_render_entry_as_markdown, element.items))
        case TextTable():
            lines = ["| " + " | ".join(map(_escape_markdown, row)) + " |" for row in (element.header, *element.rows)]
            return "\n".join([lines[0], "|" + "---|" * len(element.header), *lines[1:]])


def _render_entry_as_markdown(entry: Entry) -> str:
    label = f"**{_escape_markdown(entry.label)}**: " if entry.label else ""
    lines = (f"  - {_escape_markdown(line)}" for line in entry.lines)
    return "\n".join([f"- {label}{_escape_markdown(entry.text)}", *lines])


def _escape_markdown(text: str) -> str:
    text = _MARKDOWN_SPECIAL.sub(lambda match: "\\" + match[0], shorten_to_line(text, _MAX_TEXT_LENGTH))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u2060")
