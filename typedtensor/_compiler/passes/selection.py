"""Kernels that choose elements: by index, or by where a maximum is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Final

from ..._ops.indexing import TENSOR, Select
from ..._ops.joining import Overwritten
from ..._ops.windows import Geometry
from ..._ops.writing import Placed
from ..._shapes.dtypes import BOOL, INTEGER_RANGES
from ..._shapes.indexing import WHOLE, Span, picked_position, spelt_out
from ..._shapes.spec import Spec
from ..._shapes.varying import span, typical
from ..ir.expressions import (
    Expression,
    Term,
    coordinate,
    formula,
    integer,
    literal,
    load,
    position,
    stored,
)
from ..ir.kernels import Combination, Scatter, Store
from ..ir.views import Sizes, View
from .builder import Builder
from .contraction import margins, unfold, windows

_SPARSE_FROM: Final = 4  # rows of a table for each index


def _without(view: View, axis: int, shape: Sizes) -> View:
    """`view` at index 0 of `axis`, repeated along it to fill `shape`."""
    return View.of(shape, [0 if i == axis else s for i, s in enumerate(view.strides)], view.offset)


def _times(index: Expression, stride: int) -> Expression:
    return formula("i64", f"{{0}} * {integer(stride)}", index)


def _by_rows(table: View, index: Term, shape: Sizes) -> tuple[View, Expression]:
    """Row 0 of the table at every index, and how far each index's own row is from it."""
    view = View.of(shape, (0,) * len(index.shape) + table.strides[1:], table.offset)
    spread = index.reshape(index.shape + (1,) * (len(table.shape) - 1)).broadcast(shape)
    return view, _times(spread.expression, table.strides[0])


def pick(builder: Builder, x: Term, index: Term, axis: int) -> Term:
    buffer, view = builder.store(x).place
    first = load(buffer, _without(view, axis, index.shape))
    return Term(index.shape, replace(first, args=(_times(index.expression, view.strides[axis]),)))


def take(builder: Builder, table: Term, index: Term, shape: Sizes) -> Term:
    buffer, view = builder.store(table).place
    first, shift = _by_rows(view, builder.store(index), shape)
    return Term(shape, replace(load(buffer, first), args=(shift,)))


def unpick(builder: Builder, x: Term, index: Term, axis: int, shape: Sizes) -> Term:
    if x.shape[axis] == 1:
        here = coordinate(shape, axis)
        chosen = builder.store(Term(index.shape, formula(here.dtype, "{0}", index.expression)))
        args = (builder.broadcast(term, shape).expression for term in (chosen, x))
        return Term(shape, formula(x.dtype, "choose({0} == {1}, {2}, 0)", here, *args))
    result = builder.filled(shape, x.dtype, 0)
    buffer, view = result.place
    store = Store(buffer, _without(view, axis, x.shape), x.expression)
    shift = _times(index.expression, view.strides[axis])
    builder.kernels.append(Scatter(x.shape, [store], shift, first_axis_apart=axis > 0))
    return result


def untake(builder: Builder, x: Term, index: Term, shape: Sizes) -> Term:
    """Where few rows are reached, as in an embedding's gradient, only those are stored."""
    rows, count = typical(shape[0]), typical(index.count)
    if rows < _SPARSE_FROM * count or typical(math.prod(shape[1:])) < 16:
        return _added_rows(builder, x, index, shape)
    # A row's slot is the number of any one index that reaches it, or else that of a row of zeros.
    slots = builder.filled(shape[:1], "i64", index.count)
    first, shift = _by_rows(slots.place[1], builder.store(index), index.shape)
    store = Store(slots.place[0], first, position(View.dense(index.shape)))
    builder.kernels.append(Scatter(index.shape, [store], shift, adds=False))
    chosen = take(builder, slots, index, index.shape)
    return take(
        builder, _added_rows(builder, x, chosen, (index.count + 1, *shape[1:])), slots, shape
    )


def _added_rows(builder: Builder, x: Term, index: Term, shape: Sizes) -> Term:
    result = builder.filled(shape, x.dtype, 0)
    buffer, view = result.place
    first, shift = _by_rows(view, builder.store(index), x.shape)
    builder.kernels.append(Scatter(x.shape, [Store(buffer, first, x.expression)], shift))
    return result


def overwrite(
    builder: Builder, op: Overwritten, inputs: Sequence[Term], specs: Sequence[Spec]
) -> list[Term]:
    """A copy, and a write to it. The schedule drops the copy if nothing else needs the original."""
    x, value, *starts = inputs
    result = builder.copy(x)
    buffer, view = result.place
    if 0 not in value.shape:
        shifts = [
            _times(start.broadcast(value.shape).expression, view.strides[axis])
            for axis, start in zip(op.axes, starts, strict=True)
        ]
        shift = reduce(lambda a, b: formula("i64", "{0} + {1}", a, b), shifts)
        store = Store(buffer, View.of(value.shape, view.strides), value.expression)
        builder.kernels.append(Scatter(value.shape, [store], shift, bool(value.shape), adds=False))
    return [result]


