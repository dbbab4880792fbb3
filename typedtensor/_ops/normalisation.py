"""Layer, RMS, group and batch normalisation."""

from __future__ import annotations

import math
from typing import Any

from .._devices.device import Array, Backend
from .._shapes import normalisation as rules
from .._shapes.reductions import statistic
from .._shapes.spec import Spec
from .._shapes.varying import varies
from .base import Composite, Value
from .pointwise import Rsqrt
from .reductions import Sum
from .statistics import Mean, centred


class Along(Composite):
    """A step of a normalisation. Its axes are counted from the front, in rising order."""

    axes: tuple[int, ...]

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x

    def count(self, x: Value | Array) -> int:
        return math.prod(x.shape[axis] for axis in self.axes)


class Centre(Along):
    """`x` less its mean, accurate even where the mean dwarfs the spread."""

    reads_inputs = False

    def expand(self, x: Value) -> Value:
        return centred(x, self.axes)

    def forward(self, xp: Backend, x: Array) -> Array:
        result = x - _inner(xp, self.axes, x) / self.count(x)
        result -= _inner(xp, self.axes, result) / self.count(x)
        return result

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad - Mean(self.axes, True)(grad)


class Inner(Along):
    """The sum of the products of two values of one shape. The axes stay, at size 1."""

    def infer(self, a: Spec, *others: Spec) -> Spec:
        return statistic("mean", a, self.axes, True)

    def expand(self, a: Value, b: Value) -> Value:
        return (a * b).sum(self.axes, keepdims=True)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return _inner(xp, self.axes, a, b)

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return grad * (a if which else b)


def _inner(xp: Backend, axes: tuple[int, ...], a: Array, b: Array | None = None) -> Array:
    """The sum of `a`, or of `a * b`. Along the last axes BLAS does it, with no temporary."""
    kept = max((axis + 1 for axis in range(a.ndim) if axis not in axes), default=0)
    length = math.prod(a.shape[kept:])
    if not 8 <= length <= 1 << 16:  # Beyond that, only pairwise summation is accurate.
        return Sum(axes, True).forward(xp, a if b is None else a * b)
    rows = a.reshape(*a.shape[:kept], length)
    sums = xp.vecdot(rows, xp.ones(length, a.dtype) if b is None else b.reshape(rows.shape))
    sums = xp.reshape(sums, a.shape[:kept] + (1,) * (a.ndim - kept))
    return Sum(axes, True).forward(xp, sums) if axes[0] < kept else sums


class MeanSquare(Along):
    def infer(self, x: Spec, *others: Spec) -> Spec:
        return statistic("mean", x, self.axes, True)

    def expand(self, x: Value) -> Value:
        return Inner(self.axes)(x, x) / max(self.count(x), 1)


class Rescale(Along):
    """`x * scale`, where `scale` must be `rsqrt(MeanSquare(x) + eps)`.

    The gradient of `x` allows for that, so none flows back through `scale`.
    """

    def expand(self, x: Value, scale: Value) -> Value:
        return x * scale

    def backward(self, which: int, grad: Value, out: Value, x: Value, scale: Value) -> Value | None:
        if which:
            return None
        # In this order no factor overflows or underflows before the result would.
        along = Inner(self.axes)(grad, x) * scale * (scale / max(self.count(x), 1))
        return (grad - x * along) * scale


class Affine(Along):
    """`x * weight + bias`, where the two have `x`'s rank, and size 1 on the axes."""

    def expand(self, x: Value, weight: Value, *bias: Value) -> Value:
        return x * weight + bias[0] if bias else x * weight

    def forward(self, xp: Backend, x: Array, weight: Array, *bias: Array) -> Array:
        result = x * weight
        if bias:
            result += bias[0]
        return result

    def backward(self, which: int, grad: Value, out: Value, x: Value, *layer: Value) -> Value:
        if which == 0:
            return grad * layer[0]
        return Inner(self.axes)(grad, x) if which == 1 else grad.sum(self.axes, keepdims=True)


