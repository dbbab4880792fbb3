"""Ops that join tensors or move elements along an axis."""

from __future__ import annotations

import math
from typing import Final

import numpy as np

from .._devices.device import Array, Backend, Device
from .._shapes import joining as rules
from .._shapes.axes import Axes, resolve_axes
from .._shapes.spec import Spec
from .._shapes.varying import extent, span
from .arithmetic import Identity, Where
from .base import Composite, Op, Value, from_host, scalar
from .counting import counted
from .division import Remainder
from .functions import Abs
from .gathering import InRange, take_along
from .layout import Movement, Slice, Unslice, part

_FEW: Final = 64


class Concat(Movement):
    axis: int

    def infer(self, *parts: Spec) -> Spec:
        return rules.concat(parts, self.axis)

    def forward(self, xp: Backend, *parts: Array) -> Array:
        return xp.concatenate(parts, self.axis)

    def backward(self, which: int, grad: Value, out: Value, *parts: Value) -> Value:
        start = sum([x.shape[self.axis] for x in parts[:which]])
        return part(grad, self.axis, span(start, start + parts[which].shape[self.axis]))


class Stack(Movement, Composite):
    axis: int

    def infer(self, *parts: Spec) -> Spec:
        return rules.stack(parts, self.axis)

    def expand(self, *parts: Value) -> Value:
        shape = list(parts[0].shape)
        at = self.axis % (len(shape) + 1)
        shape.insert(at, 1)
        return Concat(at)(*(x.reshape(*shape) for x in parts))

    def forward(self, xp: Backend, *parts: Array) -> Array:
        return xp.stack(parts, self.axis)

    def backward(self, which: int, grad: Value, out: Value, *parts: Value) -> Value:
        return part(grad, self.axis, range(which, which + 1)).reshape(*parts[which].shape)


class InGroups(Movement, Composite):
    """A join of many as joins of few, since each input's derivative looks at all the others."""

    join: Concat | Stack

    def infer(self, *parts: Spec) -> Spec:
        return self.join.infer(*parts)

    def expand(self, *parts: Value) -> Value:
        groups = [self.join(*parts[at : at + _FEW]) for at in range(0, len(parts), _FEW)]
        return of_many(Concat(self.join.axis), len(groups))(*groups)

    def forward(self, xp: Backend, *parts: Array) -> Array:
        return self.join.forward(xp, *parts)


def of_many(join: Concat | Stack, count: int) -> Op:
    """The op that does `join` on `count` inputs."""
    return join if count <= _FEW else InGroups(join)


class Tile(Movement, Composite):
    counts: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        return rules.tile(x, *self.counts)

    def expand(self, x: Value) -> Value:
        rank = max(len(x.shape), len(self.counts))
        x = x.reshape(*rules.of_rank(x.shape, rank))
        for axis, count in enumerate(rules.of_rank(self.counts, rank)):
            x = _repeated(x, axis, count, inside=False)
        return x


class RepeatInterleave(Movement, Composite):
    count: int
    axis: int | None

    def infer(self, x: Spec) -> Spec:
        return rules.repeat_interleave(x, self.count, self.axis)

    def expand(self, x: Value) -> Value:
        x = x.reshape(math.prod(x.shape)) if self.axis is None else x
        return _repeated(x, (self.axis or 0) % len(x.shape), self.count, inside=True)


def _repeated(x: Value, axis: int, count: int, inside: bool) -> Value:
    """Copies along an axis, of each element if `inside` and otherwise of the whole."""
    if count == 1:
        return x
    before, after = x.shape[: axis + inside], x.shape[axis + inside :]
    copies = x.reshape(*before, 1, *after).broadcast_to(*before, count, *after)
    return copies.reshape(*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :])


class WithSlice(Movement, Composite):
    axis: int
    start: int

    def infer(self, x: Spec, value: Spec) -> Spec:
        return rules.with_slice(x, value, self.axis, self.start)

    def expand(self, x: Value, value: Value) -> Value:
        size = x.shape[self.axis]
        start = self.start + size if self.start < 0 else self.start
        return Overwritten((self.axis % len(x.shape),))(x, value, position(start, x))


class WithSliceAt(Movement, Composite):
    """`WithSlice` whose start is an input, so that one compiled step serves every position."""

    axis: int

    def infer(self, x: Spec, value: Spec, start: Spec) -> Spec:
        return rules.with_slice(x, value, self.axis, start)

    def expand(self, x: Value, value: Value, start: Value) -> Value:
        at = self.axis % len(x.shape)
        size, width = x.shape[at], value.shape[at]
        start = InRange(size - width + 1, "with_slice: start")(start)
        return Overwritten((at,))(x, value, start)


