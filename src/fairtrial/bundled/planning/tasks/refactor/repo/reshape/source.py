"""A file's text, and edits to it."""

import ast
import io
import tokenize
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from .errors import Refused, UsageError


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def apply(text: str, edits: Iterable[Edit]) -> str:
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


class Source:
    def __init__(self, path: Path) -> None:
        try:
            self.data = path.read_bytes()
            self.encoding = tokenize.detect_encoding(io.BytesIO(self.data).readline)[0]
            self.text = self.data.decode(self.encoding)
            compile(self.data, path, "exec")
        except (OSError, SyntaxError, ValueError) as error:
            raise UsageError(f"{path}: {error}") from error
        self.tree = ast.parse(self.text)
        self.lines = split_lines(self.text)
        self.starts = [0, *accumulate(map(len, self.lines))]

    def offset(self, line: int, column: int) -> int:
        return self.starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode(errors="ignore"))

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return self.offset(node.lineno, node.col_offset), self.offset(node.end_lineno, node.end_col_offset)

    def edited(self, edits: Iterable[Edit]) -> bytes:
        try:
            data = apply(self.text, edits).encode(self.encoding)
            compile(data, "<result>", "exec")
        except (SyntaxError, ValueError) as error:
            raise Refused(f"the result would not be valid: {error}") from error
        return data
