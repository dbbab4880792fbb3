"""Losses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from .._devices.device import Array, Backend
from .._errors import ConfigError
from .._shapes import losses as rules
from .._shapes.dtypes import FLOATS
from .._shapes.gathering import Refusal
from .._shapes.spec import Spec
from . import along
from .arithmetic import StopGradient, Where
from .base import LARGE, Composite, Value
from .functions import Abs, Exp, Log, Log1p
from .gathering import InRange, Take, forbid
from .joining import positions
from .pointwise import Limit, Softplus, Square
from .statistics import LogSoftmax, Softmax, root

_NO_PROBABILITY: Final = Refusal(
    ConfigError,
    "binary_cross_entropy needs probabilities from 0 to 1; for logits use "
    "`binary_cross_entropy_with_logits`",
)
_NEGATIVE_VARIANCE: Final = Refusal(ConfigError, "gaussian_nll_loss needs variances of 0 or more")


class Loss(Composite):
    reduction: str

    def reduced(self, losses: Value, count: Value | None = None) -> Value:
        """The mean divides by `count`, or else by the number of losses."""
        if self.reduction == "none":
            return losses
        if self.reduction == "sum":
            return losses.sum()
        if self.reduction == "batchmean":
            return losses.sum() / math.prod(losses.shape[:1])
        return losses.sum() / (math.prod(losses.shape) if count is None else count)


def _scaled(factor: Value, term: Value) -> Value:
    """The product, in which zero times infinity is zero."""
    return factor * term.where(factor.differs(0) | Abs()(term).differs(math.inf))


class Distance(Loss):
    """A function of the difference. Settings of rank 0 may follow the input and the target."""

    def infer(self, x: Spec, target: Spec, *settings: Spec) -> Spec:
        return rules.distance(self.name, x, target, self.reduction)


class SquaredError(Distance):
    name = "mse_loss"

    def expand(self, x: Value, target: Value) -> Value:
        return self.reduced(Square()(x - target))


class RootSquaredError(SquaredError):
    name = "rmse_loss"

    def expand(self, x: Value, target: Value) -> Value:
        return root(super().expand(x, target))


class AbsoluteError(Distance):
    name = "l1_loss"

    def expand(self, x: Value, target: Value) -> Value:
        return self.reduced(Abs()(x - target))


class SmoothAbsoluteError(Distance):
    name = "smooth_l1_loss"

    def expand(self, x: Value, target: Value, beta: Value) -> Value:
        error, beta = x - target, beta.astype(x.dtype)
        near = Abs()(error) < beta
        inner = Square()(error.where(near)) * (0.5 / beta.or_one())
        return self.reduced(Where()(near, inner, Abs()(error) - beta * 0.5))


class Huber(SmoothAbsoluteError):
    name = "huber_loss"

    def expand(self, x: Value, target: Value, beta: Value) -> Value:
        return super().expand(x, target, beta) * beta.astype(x.dtype)


class BinaryCrossEntropy(Loss):
    """Its inputs are the logits, the target, a weight and the weight of the positive term."""

    def infer(self, x: Spec, target: Spec, weight: Spec, positive: Spec) -> Spec:
        return rules.binary_cross_entropy_with_logits(x, target, weight, self.reduction, positive)

    def expand(self, x: Value, target: Value, weight: Value, positive: Value) -> Value:
        losses = _scaled(1 - target, Softplus()(x)) + _scaled(target * positive, Softplus()(-x))
        return self.reduced(_scaled(weight, losses))


class ProbabilityCrossEntropy(Loss):
    """Its inputs are probabilities, the target and a weight. A logarithm is at least -100."""

    def infer(self, x: Spec, target: Spec, weight: Spec) -> Spec:
        return rules.binary_cross_entropy(x, target, weight, self.reduction)

    def expand(self, x: Value, target: Value, weight: Value) -> Value:
        forbid((x < 0) | (x > 1), _NO_PROBABILITY)
        return self.reduced(weight * BernoulliSurprise()(x, target))


class BernoulliSurprise(Composite):
    """Where a probability has rounded to 0 or 1, the slope is large but finite, as in PyTorch."""

    def infer(self, x: Spec, target: Spec) -> Spec:
        return x

    def expand(self, x: Value, target: Value) -> Value:
        yes, no = self._logs(x)
        return (target - 1) * no - target * yes

    def backward(self, which: int, grad: Value, out: Value, x: Value, target: Value) -> Value:
        if which:
            yes, no = self._logs(x)
            return grad * (no - yes)
        return grad * (x - target) / Limit("maximum")(x * (1 - x), x.like(1e-12))

    def _logs(self, x: Value) -> list[Value]:
        return [Limit("maximum")(log, x.like(-100)) for log in (Log()(x), Log1p()(-x))]


class GaussianSurprise(Loss):
    """A variance below `eps` counts as `eps`, but keeps its gradient so that it can recover."""

    full: bool

    def infer(self, x: Spec, target: Spec, var: Spec, eps: Spec) -> Spec:
        return rules.gaussian_nll_loss(x, target, var if var.shape else 0.0, self.reduction)

    def expand(self, x: Value, target: Value, var: Value, eps: Value) -> Value:
        forbid(var < 0, _NEGATIVE_VARIANCE)
        var, eps = var.astype(x.dtype), eps.astype(x.dtype)
        var = Where()(var < eps, var - StopGradient()(var) + eps, var)
        var = _column(var) if len(var.shape) == len(x.shape) - 1 else var
        losses = (Log()(var) + Square()(x - target) / var) * 0.5
        return self.reduced(losses + math.log(2 * math.pi) / 2 if self.full else losses)


class Divergence(Loss):
    log_target: bool

    def infer(self, x: Spec, target: Spec) -> Spec:
        return rules.kl_div(x, target, self.reduction)

    def expand(self, x: Value, target: Value) -> Value:
        odds = Exp()(target) if self.log_target else target
        log_odds = target if self.log_target else Log()(target.or_one())
        return self.reduced(odds * (log_odds - x).where(odds.differs(0)))


class ClassLoss(Loss):
    """A loss over the classes on the last axis."""

    ignore_index: int
    name = "cross_entropy"

    def counted(self, labels: Value) -> Value:
        return labels.astype("i64").differs(self.ignore_index)

    def labelled(self, x: Value, labels: Value) -> tuple[Value, Value, Value]:
        """Which rows count, their checked labels, and a mask of `x`'s shape that picks those."""
        classes, counted = x.shape[-1], self.counted(labels)
        labels = InRange(classes, f"{self.name}: label")(labels.astype("i64").where(counted))
        return counted, labels, _column(labels).equals(positions(classes, x).reshape(*_row(x)))

    def likelihood(
        self, log_odds: Value, labels: Value, *weight: Value, smoothing: Value | None = None
    ) -> Value:
        counted, labels, picked = self.labelled(log_odds, labels)
        if weight:
            log_odds = _scaled(weight[0], log_odds)
        losses = log_odds.where(picked).sum((-1,))
        if smoothing is not None:
            even = log_odds.sum((-1,)) / log_odds.shape[-1]
            losses = _scaled(1 - smoothing, losses) + _scaled(smoothing, even)
        shares = Take()(weight[0], labels).where(counted) if weight else counted
        count = shares.sum().astype(log_odds.dtype).or_one()
        return self.reduced((0 - losses).where(counted), count)


