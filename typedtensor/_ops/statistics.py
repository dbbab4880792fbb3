"""Means, products, spreads, norms and the softmax family."""

from __future__ import annotations

import math

from .._shapes import reductions as rules
from .._shapes.axes import Axes, resolve_axes
from .._shapes.dtypes import FLOATS
from .._shapes.spec import Spec
from .._shapes.varying import clamped, span, varies
from .arithmetic import StopGradient, Where
from .base import LARGE, Composite, Value
from .functions import Abs, Exp, Log, Sqrt
from .joining import Concat
from .layout import part
from .pointwise import Square
from .reductions import Extreme, Reduction


class Mean(Reduction, Composite):
    def infer(self, x: Spec) -> Spec:
        return rules.statistic("mean", x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        return x.sum(self.axes(x), self.keepdims) / self.count(x)


class NanSum(Reduction, Composite):
    def infer(self, x: Spec) -> Spec:
        return rules.nansum(x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        return x.where(x.equals(x)).sum(self.axes(x), self.keepdims)


class NanMean(Reduction, Composite):
    def infer(self, x: Spec) -> Spec:
        return rules.statistic("nanmean", x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        count = x.equals(x).sum(self.axes(x), self.keepdims).astype(x.dtype)
        return NanSum(self.axis, self.keepdims)(x) / count


class CountNonZero(Reduction, Composite):
    def infer(self, x: Spec) -> Spec:
        return rules.count_nonzero(x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        return x.differs(0).sum(self.axes(x), self.keepdims)


class Prod(Reduction, Composite):
    """Halves multiplied with each other. No derivative divides, so all are exact at zero."""

    def infer(self, x: Spec) -> Spec:
        return rules.prod(x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        axes = self.axes(x)
        x = x.astype(self.infer(x.spec).dtype)
        if 0 in x.shape:
            return x.sum(axes, self.keepdims) + 1
        shape = self.result_shape(x)
        for axis in axes:
            if varies(size := x.shape[axis]):  # Halving would need a plan for each size.
                x = part(Cumprod(axis)(x), axis, span(size - 1, size))
            while (size := x.shape[axis]) > 1:
                half = size // 2
                pairs = part(x, axis, range(half)) * part(x, axis, range(half, 2 * half))
                x = Concat(axis)(pairs, part(x, axis, range(size - 1, size))) if size % 2 else pairs
        return x.reshape(*shape)


class Cumprod(Composite):
    """Each round doubles the run of elements that a position has taken in."""

    axis: int

    def infer(self, x: Spec) -> Spec:
        return rules.running("cumprod", x, self.axis)

    def expand(self, x: Value) -> Value:
        # In f32 the product of a run could overflow where no running product does.
        dtype = self.infer(x.spec).dtype
        x = x.astype("f64" if dtype in FLOATS else dtype)
        size, run = x.shape[self.axis] if x.shape else 1, 1
        while run < size:
            later = part(x, self.axis, span(run, size)) * part(x, self.axis, span(size - run))
            x, run = Concat(self.axis)(part(x, self.axis, range(run)), later), 2 * run
        return x.astype(dtype)


def centred(x: Value, axes: tuple[int, ...]) -> Value:
    """`x` less its mean. The second pass removes what rounding left of a mean that is large."""
    rough = x - StopGradient()(Mean(axes, True)(x))
    return rough - Mean(axes, True)(rough)


class Variance(Reduction, Composite):
    correction: int

    def infer(self, x: Spec) -> Spec:
        return rules.statistic("var", x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        squares = Square()(centred(x, self.axes(x))).sum(self.axes(x), self.keepdims)
        return squares / clamped(self.count(x) - self.correction)


class Deviation(Variance):
    def infer(self, x: Spec) -> Spec:
        return rules.statistic("std", x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        length = Norm(self.axes(x), self.keepdims)(centred(x, self.axes(x)))
        freedom = clamped(self.count(x) - self.correction)
        return length / (Sqrt()(length.like(freedom)) if varies(freedom) else math.sqrt(freedom))


class Norm(Reduction, Composite):
    def infer(self, x: Spec) -> Spec:
        return rules.statistic("norm", x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        _, length, scale = self._scaled(x)
        return (length / scale).reshape(*self.result_shape(x))

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        scaled, length, _ = self._scaled(x)
        return self.kept(grad, x).where(length.differs(0)) * (scaled / length.or_one())

    def _scaled(self, x: Value) -> tuple[Value, Value, Value]:
        """`x` times a scale, the norm of that, and the scale.

        The scale keeps the squares from overflowing or vanishing. It is a power of two, so it
        rounds nothing, and for ordinary numbers it is 1.
        """
        axes = self.axes(x)
        limit, shift = (2.0**480, 2.0**600) if x.dtype == "f64" else (2.0**42, 2.0**88)
        peak = _peak(Abs()(StopGradient()(x)), axes)
        scale = Where()(peak < 1 / limit, x.like(shift), x.like(1))
        scale = Where()(peak > limit, x.like(1 / shift), scale)
        scaled = x * scale
        return scaled, root(Square()(scaled).sum(axes, keepdims=True)), scale


class PNorm(Reduction, Composite):
    """`sum(abs(x) ** order) ** (1 / order)`. No gradient goes to an element that is zero."""

    order: float

    def infer(self, x: Spec) -> Spec:
        return rules.statistic("norm", x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        axes, order, size = self.axes(x), self.order, Abs()(x)
        if order == 2:
            return Norm(axes, self.keepdims)(x)
        if order == 1 or 0 in x.shape:
            return size.sum(axes, self.keepdims)
        if order == 0:
            return (x.differs(0).astype(x.dtype) + x.where(x.differs(x))).sum(axes, self.keepdims)
        dominant = Extreme(axes, True, "max" if order > 0 else "min")(size)
        if abs(order) < math.inf:  # Relative to the dominant element, no power overflows.
            scale = StopGradient()(dominant).where(dominant < math.inf).or_one()
            total = ((size / scale).or_one() ** order).where(x.differs(0)).sum(axes, True)
            is_ordinary = (dominant > 0) & (dominant < math.inf)
            dominant = Where()(is_ordinary, total.or_one() ** (1 / order) * scale, dominant)
        return dominant.reshape(*self.result_shape(x))


def root(squares: Value) -> Value:
    """The square root of a sum of squares. At zero, where only a subgradient exists, it is flat."""
    return Sqrt()(squares.or_one()).where(squares.differs(0))


def _peak(x: Value, axes: tuple[int, ...]) -> Value:
    """What to subtract before `exp`: the maximum, or zero where that would give inf - inf."""
    if 0 in x.shape:
        return x.sum(axes, keepdims=True)
    peak = Extreme(axes, True, "max")(x)
    return peak.where(Abs()(peak) < math.inf)


def _total(terms: Value, axes: tuple[int, ...]) -> Value:
    """The sum of the exponentials, or 1 for a row that is all -inf, whose softmax is zero."""
    return terms.sum(axes, keepdims=True).or_one()


def softmax_terms(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value, Value]:
    """The peak, the exponentials of `x` less that, and what makes those add up to one."""
    peak = _peak(x, axes)
    terms = Exp()(x - peak)
    return peak, terms, 1 / _total(terms, axes)


class LogSumExp(Reduction, Composite):
    def infer(self, x: Spec) -> Spec:
        return rules.logsumexp(x, self.axis, self.keepdims)

    def axes(self, x: Value) -> tuple[int, ...]:
        return _softmax_axes(x, self.axis)

    def expand(self, x: Value) -> Value:
        peak = _peak(x, self.axes(x))
        total = Exp()(x - peak).sum(self.axes(x), self.keepdims)
        return Log()(total) + peak.reshape(*total.shape)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return self.kept(grad, x) * Softmax(self.axis)(x)


class Softmax(Composite):
    axis: Axes
    reads_inputs, reads_output = False, True
    native_from = LARGE

    def infer(self, x: Spec) -> Spec:
        return rules.normalised("softmax", x, self.axis)

    def expand(self, x: Value) -> Value:
        _, terms, share = softmax_terms(x, _softmax_axes(x, self.axis))
        return terms * share

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return out * (grad - (grad * out).sum(_softmax_axes(x, self.axis), keepdims=True))


class LogSoftmax(Composite):
    axis: Axes
    reads_inputs, reads_output = False, True
    native_from = LARGE

    def infer(self, x: Spec) -> Spec:
        return rules.normalised("log_softmax", x, self.axis)

    def expand(self, x: Value) -> Value:
        axes = _softmax_axes(x, self.axis)
        shifted = x - _peak(x, axes)
        return shifted - Log()(_total(Exp()(shifted), axes))

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        axes = _softmax_axes(x, self.axis)
        odds = Exp()(out)
        unmasked = odds.sum(axes, keepdims=True).differs(0)
        return (grad - odds * grad.sum(axes, keepdims=True)).where(unmasked)


def _softmax_axes(x: Value, axis: Axes) -> tuple[int, ...]:
    return resolve_axes("softmax", x.shape, rules.last_axis_or_none(x.spec, axis))
