"""Layer, RMS, group and batch normalisation."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

from .._devices.device import Array, Backend
from .._shapes import normalisation as rules
from .._shapes.dtypes import HALVES
from .._shapes.reductions import statistic
from .._shapes.spec import Spec
from .._shapes.varying import varies
from . import along
from .arithmetic import StopGradient
from .base import LARGE, Composite, Value
from .functions import Relu
from .pointwise import Rsqrt
from .reductions import Sum
from .tuples import MultiComposite, Pack, tuple_spec


class Inner(Composite):
    """The sum of one value, or of the products of two of one shape. The axes stay, at size 1."""

    axes: tuple[int, ...]  # counted from the front, in rising order

    def infer(self, a: Spec, *others: Spec) -> Spec:
        return statistic("mean", a, self.axes, True)

    def expand(self, a: Value, *b: Value) -> Value:
        return (a * b[0] if b else a).sum(self.axes, keepdims=True)

    def forward(self, xp: Backend, a: Array, *b: Array) -> Array:
        return _inner(xp, self.axes, a, *b)

    def backward(self, which: int, grad: Value, out: Value, *inputs: Value) -> Value:
        return grad * inputs[1 - which] if inputs[1:] else grad.broadcast_to(*inputs[0].shape)


def _inner(xp: Backend, axes: tuple[int, ...], a: Array, b: Array | None = None) -> Array:
    """The sum of `a`, or of `a * b`. Along the last axes BLAS does it, with no temporary."""
    kept = a.ndim
    while kept - 1 in axes:
        kept -= 1
    lead, length = a.shape[:kept], math.prod(a.shape[kept:])
    if not 8 <= length <= 1 << 16:  # Beyond that, only pairwise summation is accurate.
        return Sum(axes, True).forward(xp, a if b is None else a * b)
    rows = a.reshape(*lead, length)
    sums = xp.vecdot(rows, along.ones(length, a.dtype) if b is None else b.reshape(rows.shape))
    sums = sums.reshape(lead + (1,) * (a.ndim - kept))
    return Sum(axes, True).forward(xp, sums) if axes[0] < kept else sums


class Normalisation(Composite):
    """Its last inputs are a weight and a bias, as far as the flags say."""

    weighted: bool
    biased: bool

    def variables(self, given: Sequence[Any]) -> tuple[Any, Any]:
        return given[0] if self.weighted else None, given[-1] if self.biased else None

    def affine(self, x: Value, scale: Value, given: Sequence[Value]) -> Value:
        """`x * scale * weight + bias`, where all have one rank."""
        weight, bias = self.variables(given)
        if weight is None:
            x = x * scale
        else:
            x = x * (scale * weight) if _is_within(weight, scale) else x * scale * weight
        return x if bias is None else x + bias


def _is_within(a: Value, b: Value) -> bool:
    """Whether `a` repeats along each axis that `b` does."""
    return all(m == 1 or n != 1 for m, n in zip(a.shape, b.shape, strict=True))


def _along(x: Value, axes: Sequence[int], given: Sequence[Value]) -> list[Value]:
    """Variables that change along these axes of `x`, at its rank."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return [variable.reshape(*shape) for variable in given]


class Standardise(MultiComposite, Normalisation):
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over `axes`, where all have one rank.

    Its further results are the variance and, if it `centres`, the mean in two parts: a rough one
    that counts as a constant, and what rounding left of it. So it is accurate even where the mean
    dwarfs the spread. It reads `x` three times, and its gradient twice.
    """

    axes: tuple[int, ...]  # counted from the front, in rising order
    centres: bool
    reads_output = True
    native_from = LARGE // 8

    def infer(self, x: Spec, *others: Spec) -> Spec:
        summary = Spec(
            statistic("mean", x, self.axes, True).shape, "f32" if x.dtype in HALVES else x.dtype
        )
        return tuple_spec([x, *[summary] * (3 if self.centres else 1)])

    def fixed_sizes(self, inputs: Sequence[Value]) -> Collection[int]:
        """A group norm's loops depend on how many channels a group has."""
        return inputs[0].shape[1:3] if self.axes[:2] == (2, 3) else ()

    def _per_element(self, total: Value, x: Value) -> Value:
        return total / (math.prod(x.shape[axis] for axis in self.axes) or 1)

    def _mean(self, x: Value, *factor: Value) -> Value:
        return self._per_element(Inner(self.axes)(x, *factor), x)

    def expand(self, x: Value, eps: Value, *given: Value) -> Value:
        if self.centres:
            x = x - (rough := self._mean(x))
            rest = self._mean(x)
            statistics = [Relu()(self._mean(x, x) - rest * rest), rough, rest]
            x = x - rest
        else:
            statistics = [self._mean(x, x)]
        scale = Rsqrt()(statistics[0] + eps.astype(x.dtype))
        return Pack()(self.affine(x, scale, given), *statistics)

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        (x, eps, *given), (_, variance, *mean) = inputs, out
        weight, _ = self.variables(given)
        x = x - StopGradient()(mean[0]) - mean[1] if self.centres else x
        scale = Rsqrt()(variance + eps.astype(x.dtype))
        slope = x.full_like(0) if grad[0] is None else grad[0]
        # A batch norm's weight is constant over the axes, so its sums serve all three gradients.
        outside = weight is None or _is_within(weight, scale)
        inner = slope if outside else slope * weight
        total, aligned = Inner(self.axes)(inner), Inner(self.axes)(inner, x) * scale

        def of_x() -> Value:
            # In this order no factor overflows or underflows before the result would.
            share = inner - x * (aligned * self._per_element(scale, x))
            share = share - self._per_element(total, x) if self.centres else share
            share = share * (scale * weight if outside and weight is not None else scale)
            if grad[1] is not None:
                share = share + x * self._per_element(grad[1] * 2, x)
            if self.centres and grad[3] is not None:
                share = share + self._per_element(grad[3], x)
            return share

        def of_variable(which: int) -> Value:
            if self.weighted and which == 2:
                return aligned if outside else slope * (x * scale)
            return total if outside and _is_within(given[-1], scale) else slope

        return [None if i == 1 else of_variable(i) if i else of_x() for i in wanted]


