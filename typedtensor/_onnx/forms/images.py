"""Convolution, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.node import Node
from ..._ops import convolution, pooling
from ..._ops.arithmetic import Where
from ..._ops.base import Value, from_host
from ..._ops.layout import part
from ..._ops.maxima import MaxPool
from ..._ops.reductions import Extreme, Quantifier
from ..._ops.resampling import Interpolate
from ..._ops.warping import GridSample
from ..._ops.windows import Axis
from ..._shapes.varying import divided, identical, sizes_in, span, varies
from ..._shapes.windows import rank_of
from ..graph import Graph, shaped
from ..tracing.sizes import Undecided
from .layout import padded
from .table import form


def _window(axes: Sequence[Axis]) -> dict[str, Any]:
    """As attributes, which cannot be dynamic. A convolution can do without the kernel's size."""
    kernel, *others = zip(*axes, strict=True)
    stride, before, after, dilation = (tuple(map(int, sizes)) for sizes in others)
    window = {"strides": stride, "pads": before + after, "dilations": dilation}
    return (
        window if any(map(varies, kernel)) else {"kernel_shape": tuple(map(int, kernel)), **window}
    )


def _with_padding(
    g: Graph, x: Value, axes: Sequence[Axis], fill: float
) -> tuple[Value, list[Axis]]:
    """Padding that an attribute cannot give becomes part of the image."""
    sides = [(n, axis.kernel) for axis in axes for n in (axis.before, axis.after)]
    if all(not varies(n) and n >= 0 and (not fill or n < kernel) for n, kernel in sides):
        return x, list(axes)
    x = padded(g, x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)], x.like(fill))
    return x, [axis._replace(before=0, after=0) for axis in axes]


def _batched(x: Value, rank: int) -> Value:
    """With one axis before the channels."""
    return x.reshape(math.prod(x.shape[: -rank - 1]), *x.shape[-rank - 1 :])


def _convolved(
    g: Graph, axes: Sequence[Axis], groups: int, out: Value, x: Value, *rest: Value
) -> Value:
    x, axes = _with_padding(g, _batched(x, len(axes)), axes, 0)
    like = shaped([x.shape[0], *out.shape[-len(axes) - 1 :]], x.dtype)
    return g.emit("Conv", like, x, *rest, group=int(groups), **_window(axes)).reshape(*out.shape)


@form(convolution.Convolution)
def _convolution(
    g: Graph, op: convolution.Convolution, out: Value, x: Node, *rest: Node
) -> Value | None:
    if op.padding_mode != "zeros":
        return None
    return _convolved(g, _axes(op, rest[0]), op.groups, out, x, *rest)


def _axes(op: convolution.Sliding, weight: Value) -> list[Axis]:
    return convolution._axes(op.name, weight.shape[2:], op.stride, op.padding, op.dilation)


@form(convolution.Conv)
def _conv(g: Graph, op: convolution.Conv, out: Value, x: Node, weight: Node) -> Value:
    return _convolved(g, op.geometry.axes, op.geometry.groups, out, x, weight)


def _transposed(
    g: Graph, axes: Sequence[Axis], groups: int, out: Value, y: Value, weight: Value, *bias: Value
) -> Value:
    """The windows reach over `whole` elements, of which some are cut off on each side."""
    rank, y = len(axes), _batched(y, len(axes))
    like = shaped([y.shape[0], *out.shape[-rank - 1 :]], y.dtype)
    whole = [(n - 1) * axis.stride + axis.extent for n, axis in zip(y.shape[2:], axes, strict=True)]
    sizes = zip(axes, whole, like.shape[2:], strict=True)
    axes = [axis._replace(after=reach - axis.before - size) for axis, reach, size in sizes]
    if all(not varies(axis.after) and axis.after > -axis.stride for axis in axes):
        window = _window([axis._replace(after=max(axis.after, 0)) for axis in axes])
        window["output_padding"] = tuple(int(max(-axis.after, 0)) for axis in axes)
        found: Value = g.emit("ConvTranspose", like, y, weight, *bias, group=int(groups), **window)
        return found.reshape(*out.shape)
    window = _window([axis._replace(before=0, after=0) for axis in axes])
    uncut = shaped([*like.shape[:2], *whole], y.dtype)
    found = g.emit("ConvTranspose", uncut, y, weight, group=int(groups), **window)
    found = padded(g, found, [(0, 0), (0, 0), *((-axis.before, -axis.after) for axis in axes)])
    if bias:
        found = found + bias[0].reshape(*bias[0].shape, *[1] * rank)
    return found.reshape(*out.shape)


