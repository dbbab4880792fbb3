"""Placing temporary buffers in one block, where those that are not needed at once overlap."""

from __future__ import annotations

from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Final

from ..ir.kernels import Kernel
from ..ir.views import Buffer

ALIGNMENT: Final = 64


def place(kernels: Sequence[Kernel], external: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each buffer that is neither external nor constant, and the total size."""
    touched = [
        [
            x
            for x in dict.fromkeys([*k.reads(), *k.writes()])
            if x.contents is None and x not in external
        ]
        for k in kernels
    ]
    expiring = defaultdict(list)
    for buffer, at in {
        buffer: at for at, buffers in enumerate(touched) for buffer in buffers
    }.items():
        expiring[at].append(buffer)
    heap, offsets = _Heap(), {}
    for at, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = heap.take(_size(buffer))
        for buffer in expiring[at]:
            heap.give_back(offsets[buffer], _size(buffer))
    return offsets, heap.size


def _size(buffer: Buffer) -> int:
    return (buffer.count * buffer.itemsize // ALIGNMENT + 1) * ALIGNMENT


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