class LayerNormalisation(Normalisation):
    name: str  # "layer_norm", or "rms_norm", which leaves the mean in
    shape: Any
    native_from = LARGE // 8

    def infer(self, x: Spec, eps: Spec, *given: Spec) -> Spec:
        return rules.layer_norm(self.name, x, self.shape, *self.variables(given))

    def expand(self, x: Value, eps: Value, *given: Value) -> Value:
        rank = len(x.shape)
        axes = tuple(range(rank - (len(self.shape) if isinstance(self.shape, tuple) else 1), rank))
        op = Standardise(self.weighted, self.biased, axes, self.name == "layer_norm")
        return op.first_result(x, eps, *_along(x, axes, given))


class GroupNormalisation(Normalisation):
    groups: int

    def infer(self, x: Spec, eps: Spec, *given: Spec) -> Spec:
        return rules.group_norm(x, self.groups, *self.variables(given))

    def expand(self, x: Value, eps: Value, *given: Value) -> Value:
        grouped = x.reshape(x.shape[0], self.groups, x.shape[1] // self.groups, *x.shape[2:])
        op = Standardise(self.weighted, self.biased, tuple(range(2, len(grouped.shape))), True)
        return op.first_result(grouped, eps, *_along(grouped, (1, 2), given)).reshape(*x.shape)


def batch_axes(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank))


class BatchNormalisation(MultiComposite, Normalisation):
    """By the batch's statistics. Its further results are the mean and the unbiased variance."""

    widens = False

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return tuple_spec([x, *[Spec(x.shape[1:2], "f32" if x.dtype in HALVES else x.dtype)] * 2])

    def expand(self, x: Value, eps: Value, *given: Value) -> Value:
        axes = batch_axes(len(x.shape))
        op = Standardise(self.weighted, self.biased, axes, True)
        result, variance, rough, rest = op.results(x, eps, *_along(x, (1,), given))
        count = math.prod(x.shape[axis] for axis in axes)
        statistics = rough + rest, variance * _ratio(count, count - 1, variance)
        return Pack()(result, *(y.reshape(x.shape[1]) for y in statistics))


class FixedNormalisation(Normalisation):
    """Batch normalisation by running statistics."""

    native_from = LARGE // 8

    def infer(self, x: Spec, mean: Spec, variance: Spec, eps: Spec, *given: Spec) -> Spec:
        return rules.batch_norm(x, mean, variance, *self.variables(given))

    def expand(self, x: Value, mean: Value, variance: Value, eps: Value, *given: Value) -> Value:
        mean, variance, *variables = _along(x, (1,), [mean, variance, *given])
        return self.affine(x - mean, Rsqrt()(variance + eps.astype(x.dtype)), variables)


class RunningAverage(Composite):
    """A running statistic, moved by `momentum` towards a batch's."""

    def infer(self, running: Spec, *others: Spec) -> Spec:
        return running

    def expand(self, running: Value, momentum: Value, seen: Value) -> Value:
        share = momentum.astype(running.dtype)
        return running * (1 - share) + seen * share


def _ratio(a: int, b: int, like: Value) -> Value | float:
    if not varies(a):
        return a / b
    wide = Value(Spec((), "f64"), like.device)
    return (wide.like(a) / b).astype(like.dtype)
