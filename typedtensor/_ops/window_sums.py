"""The sums of windows along one axis, and their adjoint."""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any

from .._devices.device import Array, Backend
from .._shapes.spec import Spec
from .._shapes.varying import span, varies
from .base import Composite, Value
from .layout import Unslice, along, part
from .windows import Axis, at, combine, replaced, shifted, taps


class WindowSum(Composite):
    """The sum of each window along an axis counted from the end."""

    axis: Axis
    position: int
    reads_inputs = False

    def infer(self, x: Spec) -> Spec:
        shape: Any = x.shape
        return Spec(replaced(shape, self.position, self.axis.count(shape[self.position])), x.dtype)

    def expand(self, x: Value) -> Value:
        size = x.shape[self.position]
        shape = replaced(x.shape, self.position, self.axis.count(size))
        if self.axis.tiles(size):
            split = replaced(shape, self.position, shape[self.position], self.axis.kernel)
            return x.reshape(*split).sum((self.position,))
        if varies(size):  # How much of a tap is padding would depend on the size.
            (wide, places), position = self.axis.spans(size), self.position
            shape, inside = (
                replaced(x.shape, position, wide),
                span(self.axis.before, self.axis.before + size),
            )
            padded = Unslice(along(shape, position, inside), shape)(x)
            return reduce(add, [part(padded, position, tap) for tap in places])
        moves = taps(self.axis, size)
        return reduce(add, [shifted(x, self.position, t.places, t.windows, shape) for t in moves])

    def forward(self, xp: Backend, x: Array) -> Array:
        return combine(xp, xp.add, 0, x, self.axis, self.position)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return WindowSpread(self.axis, self.position, x.shape[self.position])(grad)


class WindowSpread(Composite):
    """The adjoint of `WindowSum`: each element is added all over its window."""

    axis: Axis
    position: int
    size: int
    reads_inputs = False

    def infer(self, y: Spec) -> Spec:
        shape: Any = y.shape
        return Spec(replaced(shape, self.position, self.size), y.dtype)

    def expand(self, y: Value) -> Value:
        shape = replaced(y.shape, self.position, self.size)
        if self.axis.tiles(self.size):
            count = y.shape[self.position]
            single = replaced(shape, self.position, count, 1)
            tiled = replaced(shape, self.position, count, self.axis.kernel)
            return y.reshape(*single).broadcast_to(*tiled).reshape(*shape)
        if varies(self.size):
            (wide, places), position = self.axis.spans(self.size), self.position
            shape = replaced(y.shape, position, wide)
            padded = reduce(add, [Unslice(along(shape, position, tap), shape)(y) for tap in places])
            return part(padded, position, span(self.axis.before, self.axis.before + self.size))
        moves = taps(self.axis, self.size)
        return reduce(add, [shifted(y, self.position, t.windows, t.places, shape) for t in moves])

    def forward(self, xp: Backend, y: Array) -> Array:
        tiles = self.axis.tiles(self.size)
        if tiles and (self.position < -1 or self.axis.kernel > 4):
            return xp.repeat(y, self.axis.kernel, self.position)
        shape = replaced(y.shape, self.position, self.size)
        result = xp.empty(shape, y.dtype) if tiles else xp.zeros(shape, y.dtype)
        for windows, places in taps(self.axis, self.size):
            if tiles:
                result[at(self.position, places)] = y
            else:
                result[at(self.position, places)] += y[at(self.position, windows)]
        return result

    def backward(self, which: int, grad: Value, out: Value, y: Value) -> Value:
        return WindowSum(self.axis, self.position)(grad)
