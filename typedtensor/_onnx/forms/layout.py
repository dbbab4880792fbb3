"""Ops that move elements, and sizes as elements."""

from __future__ import annotations

import math
from typing import Final

from ..._graph.node import Node
from ..._ops import joining, layout
from ..._ops.base import Op, Value
from ..._ops.counting import Count, counted
from ..._ops.division import Remainder
from ..._ops.gathering import Untake
from ..._shapes.varying import Positions, extent, identical, span, varies
from ..graph import Graph, Operator, shaped
from .table import form

_BEFORE_THE_FIRST: Final = -(2**63)


@form(layout.Reshape)
def _reshape(g: Graph, op: Op, out: Value, x: Node) -> Value:
    if isinstance(x.op, Operator) and x.op.kind == "Reshape":
        return x.inputs[0].reshape(*out.shape)
    if out.shape == x.shape:
        return x
    sizes = list(out.shape)
    if sum(map(varies, sizes)) == 1 and 0 not in sizes:
        sizes = [-1 if varies(size) else size for size in sizes]
    return g.emit("Reshape", out, x, g.integers(sizes), allowzero=int(-1 not in sizes))


@form(layout.Permute)
def _permute(g: Graph, op: layout.Permute, out: Value, x: Node) -> Value:
    order = tuple(axis % len(x.shape) for axis in op.axes)
    if isinstance(x.op, Operator) and x.op.kind == "Transpose":
        earlier = dict(x.op.attributes)["perm"]
        x, order = x.inputs[0], tuple(earlier[axis] for axis in order)
    return x if list(order) == sorted(order) else g.emit("Transpose", out, x, perm=order)


@form(layout.BroadcastTo)
def _broadcast(g: Graph, op: Op, out: Value, x: Node) -> Value:
    if any(identical(size, 0) for size in out.shape):  # ONNX Runtime takes 1 to 0 for no change.
        return g.emit("ConstantOfShape", shaped(out.shape, "f32"), g.integers(out.shape)).astype(
            x.dtype
        )
    return g.emit("Expand", out, x, g.integers(out.shape))


@form(layout.Slice)
def _slice(g: Graph, op: layout.Slice, out: Value, x: Node) -> Value:
    cuts = []
    for axis, (chosen, size) in enumerate(zip(op.ranges, x.shape, strict=True)):
        if identical(extent(chosen), 0):
            cuts.append((0, 0, axis, 1))
        elif varies(chosen.step) or (chosen.step < 0 and not _is_plain(chosen, size)):
            x = g.lift(taken(g, x, counted(chosen, x.device), axis))
        elif chosen != span(size):
            is_whole_way = chosen.step < 0 and chosen.stop < 0
            stop = _BEFORE_THE_FIRST if is_whole_way else chosen.stop
            cuts.append((chosen.start, stop, axis, chosen.step))
    return g.emit("Slice", out, x, *map(g.integers, zip(*cuts, strict=True))) if cuts else x


def _is_plain(backwards: Positions, size: int) -> bool:
    """Whether no bound can come to -1 unforeseen, which ONNX would count from the end."""
    starts_inside = not varies(backwards.start) or identical(backwards.start, size - 1)
    return starts_inside and not varies(backwards.stop)


def taken(g: Graph, x: Value, index: Value, axis: int) -> Value:
    """The whole slices at these positions on one axis."""
    like = shaped([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]], x.dtype)
    return g.emit("Gather", like, x, index, axis=axis)


@form(layout.Unslice)
def _unslice(g: Graph, op: layout.Unslice, out: Value, x: Value) -> Value:
    widths = []
    for axis, (places, size) in enumerate(zip(op.ranges, out.shape, strict=True)):
        if identical(+places.step, 1):
            widths.append((places.start, size - places.start - extent(places)))
        else:
            x = _spread(x, places, size, axis)
            widths.append((0, 0))
    return padded(g, x, widths)


def _spread(x: Value, places: Positions, size: int, axis: int) -> Value:
    rows = Untake(size)(layout.moved(x, axis, 0), counted(places, x.device))
    return layout.moved(rows, 0, axis)


def padded(g: Graph, x: Value, widths: list[tuple[int, int]], fill: Value | None = None) -> Value:
    """With `fill` or zeros before and after each axis. A negative width crops."""
    pads = [*(before for before, _ in widths), *(after for _, after in widths)]
    if all(identical(+width, 0) for width in pads):
        return x
    like = shaped([size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)], x.dtype)
    return g.emit("Pad", like, x, g.integers(pads), *([fill] if fill else []))


@form(joining.Pad)
def _pad(g: Graph, op: joining.Pad, out: Value, x: Node, *fill: Node) -> Value | None:
    if op.mode != "constant" or any(not varies(n) and n < 0 for pair in op.widths for n in pair):
        return None
    return padded(g, x, list(op.widths), *fill)


@form(joining.Concat)
def _concat(g: Graph, op: joining.Concat, out: Value, *parts: Node) -> Value:
    return g.emit("Concat", out, *parts, axis=op.axis) if parts[1:] else parts[0]


@form(joining.Triangle)
def _triangle(g: Graph, op: joining.Triangle, out: Value, x: Node) -> Value | None:
    if x.dtype in ("i32", "u8"):
        return None
    return g.emit("Trilu", out, x, g.integer(op.diagonal), upper=int(op.name == "triu"))


@form(joining.Roll)
def _roll(g: Graph, op: joining.Roll, out: Value, x: Value) -> Value | None:
    if op.axis is None:
        return None
    axes = op.axis if isinstance(op.axis, tuple) else (op.axis,)
    shifts = op.shift if isinstance(op.shift, tuple) else (op.shift,) * len(axes)
    if not any(map(varies, [*shifts, *(x.shape[axis] for axis in axes)])):
        return None
    for axis, shift in zip(axes, shifts, strict=True):
        places = joining.positions(x.shape[axis], x) - shift
        size = places.like(x.shape[axis]).or_one()
        x = taken(g, x, Remainder()(places, size), axis % len(x.shape))
    return x


@form(Count)
def _count(g: Graph, op: Count, out: Value, anchor: Node) -> Value:
    if not out.shape:
        return g.integer(op.start)
    # ONNX Runtime takes a `Gather` of a `Range` for a `Slice`, which is wrong for negative bounds.
    count = math.prod(out.shape)
    steps = g.emit("Range", shaped([count]), *map(g.integer, (0, count, 1))) * op.step
    return (steps if identical(+op.start, 0) else steps + op.start).reshape(*out.shape)
