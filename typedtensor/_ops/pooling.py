"""Max and average pooling, over fixed windows or towards a given size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add
from typing import Any

import numpy as np

from .._devices.device import Array, Backend
from .._devices.dtypes import TO_NUMPY
from .._shapes import pooling as rules
from .._shapes.spec import Spec, cached
from .._shapes.windows import per_axis, rank_of
from .base import Composite, Op, Value, from_host
from .windows import (
    Axis,
    Geometry,
    at,
    batches,
    combine,
    resized,
    select,
    shifted,
    taps,
    working_bytes,
)


class MaxPool(Op):
    """The maximum of each window of an `[N, C, H, W]` value. NaN wins, and padding never does."""

    geometry: Geometry
    reads_output = True

    def infer(self, x: Spec) -> Spec:
        size: Any = x.shape
        return Spec((*x.shape[:2], *self.geometry.counts(size)), x.dtype)

    def forward(self, xp: Backend, x: Array) -> Array:
        rows, columns = self.geometry.axes
        result = xp.empty((*x.shape[:2], *self.geometry.counts(x.shape)), x.dtype)
        for part in _parts(xp, x):
            result[part] = _peaks(xp, _peaks(xp, x[part], columns, -1), rows, -2)
        return result

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return MaxUnpool(self.geometry)(grad, x, out)


class MaxUnpool(Op):
    """Zeros like `x`, with each element of `y` added where its window's first maximum is.

    `peaks` is `MaxPool` of `x`. The first is in the order of rows, and NaN is a maximum.
    """

    geometry: Geometry

    def infer(self, y: Spec, x: Spec, peaks: Spec) -> Spec:
        return x

    def forward(self, xp: Backend, y: Array, x: Array, peaks: Array) -> Array:
        result = xp.zeros(x.shape, x.dtype)
        filled = _filled(xp, self.geometry, x.shape)
        apart = all(axis.stride >= axis.extent for axis in self.geometry.axes) and filled is None
        y = y if filled is None else xp.where(filled, y, 0)
        for part, places in _first_maxima(xp, self.geometry, x, peaks):
            if apart:
                result[part].reshape(-1)[places.ravel()] = y[part].ravel()
            else:
                xp.add.at(result[part].reshape(-1), places.ravel(), y[part].ravel())
        return result

    def backward(self, which: int, grad: Value, out: Value, *inputs: Value) -> Value | None:
        return None if which else MaxRepool(self.geometry)(grad, *inputs[1:])


class MaxRepool(Op):
    """The elements of `z` where `x` has its windows' first maxima, for second derivatives."""

    geometry: Geometry

    def infer(self, z: Spec, x: Spec, peaks: Spec) -> Spec:
        return peaks

    def forward(self, xp: Backend, z: Array, x: Array, peaks: Array) -> Array:
        result = xp.empty(peaks.shape, z.dtype)
        for part, places in _first_maxima(xp, self.geometry, x, peaks):
            result[part] = z[part].take(places)
        filled = _filled(xp, self.geometry, x.shape)
        return result if filled is None else xp.where(filled, result, 0)

    def backward(self, which: int, grad: Value, out: Value, *inputs: Value) -> Value | None:
        return None if which else MaxUnpool(self.geometry)(grad, *inputs[1:])


