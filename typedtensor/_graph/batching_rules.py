"""What each op becomes under `vmap`.

A rule takes the op and its inputs, of which at least one has a batch axis, and gives the result
with a batch axis. It may give `None` to decline. A subclass of an op has that op's rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from .._ops import (
    arithmetic,
    convolution,
    division,
    gathering,
    layout,
    maxima,
    products,
    reductions,
    trigonometry,
)
from .._ops.base import Concrete, Op, Value
from .._ops.functions import Function
from .._ops.joining import Concat, Stack, positions
from .._ops.lapack import OnMatrices
from .._ops.layout import moved
from .._ops.lazy import Draw, DrawLike
from .._ops.noise import Noise
from .._ops.ordering import ArgSort
from .._ops.pointwise import Smooth, TimesSlope
from .._ops.special import LogGammaQuantile
from .._ops.transfer import Transfer
from .._shapes.varying import span
from .recomputing import Barrier
from .subgraph import row_like, stacked_spec


class Batch(NamedTuple):
    """A value for each of `size` samples: along its first axis if `mapped`, else one for all."""

    value: Value
    mapped: bool
    size: int

    @property
    def sample(self) -> Value:
        """A hollow value like one sample."""
        return row_like(self.value) if self.mapped else self.value

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one sample."""
        return self.value.shape[self.mapped :]

    @property
    def whole(self) -> Value:
        """With a batch axis in any case."""
        return self.value if self.mapped else self.value.broadcast_to(self.size, *self.shape)

    def padded(self, rank: int) -> Value:
        """With a batch axis, if only of size 1, and then `rank` axes."""
        lead = self.size if self.mapped else 1
        return self.value.reshape(lead, *[1] * (rank - len(self.shape)), *self.shape)

    @property
    def merged(self) -> Value:
        """With the batch axis and a sample's first as one."""
        return self.whole.reshape(self.size * self.shape[0], *self.shape[1:])

    def unmerged(self, result: Value) -> Value:
        """The reverse of `merged`, for what was computed from that."""
        return result.reshape(self.size, self.shape[0], *result.shape[1:])


Rule: TypeAlias = Callable[..., Value | None]
R = TypeVar("R", bound=Rule)

_RULES: Final[dict[type, Rule]] = {Op: lambda op, *inputs: None}


def rule_for(op: Op) -> Rule:
    return next(_RULES[kind] for kind in type(op).__mro__ if kind in _RULES)


def batches(*kinds: type[Op]) -> Callable[[R], R]:
    """Register the rule for these ops."""

    def register(rule: R) -> R:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@batches(arithmetic.Add, arithmetic.Subtract, arithmetic.Multiply, arithmetic.Divide)
@batches(trigonometry.Atan2)
@batches(arithmetic.Power, arithmetic.Extremum, arithmetic.Compare, arithmetic.Logical)
@batches(arithmetic.Where, arithmetic.Mask, division.IntegerQuotient, division.Fmod)
def _broadcasting(op: Op, *inputs: Batch) -> Value:
    rank = max(len(x.shape) for x in inputs)
    return op(*(x.padded(rank) if x.mapped or x.shape else x.value for x in inputs))


@batches(Function, Smooth, TimesSlope, arithmetic.Negate, arithmetic.Invert, arithmetic.Cast)
@batches(arithmetic.Identity, arithmetic.Anchor, Barrier, Transfer, DrawLike)
@batches(gathering.InRange, ArgSort, Noise, OnMatrices, LogGammaQuantile)
def _leading(op: Op, *inputs: Batch) -> Value:
    """For an op that treats leading axes as a batch."""
    return op(*(x.whole for x in inputs))


@batches(Draw)
def _draw(op: Draw, anchor: Batch) -> Value:
    def produce() -> Concrete:
        draws = Stack(0)(*(op.produce() for _ in range(anchor.size)))
        assert isinstance(draws, Concrete)
        return draws

    if anchor.size == 0:
        return Value(stacked_spec(op.spec, 0), anchor.value.device).full_like(0)
    return Draw(produce, stacked_spec(op.spec, anchor.size))(anchor.value)


def _shifted(axis: int, x: Batch) -> int:
    return axis % len(x.shape) + 1


@batches(Concat, gathering.Pick, gathering.Unpick, reductions.Cumsum)
def _along(op: Any, *inputs: Batch) -> Value:
    """For an op that works along its `axis`."""
    if not inputs[0].shape:
        columns = [Batch(x.whole.reshape(x.size, 1), True, x.size) for x in inputs]
        return _along(op, *columns).reshape(inputs[0].size)
    moved_op: Op = replace(op, axis=_shifted(op.axis, inputs[0]))
    return moved_op(*(x.whole for x in inputs))


