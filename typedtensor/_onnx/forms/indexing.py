"""Ops that pick elements by integer tensors, and the checks of those."""

from __future__ import annotations

import math

from ..._graph.node import Node
from ..._ops import gathering, joining, writing
from ..._ops.arithmetic import Cast, Where
from ..._ops.base import Op, Value
from ..._ops.indexing import TENSOR
from ..._ops.scattering import ScatterReduce
from ..._ops.searching import SearchSorted
from ..._shapes.dtypes import BOOL
from ..._shapes.gathering import Refusal
from ..._shapes.varying import identical, varies
from ..graph import Graph
from .layout import padded, taken
from .table import form


@form(gathering.InRange)
def _in_range(g: Graph, op: gathering.InRange, out: Value, given: Node) -> Value:
    """ONNX cannot raise. But a `Gather` past the end fails, and the error has the node's name."""
    index = given.astype("i64")
    if op.wrap:
        index = Where()(index < 0, index + op.size, index)
    is_mask = isinstance(g.origins.get(given, (None,))[0], Cast) and given.inputs[0].dtype == BOOL
    is_plain = is_mask and identical(op.size, 1) and not op.wrap
    outside = index if is_plain else ((index < 0) | (index >= op.size)).astype("i64")
    label = op.what[1] if isinstance(op.what, Refusal) else f"{op.what} is out of range"
    g.body.checks.append(g.emit("Gather", out, g.integers([0]), outside, label=label))
    return index + g.body.checks[-1]


@form(gathering.Take)
def _take(g: Graph, op: Op, out: Value, table: Node, index: Node) -> Value:
    return taken(g, table, index.astype("i64"), 0)


@form(gathering.Pick)
def _pick(g: Graph, op: gathering.Pick, out: Value, x: Node, index: Node) -> Value:
    return g.emit("GatherElements", out, x, index.astype("i64"), axis=op.axis)


@form(gathering.Unpick)
def _unpick(g: Graph, op: gathering.Unpick, out: Value, x: Node, index: Node) -> Value:
    if x.dtype == BOOL:
        return op(x.astype("i64"), index).astype(BOOL)
    given = x.like(0).broadcast_to(*out.shape), index.astype("i64"), x
    return g.emit("ScatterElements", out, *given, axis=op.axis, reduction="add")


@form(gathering.Untake)
def _untake(g: Graph, op: gathering.Untake, out: Value, x: Node, index: Node) -> Value:
    count, row = math.prod(index.shape), out.shape[1:]
    places = index.reshape(count, *[1] * len(row)).broadcast_to(count, *row)
    return gathering.Unpick(0, op.size)(x.reshape(count, *row), places)


@form(joining.Overwritten)
def _overwritten(
    g: Graph, op: joining.Overwritten, out: Value, x: Node, value: Value, *starts: Node
) -> Value:
    axis, *others = op.axes
    places = joining.positions(value.shape[axis], x) + starts[0]
    if others:
        value = joining.Overwritten(tuple(others))(taken(g, x, places, axis), value, *starts[1:])
    line = places.reshape(*(size if at == axis else 1 for at, size in enumerate(value.shape)))
    return g.emit("ScatterElements", out, x, line.broadcast_to(*value.shape), value, axis=axis)


@form(writing.Placed)
def _placed(
    g: Graph, op: writing.Placed, out: Value, x: Node, value: Node, *indices: Node
) -> Value | None:
    """Of several writes to one place, ONNX does not say which stays. Here the last does."""
    if TENSOR not in op.write.key:
        return None
    flat = op.write.rows(x, indices)

    def put(table: Value, rows: Value) -> Value:
        own, size = joining.positions(table.shape[0], x), table.shape[0]
        numbers = joining.positions(rows.shape[0], x) + size
        places = flat.reshape(rows.shape[0])
        sources = g.emit("ScatterElements", own, own, places, numbers, reduction="max")
        return taken(g, joining.Concat(0)(table, rows), sources, 0)

    return writing.by_rows(x, op.write.key, value, len(flat.shape), put)


@form(ScatterReduce)
def _scatter_product(
    g: Graph, op: ScatterReduce, out: Value, x: Node, index: Node, source: Node
) -> Value | None:
    if op.reduce != "prod":
        return None
    places = gathering.InRange(x.shape[op.axis], "scatter_reduce: index")(index)
    ones = source.full_like(1)
    start = x if op.include_self else g.emit("ScatterElements", out, x, places, ones, axis=op.axis)
    return g.emit("ScatterElements", out, start, places, source, axis=op.axis, reduction="mul")


@form(SearchSorted)
def _search(g: Graph, op: SearchSorted, out: Value, sequence: Node, values: Node) -> Value | None:
    """The search takes the steps for the longest sequence that there can be."""
    if not varies(size := sequence.shape[-1]):
        return None
    never_empty = padded(g, sequence, [*[(0, 0)] * (len(sequence.shape) - 1), (0, 1)])
    return op.search(never_empty, values, size, 2**31 - 1)
