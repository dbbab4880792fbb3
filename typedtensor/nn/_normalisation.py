"""The normalisations as functions. Each divides by `sqrt(variance + eps)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._ops import normalisation as ops
from .._ops.arithmetic import Cast
from .._shapes import normalisation as rules
from .._shapes.dtypes import HALVES
from .._tensor.core import Core, apply, need_tensor
from .._tensor.tensor import AnyTensor
from ._arguments import need_range, plain, setting, specs, tensors
from ._types import Size


def _normalise(op: ops.Normalisation, name: str, x: object, eps: float, *given: object) -> Any:
    x = need_tensor(name, x)
    return apply(op, x, setting(need_range(name, "eps", eps), x), *tensors(name, *given))


def layer_norm(
    input: AnyTensor,
    normalized_shape: Size,
    weight: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    eps: float = 1e-5,
) -> Any:
    """Give the last axes, of `normalized_shape`, mean 0 and variance 1; then scale and shift.

    >>> import typedtensor as tt
    >>> tt.nn.layer_norm(tt.tensor([1.0, 5.0]), 2, eps=0.0).tolist()
    [-1.0, 1.0]
    """
    flags = weight is not None, bias is not None
    op = ops.LayerNormalisation(*flags, "layer_norm", plain(normalized_shape))
    return _normalise(op, op.name, input, eps, weight, bias)


def rms_norm(
    input: AnyTensor,
    normalized_shape: Size,
    weight: AnyTensor | None = None,
    eps: float | None = None,
) -> Any:
    """Divide by the root of the mean square of the last axes; then scale.

    By default `eps` is the machine epsilon of f64 for f64, and otherwise that of f32.
    """
    if eps is None:
        double = need_tensor("rms_norm", input)._spec.dtype == "f64"
        eps = float(np.finfo(np.float64 if double else np.float32).eps)
    op = ops.LayerNormalisation(weight is not None, False, "rms_norm", plain(normalized_shape))
    return _normalise(op, op.name, input, eps, weight)


def group_norm(
    input: AnyTensor,
    num_groups: int,
    weight: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    eps: float = 1e-5,
) -> Any:
    """Normalise each group of channels of each sample of `[N, C, ...]`; then scale and shift."""
    op = ops.GroupNormalisation(weight is not None, bias is not None, plain(num_groups))
    return _normalise(op, "group_norm", input, eps, weight, bias)


def batch_norm(
    input: AnyTensor,
    running_mean: AnyTensor | None,
    running_var: AnyTensor | None,
    weight: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Normalise each channel of `[N, C, ...]`; then scale and shift.

    With `training` it uses the batch's statistics, and moves the running ones towards them by
    `momentum`, in place. Without, it uses the running ones.
    """
    op, flags = "batch_norm", (weight is not None, bias is not None)
    given = specs(op, need_tensor(op, input), running_mean, running_var, weight, bias)
    given.append(bool(training))
    dtype = rules.batch_norm(*given).dtype
    epsilon = setting(need_range(op, "eps", eps), input)
    share = setting(need_range(op, "momentum", momentum, 0, 1), input)
    variables = tensors(op, weight, bias)
    if not training:
        statistics = tensors(op, running_mean, running_var)
        return apply(ops.FixedNormalisation(*flags), input, *statistics, epsilon, *variables)

    axes = ops.batch_axes(len(input.shape))
    centre = apply(ops.Centre(axes), _widened(input))
    spread = apply(ops.MeanSquare(axes), centre)
    result = apply(ops.BatchNormalisation(*flags), centre, spread, epsilon, *variables)
    if running_mean is not None and running_var is not None:
        average, batch = ops.RunningAverage(), input.detach()
        mean = apply(average, running_mean.detach(), share, batch)
        variance = apply(average, running_var.detach(), share, batch, spread.detach())
        running_mean.assign(mean)
        running_var.assign(variance)
    return apply(Cast(dtype), result) if dtype in HALVES else result


def _widened(x: Core) -> Any:
    return apply(Cast("f32"), x) if x._spec.dtype in HALVES else x
