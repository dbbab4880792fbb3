"""Where the windows of convolution and pooling lie, and what walks over them in NumPy.

A window is the product of one slide down the rows and one along them, so most of the work is
done one axis at a time. That takes `kh + kw` passes over an image, not `kh * kw`, and the passes
down the rows move long runs of memory.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from .._devices.device import Array, Backend
from .._shapes.varying import Range, at_most, divided, identical, sliced, span
from .base import LARGE, Op, Value
from .layout import Slice, Unslice, along

Pair: TypeAlias = tuple[int, int]
Index: TypeAlias = tuple[Any, ...]

CACHE_BYTES: Final = 1 << 20
"""How much of its temporaries an op makes at a time, so that they stay in the processor's cache."""


def working_bytes(xp: Backend) -> int:
    """A GPU pays for each launch instead, so only its memory limits the pieces."""
    return CACHE_BYTES if xp is np else 1 << 28


class Axis(NamedTuple):
    """Element `k` of window `i` is at `i * stride + k * dilation - before`, or is padding."""

    kernel: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def count(self, size: int) -> int:
        """How many windows fit along an axis of this size."""
        return (size + self.before + self.after - self.extent) // self.stride + 1

    def tiles(self, size: int) -> bool:
        """Whether each element is in exactly one window, and no padding is in any."""
        plain = self.stride == self.kernel == self.extent and not self.before
        even = plain and divided(size, self.stride) is not None
        return even and self.count(size) * self.stride == size

    def spans(self, size: int) -> tuple[int, list[range]]:
        """The size of a padded axis that holds all the windows, and each tap's places in it."""
        count = self.count(size)
        after = at_most((count - 1) * self.stride + self.extent - self.before - size)
        places = [Range.of(k * self.dilation, count, self.stride) for k in range(self.kernel)]
        return self.before + size + max(after, 0), places

    def wide(self, size: int) -> bool:
        """Whether the windows are tiles so long that NumPy should run along them, not across."""
        return self.kernel > 12 and self.tiles(size)


class Geometry(NamedTuple):
    """A window over the last two axes. Each pair is for the height, then the width.

    `after` bears only on how many windows there are. It may be negative.
    """

    kernel: Pair
    stride: Pair
    before: Pair
    after: Pair
    dilation: Pair
    groups: int = 1

    @classmethod
    def of(cls, *axes: Axis, groups: int = 1) -> Geometry:
        """From the last one or two axes."""
        rows, columns = (Axis(), *axes)[-2:]
        kernel, stride, before, after, dilation = zip(rows, columns, strict=True)
        return cls(kernel, stride, before, after, dilation, groups)

    @property
    def axes(self) -> tuple[Axis, Axis]:
        rows, columns = zip(*self[:5], strict=True)
        return Axis(*rows), Axis(*columns)

    def counts(self, size: tuple[int, ...]) -> Pair:
        """The height and width of the result, for an input whose shape ends like `size`."""
        rows, columns = self.axes
        return rows.count(size[-2]), columns.count(size[-1])


class Windowed(Op):
    """An op on the windows of an image. It does much an element, so native code pays early."""

    geometry: Geometry
    native_from = LARGE // 8

    def fixed_sizes(self, inputs: Sequence[Value]) -> Collection[int]:
        channels = [x.shape[1] for x in inputs]
        return {*channels, *(n // self.geometry.groups for n in channels), *self.geometry.kernel}


class Tap(NamedTuple):
    """One element of the kernel: the windows in which it is not padding, and where it is then."""

    windows: slice
    places: slice


@lru_cache(maxsize=1024)
def taps(axis: Axis, size: int) -> tuple[Tap, ...]:
    found, count, stride = [], axis.count(size), axis.stride
    for k in range(axis.kernel):
        shift = k * axis.dilation - axis.before
        first = min(max(-(shift // stride), 0), count)
        stop = max(min((size - 1 - shift) // stride + 1, count), first)
        start = max(first * stride + shift, 0)
        places = slice(start, start + (stop - first) * stride, stride)
        found.append(Tap(slice(first, stop), places))
    return tuple(found)


def at(position: int, part: slice) -> Index:
    """The index that takes `part` of an axis counted from the end."""
    return (..., part) if position == -1 else (..., part, *[slice(None)] * ~position)


def replaced(shape: tuple[int, ...], position: int, *sizes: int) -> tuple[int, ...]:
    """`shape` with these axes in place of an axis counted from the end."""
    return (*shape[:position], *sizes, *shape[position:][1:])


def combine(xp: Backend, ufunc: Array, start: float, x: Array, axis: Axis, position: int) -> Array:
    """Reduce each window along one axis. `start` is the identity of `ufunc`."""
    size = x.shape[position]
    count = axis.count(size)
    if axis.wide(size):
        tiles = x.reshape(replaced(x.shape, position, count, axis.kernel))
        return tiles.max(position) if ufunc is xp.maximum else ufunc.reduce(tiles, position)
    parts = sorted(taps(axis, size), key=lambda tap: tap.windows != slice(0, count))
    whole = [x[at(position, tap.places)] for tap in parts[:2] if tap.windows == slice(0, count)]
    if len(whole) == 2:
        result = ufunc(*whole)
    elif whole:
        result = whole[0] if len(parts) == 1 else whole[0].copy()
    else:
        result = xp.full(replaced(x.shape, position, count), start, x.dtype)
    for tap in parts[len(whole) :]:
        target = result[at(position, tap.windows)]
        ufunc(target, x[at(position, tap.places)], out=target)
    return result


def batches(count: int, bytes_each: int, budget: int = CACHE_BYTES) -> Iterator[slice]:
    """Even runs of `count` things, each within the budget if one thing is."""
    runs = -(-count // max(budget // max(bytes_each, 1), 1))
    return (slice(count * i // runs, count * (i + 1) // runs) for i in range(runs))


def shifted(x: Value, position: int, source: slice, target: slice, shape: tuple[int, ...]) -> Value:
    """Zeros of `shape`, with the `source` of `x` at `target` on one axis."""
    part = Slice(along(x.shape, position, sliced(span(x.shape[position]), source)))(x)
    if identical(part.shape, shape):
        return part
    return Unslice(along(shape, position, sliced(span(shape[position]), target)), shape)(part)
