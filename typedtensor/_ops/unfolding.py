"""Convolution in NumPy: windows are unfolded into columns, which BLAS multiplies by the weights.

The columns are `kh * kw` times the size of the image, so they are made a piece at a time, and
used while they are still in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Final, NamedTuple

from .._devices.device import Array, Backend
from .windows import Axis, Geometry, Pair, at, batches, taps, working_bytes

_LEAST_WINDOWS: Final = 1024
"""A piece has this many windows even if it outgrows the cache, since thin products are slow."""


class Piece(NamedTuple):
    """Some whole images, or a band of the rows of one."""

    images: slice
    inputs: slice
    outputs: slice
    rows: Axis  # The slide that takes the band's input rows to its output rows.


def _pieces(
    xp: Backend, geometry: Geometry, shape: tuple[int, ...], itemsize: int
) -> Iterator[Piece]:
    count, channels, height, _ = shape
    rows, (out_height, out_width) = geometry.axes[0], geometry.counts(shape)
    column = channels * math.prod(geometry.kernel) * itemsize
    budget = max(working_bytes(xp) // column, _LEAST_WINDOWS)
    if out_height * out_width <= 2 * budget:
        for images in batches(count, out_height * out_width, budget):
            yield Piece(images, slice(0, height), slice(0, out_height), rows)
        return
    for band in batches(out_height, out_width, budget):
        start = band.start * rows.stride - rows.before
        stop = (band.stop - 1) * rows.stride - rows.before + rows.extent
        first = max(start, 0)
        last = max(min(stop, height), first)
        slide = rows._replace(before=first - start, after=stop - last)
        for image in range(count):
            yield Piece(slice(image, image + 1), slice(first, last), band, slide)


def _shifts(axis: Axis, size: int, position: int) -> bool:
    """Whether each tap is the whole image moved along its rows, so that rows need not be split."""
    return position == -1 and axis.stride == 1 and axis.count(size) == size


def _flat(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _overlap(windows: slice, places: slice, size: int, total: int) -> tuple[slice, slice]:
    """A tap's windows and places when rows of `size` are joined into one of `total`."""
    length = total - size + windows.stop - windows.start if windows.stop > windows.start else 0
    return slice(windows.start, windows.start + length), slice(places.start, places.start + length)


def _clear_padding(x: Array, windows: slice, position: int) -> None:
    if windows.start:
        x[at(position, slice(windows.start))] = 0
    if windows.stop < x.shape[position]:
        x[at(position, slice(windows.stop, None))] = 0


def _unfold_axis(xp: Backend, x: Array, axis: Axis, position: int) -> Array:
    """From `[C, ..., H, W]` to `[C, kernel, ..., H, W]`, with windows in place of one axis."""
    if axis == Axis():
        return x[:, None]
    size = x.shape[position]
    shape = [x.shape[0], axis.kernel, *x.shape[1:]]
    shape[position] = axis.count(size)
    result = xp.empty(shape, x.dtype)
    flat = _flat(x) if _shifts(axis, size, position) else None
    for k, (windows, places) in enumerate(taps(axis, size)):
        if flat is None:
            result[:, k][at(position, windows)] = x[at(position, places)]
        else:
            target, source = _overlap(windows, places, size, flat.shape[-1])
            _flat(result)[:, k, ..., target] = flat[..., source]
        _clear_padding(result[:, k], windows, position)
    return result


def _fold_axis(xp: Backend, columns: Array, axis: Axis, position: int, size: int) -> Array:
    """The adjoint of `_unfold_axis`. It may change `columns`."""
    if axis == Axis():
        return columns[:, 0]
    shape = [columns.shape[0], *columns.shape[2:]]
    shape[position] = size
    result = xp.zeros(shape, columns.dtype)
    for k, (windows, places) in enumerate(taps(axis, size)):
        if _shifts(axis, size, position):
            _clear_padding(columns[:, k], windows, position)
            source, target = _overlap(windows, places, size, shape[-2] * size)
            _flat(result)[..., target] += _flat(columns)[:, k, ..., source]
        elif axis.stride >= axis.extent:
            result[at(position, places)] = columns[:, k][at(position, windows)]
        else:
            result[at(position, places)] += columns[:, k][at(position, windows)]
    return result