@batches(reductions.Sum, reductions.Extreme, reductions.Quantifier, reductions.Position)
def _reduction(op: Any, x: Batch) -> Value:
    axes, value = tuple(axis + 1 for axis in op.axes(x.sample)), x.value
    if not axes:
        axes, value = (-1,), value.reshape(*value.shape, 1)
    elif len(axes) == len(x.shape):
        axes, value = (1,), value.reshape(x.size, math.prod(x.shape))
    reduction: Op = replace(op, axis=axes if axes[1:] else axes[0])
    return reduction(value).reshape(x.size, *op.result_shape(x.sample))


@batches(layout.Reshape)
def _reshape(op: Op, x: Batch) -> Value:
    return x.value.reshape(x.size, *op.result_shape(x.sample))


@batches(layout.Permute)
def _permute(op: layout.Permute, x: Batch) -> Value:
    return x.value.permute(0, *(_shifted(axis, x) for axis in op.axes))


@batches(layout.BroadcastTo)
def _broadcast_to(op: Op, x: Batch) -> Value:
    shape = op.result_shape(x.sample)
    return x.padded(len(shape)).broadcast_to(x.size, *shape)


@batches(layout.Slice)
def _slice(op: layout.Slice, x: Batch) -> Value:
    return layout.Slice((span(x.size), *op.ranges))(x.value)


@batches(layout.Unslice)
def _unslice(op: layout.Unslice, x: Batch) -> Value:
    return layout.Unslice((span(x.size), *op.ranges), (x.size, *op.shape))(x.value)


def _apart(index: Batch, rows: int) -> Value:
    """Each sample's indices into a table of `rows`, as indices into all the tables merged."""
    starts = positions(index.size, index.value) * rows
    return index.whole + starts.reshape(index.size, *[1] * len(index.shape))


@batches(gathering.Take)
def _take(op: Op, table: Batch, index: Batch) -> Value:
    if not table.mapped:
        return op(table.value, index.value)
    if not index.mapped:
        return moved(op(moved(table.value, 0, 1), index.value), len(index.shape), 0)
    return op(table.merged, _apart(index, table.shape[0]))


@batches(gathering.Untake)
def _untake(op: gathering.Untake, x: Batch, index: Batch) -> Value:
    tables = gathering.Untake(x.size * op.size)(x.whole, _apart(index, op.size))
    return tables.reshape(x.size, op.size, *tables.shape[1:])


@batches(products.MatMul)
def _matmul(op: Op, a: Batch, b: Batch) -> Value:
    if not b.mapped and len(b.shape) == 2:  # One large product is faster than many small ones.
        return (products.rows(a.value) @ b.value).reshape(*a.value.shape[:-1], b.shape[1])
    if not a.mapped and len(a.shape) == 2:
        return _matmul(op, b._replace(value=b.value.mT), a._replace(value=a.value.mT)).mT
    rank = max(len(a.shape), len(b.shape))
    if a.shape[-1] == 1:  # an outer product, such as a sample's gradient of a weight
        return a.padded(rank) * b.padded(rank)
    return a.padded(rank) @ b.padded(rank)


@batches(products.Linear)
def _linear(op: Op, x: Batch, *layer: Batch) -> Value | None:
    return None if any(p.mapped for p in layer) else op(x.value, *(p.value for p in layer))


@batches(maxima.MaxPool, maxima.MaxUnpool, maxima.MaxRepool)
def _images(op: Op, *inputs: Batch) -> Value:
    """For an op whose first axis is a batch already."""
    return inputs[0].unmerged(op(*(x.merged for x in inputs)))


def _as_groups(op: Any, size: int) -> Op:
    """The same convolution with each sample's channels as groups of their own."""
    grouped: Op = replace(op, geometry=op.geometry._replace(groups=op.geometry.groups * size))
    return grouped


def _in_channels(x: Batch) -> Value:
    count, channels, *plane = x.shape
    return moved(x.whole, 0, 1).reshape(count, x.size * channels, *plane)


@batches(convolution.Conv, convolution.ConvInputGrad)
def _convolution(op: Op, x: Batch, weight: Batch) -> Value | None:
    if not weight.mapped:
        return x.unmerged(op(x.merged, weight.value))
    if x.size == 0:
        return None
    count, *rest = op.result_shape(x.sample, weight.sample)
    result = _as_groups(op, x.size)(_in_channels(x), weight.merged)
    return moved(result.reshape(count, x.size, *rest), 1, 0)


@batches(convolution.ConvWeightGrad)
def _weight_gradient(op: Op, x: Batch, y: Batch) -> Value | None:
    if x.size == 0:
        return None
    result = _as_groups(op, x.size)(_in_channels(x), _in_channels(y))
    return result.reshape(x.size, *op.result_shape(x.sample, y.sample))
