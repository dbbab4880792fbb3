"""Buffers, and strided views of them. Moving axes changes a view and copies nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._devices.dtypes import TO_NUMPY
from ..._shapes.varying import divided, extent, typical

Sizes: TypeAlias = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """Memory for `count` elements. A constant one has its contents."""

    count: int
    dtype: str
    contents: np.ndarray[Any, Any] | None = None

    @property
    def itemsize(self) -> int:
        return TO_NUMPY[self.dtype].itemsize


class View(NamedTuple):
    """Element `i` is number `offset + sum(i * strides)`. An axis of size 1 has stride 0."""

    shape: Sizes
    strides: Sizes
    offset: int = 0

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
        pairs = zip(shape, strides, strict=True)
        return cls(
            tuple([+n for n in shape]), tuple([0 if n == 1 else s for n, s in pairs]), offset
        )

    @classmethod
    def dense(cls, shape: Sizes, order: Sequence[int] | None = None) -> View:
        """Without gaps, with the axes in `order` from outermost to innermost."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= shape[axis]
        return cls.of(shape, strides)

    @property
    def distinct(self) -> int:
        """How many elements it reads, not counting those repeated by broadcasting."""
        return math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    @property
    def order(self) -> list[int]:
        """The axes from outermost to innermost in memory. Broadcast ones keep their places."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        ranked = iter(
            sorted(
                moving, key=lambda axis: (-typical(self.strides[axis]), typical(self.shape[axis]))
            )
        )
        return [next(ranked) if stride else axis for axis, stride in enumerate(self.strides)]

    @property
    def step(self) -> int | None:
        """The distance between neighbours, if it is the same throughout. 0 without axes."""
        inner = zip(self.strides, self.strides[1:], self.shape[1:], strict=False)
        if any(outer != stride * size for outer, stride, size in inner):
            return None
        return self.strides[-1] if self.strides else 0

    def permute(self, axes: Sequence[int]) -> View:
        return View.of([self.shape[i] for i in axes], [self.strides[i] for i in axes], self.offset)

    def broadcast(self, shape: Sizes) -> View:
        return View(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def slice(self, ranges: Sequence[range]) -> View:
        pairs = list(zip(ranges, self.strides, strict=True))
        offset = self.offset + sum(r.start * stride for r, stride in pairs)
        return View.of(list(map(extent, ranges)), [r.step * s for r, s in pairs], offset)

    def windows(self, axis: int, count: int, step: int, length: int, gap: int) -> View:
        """`axis` as two: `count` windows that are `step` apart, of `length` elements each."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis : axis + 1] = count, length
        strides[axis : axis + 1] = strides[axis] * step, strides[axis] * gap
        return View.of(shape, strides, self.offset)

    def reshape(self, shape: Sizes) -> View:
        """Raises `NeedsCopy` if no strides give these elements in the new shape."""
        runs: list[tuple[int, int]] = []  # of evenly spaced elements: their count and stride
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride and size != 1:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        strides, left, step = [], 1, 0
        if len(runs) == 1:  # Any shape will do, however its sizes are written.
            runs = [(math.prod(shape), runs[0][1])]
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, step = runs.pop()
            if (rest := divided(left, size)) is None:
                raise NeedsCopy
            strides.append(step)
            left, step = rest, step * size
        return View.of(shape, strides[::-1], self.offset)


class NeedsCopy(Exception):
    """A view cannot take the shape that was asked for."""