def _parts(xp: Backend, x: Array) -> Iterator[slice]:
    return batches(len(x), math.prod(x.shape[1:]) * x.itemsize, working_bytes(xp) // 2)


def _peaks(xp: Backend, x: Array, axis: Axis, position: int) -> Array:
    return combine(xp, xp.maximum, -math.inf, x, axis, position)


def _filled(xp: Backend, geometry: Geometry, shape: tuple[int, ...]) -> Array | None:
    """Which windows hold more than padding, unless all do. A dilated one can miss the image."""
    rows, columns = filled = [np.zeros(count, bool) for count in geometry.counts(shape)]
    for seen, axis, size in zip(filled, geometry.axes, shape[2:], strict=True):
        for tap in taps(axis, size):
            seen[tap.windows] = True
    return None if rows.all() and columns.all() else xp.asarray(rows[:, None] & columns)


def _first_maxima(
    xp: Backend, geometry: Geometry, x: Array, peaks: Array
) -> Iterator[tuple[slice, Array]]:
    """Parts of the batch, and the flat place in the part of each window's first maximum."""
    (rows, columns), (_, channels, height, width) = geometry.axes, x.shape
    tops = xp.arange(peaks.shape[2]) * rows.stride - rows.before
    corners = tops[:, None] * width + xp.arange(peaks.shape[3]) * columns.stride - columns.before
    downs, acrosses = (xp.arange(a.kernel, dtype=xp.int32) * a.dilation for a in (rows, columns))
    offsets = (downs[:, None] * width + acrosses).ravel()
    parts, filled = list(_parts(xp, x)), _filled(xp, geometry, x.shape)
    most = max((part.stop - part.start for part in parts), default=0)
    starts = xp.arange(most * channels).reshape(most, channels, 1, 1) * (height * width) + corners
    for part in parts:
        places = starts[: len(x[part])] + _offsets(xp, geometry, x[part], peaks[part], offsets)
        yield part, places if filled is None else places * filled


def _offsets(xp: Backend, geometry: Geometry, x: Array, peaks: Array, offsets: Array) -> Array:
    """For each window, the one of the taps' `offsets` that belongs to its first maximum."""
    (rows, columns), (*lead, height, width) = geometry.axes, x.shape
    if len(offsets) > 16 and rows.tiles(height) and columns.tiles(width):
        tiles = x.reshape(*lead, peaks.shape[2], rows.kernel, peaks.shape[3], columns.kernel)
        return offsets[tiles.swapaxes(3, 4).reshape(*peaks.shape, len(offsets)).argmax(-1)]
    has_nan = xp is not np or np.isnan(peaks).any()  # Asking a GPU would wait for it.
    found, searching = xp.zeros(peaks.shape, xp.int32), xp.ones(peaks.shape, bool)
    kernel = product(taps(rows, height), taps(columns, width))
    for (down, across), step in zip(kernel, xp.diff(offsets), strict=False):
        windows = ..., down.windows, across.windows
        candidates = x[..., down.places, across.places]
        misses = candidates != peaks[windows]
        searching[windows] &= misses & (candidates == candidates) if has_nan else misses
        found += searching * step
    return found


class WindowSum(Composite):
    """The sum of each window along an axis counted from the end."""

    axis: Axis
    position: int
    reads_inputs = False

    def infer(self, x: Spec) -> Spec:
        shape: Any = x.shape
        return Spec(resized(shape, self.position, self.axis.count(shape[self.position])), x.dtype)

    def expand(self, x: Value) -> Value:
        size = x.shape[self.position]
        shape = resized(x.shape, self.position, self.axis.count(size))
        if self.axis.tiles(size):
            split = resized(shape, self.position, shape[self.position], self.axis.kernel)
            return x.reshape(*split).sum((self.position,))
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
        return Spec(resized(shape, self.position, self.size), y.dtype)

    def expand(self, y: Value) -> Value:
        shape = resized(y.shape, self.position, self.size)
        if self.axis.tiles(self.size):
            count = y.shape[self.position]
            single, tiled = (resized(shape, self.position, count, n) for n in (1, self.axis.kernel))
            return y.reshape(*single).broadcast_to(*tiled).reshape(*shape)
        moves = taps(self.axis, self.size)
        return reduce(add, [shifted(y, self.position, t.windows, t.places, shape) for t in moves])

    def forward(self, xp: Backend, y: Array) -> Array:
        tiles = self.axis.tiles(self.size)
        if tiles and (self.position < -1 or self.axis.kernel > 4):
            return xp.repeat(y, self.axis.kernel, self.position)
        shape = resized(y.shape, self.position, self.size)
        result = xp.empty(shape, y.dtype) if tiles else xp.zeros(shape, y.dtype)
        for windows, places in taps(self.axis, self.size):
            if tiles:
                result[at(self.position, places)] = y
            else:
                result[at(self.position, places)] += y[at(self.position, windows)]
        return result

    def backward(self, which: int, grad: Value, out: Value, y: Value) -> Value:
        return WindowSum(self.axis, self.position)(grad)


def _whole(x: Value, axes: list[Axis]) -> bool:
    """Whether there is one window, which is the image."""
    return all(axis == Axis(n, n) for axis, n in zip(axes, x.shape[-len(axes) :], strict=True))


def _max_pool(x: Value, axes: list[Axis]) -> Value:
    if len(axes) == 3:  # The planes' maxima, and then theirs, keep the first maximum first.
        planes = _max_pool(x, axes[1:])
        *others, height, width = planes.shape
        peaks = _max_pool(planes.reshape(*others, height * width), [axes[0], Axis()])
        return peaks.reshape(*peaks.shape[:-1], height, width)
    rank, geometry = len(axes), Geometry.of(*axes)
    lead, size = x.shape[:-rank], (1, *x.shape[-rank:])[-2:]
    if _whole(x, axes):  # One long row is faster than many short ones.
        size = (1, math.prod(size))
        geometry = Geometry.of(Axis(size[1], size[1]))
    peaks = MaxPool(geometry)(x.reshape(math.prod(lead[:-1]), lead[-1], *size))
    return peaks.reshape(*lead, *peaks.shape[-rank:])


def _averages(x: Value, axes: list[Axis], counts: Array) -> Value:
    """The sums of the windows over `counts`, a NumPy array that broadcasts to them."""
    if _whole(x, axes):
        x = x.sum(tuple(range(-len(axes), 0)), keepdims=True)
    else:
        for position, axis in enumerate(axes, -len(axes)):
            x = x if axis == Axis() else WindowSum(axis, position)(x)
    if counts.min() == counts.max():
        return x / int(counts.min())
    return x / from_host(counts.astype(TO_NUMPY[x.dtype]), x.device)


class Pool(Composite):
    """Pooling over fixed windows, as users give it."""

    name: str
    kernel_size: Any
    stride: Any
    padding: Any
    dilation: Any
    ceil_mode: bool

    def infer(self, x: Spec) -> Spec:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return rules.pool(self.name, x, *settings)

    def axes(self, x: Value) -> list[Axis]:
        return _fitted_axes(self, x.spec)


@cached
def _fitted_axes(op: Pool, x: Spec) -> list[Axis]:
    """With `ceil_mode`, the last window may need more padding after it."""
    rank = rank_of(op.name)
    given = op.kernel_size, op.kernel_size if op.stride is None else op.stride, op.padding
    settings: Any = [per_axis(op.name, "", n, rank, 0) for n in (*given, op.padding, op.dilation)]
    sizes: Any = zip(x.shape[-rank:], op.infer(x).shape[-rank:], strict=True)
    return [
        axis._replace(after=axis.after + (count - axis.count(size)) * axis.stride)
        for axis, (size, count) in zip(map(Axis, *settings), sizes, strict=True)
    ]


class MaxPooling(Pool):
    def expand(self, x: Value) -> Value:
        return _max_pool(x, self.axes(x))


class AveragePooling(Pool):
    count_include_pad: bool
    divisor_override: int | None

    def expand(self, x: Value) -> Value:
        axes = self.axes(x)
        if self.divisor_override is not None:
            return _averages(x, axes, np.array(self.divisor_override))
        counts = map(self._counts, axes, x.shape[-len(axes) :])
        return _averages(x, axes, reduce(np.multiply.outer, counts))

    def _counts(self, axis: Axis, size: int) -> Array:
        margin = axis.before if self.count_include_pad else 0
        starts = np.arange(axis.count(size)) * axis.stride - axis.before
        return np.minimum(starts + axis.kernel, size + margin) - np.maximum(starts, -margin)


class AdaptivePooling(Composite):
    """Window `i` of `m` spans `floor(i * n / m)` to `ceil((i + 1) * n / m)`.

    Uneven windows are gathered side by side, each made as long as the longest by repeating its
    last element, which a maximum does not notice and a sum masks.
    """

    name: str
    output_size: Any

    def infer(self, x: Spec) -> Spec:
        return rules.adaptive_pool(self.name, x, self.output_size)

    def expand(self, x: Value) -> Value:
        shape, average = Value(self.infer(x.spec), x.device).shape, "avg" in self.name.lower()
        axes, counts = [], []
        for position in range(-rank_of(self.name), 0):
            size, count = x.shape[position], shape[position]
            edges = np.arange(count + 1)[:, None] * size
            starts, stops = edges[:-1] // count, -(-edges[1:] // count)
            longest = int((stops - starts).max())
            places = starts + np.arange(longest)
            x = select(x, position, np.minimum(places, stops - 1).ravel())
            if average and (places >= stops).any():
                inside = (places < stops).reshape(-1, *[1] * ~position)
                x = x.where(from_host(inside, x.device))
            axes.append(Axis(longest, longest))
            counts.append((stops - starts).ravel())
        if average:
            return _averages(x, axes, reduce(np.multiply.outer, counts))
        return _max_pool(x, axes)