def _unfold(xp: Backend, geometry: Geometry, x: Array, piece: Piece) -> Array:
    """`[groups, C / groups * KH * KW, windows]`."""
    part = x[piece.images, :, piece.inputs].swapaxes(0, 1)
    columns = _unfold_axis(xp, _unfold_axis(xp, part, geometry.axes[1], -1), piece.rows, -2)
    return columns.reshape(geometry.groups, -1, math.prod(columns.shape[3:]))


def _by_channel(y: Array, piece: Piece, groups: int) -> Array:
    """A piece of a result as `[groups, O / groups, windows]`."""
    return y[piece.images, :, piece.outputs].swapaxes(0, 1).reshape(groups, len(y[0]) // groups, -1)


def _matrices(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, len(weight) // groups, -1)


def convolve(xp: Backend, geometry: Geometry, x: Array, weight: Array) -> Array:
    result = xp.empty((len(x), len(weight), *geometry.counts(x.shape)), x.dtype)
    matrices = _matrices(weight, geometry.groups)
    for piece in _pieces(xp, geometry, x.shape, x.itemsize):
        target = result[piece.images, :, piece.outputs].swapaxes(0, 1)
        target[...] = (matrices @ _unfold(xp, geometry, x, piece)).reshape(target.shape)
    return result


def input_gradient(xp: Backend, geometry: Geometry, y: Array, weight: Array, size: Pair) -> Array:
    channels = weight.shape[1] * geometry.groups
    if geometry.stride == (1, 1) and len(weight) <= 2 * channels:
        return _convolve_mirrored(xp, geometry, y, weight, size)
    result = xp.zeros((len(y), channels, *size), y.dtype)
    matrices = _matrices(weight, geometry.groups).swapaxes(1, 2)
    for piece in _pieces(xp, geometry, result.shape, y.itemsize):
        target = result[piece.images, :, piece.inputs].swapaxes(0, 1)
        part = _by_channel(y, piece, geometry.groups)
        columns = matrices * part if part.shape[1] == 1 else matrices @ part
        columns = columns.reshape(channels, *geometry.kernel, target.shape[1], -1, y.shape[3])
        rows = _fold_axis(xp, columns, piece.rows, -2, target.shape[2])
        target += _fold_axis(xp, rows, geometry.axes[1], -1, size[1])
    return result


def _convolve_mirrored(
    xp: Backend, geometry: Geometry, y: Array, weight: Array, size: Pair
) -> Array:
    """At stride 1 the input gradient is a convolution, and unfolding is cheaper than folding."""
    groups, axes = geometry.groups, []
    for axis, wanted, count in zip(geometry.axes, size, y.shape[2:], strict=True):
        before = axis.extent - 1 - axis.before
        axes.append(axis._replace(before=before, after=wanted - count + axis.before))
    mirrored = weight.reshape(groups, -1, *weight.shape[1:])[..., ::-1, ::-1].swapaxes(1, 2)
    mirrored = mirrored.copy().reshape(-1, *mirrored.shape[2:])  # BLAS cannot read backwards.
    return convolve(xp, Geometry.of(*axes, groups=groups), y, mirrored)


def weight_gradient(xp: Backend, geometry: Geometry, x: Array, y: Array) -> Array:
    result = xp.zeros((y.shape[1], x.shape[1] // geometry.groups, *geometry.kernel), x.dtype)
    matrices = _matrices(result, geometry.groups)
    for piece in _pieces(xp, geometry, x.shape, x.itemsize):
        columns = _unfold(xp, geometry, x, piece)
        matrices += _by_channel(y, piece, geometry.groups) @ columns.swapaxes(1, 2)
    return result
