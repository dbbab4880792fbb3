"""Learning-rate schedules: functions of the number of steps taken so far."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ..nn._settings import need_count
from ._rate import Rate
from ._settings import non_negative


def warmup(lr: Rate, steps: int) -> Callable[[int], float]:
    """Rise evenly to `lr` over `steps` steps. If `lr` is a schedule, it starts after them.

    >>> schedule = warmup(step_decay(1.0, every=2, factor=0.5), 4)
    >>> [schedule(step) for step in range(7)]
    [0.25, 0.5, 0.75, 1.0, 1.0, 1.0, 0.5]
    """
    lr = lr if callable(lr) else non_negative("warmup", "lr", lr)
    return partial(_warmup, lr, need_count("warmup", "steps", steps))


def cosine(lr: float, steps: int, *, final: float = 0.0) -> Callable[[int], float]:
    """Fall from `lr` to `final` along half a cosine wave of `steps` steps, and stay there."""
    lr, final = non_negative("cosine", "lr", lr), non_negative("cosine", "final", final)
    return partial(_cosine, lr, final, need_count("cosine", "steps", steps, low=1))


def step_decay(lr: float, every: int, factor: float = 0.1) -> Callable[[int], float]:
    """Start at `lr`, and multiply it by `factor` after each `every` steps."""
    lr, factor = non_negative("step_decay", "lr", lr), non_negative("step_decay", "factor", factor)
    return partial(_step_decay, lr, factor, need_count("step_decay", "every", every, low=1))


def _warmup(lr: Rate, steps: int, step: int) -> float:
    rate = lr(max(step - steps, 0)) if callable(lr) else lr
    return rate * (step + 1) / steps if step < steps else rate


def _cosine(lr: float, final: float, steps: int, step: int) -> float:
    return final + (lr - final) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2


def _step_decay(lr: float, factor: float, every: int, step: int) -> float:
    return lr * factor ** (step // every)
