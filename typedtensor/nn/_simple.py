"""Layers without variables that are not activations."""

from __future__ import annotations

from typing import Any, Generic

from typing_extensions import TypeVar

from .._devices.random import stream
from .._shapes import modules as rules
from .._shapes.dtypes import need_float
from .._tensor.autodiff.untrained import untrained
from .._tensor.core import integers, need_tensor
from .._tensor.creation import Rng
from .._tensor.methods.elementwise import need_probability
from .._tensor.tensor import AnyTensor
from ._module import Module
from ._settings import need_number
from ._types import X

Anything = TypeVar("Anything")
Start = TypeVar("Start", bound=int, default=Any)
End = TypeVar("End", bound=int, default=Any)


class Identity(Module):
    """Its input."""

    _keeps_shape = True

    def forward(self, x: Anything) -> Anything:
        return x


def dropped(layer: Module, x: X, p: float, rng: Rng) -> X:
    """The dropout of `layer`. What it skips for want of a tape cannot join a training step."""
    if not p:
        return x
    if layer.is_training(x):
        return x._dropped(p, stream(rng))
    return x if layer._mode == "eval" else untrained(x, type(layer).__name__)


class Dropout(Module):
    """In training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`."""

    _keeps_shape = True

    def __init__(self, p: float = 0.5, *, rng: Rng = None) -> None:
        self.p = need_number("Dropout", "p", p, 0, 1)
        self.rng = None if rng is None else stream(rng)

    def forward(self, x: X) -> X:
        need_tensor("Dropout", x)
        need_probability("Dropout", self.p)
        need_float("Dropout", x._spec.dtype)
        return dropped(self, x, self.p, self.rng)


class Flatten(Module, Generic[Start, End]):
    """The axes from `start_dim` to `end_dim` merged into one: by default, all but the batch's."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self._sizes = rules.flatten_sizes(*integers("Flatten", (start_dim, end_dim), "axes"))

    def forward(self, x: AnyTensor) -> Any:
        need_tensor("Flatten", x)
        return x.flatten(*self._sizes)

    def _label(self) -> str:
        return f"{type(self).__name__}{self._sizes if self._sizes != (1, -1) else '()'}"