def place(
    builder: Builder, op: Placed, inputs: Sequence[Term], specs: Sequence[Spec]
) -> list[Term]:
    """As `overwrite`, for any key. Indices may repeat, so it needs the host's order of writes."""
    x, value, *indices = inputs
    result, key = builder.copy(x), op.write.key
    if 0 in value.shape:
        return [result]
    buffer, whole = result.place
    plain = Select(tuple(WHOLE if item == TENSOR else item for item in key))
    view, items = whole.slice(plain.ranges(x.shape)), spelt_out(specs[0], key)
    kept = [(axis, item) for axis, item in items if item is None or isinstance(item, Span)]
    strides = [0 if item is None else view.strides[axis] for axis, item in kept]
    at = picked_position(specs[0], key) if indices else 0
    after = (1,) * (len(strides) - at)
    strides[at:at] = [0] * (len(value.shape) - len(strides))
    shift = literal(0, "i64")
    for axis, index in zip([axis for axis, item in items if item == TENSOR], indices, strict=True):
        spread = builder.store(index).reshape(index.shape + after).broadcast(value.shape)
        shift = formula("i64", "{0} + {1}", shift, _times(spread.expression, view.strides[axis]))
    store = Store(buffer, View.of(value.shape, strides, view.offset), value.expression)
    builder.kernels.append(Scatter(value.shape, [store], shift, adds=False))
    return [result]


def _first(
    builder: Builder,
    x: Term,
    peak: Term,
    axes: Sequence[int],
    number: Expression,
    *only: Expression,
) -> Term:
    """The lowest `number` at which `x` has its peak or is NaN, and each of `only` holds."""
    same = formula(
        BOOL, "({0} == {1}) | ({0} != {0})", x.expression, peak.broadcast(x.shape).expression
    )
    for condition in only:
        same = formula(BOOL, "{0} & {1}", same, condition)
    none = literal(INTEGER_RANGES[number.dtype][-1], number.dtype)
    found = formula(number.dtype, "choose({0}, {1}, {2})", same, number, none)
    return builder.reduce(Term(x.shape, found), axes, "min")


def _numbering(shape: Sizes, axes: Sequence[int]) -> Expression:
    """Each element's row-major position within the given axes."""
    inner = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return position(View.dense(inner).broadcast(shape))


def extreme_position(builder: Builder, x: Term, axes: Sequence[int], which: Combination) -> Term:
    x = builder.store(x)
    peak = builder.store(builder.reduce(x, axes, which))
    found = _first(builder, x, peak, axes, _numbering(x.shape, axes))
    return Term(found.shape, formula("i64", "{0}", found.expression))


def max_pool(builder: Builder, geometry: Geometry, x: Term, shape: Sizes) -> Term:
    patches = windows(builder, x, geometry.axes, shape[2:], -math.inf)
    return builder.reduce(patches, (3, 5), "max").reshape(shape)


def max_unpool(builder: Builder, geometry: Geometry, y: Term, x: Term, peaks: Term) -> Term:
    """Finds the winning tap of each window, then sends `y` there in a padded image."""
    axes, counts = geometry.axes, y.shape[2:]
    edges = margins(x.shape, axes, counts)
    patches = windows(builder, x, axes, counts, -math.inf)
    shape, by_window = patches.shape, (*y.shape[:3], 1, y.shape[3], 1)
    canvas = tuple(
        n + before + max(after, 0) for n, (before, after) in zip(x.shape, edges, strict=True)
    )
    inside = []
    for axis in (2, 3):
        if max(edges[axis]) > 0:
            place = Term(canvas, coordinate(canvas, axis)).moved(lambda v: unfold(v, axes, counts))
            low, high = edges[axis][0], edges[axis][0] + x.shape[axis]
            inside.append(
                formula(BOOL, f"({{0}} >= {low:d}) & ({{0}} < {integer(high)})", place.expression)
            )
    tap = _numbering(shape, (3, 5))
    winner = _first(builder, patches, peaks.reshape(by_window), (3, 5), tap, *inside)
    winner, y = builder.copy(winner, _kept_order(x)), builder.store(y).reshape(by_window)

    if all(axis.tiles(size) for axis, size in zip(axes, x.shape[2:], strict=True)):
        result = builder.allocate(canvas, x.dtype, x.order)
    else:
        result = builder.filled(canvas, x.dtype, 0, x.order)
    buffer, view = result.place
    taps = unfold(view, axes, counts)
    if all(axis.extent <= axis.stride for axis in axes):
        args = (term.broadcast(shape).expression for term in (winner, y))
        builder.write(
            stored(buffer, taps), formula(x.dtype, "choose({0} == {1}, {2}, 0)", tap, *args)
        )
    else:
        width, count = axes[1].kernel, axes[0].kernel * axes[1].kernel
        # A window that lies wholly in the padding has no winner, and adds to the padding.
        won = formula("i64", f"{{0}} < {count:d} ? {{0}} : 0", winner.expression)
        down, across = integer(taps.strides[3]), integer(taps.strides[5])
        code = f"{{0}} / {width:d} * {down} + {{0}} % {width:d} * {across}"
        store = Store(buffer, taps.slice(list(map(span, by_window))), y.expression)
        builder.kernels.append(Scatter(by_window, [store], formula("i64", code, won), True))
    kept = [span(before, before + n) for n, (before, _) in zip(x.shape, edges, strict=True)]
    return stored(buffer, view.slice(kept))


def _kept_order(x: Term) -> list[int]:
    """The order of `x`'s axes, for the six axes of its windows."""
    return [3, 5, *((0, 1, 2, 4)[axis] for axis in x.order)]