@form(convolution.TransposedConvolution)
def _transposed_convolution(
    g: Graph, op: convolution.TransposedConvolution, out: Value, x: Node, *rest: Node
) -> Value:
    return _transposed(g, _axes(op, rest[0]), op.groups, out, x, *rest)


@form(convolution.ConvInputGrad)
def _input_gradient(
    g: Graph, op: convolution.ConvInputGrad, out: Value, y: Node, weight: Node
) -> Value:
    return _transposed(g, op.geometry.axes, op.geometry.groups, out, y, weight)


@form(MaxPool)
def _max_pool(g: Graph, op: MaxPool, out: Value, x: Node) -> Value:
    """ONNX Runtime loses NaN and -inf, so a second pooling tells those from the numbers."""
    rows, columns = op.geometry.axes
    if varies(rows.kernel) or varies(columns.kernel):
        if any(axis != Axis(axis.kernel, axis.kernel) for axis in (rows, columns)):
            raise Undecided(f"the kernel's size, {rows.kernel} by {columns.kernel},")
        for at, axis in (2, rows), (3, columns):
            x = g.lift(part(x, at, span(out.shape[at] * axis.kernel)))
        tiles = x.reshape(*out.shape[:3], rows.kernel, out.shape[3], columns.kernel)
        return Extreme((3, 5), False, "max")(tiles)
    image, axes = _with_padding(g, x, [rows, columns], -math.inf)
    kinds = image.differs(image).astype("u8") + image.differs(-math.inf).astype("u8")
    kind = g.emit("MaxPool", shaped(out.shape, "u8"), kinds, **_window(axes))
    other = Where()(kind > 1, x.like(math.nan), x.like(-math.inf))
    return Where()(kind.equals(1), g.emit("MaxPool", out, image, **_window(axes)), other)


@form(pooling.AveragePooling)
def _average_pool(g: Graph, op: pooling.AveragePooling, out: Value, x: Node) -> Value | None:
    axes = op.axes(x)
    if x.dtype != "f32" or op.ceil_mode or op.divisor_override is not None or sizes_in(op):
        return None
    image = _batched(x, len(axes))
    like = shaped([image.shape[0], *out.shape[-len(axes) - 1 :]], x.dtype)
    window = _window(axes)
    window["count_include_pad"] = int(op.count_include_pad)
    return g.emit("AveragePool", like, image, **window).reshape(*out.shape)


@form(pooling.AdaptivePooling)
def _global_pool(g: Graph, op: pooling.AdaptivePooling, out: Value, x: Node) -> Value | None:
    rank = rank_of(op.name)
    is_global = len(x.shape) == rank + 2 and all(identical(size, 1) for size in out.shape[2:])
    if is_global and x.dtype == "f32" and "avg" in op.name.lower():
        return g.emit("GlobalAveragePool", out, x)
    return None


@form(Interpolate)
def _resize(g: Graph, op: Interpolate, out: Value, x: Node) -> Value | None:
    """Where rounding decides which element is nearest, the expansion rounds as we do."""
    pairs = list(zip(out.shape, x.shape, strict=True))
    factors = [divided(new, old) if old else None for new, old in pairs]
    is_whole = all(factor is not None and not varies(factor) for factor in factors)
    given = op.scale_factor if isinstance(op.scale_factor, tuple) else (op.scale_factor,)
    is_exact = op.scale_factor is None or all(float(factor).is_integer() for factor in given)
    if x.dtype != "f32" or not is_exact:
        return None
    if op.mode != "nearest":
        method = "align_corners" if op.align_corners else "half_pixel"
        sizes = g.integers(out.shape)
        return g.emit(
            "Resize",
            out,
            x,
            None,
            None,
            sizes,
            mode="linear",
            coordinate_transformation_mode=method,
        )
    if not is_whole or any(factor & (factor - 1) for factor in factors if factor):
        return None
    scales = from_host(np.array(factors, np.float32))
    method = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.emit("Resize", out, x, None, scales, mode="nearest", **method)


@form(GridSample)
def _grid_sample(g: Graph, op: GridSample, out: Value, x: Node, grid: Node) -> Value | None:
    if x.dtype != "f32":
        return None
    is_lost = Quantifier(-1, False, "any")(grid.differs(grid))
    found = g.emit(
        "GridSample",
        out,
        *(x, grid.where(~grid.differs(grid))),
        mode="nearest" if op.mode == "nearest" else "linear",
        padding_mode=op.padding_mode,
        align_corners=int(op.align_corners),
    )
    return Where()(is_lost.reshape(out.shape[0], 1, *out.shape[2:]), x.like(math.nan), found)
