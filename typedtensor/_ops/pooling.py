"""Max and average pooling, over fixed windows or towards a given size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Any

from .._shapes import pooling as rules
from .._shapes.spec import Spec, cached
from .._shapes.varying import Range, divided, identical, varies
from .._shapes.windows import per_axis, rank_of
from .arithmetic import Extremum
from .base import Composite, Value
from .counting import counted
from .division import FloorDivide
from .gathering import take_along
from .joining import positions
from .maxima import MaxPool
from .window_sums import WindowSum
from .windows import Axis, Geometry, replaced


def _whole(x: Value, axes: list[Axis]) -> bool:
    """Whether there is one window, which is the image."""
    return all(
        identical(axis, Axis(n, n)) for axis, n in zip(axes, x.shape[-len(axes) :], strict=True)
    )


def _max_pool(x: Value, axes: list[Axis]) -> Value:
    if len(axes) == 3:  # The planes' maxima, and then theirs, keep the first maximum first.
        # With the depth before the channels, an image that has its channels last needs no copy.
        lead = tuple(range(len(x.shape) - 4))
        swap = (*lead, *(len(lead) + axis for axis in (1, 0, 2, 3)))
        planes = _max_pool(x.permute(*swap), axes[1:]).permute(*swap)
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


def _averages(x: Value, axes: list[Axis], counts: Sequence[Value | int]) -> Value:
    """The sums of the windows over the product of `counts`, each of which broadcasts to them."""
    if _whole(x, axes):
        x = x.sum(tuple(range(-len(axes), 0)), keepdims=True)
    else:
        for position, axis in enumerate(axes, -len(axes)):
            x = x if axis == Axis() else WindowSum(axis, position)(x)
    total: Any = reduce(mul, counts)
    return x / (total.astype(x.dtype) if isinstance(total, Value) else total)


def _on_axis(vector: Value, position: int, rank: int) -> Value:
    """A vector along an axis counted from the end, among so many."""
    return vector.reshape(*replaced((1,) * rank, position, *vector.shape))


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
            return _averages(x, axes, [self.divisor_override])
        return _averages(x, axes, [self._counts(x, axes, at) for at in range(-len(axes), 0)])

    def _counts(self, x: Value, axes: list[Axis], position: int) -> Value | int:
        axis, size = axes[position], x.shape[position]
        margin = axis.before if self.count_include_pad else 0
        if margin == axis.before and not self.ceil_mode:
            return axis.kernel
        starts = counted(Range.of(-axis.before, axis.count(size), axis.stride), x.device)
        stops = Extremum("minimum")(starts + axis.kernel, starts.like(size + margin))
        counts = stops - Extremum("maximum")(starts, starts.like(-margin))
        return _on_axis(counts, position, len(axes))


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
        rank, axes = rank_of(self.name), []
        counts: list[Value | int] = []
        for position in range(-rank, 0):
            size, count = x.shape[position], shape[position]
            if (longest := divided(size, count)) is not None:
                counts.append(longest)
            else:
                longest = _longest(size, count)
                edges = (positions(count, x) * size).reshape(count, 1)
                starts = FloorDivide()(edges, edges.like(count))
                stops = FloorDivide()(edges + (size + count - 1), edges.like(count))
                places = starts + positions(longest, x).reshape(1, longest)
                taken = Extremum("minimum")(places, stops - 1).reshape(count * longest)
                x = take_along(x, taken, position % len(shape))
                if average:
                    x = x.where(_on_axis((places < stops).reshape(count * longest), position, rank))
                counts.append(_on_axis((stops - starts).reshape(count), position, rank))
            axes.append(Axis(longest, longest))
        return _averages(x, axes, counts) if average else _max_pool(x, axes)


def _longest(size: int, count: int) -> int:
    """The length of the longest of `count` windows, or, where a size varies, a bound on it."""
    if varies(size) or varies(count):
        return size // count + 2
    return max(-(-(at + 1) * size // count) - at * size // count for at in range(count))
