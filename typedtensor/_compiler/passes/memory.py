"""Placing temporary buffers in one block, where those that are not needed at once overlap."""

from __future__ import annotations

from bisect import bisect, insort
from collections.abc import Collection, Sequence
from operator import le
from typing import Final

from ..._shapes.varying import Table
from ..ir.kernels import Kernel
from ..ir.views import Buffer

ALIGNMENT: Final = 64


class Layout:
    """The byte offset of each buffer that is neither external nor constant, and the total size.

    Where sizes vary, the buffers stay where they are until one outgrows its room.
    """

    def __init__(self, kernels: Sequence[Kernel], external: Collection[Buffer]) -> None:
        lives: dict[Buffer, list[int]] = {}
        for at, kernel in enumerate(kernels):
            for buffer in (*kernel.reads(), *kernel.writes()):
                if buffer.contents is None and buffer not in external:
                    lives.setdefault(buffer, [at, at])[1] = at
        self.buffers = list(lives)
        # At one kernel, buffers are taken before any is given back.
        self._events = sorted(
            (at, ends, index)
            for index, life in enumerate(lives.values())
            for ends, at in enumerate(life)
        )
        self._bytes = Table(buffer.count * buffer.itemsize for buffer in self.buffers)
        self._needs: Sequence[int] = self._bytes.distinct()
        self._rooms: Sequence[int] = self._needs
        self._place()

    def refit(self) -> bool:
        """Make room for the current call's sizes. Whether anything moved."""
        needs = self._bytes.distinct()
        if all(map(le, needs, self._rooms)):
            return False
        # What has grown may go on growing, as a cache does.
        pairs = zip(needs, self._rooms, self._needs, strict=True)
        self._rooms = [max(n + n // 4, room) if n > last else room for n, room, last in pairs]
        self._needs = needs
        self._place()
        return True

    def _place(self) -> None:
        heap, self.offsets = _Heap(), [0] * len(self.buffers)
        for _, ends, index in self._events:
            size = (self._rooms[self._bytes.choices[index]] // ALIGNMENT + 1) * ALIGNMENT
            if ends:
                heap.give_back(self.offsets[index], size)
            else:
                self.offsets[index] = heap.take(size)
        self.size = heap.size


class _Heap:
    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # start and end, in order

    def take(self, size: int) -> int:
        """The start of the smallest gap that fits, or else of room at the end."""
        fitting = [gap for gap in self.gaps if gap[1] - gap[0] >= size]
        if fitting:
            start, end = gap = min(fitting, key=lambda gap: gap[1] - gap[0])
            self.gaps.remove(gap)
            if start + size < end:
                insort(self.gaps, (start + size, end))
            return start
        start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        end, at = start + size, bisect(self.gaps, (start, start))
        if at < len(self.gaps) and self.gaps[at][0] == end:
            end = self.gaps.pop(at)[1]
        if at and self.gaps[at - 1][1] == start:
            start = self.gaps.pop(at - 1)[0]
        insort(self.gaps, (start, end))
