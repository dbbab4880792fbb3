"""The normalisations as functions. Each divides by `sqrt(variance + eps)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._ops import normalisation as ops
from .._ops.arithmetic import Cast
from .._ops.base import Value
from .._shapes import normalisation as rules
from .._shapes.dtypes import HALVES
from .._state.masters import accumulate
from .._tensor.core import Core, apply, apply_all, need_tensor
from .._tensor.interrupts import Uninterrupted
from .._tensor.staging.recording import RECORDER, read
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
    `momentum`, in place. Without, it uses the running ones. They may be f32 for a half input.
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
        fixed = ops.FixedNormalisation(*flags)
        if statistics[0]._spec.dtype == dtype:
            return apply(fixed, input, *statistics, epsilon, *variables)
        wide = apply(fixed, _widened(input), *statistics, epsilon, *map(_widened, variables))
        return apply(Cast(dtype), wide)

    result, mean, variance = apply_all(ops.BatchNormalisation(*flags), input, epsilon, *variables)
    if running_mean is not None and running_var is not None and 0 not in input._spec.shape:
        with Uninterrupted():
            _move(running_mean, share, mean.detach())
            _move(running_var, share, variance.detach())
    return result


def _move(running: Core, share: Value, seen: Core) -> None:
    """Move a running statistic towards the batch's."""
    if RECORDER.get() is None:
        seen._cell.concrete("moving the running statistics")
    accumulate(running._cell, lambda old: ops.RunningAverage()(old, share, read(seen._cell)))


def _widened(x: Core) -> Any:
    return apply(Cast("f32"), x) if x._spec.dtype in HALVES else x
