"""Regions between `# reshape: off` and `# reshape: on`."""

import io
import tokenize

from .errors import Refused
from .source import Edit, Source


def regions(source: Source) -> list[tuple[int, int]]:
    if "reshape:" not in source.text:
        return []
    found: list[tuple[int, int]] = []
    start = None
    for token in tokenize.generate_tokens(io.StringIO(source.text, newline=None).readline):
        comment = token.string.rstrip() if token.type == tokenize.COMMENT else ""
        if comment == "# reshape: off" and start is None:
            start = source.starts[token.start[0] - 1]
        elif comment == "# reshape: on" and start is not None:
            found.append((start, source.starts[token.start[0]]))
            start = None
    return found if start is None else [*found, (start, len(source.text) + 1)]


def check(source: Source, edits: list[Edit]) -> None:
    if any(edit.start < end and start < edit.end for start, end in regions(source) for edit in edits):
        raise Refused("that would change lines marked `reshape: off`")
