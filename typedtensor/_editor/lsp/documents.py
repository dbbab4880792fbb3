"""The editor's open files and notebooks, and the places in them as the engine counts them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lsprotocol import types
from pygls.workspace import PositionCodec

from ..cells import Script
from ..listing import renumbered
from ..records import Edit, Place, Span
from ..text import BYTE_ORDER_MARK, Text, code_on, normalised, with_plain_ends


class Buffer(NamedTuple):
    """The text of a file or of a cell.

    pygls keeps one too, but ends lines at a form feed or U+2028, where editors do not.
    """

    uri: str
    version: int | None
    text: str

    def changed(
        self,
        version: int,
        changes: Iterable[types.TextDocumentContentChangeEvent],
        codec: PositionCodec,
    ) -> Buffer:
        text = self.text
        for change in changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                old = Text(text)
                ends = change.range.start, change.range.end
                span = Span(*(_place(old.lines, position, codec) for position in ends))
                text = old.edited([Edit(span, with_plain_ends(change.text))])
            else:
                text = with_plain_ends(change.text)
        return Buffer(self.uri, version, text)


def _place(lines: Sequence[str], position: types.Position, codec: PositionCodec) -> Place:
    if position.line >= len(lines):
        return Place(len(lines) - 1, len(lines[-1]))
    line = lines[position.line]
    inside = types.Position(0, min(position.character, codec.client_num_units(line)))
    return Place(position.line, codec.position_from_client_units([line], inside).character)


class Document:
    """One text for the engine: a file's buffer, or those of a notebook's cells, joined."""

    def __init__(
        self, path: str, buffers: Sequence[Buffer], codec: PositionCodec, *, is_notebook: bool
    ) -> None:
        self.path, self.buffers, self._codec = path, buffers, codec
        self.script = Script([buffer.text for buffer in buffers]) if is_notebook else None
        self.text = self.script.text if self.script else normalised(buffers[0].text)
        self._lines = [line for buffer in buffers for line in buffer.text.split("\n")]

    def buffer_at(self, line: int) -> Buffer:
        return self.buffers[self.script.cell_at(line) if self.script else 0]

    def is_checked(self, line: int) -> bool:
        return self.script is None or self.script.cell_at(line) not in self.script.unchecked

    def worded(self, message: str, at: int) -> str:
        """A message about this line, with the lines that it mentions counted within their cells."""
        if (script := self.script) is None:
            return message

        def name(line: int) -> str:
            cell = script.cell_at(line)
            where = "" if cell == script.cell_at(at) else " of another cell"
            return f"line {line - script.starts[cell] + 1}{where}"

        return renumbered(message, name)

    def position(self, place: Place) -> types.Position:
        """In the buffer that holds the place."""
        first, margin = self._corner(self.script.cell_at(place.line) if self.script else 0)
        margin += self._mark(place.line)
        before = self._lines[place.line][: margin + place.column]
        units = len(before) if before.isascii() else self._codec.client_num_units(before)
        return types.Position(place.line - first, units)

    def _corner(self, index: int) -> Place:
        """The engine's line at which this buffer starts, and the columns that it is not shown."""
        script = self.script
        return Place(script.starts[index], script.margins[index]) if script else Place(0, 0)

    def _mark(self, line: int) -> int:
        """An editor that sends a byte order mark counts it as a column, and Python does not."""
        return int(self._lines[line].startswith(BYTE_ORDER_MARK))

    def range(self, span: Span) -> types.Range:
        return types.Range(self.position(span.start), self.position(span.end))

    def location(self, line: int) -> types.Location:
        span = code_on(self.text.split("\n"), min(line, len(self._lines) - 1))
        return types.Location(self.buffer_at(span.start.line).uri, self.range(span))

    def place(self, uri: str, position: types.Position) -> Place:
        index = [buffer.uri for buffer in self.buffers].index(uri)
        line, column = _place(self.buffers[index].text.split("\n"), position, self._codec)
        first, margin = self._corner(index)
        return Place(first + line, max(column - margin - self._mark(first + line), 0))

    def span(self, uri: str, given: types.Range) -> Span:
        return Span(self.place(uri, given.start), self.place(uri, given.end))
