"""Sums of products: matrix products, and convolutions seen as products over windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Final

from ..._ops.windows import Axis, Geometry
from ..._shapes.dtypes import FLOATS
from ..._shapes.varying import at_most, span, typical
from ..ir.expressions import Term, formula, literal, stored
from ..ir.kernels import Axes, Product
from ..ir.views import Sizes, View
from .builder import Builder, largest_divisor

_NARROW: Final = 4
_LINE: Final = 16  # elements
_IMAGE: Final = 1 << 12
_THIN_FROM: Final = 1 << 12  # multiplications
_THIN_RUN: Final = 32
_SMALL_RESULT: Final = 1 << 14
_LONG_DEPTH: Final = 2048


def contract(builder: Builder, name: str, pattern: str, a: Term, b: Term, c: Term) -> None:
    """Write to `c` the sum of `a * b`. The pattern names each one's axes, as in `"ik kj ij"`."""
    terms = builder.store(a), builder.store(b), c
    letters = pattern.split()
    sizes = {
        x: n
        for axes, t in zip(letters, terms, strict=True)
        for x, n in zip(axes, t.shape, strict=True)
    }
    every = "".join(x for x in dict.fromkeys(letters[2] + letters[0]) if sizes[x] != 1)
    shape = tuple(sizes[x] for x in every)

    def spread(axes: str, term: Term) -> Term:
        buffer, view = term.place
        strides = dict(zip(axes, view.strides, strict=True))
        return stored(buffer, View(shape, tuple(strides.get(x, 0) for x in every), view.offset))

    depth = [i for i, x in enumerate(every) if x not in letters[2]]
    _contract(builder, name, *map(spread, letters, terms), depth=depth)


def _contract(builder: Builder, name: str, a: Term, b: Term, c: Term, *, depth: list[int]) -> None:
    """The three have one shape, and are broadcast along the axes that they lack."""
    views = [term.place[1] for term in (a, b, c)]
    kept = [axis for axis in range(len(a.shape)) if axis not in depth]
    rows = [axis for axis in kept if not views[1].strides[axis]]
    columns = [axis for axis in kept if axis not in rows and not views[0].strides[axis]]
    batch = [axis for axis in kept if axis not in rows + columns]
    m, n, k = (
        typical(math.prod(a.shape[axis] for axis in axes)) for axes in (rows, columns, depth)
    )
    result = c.moved(
        lambda v: v.slice([span(1 if i in depth else s) for i, s in enumerate(v.shape)])
    )

    matrix, lines = (views[0], rows) if n == 1 else (views[1], columns)
    runs = [typical(a.shape[axis]) for axis in depth + lines if matrix.strides[axis] == 1]
    has_vectors = m * n * k >= _THIN_FROM and max(runs, default=0) >= _THIN_RUN
    if a.dtype not in FLOATS or (min(m, n) == 1 and not has_vectors) or max(m, n) < _NARROW:
        # Nothing is reused, and the matrix has no long runs: a plain loop does as well.
        a, b = sorted((a, b), key=lambda x: -typical(x.place[1].distinct))
        b = _aligned(builder, b, a.order)
        terms = Term(a.shape, formula(a.dtype, "{0} * {1}", a.expression, b.expression))
        builder.write(result, builder.reduce(terms, depth, "sum").expression)
        return
    interleaved = any(typical(views[0].strides[axis]) < _LINE for axis in batch)
    wide = min(m, n) > _NARROW or interleaved
    if typical(result.count) <= _SMALL_RESULT and k >= _LONG_DEPTH and wide:
        # Partial results give threads something to share, and keep rounding errors small.
        axis = max(depth, key=lambda i: typical(views[0].strides[i]))
        if (split := largest_divisor(a.shape[axis], 8)) > 1:
            step = a.shape[axis] // split
            a, b = (x.moved(lambda v: v.windows(axis, split, step, step, 1)) for x in (a, b))
            shape = (*result.shape[:axis], split, *result.shape[axis:])
            order = [axis, *(i + (i >= axis) for i in rows + batch + depth + columns)]
            partial = builder.allocate(shape, a.dtype, order)
            moved = ([i + (i >= axis) for i in axes] for axes in (batch, rows, columns, depth))
            batch, rows, columns, depth = moved
            groups = [axis, *batch], rows, columns, depth
            builder.kernels.append(_product(name, a, b, partial.broadcast(a.shape), groups))
            total = builder.reduce(partial, [axis], "sum").reshape(result.shape)
            builder.write(result, total.expression)
            return
    if rows[1:] and interleaved and typical(views[0].strides[rows[0]]) >= _IMAGE:
        # The groups of a convolution share lines of cache, so they go through one image together.
        batch, rows = [rows[0], *batch], rows[1:]
    builder.kernels.append(_product(name, a, b, c, (batch, rows, columns, depth)))


def _aligned(builder: Builder, term: Term, order: list[int]) -> Term:
    """`term`, copied if it is read many times and its innermost axis is not that of `order`."""
    buffer, view = term.place
    inner = [view.strides[axis] for axis in order if view.shape[axis] != 1][-1:]
    if inner in ([], [0], [1]) or typical(view.distinct) > min(
        typical(buffer.count), typical(term.count) // _NARROW
    ):
        return term
    once = [span(size if stride else 1) for size, stride in zip(*view[:2], strict=True)]
    return builder.copy(stored(buffer, view.slice(once)), order).broadcast(term.shape)