def _column(x: Value) -> Value:
    return x.reshape(*x.shape, 1)


def _row(x: Value) -> tuple[int, ...]:
    return (*[1] * (len(x.shape) - 1), x.shape[-1])


class NegativeLogLikelihood(ClassLoss):
    name = "nll_loss"

    def infer(self, x: Spec, labels: Spec, *weight: Spec) -> Spec:
        return rules.nll_loss(x, labels, next(iter(weight), None), self.reduction)

    def expand(self, x: Value, labels: Value, *weight: Value) -> Value:
        return self.likelihood(x, labels, *weight)


class CrossEntropy(ClassLoss):
    """Its inputs are the logits, labels or probabilities, the smoothing, and perhaps a weight."""

    def infer(self, x: Spec, target: Spec, smoothing: Spec, *weight: Spec) -> Spec:
        return rules.cross_entropy(x, target, next(iter(weight), None), self.reduction)

    def expand(self, x: Value, target: Value, smoothing: Value, *weight: Value) -> Value:
        smoothing = smoothing.astype(x.dtype)
        if target.dtype not in FLOATS:
            x = x.where(_column(self.counted(target)))  # An ignored NaN gets no gradient either.
            return self.likelihood(LogSoftmax(-1)(x), target, *weight, smoothing=smoothing)
        target = target * (1 - smoothing) + smoothing / max(x.shape[-1], 1)
        terms = _scaled(target * weight[0] if weight else target, LogSoftmax(-1)(x))
        return self.reduced(0 - terms.sum((-1,)))


