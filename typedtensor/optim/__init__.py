"""Optimizers, learning-rate schedules and weight averaging."""

from typing import TYPE_CHECKING

from ._ema import ema_update
from ._lbfgs import LBFGS
from ._methods import SGD, Adam, AdamW, RMSprop
from ._optimizer import Optimizer
from ._schedules import cosine, step_decay, warmup

if not TYPE_CHECKING:  # A checker that saw it would let any misspelt name pass.
    from ._spellings import missing_name as __getattr__  # noqa: F401

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "cosine",
    "ema_update",
    "step_decay",
    "warmup",
]
