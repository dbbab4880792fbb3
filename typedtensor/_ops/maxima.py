"""The maxima of windows, and the ops that their derivatives are."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from .._devices.device import Array, Backend
from .._shapes.spec import Spec
from .base import Op, Value
from .windows import Axis, Geometry, Windowed, batches, combine, taps, working_bytes


class MaxPool(Windowed):
    """The maximum of each window of an `[N, C, H, W]` value. NaN wins, and padding never does."""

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
