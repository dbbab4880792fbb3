"""Max and average pooling, over fixed windows or towards a given size."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from .._devices.device import Array
from .._devices.dtypes import TO_NUMPY
from .._shapes import pooling as rules
from .._shapes.spec import Spec, cached
from .._shapes.windows import per_axis, rank_of
from .base import Composite, Value, from_host
from .maxima import MaxPool
from .window_sums import WindowSum
from .windows import Axis, Geometry, select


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
        shape, average = self.result_shape(x), "avg" in self.name.lower()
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
