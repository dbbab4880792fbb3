"""The losses. None of them broadcasts its target."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from .._errors import ConfigError
from .._ops import losses as ops
from .._ops.live import is_live
from .._shapes.dtypes import FLOATS, common
from .._tensor.core import Core, apply, need_tensor
from .._tensor.staging.recording import require
from .._tensor.tensor import AnyTensor
from ._arguments import need_range, plain, setting, tensors

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def _pair(op: str, input: object, target: object) -> tuple[Core, Core]:
    return need_tensor(op, input), need_tensor(op, target)


def mse_loss(input: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean") -> Any:
    """The squared error, `(input - target) ** 2`.

    >>> import typedtensor as tt
    >>> tt.nn.mse_loss(tt.tensor([1.0, 2.0]), tt.tensor([1.0, 4.0])).item()
    2.0
    """
    return apply(ops.SquaredError(reduction), *_pair("mse_loss", input, target))


def rmse_loss(input: AnyTensor, target: AnyTensor) -> Any:
    """The root of the mean squared error. Where that is zero, so is the gradient."""
    return apply(ops.RootSquaredError("mean"), *_pair("rmse_loss", input, target))


def l1_loss(input: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean") -> Any:
    """The absolute error, `abs(input - target)`."""
    return apply(ops.AbsoluteError(reduction), *_pair("l1_loss", input, target))


def huber_loss(
    input: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean", delta: float = 1.0
) -> Any:
    """`e ** 2 / 2` for an error `e` within `delta`, and `delta * (abs(e) - delta / 2)` beyond."""
    pair = _pair("huber_loss", input, target)
    need_range("huber_loss", "delta", delta)
    require("huber_loss needs `delta` above zero", lambda delta: delta > 0, delta)
    return apply(ops.Huber(reduction), *pair, setting(delta, input))


def smooth_l1_loss(
    input: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean", beta: float = 1.0
) -> Any:
    """The Huber loss divided by `beta`. With `beta=0` it is the absolute error."""
    pair = _pair("smooth_l1_loss", input, target)
    beta = need_range("smooth_l1_loss", "beta", beta)
    return apply(ops.SmoothAbsoluteError(reduction), *pair, setting(beta, input))


def binary_cross_entropy(
    input: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None = None,
    *,
    reduction: Reduction = "mean",
) -> Any:
    """`-t * log(p) - (1 - t) * log(1 - p)` for probabilities `p`. A logarithm is at least -100.

    After a sigmoid, `binary_cross_entropy_with_logits` without the sigmoid is more exact.
    """
    op = "binary_cross_entropy"
    pair = _pair(op, input, target)
    factor = input._cell.value.like(1) if weight is None else need_tensor(op, weight)
    return apply(ops.ProbabilityCrossEntropy(reduction), *pair, factor)


def gaussian_nll_loss(
    input: AnyTensor,
    target: AnyTensor,
    var: AnyTensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> Any:
    """`(log(var) + (input - target) ** 2 / var) / 2`, and with `full` also `log(2 * pi) / 2`.

    `var` is at least `eps`. It may lack the last axis, or have size 1 on any.
    """
    op = "gaussian_nll_loss"
    pair = _pair(op, input, target)
    spread = var if isinstance(var, Core) else setting(need_range(op, "var", var), input)
    if isinstance(var, Core):
        common(op, input._spec, var._spec)
    floor = setting(need_range(op, "eps", eps), input)
    return apply(ops.GaussianSurprise(reduction, bool(full)), *pair, spread, floor)


def binary_cross_entropy_with_logits(
    input: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: AnyTensor | None = None,
) -> Any:
    """`-t * log(p) - (1 - t) * log(1 - p)` for `p = sigmoid(input)`, exact at any logit.

    `weight` scales each loss and `pos_weight` its first term. Both broadcast to the input.
    """
    op = "binary_cross_entropy_with_logits"
    pair = _pair(op, input, target)
    one = input._cell.value.like(1)
    factors = [one if x is None else need_tensor(op, x) for x in (weight, pos_weight)]
    return apply(ops.BinaryCrossEntropy(reduction), *pair, *factors)


def kl_div(
    input: AnyTensor,
    target: AnyTensor,
    *,
    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean",
    log_target: bool = False,
) -> Any:
    """`target * (log(target) - input)`, for log-probabilities `input`. A zero target adds nothing.

    `"batchmean"` divides the sum by the size of the first axis, which gives the mean divergence
    of a batch of rows; `"mean"` divides by the number of classes too.
    """
    return apply(ops.Divergence(reduction, bool(log_target)), *_pair("kl_div", input, target))


def nll_loss(
    input: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Any:
    """Minus the log-probability of each label. The rest is as in `cross_entropy`."""
    op = ops.NegativeLogLikelihood(reduction, _ignored("nll_loss", ignore_index))
    return apply(op, *_pair("nll_loss", input, target), *tensors("nll_loss", weight))


def cross_entropy(
    input: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """The cross-entropy of logits, whose last axis holds the classes.

    `target` holds an integer label for each row, or probabilities of the input's shape. `weight`
    has one entry for each class. The mean is over the labels that are not `ignore_index`, counted
    by their weights, and is zero when there are none. A label out of range is an `IndexError`.

    >>> import typedtensor as tt
    >>> round(tt.nn.cross_entropy(tt.zeros(3, 2), tt.tensor([0, 1, -100])).item(), 4)
    0.6931
    """
    op = "cross_entropy"
    pair, ignored = _pair(op, input, target), _ignored(op, ignore_index)
    smooth = is_live(label_smoothing) or label_smoothing != 0
    if weight is None and not smooth and target._spec.dtype not in FLOATS:
        return apply(ops.LabelCrossEntropy(reduction, ignored), *pair)
    smoothing = setting(need_range(op, "label_smoothing", label_smoothing, 0, 1), input)
    return apply(ops.CrossEntropy(reduction, ignored), *pair, smoothing, *tensors(op, weight))


def _ignored(op: str, given: int) -> int:
    index = given if type(given) is int else plain(given)
    if type(index) is not int:
        raise ConfigError(f"{op} needs an integer `ignore_index` but gets {given!r}")
    return index
