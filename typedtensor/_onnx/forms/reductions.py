"""Ops that work along axes."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence

from ..._graph.loops import scan
from ..._graph.node import Node
from ..._ops import ordering, reductions, running, statistics
from ..._ops.arithmetic import Where
from ..._ops.base import Op, Value
from ..._ops.layout import moved
from ..._ops.pairwise import LogAddExp
from ..._ops.products import as_rows
from ..._shapes.axes import resolve_axes
from ..._shapes.dtypes import FLOATS
from ..._shapes.varying import varies
from ..graph import Graph, shaped
from .table import form


def _reduced(g: Graph, kind: str, op: reductions.Reduction, out: Value, x: Value) -> Value:
    if not (axes := op.axes(x)):
        return x
    return g.emit(kind, shaped(out.shape, x.dtype), x, g.integers(axes), keepdims=int(op.keepdims))


@form(reductions.Sum)
def _sum(g: Graph, op: reductions.Sum, out: Value, x: Node) -> Value:
    """ONNX Runtime adds integers as f64, which rounds large ones. Its products are exact."""
    if x.dtype == "i64" and op.axes(x):
        rows = as_rows(x, op.axes(x))
        return (rows @ x.like(1).broadcast_to(rows.shape[1], 1)).reshape(*out.shape)
    return _reduced(g, "ReduceSum", op, out, x.astype(out.dtype))


@form(statistics.Prod)
def _product(g: Graph, op: statistics.Prod, out: Value, x: Node) -> Value:
    if x.dtype in FLOATS:
        return _reduced(g, "ReduceProd", op, out, x)
    rows = as_rows(x.astype(out.dtype), op.axes(x)).mT
    first = rows.like(1).broadcast_to(rows.shape[1])
    return scan(lambda a, b: [a * b], [first], [rows], [], rows.shape[0])[0].reshape(*out.shape)


@form(statistics.Mean)
def _mean(g: Graph, op: statistics.Mean, out: Value, x: Node) -> Value | None:
    """ONNX does not say that the mean of nothing is NaN."""
    may_be_empty = varies(op.count(x)) or not op.count(x)
    return None if may_be_empty else _reduced(g, "ReduceMean", op, out, x)


@form(statistics.PNorm)
def _norm(g: Graph, op: statistics.PNorm, out: Value, x: Node) -> Value | None:
    """The expansion takes a maximum, which an empty axis lacks."""
    if not varies(count := op.count(x)):
        return None
    return op.expand(x).where(g.integer(count) > 0)


@form(reductions.Quantifier)
def _quantifier(g: Graph, op: reductions.Quantifier, out: Value, x: Node) -> Value:
    is_any, truths = op.name == "any", x.astype(out.dtype)
    count = (truths if is_any else ~truths).sum(op.axes(x), op.keepdims)
    return count > 0 if is_any else count.equals(0)


def _has_nan(op: reductions.Reduction, x: Value) -> Value:
    return reductions.Quantifier(op.axis, op.keepdims, "any")(x.differs(x))


@form(reductions.Extreme)
def _extreme(g: Graph, op: reductions.Extreme, out: Value, x: Node) -> Value:
    found = _reduced(g, f"Reduce{op.name.title()}", op, out, x)
    return Where()(_has_nan(op, x), x.like(math.nan), found) if x.dtype in FLOATS else found


@form(reductions.Position)
def _position(g: Graph, op: reductions.Position, out: Value, x: Node) -> Value:
    if op.axis is None or not x.shape:
        flat = x.reshape(math.prod(x.shape))
        return reductions.Position(0, False, op.name)(flat).reshape(*out.shape)
    kind, along = f"Arg{op.name[3:].title()}", {"axis": op.axis, "keepdims": int(op.keepdims)}
    found = g.emit(kind, out, x, **along)  # type: ignore[arg-type]
    if x.dtype not in FLOATS:
        return found
    return Where()(_has_nan(op, x), g.emit("ArgMax", out, x.differs(x), **along), found)  # type: ignore[arg-type]


@form(reductions.Cumsum)
def _cumsum(g: Graph, op: reductions.Cumsum, out: Value, x: Node) -> Value:
    if not x.shape:
        return x.astype(out.dtype)
    wide = x.astype("f64" if x.dtype in FLOATS else "i64")
    totals = g.emit("CumSum", wide, wide, g.integer(op.axis), reverse=int(op.reverse))
    return totals.astype(out.dtype)


@form(ordering.ArgSort, ordering.Ranking)
def _ranking(g: Graph, op: Op, out: Value, x: Node) -> Value:
    """`TopK` keeps the order of ties, but has no place for NaN. So that becomes the largest."""
    axis, largest = (op.axis, op.descending) if isinstance(op, ordering.Ranking) else (-1, False)
    keys = x.astype("f64" if x.dtype in FLOATS else "i64")
    if x.dtype in FLOATS:
        finite = Where()(keys.equals(math.inf), keys.like(sys.float_info.max), keys)
        keys = Where()(x.differs(x), keys.like(math.inf), finite)
    count, outs = g.integers([out.shape[axis]]), [shaped(out.shape, keys.dtype), out]
    return g.emit_all("TopK", outs, keys, count, axis=axis, largest=int(largest))[1]


@form(statistics.Softmax, statistics.LogSoftmax)
def _softmax(g: Graph, op: statistics.Softmax, out: Value, x: Node) -> Value | None:
    """ONNX gives NaN for a row that is all -inf, as a query that may see no key has."""
    axes = resolve_axes("softmax", x.shape, op.axis) if x.shape else ()
    if len(axes) != 1:
        return None
    hidden = x.like(0 if isinstance(op, statistics.Softmax) else -math.inf)
    return Where()(x.equals(-math.inf), hidden, g.emit(type(op).__name__, out, x, axis=axes[0]))


def _running(
    join: Callable[..., Sequence[Value]], first: Sequence[Value], xs: Sequence[Value], axis: int
) -> Value:
    """The last of `join(*so_far, *elements)` at each position, as a loop."""
    rows = [moved(x, axis, 0) for x in xs]

    def step(*values: Value) -> list[Value]:
        joined = join(*values)
        return [*joined, joined[-1]]

    start = [value.broadcast_to(*rows[0].shape[1:]) for value in first]
    return moved(scan(step, start, rows, [], rows[0].shape[0])[-1], 0, axis)


def _is_dynamic(x: Value, axis: int) -> bool:
    """The expansions of running ops take a number of rounds that depends on the size."""
    return bool(x.shape) and varies(x.shape[axis])


@form(statistics.Cumprod)
def _cumprod(g: Graph, op: statistics.Cumprod, out: Value, x: Node) -> Value | None:
    if not _is_dynamic(x, op.axis):
        return None
    wide = x.astype("f64" if x.dtype in FLOATS else out.dtype)
    return _running(lambda a, b: [a * b], [wide.like(1)], [wide], op.axis).astype(out.dtype)


@form(running.LogCumSumExp)
def _logcumsumexp(g: Graph, op: running.LogCumSumExp, out: Value, x: Node) -> Value | None:
    if not _is_dynamic(x, op.axis):
        return None
    return _running(lambda a, b: [LogAddExp()(a, b)], [x.like(-math.inf)], [x], op.axis)


@form(running.RunningPosition)
def _running_position(g: Graph, op: running.RunningPosition, out: Value, x: Node) -> Value | None:
    if not _is_dynamic(x, op.axis):
        return None

    def join(old: Value, where: Value, new: Value, here: Value) -> list[Value]:
        joined = op.join([old, where], [new, here])
        return [Where()(here.equals(0), *pair) for pair in zip((new, here), joined, strict=True)]

    places = running.numbered(x, op.axis).broadcast_to(*x.shape)
    return _running(join, [x.like(0), places.like(0)], [x, places], op.axis)
