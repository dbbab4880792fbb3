"""Reading an image or a volume at points that lie between its pixels."""

from __future__ import annotations

import math
from itertools import product

from .._shapes import resampling as rules
from .._shapes.spec import Spec
from .arithmetic import Where
from .base import Composite, Value
from .division import Remainder
from .functions import Abs, Floor, Round
from .gathering import Take
from .joining import positions
from .layout import moved, part


class GridSample(Composite):
    mode: str
    padding_mode: str
    align_corners: bool

    def infer(self, x: Spec, grid: Spec) -> Spec:
        return rules.grid_sample(x, grid, self.mode, self.padding_mode)

    def expand(self, x: Value, grid: Value) -> Value:
        count, channels, *sizes = x.shape
        pixels = moved(x, 1, -1).reshape(count * math.prod(sizes), channels)
        # The grid gives a point's coordinates from the last axis to the first.
        lines = [part(grid, -1, range(i, i + 1)) for i in reversed(range(len(sizes)))]
        image = positions(count, x).reshape(count, *[1] * (len(sizes) + 1))
        terms = []
        for corner in product(*map(self._neighbours, lines, sizes)):
            place, weight, inside = image, x.like(1), x.like(1).equals(1)
            for size, (position, share) in zip(sizes, corner, strict=True):
                fits = (position >= 0) & (position < size)
                place = place * size + position.where(fits).astype("i64")
                weight, inside = weight * share, inside & fits
            found = Take()(pixels, place.reshape(*place.shape[:-1]))
            terms.append(found.where(inside) * weight)
        return moved(sum(terms[1:], terms[0]), -1, 1)

    def _neighbours(self, line: Value, size: int) -> list[tuple[Value, Value]]:
        """The pixels around each point along one axis, and their weights."""
        low, width = (0.0, size - 1) if self.align_corners else (-0.5, size)
        at = (line + 1) * (line.like(width) / 2) + low
        if self.padding_mode == "reflection" and width:
            at = width - Abs()(Remainder()(at - low, at.like(2 * width)) - width) + low
        if self.padding_mode != "zeros":
            at = Where()(at >= size - 1, at.like(size - 1), at.where(~(at <= 0)))
        if self.mode == "nearest":
            return [(Round()(at), at.like(1) + at.where(at.differs(at)))]
        below = Floor()(at)
        return [(below, 1 - (at - below)), (below + 1, at - below)]
