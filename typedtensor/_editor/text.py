"""Source text and its syntax tree, and the places in them."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Sequence
from typing import Final

from .records import Edit, Place, Span

Located = ast.expr | ast.stmt | ast.arg | ast.keyword | ast.alias

BYTE_ORDER_MARK: Final = "\ufeff"


def normalised(text: str) -> str:
    return with_plain_ends(text.removeprefix(BYTE_ORDER_MARK))


def with_plain_ends(text: str) -> str:
    """With one kind of line end. Python and editors both count all three."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(text: str) -> ast.Module:
    """Raises `SyntaxError`, whatever is wrong with the text."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error)) from None


def code_on(lines: Sequence[str], index: int) -> Span:
    """A line without its indentation."""
    line = lines[index]
    return Span(Place(index, len(line) - len(line.lstrip())), Place(index, len(line)))


class Text:
    """Converts the places of Python's parser, which counts lines from 1 and columns in bytes."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")

    def place(self, line: int, offset: int) -> Place:
        index = min(max(line, 1), len(self.lines)) - 1
        before = self.lines[index].encode(errors="replace")[: max(offset, 0)]
        return Place(index, len(before.decode(errors="ignore")))

    def span(self, node: Located) -> Span:
        return Span(self.place(node.lineno, node.col_offset), self.end(node))

    def end(self, node: Located) -> Place:
        return self.place(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def edited(self, edits: Iterable[Edit]) -> str:
        lines = list(self.lines)
        for (start, end), text in sorted(edits, reverse=True):
            joined = lines[start.line][: start.column] + text + lines[end.line][end.column :]
            lines[start.line : end.line + 1] = [joined]
        return "\n".join(lines)
