"""Defines the labelled parts of the short form, and renders them as wrapped text or as Markdown."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairtrial.core.text import escape_unprintable, shorten_to_line
from fairtrial.report.document import Bullets, Paragraph, TextTable, render_markdown, render_table_as_text

SCREEN_COLUMNS = 80
_INDENT = "  "
_MAX_TEXT_LENGTH = 1200
_MIN_NAME_LENGTH, _MAX_NAME_LENGTH = 20, 52
_BOLD, _PLAIN = "\x1b[1m", "\x1b[0m"


@dataclass(frozen=True)
class Verbatim:
    """A command or a path. It is never wrapped or respaced, so that it can be pasted."""

    text: str
    label: str = ""


Line = str | Verbatim | Bullets | TextTable


@dataclass(frozen=True)
class Part:
    """A label such as "Cost", the sentences that follow it, and what is indented under them."""

    label: str
    text: str
    lines: Sequence[Line] = ()


def wrap(text: str, width: int, first: str = "", rest: str = _INDENT) -> list[str]:
    """Return printable lines of at most `width` characters, broken between words wherever a word fits."""
    line = shorten_to_line(text, _MAX_TEXT_LENGTH)
    return textwrap.wrap(line, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def build_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> TextTable:
    """Return a table whose first column, of names, is cut in the middle to fit, as far as the names stay distinct."""
    names = [shorten_to_line(row[0]) for row in rows]
    taken = sum(max(map(len, column)) + 2 for column in list(zip(header, *rows, strict=True))[1:])
    room = max(SCREEN_COLUMNS - len(_INDENT) - taken, _MIN_NAME_LENGTH)
    for most in range(room, max(room, _MAX_NAME_LENGTH) + 1):
        cut = [name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}" for name in names]
        if len(set(cut)) == len(set(names)):
            break
    return TextTable(header, [[name, *row[1:]] for name, row in zip(cut, rows, strict=True)], may_split=True)


def embolden(text: str) -> str:
    """Return text that a terminal shows in bold."""
    return f"{_BOLD}{text}{_PLAIN}"


def render_part_as_text(part: Part, width: int, bold: bool = False) -> list[str]:
    """Return a part's lines. With `bold`, its label stands out on a terminal."""
    first, *rest = wrap(f"{part.label}: {part.text}", width)
    if bold:
        first = embolden(f"{part.label}:") + first.partition(":")[2]
    return [first, *rest, *(text for line in part.lines for text in _render_line_as_text(line, width))]


def _render_line_as_text(line: Line, width: int) -> Iterator[str]:
    match line:
        case str():
            yield from wrap(line, width, _INDENT)
        case Verbatim():
            text = _escape_verbatim(line.text)
            if line.label and len(whole := f"{_INDENT}{line.label} {text}") <= width:
                yield whole
            else:
                yield from (*wrap(line.label, width, _INDENT), _INDENT * 2 + text)
        case Bullets():
            for item in line.items:
                yield from wrap(item, width, f"{_INDENT}- ", _INDENT * 2)
        case TextTable():
            yield from textwrap.indent(render_table_as_text(line, width - len(_INDENT)), _INDENT).splitlines()


def _escape_verbatim(text: str) -> str:
    return escape_unprintable(text).replace("\n", "\\n")


def render_part_as_markdown(part: Part) -> str:
    """Return a part as Markdown, with its text escaped."""
    blocks = [f"**{part.label}:** {render_markdown([Paragraph(part.text)])}"]
    for line in part.lines:
        if isinstance(line, Verbatim):
            # Nothing inside a line can end an indented code block, as it could a fenced one.
            label = render_markdown([Paragraph(line.label)]) + "\n" if line.label else ""
            blocks.append(f"{label}    {_escape_verbatim(line.text)}\n")
        else:
            blocks.append(render_markdown([Paragraph(line) if isinstance(line, str) else line]))
    return "\n".join(blocks)
