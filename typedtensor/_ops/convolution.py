"""Convolution.

`Conv`, `ConvInputGrad` and `ConvWeightGrad` are the three partial derivatives of one trilinear
form, so each one's derivatives are the other two. Images are `[N, C, H, W]`, results
`[N, O, OH, OW]` and weights `[O, C / groups, KH, KW]`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import reduce
from operator import add
from typing import Any

from .._devices.device import Array, Backend
from .._shapes import convolution as rules
from .._shapes.spec import Spec, cached
from .._shapes.windows import per_axis, rank_of
from . import unfolding
from .base import Composite, Value
from .indexing import Select
from .joining import Concat, Pad
from .windows import Axis, Geometry, Pair, Windowed, shifted, taps


class Conv(Windowed):
    def infer(self, x: Spec, weight: Spec) -> Spec:
        size: Any = x.shape
        return Spec((x.shape[0], weight.shape[0], *self.geometry.counts(size)), x.dtype)

    def fixed_sizes(self, inputs: Sequence[Value]) -> Collection[int]:
        return {inputs[0].shape[1], *inputs[1].shape}

    def forward(self, xp: Backend, x: Array, weight: Array) -> Array:
        return unfolding.convolve(xp, self.geometry, x, weight)

    def backward(self, which: int, grad: Value, out: Value, x: Value, weight: Value) -> Value:
        if which:
            return ConvWeightGrad(self.geometry)(x, grad)
        return ConvInputGrad(self.geometry, (x.shape[2], x.shape[3]))(grad, weight)


class ConvInputGrad(Windowed):
    """The transposed convolution. `size` is the height and width of its result."""

    size: Pair

    def infer(self, y: Spec, weight: Spec) -> Spec:
        return Spec((y.shape[0], weight.shape[1] * self.geometry.groups, *self.size), y.dtype)

    def fixed_sizes(self, inputs: Sequence[Value]) -> Collection[int]:
        return {*inputs[0].shape[1:], *inputs[1].shape, *self.result_shape(*inputs)[1:]}

    def forward(self, xp: Backend, y: Array, weight: Array) -> Array:
        return unfolding.input_gradient(xp, self.geometry, y, weight, self.size)

    def backward(self, which: int, grad: Value, out: Value, y: Value, weight: Value) -> Value:
        if which:
            return ConvWeightGrad(self.geometry)(grad, y)
        return Conv(self.geometry)(grad, weight)


class ConvWeightGrad(Windowed):
    def infer(self, x: Spec, y: Spec) -> Spec:
        inputs = x.shape[1] // self.geometry.groups
        return Spec((y.shape[1], inputs, *self.geometry.kernel), x.dtype)

    def forward(self, xp: Backend, x: Array, y: Array) -> Array:
        return unfolding.weight_gradient(xp, self.geometry, x, y)

    def backward(self, which: int, grad: Value, out: Value, x: Value, y: Value) -> Value:
        if which:
            return Conv(self.geometry)(x, grad)
        return ConvInputGrad(self.geometry, (x.shape[2], x.shape[3]))(y, grad)


class Sliding(Composite):
    """A convolution as users give it: one to three axes, any leading ones, and perhaps a bias.

    A third axis is done in planes: its positions join the batch, and its taps the channels.
    """

    name: str
    stride: Any
    padding: Any
    dilation: Any
    groups: int
    native_from, native_whole = Windowed.native_from, True

    def fixed_sizes(self, inputs: Sequence[Value]) -> Collection[int]:
        first, second, *kernel = inputs[1].shape
        return {first, first // self.groups, second, second * self.groups, *kernel}

    def batched(self, x: Value) -> Value:
        """An image or a weight with one axis before the channels, and at least two after."""
        rank = rank_of(self.name)
        lead, channels, size = x.shape[: -rank - 1], x.shape[-rank - 1], x.shape[-rank:]
        return x.reshape(math.prod(lead), channels, *(size if rank > 1 else (1, *size)))

    def finish(self, result: Value, shape: tuple[int, ...], *bias: Value) -> Value:
        if bias:
            result = result + bias[0].reshape(-1, *[1] * (len(result.shape) - 2))
        return result.reshape(*shape)


def _merged(x: Value, axis: int) -> Value:
    """With an axis and the next as one."""
    return x.reshape(*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])


def _in_planes(conv: Conv, depth: Axis, x: Value, weight: Value) -> Value:
    (count, channels, size, *plane), groups = x.shape, conv.geometry.groups
    each, windows = channels // groups, depth.count(size)
    x = x.permute(0, 2, 1, 3, 4).reshape(count, size, groups, each, *plane)
    shape = count, windows, groups, each, *plane
    layers = Concat(3)(*(shifted(x, -5, t.places, t.windows, shape) for t in taps(depth, size)))
    images = layers.reshape(count * windows, channels * depth.kernel, *plane)
    y = conv(images, _merged(weight.permute(0, 2, 1, 3, 4), 1))
    return y.reshape(count, windows, *y.shape[1:]).permute(0, 2, 1, 3, 4)


def _spread_in_planes(
    conv: ConvInputGrad, depth: Axis, size: int, y: Value, weight: Value
) -> Value:
    (count, _, windows), channels = y.shape[:3], weight.shape[1] * conv.geometry.groups
    x = conv(_merged(y.permute(0, 2, 1, 3, 4), 0), _merged(weight, 1))
    layers = x.reshape(count, windows, channels, depth.kernel, *conv.size).permute(3, 0, 2, 1, 4, 5)
    shape = count, channels, size, *conv.size
    moves = enumerate(taps(depth, size))
    return reduce(add, [shifted(Select((k,))(layers), -3, *tap, shape) for k, tap in moves])


@cached
def _axes(op: str, kernel: tuple[int, ...], stride: Any, padding: Any, dilation: Any) -> list[Axis]:
    rank = len(kernel)
    steps: Any = per_axis(op, "stride", stride, rank)
    gaps: Any = per_axis(op, "dilation", dilation, rank)
    if padding == "same":
        totals = [gap * (size - 1) for size, gap in zip(kernel, gaps, strict=True)]
        before, after = [n // 2 for n in totals], [n - n // 2 for n in totals]
        return list(map(Axis, kernel, steps, before, after, gaps))
    pads: Any = per_axis(op, "padding", 0 if padding == "valid" else padding, rank, 0)
    return list(map(Axis, kernel, steps, pads, pads, gaps))


class Convolution(Sliding):
    padding_mode: str = "zeros"

    def infer(self, x: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
        settings = self.stride, self.padding, self.dilation, self.groups
        return rules.conv(self.name, x, weight, bias, *settings)

    def expand(self, x: Value, weight: Value, *bias: Value) -> Value:
        shape = self.result_shape(x, weight)
        axes = _axes(self.name, weight.shape[2:], self.stride, self.padding, self.dilation)
        if self.padding_mode != "zeros":
            widths = [(0, 0)] * (len(x.shape) - len(axes)) + [(a.before, a.after) for a in axes]
            x = Pad(tuple(widths), self.padding_mode)(x)
            axes = [axis._replace(before=0, after=0) for axis in axes]
        conv = Conv(Geometry.of(*axes, groups=self.groups))
        pair = self.batched(x), self.batched(weight)
        result = _in_planes(conv, axes[0], *pair) if len(axes) == 3 else conv(*pair)
        return self.finish(result, shape, *bias)


class TransposedConvolution(Sliding):
    output_padding: Any

    def infer(self, x: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return rules.conv_transpose(self.name, x, weight, bias, *settings)

    def expand(self, x: Value, weight: Value, *bias: Value) -> Value:
        shape = self.result_shape(x, weight)
        axes = _axes(self.name, weight.shape[2:], self.stride, self.padding, self.dilation)
        rank = len(axes)
        # Output padding of a whole stride or more would make room for windows that `x` lacks.
        fitted = [
            axis._replace(after=axis.after - (axis.count(size) - count) * axis.stride)
            for axis, size, count in zip(axes, shape[-rank:], x.shape[-rank:], strict=True)
        ]
        size = (shape[-2] if rank > 1 else 1, shape[-1])
        conv = ConvInputGrad(Geometry.of(*fitted, groups=self.groups), size)
        pair = self.batched(x), self.batched(weight)
        result = _spread_in_planes(conv, fitted[0], shape[-3], *pair) if rank == 3 else conv(*pair)
        return self.finish(result, shape, *bias)