def _product(name: str, a: Term, b: Term, c: Term, groups: Sequence[list[int]]) -> Product:
    places = [term.place for term in (a, b, c)]

    def group(axes: list[int], leader: int) -> Axes:
        axes = [axis for axis in axes if a.shape[axis] != 1]
        axes.sort(key=lambda axis: -typical(places[leader][1].strides[axis]))
        strides = (tuple(view.strides[axis] for axis in axes) for _, view in places)
        return Axes(tuple(a.shape[axis] for axis in axes), *strides)

    first, second, third = ((buffer, view.offset) for buffer, view in places)
    batch, rows, columns, depth = map(group, groups, (2, 0, 2, 0))
    return Product(first, second, third, batch, rows, columns, depth, name)


def matmul(builder: Builder, a: Term, b: Term, shape: Sizes) -> Term:
    lead = "".join(chr(ord("A") + i) for i in range(len(shape) - 2))
    a, b = (builder.store(x).broadcast(shape[:-2] + x.shape[-2:]) for x in (a, b))
    result = builder.allocate(shape, a.dtype)
    contract(builder, "matmul", f"{lead}ik {lead}kj {lead}ij", a, b, result)
    return result


CHANNELS_LAST: Final = (0, 2, 3, 1)
"""The layout of a convolution's result: neighbouring channels fill a vector register."""


def convolve(builder: Builder, geometry: Geometry, x: Term, weight: Term, shape: Sizes) -> Term:
    result = builder.allocate(shape, x.dtype, CHANNELS_LAST)
    patches = _grouped(windows(builder, x, geometry.axes, shape[2:], 0), 1, geometry.groups)
    filters, target = _grouped(weight, 0, geometry.groups), _grouped(result, 1, geometry.groups)
    contract(builder, "convolution", "ngchiwj gocij ngohw", patches, filters, target)
    return result


def weight_gradient(builder: Builder, geometry: Geometry, x: Term, y: Term, shape: Sizes) -> Term:
    result = builder.allocate(shape, x.dtype)
    patches = _grouped(windows(builder, x, geometry.axes, y.shape[2:], 0), 1, geometry.groups)
    slopes, target = _grouped(y, 1, geometry.groups), _grouped(result, 0, geometry.groups)
    contract(builder, "weight gradient", "ngchiwj ngohw gocij", patches, slopes, target)
    return result


def input_gradient(
    builder: Builder, geometry: Geometry, y: Term, weight: Term, shape: Sizes
) -> Term:
    """Pixels a stride apart see the same taps, so each such phase is a plain convolution."""
    result = builder.allocate(shape, y.dtype, CHANNELS_LAST)
    y, weight = builder.store(y), builder.store(weight)
    (buffer, view), (weights, layout) = result.place, weight.place
    for phases in product(*map(_phases, geometry.axes, shape[2:])):
        pixels, taps, axes = zip(*phases, strict=True)
        target = stored(buffer, view.slice([*map(span, shape[:2]), *pixels]))
        if not all(taps):
            builder.write(target, literal(0, y.dtype))
            continue
        filters = stored(weights, layout.slice([*map(span, weight.shape[:2]), *taps]))
        patches = _grouped(windows(builder, y, axes, target.shape[2:], 0), 1, geometry.groups)
        filters, target = (
            _grouped(filters, 0, geometry.groups),
            _grouped(target, 1, geometry.groups),
        )
        contract(builder, "input gradient", "ngohiwj gocij ngchw", patches, filters, target)
    return result


def _phases(axis: Axis, size: int) -> list[tuple[range, range, Axis]]:
    """For each phase: its pixels, the taps that reach them (last first), and how those slide."""
    axis = Axis(*map(int, axis._replace(after=0)))  # The phases differ for each stride and padding.
    common = math.gcd(axis.stride, axis.dilation)
    found = []
    for first in range(min(axis.stride, size)):
        reach = first + axis.before
        hits = [k for k in range(axis.kernel) if (reach - k * axis.dilation) % axis.stride == 0]
        taps = range(hits[-1], -1, -axis.stride // common) if hits else range(0)
        before = (taps.start * axis.dilation - reach) // axis.stride
        slide = Axis(len(taps), 1, before, 0, axis.dilation // common)
        found.append((span(first, size, axis.stride), taps, slide))
    return found


def windows(builder: Builder, x: Term, axes: Sequence[Axis], counts: Sizes, fill: float) -> Term:
    """`[N, C, H, W]` as `[N, C, windows, taps, windows, taps]`."""
    padded = builder.pad(x, margins(x.shape, axes, counts), fill)
    if not fill:  # A product reads each element many times.
        padded = builder.store(padded)
    return padded.moved(lambda view: unfold(view, axes, counts))


def margins(shape: Sizes, axes: Sequence[Axis], counts: Sizes) -> list[tuple[int, int]]:
    """The padding, on each of the four axes, that leaves what the windows cover, and no more
    unless a size varies."""
    spatial = [
        (axis.before, at_most((count - 1) * axis.stride + axis.extent - axis.before - size))
        for axis, count, size in zip(axes, counts, shape[2:], strict=True)
    ]
    return [(0, 0), (0, 0), *spatial]


def unfold(view: View, axes: Sequence[Axis], counts: Sizes) -> View:
    for at, axis, count in zip((2, 4), axes, counts, strict=True):
        view = view.windows(at, count, axis.stride, axis.kernel, axis.dilation)
    return view


def _grouped(term: Term, axis: int, groups: int) -> Term:
    size = term.shape[axis] // groups
    return term.moved(lambda view: view.windows(axis, groups, size, size, 1))