class Normalisation(Composite):
    """Its last inputs are a weight and a bias, as far as the flags say."""

    weighted: bool
    biased: bool

    def variables(self, given: tuple[Any, ...]) -> tuple[Any, Any]:
        return given[0] if self.weighted else None, given[-1] if self.biased else None

    def affine(self, x: Value, along: range, weight: Value | None, bias: Value | None) -> Value:
        """Apply a weight and a bias that vary `along` these axes."""
        shape = [size if axis in along else 1 for axis, size in enumerate(x.shape)]
        shift = [] if bias is None else [bias.reshape(*shape)]
        if weight is None:
            return x + shift[0] if shift else x
        others = tuple(axis for axis in range(len(shape)) if axis not in along)
        return Affine(others)(x, weight.reshape(*shape), *shift)


def _rescaled(x: Value, axes: tuple[int, ...], eps: Value, spread: Value | None = None) -> Value:
    spread = MeanSquare(axes)(x) if spread is None else spread
    return Rescale(axes)(x, Rsqrt()(spread + eps.astype(x.dtype)))


class LayerNormalisation(Normalisation):
    name: str  # "layer_norm", or "rms_norm", which leaves the mean in
    shape: Any

    def infer(self, x: Spec, eps: Spec, *given: Spec) -> Spec:
        return rules.layer_norm(self.name, x, self.shape, *self.variables(given))

    def expand(self, x: Value, eps: Value, *given: Value) -> Value:
        rank = len(x.shape)
        along = range(rank - (len(self.shape) if isinstance(self.shape, tuple) else 1), rank)
        x = Centre(tuple(along))(x) if self.name == "layer_norm" else x
        return self.affine(_rescaled(x, tuple(along), eps), along, *self.variables(given))


class GroupNormalisation(Normalisation):
    groups: int

    def infer(self, x: Spec, eps: Spec, *given: Spec) -> Spec:
        return rules.group_norm(x, self.groups, *self.variables(given))

    def expand(self, x: Value, eps: Value, *given: Value) -> Value:
        grouped = x.reshape(x.shape[0], self.groups, math.prod(x.shape[1:]) // self.groups)
        standard = _rescaled(Centre((2,))(grouped), (2,), eps).reshape(*x.shape)
        return self.affine(standard, range(1, 2), *self.variables(given))


def batch_axes(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank))


class BatchNormalisation(Normalisation):
    """By the batch's statistics. The caller needs them too, so it passes `Centre` of the batch
    and `MeanSquare` of that."""

    def infer(self, centre: Spec, *others: Spec) -> Spec:
        return centre

    def expand(self, centre: Value, spread: Value, eps: Value, *given: Value) -> Value:
        standard = _rescaled(centre, batch_axes(len(centre.shape)), eps, spread)
        return self.affine(standard, range(1, 2), *self.variables(given))


class FixedNormalisation(Normalisation):
    """Batch normalisation by running statistics."""

    def infer(self, x: Spec, mean: Spec, variance: Spec, eps: Spec, *given: Spec) -> Spec:
        return rules.batch_norm(x, mean, variance, *self.variables(given))

    def expand(self, x: Value, mean: Value, variance: Value, eps: Value, *given: Value) -> Value:
        weight, bias = self.variables(given)
        scale = Rsqrt()(variance + eps.astype(x.dtype))
        centre = x - mean.reshape(*mean.shape, *[1] * (len(x.shape) - 2))
        return self.affine(centre, range(1, 2), scale if weight is None else scale * weight, bias)


class RunningAverage(Composite):
    """A running statistic, moved by `momentum` towards the batch `x`'s.

    With the batch's biased variance as a last input, that is the unbiased one; else the mean.
    """

    def infer(self, running: Spec, *others: Spec) -> Spec:
        return running

    def expand(self, running: Value, momentum: Value, x: Value, *spread: Value) -> Value:
        axes = batch_axes(len(x.shape))
        count = math.prod(x.shape[axis] for axis in axes)
        if not count:
            return running
        seen = spread[0] * _ratio(count, count - 1, spread[0]) if spread else Mean(axes, False)(x)
        share = momentum.astype(running.dtype)
        return running * (1 - share) + seen.reshape(*running.shape) * share


def _ratio(a: int, b: int, like: Value) -> Value | float:
    if not varies(a):
        return a / b
    wide = Value(Spec((), "f64"), like.device)
    return (wide.like(a) / b).astype(like.dtype)
