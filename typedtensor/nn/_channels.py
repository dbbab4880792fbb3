"""Dropout and normalisation of each channel of each sample."""

from __future__ import annotations

from typing import Any, ClassVar

from .._devices.dtypes import DType, f32
from .._devices.random import stream
from .._ops.channels import ChannelDropout
from .._ops.live import is_live
from .._shapes import channels as rules
from .._tensor.autodiff.untrained import untrained
from .._tensor.core import apply, need_tensor
from .._tensor.creation import Rng
from .._tensor.interrupts import Uninterrupted
from .._tensor.methods.elementwise import need_probability, noise_key
from .._tensor.tensor import AnyTensor
from ._arguments import label, need_range, setting, specs
from ._initializers import Initializer
from ._module import Module
from ._normalisation import batch_norm, group_norm
from ._normalisation_layers import N, RunningNorm
from ._settings import need_number
from ._types import X


def _dropped(op: str, x: X, p: float, rng: Rng, training: bool | None) -> X:
    """With `training=None` the tape decides."""
    rules.channel_dropout(op, need_tensor(op, x)._spec)
    need_probability(op, p)
    if not (is_live(p) or p) or training is False:
        return x
    if not (training or x._owns_tape):
        return untrained(x, op)
    result: X = apply(ChannelDropout(op), x, setting(p, x), noise_key(x, rng))
    return result


def dropout1d(input: X, p: float = 0.5, *, rng: Rng = None) -> X:
    """`dropout2d` for `[batch, channels, length]`."""
    return _dropped("dropout1d", input, p, rng, None)


def dropout2d(input: X, p: float = 0.5, *, rng: Rng = None) -> X:
    """`input.dropout(p)` for whole channels of `[batch, channels, height, width]`."""
    return _dropped("dropout2d", input, p, rng, None)


def dropout3d(input: X, p: float = 0.5, *, rng: Rng = None) -> X:
    """`dropout2d` for `[batch, channels, depth, height, width]`."""
    return _dropped("dropout3d", input, p, rng, None)


class _ChannelDropout(Module):
    _keeps_shape = True
    _kind: ClassVar[str]

    def __init__(self, p: float = 0.5, *, rng: Rng = None) -> None:
        self.p = need_number(self._kind, "p", p, 0, 1)
        self.rng = None if rng is None else stream(rng)

    def forward(self, x: X) -> X:
        training = None if self._mode == "tape" else self.is_training(x)
        return _dropped(self._kind, x, self.p, self.rng, training)


class Dropout1d(_ChannelDropout):
    """`Dropout2d` for `[batch, channels, length]`."""

    _kind = "Dropout1d"


class Dropout2d(_ChannelDropout):
    """`Dropout` for whole channels of `[batch, channels, height, width]`."""

    _kind = "Dropout2d"


class Dropout3d(_ChannelDropout):
    """`Dropout2d` for `[batch, channels, depth, height, width]`."""

    _kind = "Dropout3d"


def instance_norm(
    input: AnyTensor,
    running_mean: AnyTensor | None = None,
    running_var: AnyTensor | None = None,
    weight: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Normalise each channel of each sample of `[N, C, ...]`; then scale and shift.

    Running statistics move towards the mean of the samples' own by `momentum`, in place. Without
    `use_input_stats`, they are used instead.
    """
    op = "instance_norm"
    given = specs(op, need_tensor(op, input), running_mean, running_var, weight, bias)
    given.append(bool(use_input_stats))
    rules.instance_norm(*given)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    result = group_norm(input, input.shape[1], weight, bias, eps)
    if running_mean is not None and running_var is not None:
        share = need_range(op, "momentum", momentum, 0, 1)
        values = input.detach().astype(running_mean.dtype).flatten(2)
        means, variances = values.mean(axis=2), values.var(axis=2, correction=1)
        with Uninterrupted():
            for running, own in (running_mean, means), (running_var, variances):
                running.assign(running + (own.mean(axis=0) - running) * share)
    return result


class _InstanceNorm(RunningNorm[N]):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        super().__init__(
            num_features,
            eps,
            need_number(self._kind, "momentum", momentum, 0, 1),
            affine,
            track_running_stats,
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            device=device,
            rng=rng,
        )

    def forward(self, x: X) -> X:
        rules.instance_normalised(self._kind, self._sizes, need_tensor(self._kind, x)._spec)
        variables = self.running_mean, self.running_var, self.weight, self.bias
        own = self.running_mean is None or (self.is_training(x) and not self._is_frozen())
        result: X = instance_norm(x, *variables, own, self.momentum or 0.0, self.eps)
        skipped = not own and self._mode == "tape" and not self._is_frozen()
        return untrained(result, self._kind) if skipped else result

    def _label(self) -> str:
        usual = {"eps": 1e-5, "momentum": 0.1, "affine": False, "track_running_stats": False}
        return label(self, *self._sizes, **usual)


class InstanceNorm1d(_InstanceNorm[N]):
    """`InstanceNorm2d` for `[batch, channels, length]`."""

    _kind = "InstanceNorm1d"


class InstanceNorm2d(_InstanceNorm[N]):
    """Normalise each channel of each sample of `[batch, channels, height, width]`.

    With `affine` it then scales and shifts each channel. With `track_running_stats` it keeps
    running statistics, and uses them when `BatchNorm2d` would.
    """

    _kind = "InstanceNorm2d"


class InstanceNorm3d(_InstanceNorm[N]):
    """`InstanceNorm2d` for `[batch, channels, depth, height, width]`."""

    _kind = "InstanceNorm3d"