class Overwritten(Movement, Composite):
    """`x` with a block replaced by `value`, which is as long as `x` except on these axes.

    An input of rank 0 for each of them says where the block starts, and is trusted. A compiled
    step that keeps the result in place of `x` writes only the block.
    """

    axes: tuple[int, ...]

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x

    def expand(self, x: Value, value: Value, *starts: Value) -> Value:
        if 0 in value.shape:
            return Identity()(x)
        inside = scalar(True, "bool_", x.device)
        for axis, start in zip(self.axes, starts, strict=True):
            offsets = positions(x.shape[axis], x) - start
            within = (offsets >= 0) & (offsets < value.shape[axis])
            value = take_along(value, offsets.where(within), axis)
            sizes = [n if i == axis else 1 for i, n in enumerate(x.shape)]
            inside = inside & within.reshape(*sizes)
        return Where()(inside, value, x)

    def forward(self, xp: Backend, x: Array, value: Array, *starts: Array) -> Array:
        key = [slice(None)] * x.ndim
        for axis, start in zip(self.axes, map(int, starts), strict=True):
            key[axis] = slice(start, start + value.shape[axis])
        result = x.copy()
        result[tuple(key)] = value
        return result

    def backward(self, which: int, grad: Value, out: Value, x: Value, *block: Value) -> Value:
        value, *starts = block
        if not which:
            return self(grad, grad.like(0).broadcast_to(*value.shape), *starts)
        for axis, start in zip(self.axes, starts, strict=True):
            grad = take_along(grad, positions(value.shape[axis], grad) + start, axis)
        return grad


class Pad(Movement, Composite):
    """Its optional second input is the fill, in place of zero. Negative widths crop."""

    widths: tuple[tuple[int, int], ...]
    mode: str = "constant"

    def infer(self, x: Spec, *value: Spec) -> Spec:
        return rules.pad(x, self.widths, None, value[0] if value else 0, self.mode)

    def expand(self, x: Value, *value: Value) -> Value:
        sides = [(n, *pair) for n, pair in zip(x.shape, self.widths, strict=True)]
        if self.mode != "constant":
            for axis, side in enumerate(sides):
                if any(self.widths[axis]):
                    x = take_along(x, self._sources(*side, x.device), axis)
            return x
        # These ask only whether a width is negative, so one plan serves a width of 0 as well.
        kept = tuple(span(-min(0, before), n + min(0, after)) for n, before, after in sides)
        starts = [max(before, 0) for before, _ in self.widths]
        place = Unslice(
            tuple(span(start, start + extent(r)) for start, r in zip(starts, kept, strict=True)),
            tuple(map(sum, sides)),
        )
        x = x if kept == tuple(map(span, x.shape)) else Slice(kept)(x)
        if not value:
            return place(x)
        inside = place(from_host(np.array(True), x.device).broadcast_to(*x.shape))
        return Where()(inside, place(x), value[0])

    def _sources(self, size: int, before: int, after: int, device: Device) -> Value:
        """The position that each element of a padded axis repeats."""
        if self.mode == "circular":  # It wraps what is left after cropping.
            first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
            around = counted(span(-max(before, 0), kept + max(after, 0)), device)
            return Remainder()(around, around.like(max(kept, 1))) + first
        wanted = counted(span(-before, size + after), device)
        if self.mode == "reflect":
            return size - 1 - Abs()(size - 1 - Abs()(wanted))
        return Where()(wanted < size, wanted.where(wanted > 0), wanted.like(size - 1))


class Roll(Movement, Composite):
    shift: int | tuple[int, ...]
    axis: Axes

    def infer(self, x: Spec) -> Spec:
        return rules.roll(x, self.shift, self.axis)

    def expand(self, x: Value) -> Value:
        if self.axis is None:
            return Roll(self.shift, 0)(x.reshape(math.prod(x.shape))).reshape(*x.shape)
        axes = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        shifts = self.shift if isinstance(self.shift, tuple) else (self.shift,) * len(axes)
        for axis, shift in zip(axes, shifts, strict=True):
            size = x.shape[axis]
            if size and (cut := _wrapped(-shift, size)):
                x = Concat(axis)(part(x, axis, span(cut, size)), part(x, axis, span(cut)))
        return x


def _wrapped(position: int, size: int) -> int:
    """`position % size`, without a division where that can be spared."""
    if not -size <= position < size:
        return position % size
    return position + size if position < 0 else position


class Flip(Movement, Composite):
    axis: Axes

    def infer(self, x: Spec) -> Spec:
        return rules.flip(x, self.axis)

    def expand(self, x: Value) -> Value:
        axes = resolve_axes("flip", x.shape, self.axis)
        return Slice(tuple(span(n)[:: -1 if i in axes else 1] for i, n in enumerate(x.shape)))(x)


class Triangle(Movement, Composite):
    name: str  # "tril" or "triu"
    diagonal: int

    def infer(self, x: Spec) -> Spec:
        return rules.triangle(self.name, x)

    def expand(self, x: Value) -> Value:
        rows, columns = x.shape[-2:]
        edge = (positions(rows, x) + self.diagonal).reshape(rows, 1)
        column = positions(columns, x).reshape(1, columns)
        return x.where(column <= edge if self.name == "tril" else column >= edge)


def position(number: int, beside: Value) -> Value:
    """An i64 of rank 0 on the device of `beside`."""
    return Value(Spec((), "i64"), beside.device).like(number)


def positions(size: int, beside: Value) -> Value:
    """0 to `size - 1`, as i64 on the device of `beside`."""
    return counted(span(size), beside.device)