class LabelCrossEntropy(ClassLoss):
    """The usual case, labels with no weight or smoothing, which keeps nothing but the logits."""

    native_from = LARGE

    def infer(self, x: Spec, labels: Spec) -> Spec:
        return rules.cross_entropy(x, labels, None, self.reduction)

    def expand(self, x: Value, labels: Value) -> Value:
        return self.likelihood(LogSoftmax(-1)(x), labels)

    def forward(self, xp: Backend, x: Array, labels: Array) -> Array:
        counted = labels.reshape(-1) != self.ignore_index
        check = InRange(x.shape[-1], f"{self.name}: label")
        checked = check.forward(xp, labels.reshape(-1) * counted)
        shifted = _shifted_rows(xp, x)
        picked = shifted[xp.arange(counted.size), checked]
        totals = xp.add.reduce(xp.exp(shifted, out=shifted), 1)
        losses = xp.where(counted, xp.log(totals + (totals == 0)) - picked, 0)
        if self.reduction == "none":
            return losses.reshape(labels.shape)
        total = xp.add.reduce(losses)
        return total if self.reduction == "sum" else total / _count(xp, counted, x)

    def backward(self, which: int, grad: Value, out: Value, x: Value, labels: Value) -> Value:
        return LabelCrossEntropySlope(self.reduction, self.ignore_index)(grad, x, labels)

    def shortcut(self, xp: Backend, x: Array, labels: Array) -> Any:
        """For a finite mean in which every label counts. The exponentials serve both ways."""
        shape, classes, count = x.shape, x.shape[-1], labels.size
        if self.reduction != "mean" or not x.size or 0 <= self.ignore_index < classes:
            return None
        labels = labels.astype(xp.int64, copy=False).ravel()
        unsigned = labels.view(xp.uint64)
        if unsigned.item(unsigned.argmax()) >= classes:
            return None
        rows, starts = x.ravel().reshape(count, classes), xp.arange(0, x.size, classes)
        # On short rows `argmax` is several times faster than `max`.
        odds, picks = rows - rows.take(rows.argmax(1) + starts)[:, None], starts + labels
        picked = odds.take(picks)
        totals = along.row_sums(xp.exp(odds, out=odds))
        loss = float(along.column_sums(xp.log(totals) - picked)) / count

        def vjp(wanted: Sequence[int], grad: Array) -> list[Array]:
            share = float(grad) / count
            slope = odds * (share / totals)[:, None]
            slope.ravel()[picks] -= share
            return [slope.reshape(shape)]

        return (xp.array(loss, x.dtype), vjp) if math.isfinite(loss) else None


class LabelCrossEntropySlope(ClassLoss):
    """The softmax less the one-hot labels. It is zero in a row that is ignored or all -inf."""

    def infer(self, grad: Spec, x: Spec, labels: Spec) -> Spec:
        return x

    def expand(self, grad: Value, x: Value, labels: Value) -> Value:
        counted, _, picked = self.labelled(x, labels)
        if self.reduction == "mean":
            grad = grad / counted.sum().astype(x.dtype).or_one()
        odds = Softmax(-1)(x)
        alive = _column(counted) & odds.sum((-1,), keepdims=True).differs(0)
        return ((odds - picked.astype(x.dtype)) * _column(grad)).where(alive)

    def forward(self, xp: Backend, grad: Array, x: Array, labels: Array) -> Array:
        counted = labels.reshape(-1) != self.ignore_index
        grad = grad / _count(xp, counted, x) if self.reduction == "mean" else grad.reshape(-1)
        slope = _shifted_rows(xp, x)
        totals = xp.add.reduce(xp.exp(slope, out=slope), 1)
        slope *= (grad / totals)[:, None]
        check = InRange(x.shape[-1], f"{self.name}: label")
        slope[xp.arange(counted.size), check.forward(xp, labels.reshape(-1) * counted)] -= grad
        slope[~counted | (totals == 0)] = 0
        return slope.reshape(x.shape)


def _shifted_rows(xp: Backend, x: Array) -> Array:
    """A new matrix of the rows, each less its maximum where that is finite."""
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    if not rows.size:
        return rows.copy()
    peak = xp.maximum.reduce(rows, 1, keepdims=True)
    return rows - xp.where(xp.isfinite(peak), peak, 0)


def _count(xp: Backend, counted: Array, like: Array) -> Array:
    return like.dtype.type(max(xp.count_nonzero(counted), 1))
