"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from .._devices.dtypes import f32, f64, i64
from .._errors import ConfigError
from .._ops.gathering import InRange
from .._shapes import sequences as rules
from .._shapes.gathering import Refusal
from .._tensor.core import Core, apply, need_tensor
from .._tensor.creation import arange, tensor
from .._tensor.methods.elementwise import where
from .._tensor.methods.joining import stack
from .._tensor.tensor import AnyTensor
from .._tensor.transforms.control import scan
from ._arguments import plain, specs
from ._losses import Reduction

_NEVER: Final = -1e30
"""Stands for the logarithm of zero. With -inf, an unreached state would have NaN slopes."""

_BLANK_TARGET: Final = Refusal(ConfigError, "ctc_loss needs targets without the blank class")


def _lengths(given: AnyTensor | Sequence[int], beside: AnyTensor) -> Any:
    return given if isinstance(given, Core) else tensor(given, device=beside.device)


def ctc_loss(
    log_probs: AnyTensor,
    targets: AnyTensor,
    input_lengths: AnyTensor | Sequence[int],
    target_lengths: AnyTensor | Sequence[int],
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Any:
    """Minus the log-probability of each target, summed over all its alignments with the steps.

    `log_probs` is `[batch, time, classes]`, with the batch first, and `targets` is padded to
    `[batch, length]`. The mean divides each loss by its target's length first. A target that is
    too long for its input has the loss inf, or with `zero_infinity` 0, and no gradient.

    >>> import typedtensor as tt
    >>> halves = tt.full(1, 2, 2, value=0.5).log()  # Three of the four paths spell [1].
    >>> round((-tt.nn.ctc_loss(halves, tt.tensor([[1]]), [2], [1])).exp().item(), 4)
    0.75
    """
    op = "ctc_loss"
    need_tensor(op, log_probs)
    steps, lengths = _lengths(input_lengths, log_probs), _lengths(target_lengths, log_probs)
    given: list[Any] = [*specs(op, log_probs, need_tensor(op, targets), steps, lengths), reduction]
    rules.ctc_loss(*given)
    (_, time, classes), longest = log_probs.shape, targets.shape[1]
    if type(blank := plain(blank)) is not int or not 0 <= blank < classes:
        raise ConfigError(f"{op} needs `blank` to be one of its {classes} classes but gets {blank}")
    steps = apply(InRange(time + 1, "ctc_loss: input length"), steps)
    lengths = apply(InRange(longest + 1, "ctc_loss: target length"), lengths)

    real = arange(longest, device=log_probs.device)[None] < lengths[:, None]
    labels = apply(InRange(classes, "ctc_loss: class"), where(real, targets.astype(i64), blank))
    apply(InRange(1, _BLANK_TARGET), (real & (labels == blank)).astype(i64))
    wide = log_probs if log_probs.dtype is f64 else log_probs.astype(f32)
    likelihood = _log_likelihood(wide, labels, steps, lengths, blank)
    losses = where(likelihood <= _NEVER / 2, 0.0 if zero_infinity else math.inf, -likelihood)
    if reduction == "mean":
        losses = (losses / lengths.clamp(min=1).astype(losses.dtype)).mean()
    return (losses.sum() if reduction == "sum" else losses).astype(log_probs.dtype)


def _log_likelihood(log_probs: Any, labels: Any, steps: Any, lengths: Any, blank: int) -> Any:
    """The forward algorithm. The states are the labels, with a blank before and after each."""
    (batch, time, _), device = log_probs.shape, log_probs.device
    count = 2 * labels.shape[1] + 1
    states = stack([labels * 0 + blank, labels], axis=2).flatten(1).pad((0, 1), value=blank)
    may_skip = states != states.pad((2, 0), value=blank)[:, :count]
    running = arange(time, device=device)[:, None] < steps[None]
    emitted = log_probs.gather(states[:, None].broadcast_to(batch, time, count), axis=2)
    emitted = where(running[..., None], emitted.swapaxes(0, 1), 0.0).clamp(min=_NEVER)

    def advance(alpha: Any, row: tuple[Any, Any]) -> tuple[Any, None]:
        shifted = alpha.pad((2, 0), value=_NEVER)
        sources = [alpha, shifted[:, 1:-1], where(may_skip, shifted[:, :-2], _NEVER)]
        return where(row[1][:, None], stack(sources).logsumexp(0) + row[0], alpha), None

    position = arange(count, device=device)[None]
    start = (position > 0).astype(log_probs.dtype).broadcast_to(batch, count) * _NEVER
    alpha, _ = scan(advance, start, (emitted, running))
    behind = 2 * lengths[:, None] - position
    return where((behind == 0) | (behind == 1), alpha, _NEVER).logsumexp(1)
