"""Ops for lazy tensors: hooks, flat access, and fills of a shape not yet known."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._devices.device import Array, Backend
from .._errors import brief
from .._shapes import lazy as rules
from .._shapes.spec import Spec
from .._shapes.varying import span
from .arithmetic import Identity
from .base import Composite, Concrete, Op, Value
from .layout import Slice


class Opaque(Op):
    """An op that calls the user's code, so it is neither merged with another nor run early."""

    pure = False
    widens = False

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__


class Hook(Opaque, Identity):
    """The identity, which shows its input to a callback."""

    name: str
    callback: Callable[[Array], object]

    def forward(self, xp: Backend, x: Array) -> Array:
        self.callback(x)
        return x


class AccessElement(Composite):
    """The element at a row-major position."""

    index: int
    widens = False

    def infer(self, x: Spec) -> Spec:
        return rules.access_elem(x)

    def expand(self, x: Value) -> Value:
        count = math.prod(x.shape)
        if not -count <= self.index < count:
            among = f"the {count} elements of {x.spec}"
            raise brief(IndexError, f"access_elem: index {self.index} is out of range for {among}")
        at = self.index + count if self.index < 0 else self.index
        return Slice((span(at, at + 1),))(x.reshape(count)).reshape()


class FillLike(Composite):
    """A number of rank 0, in the shape of `x`."""

    widens = False
    reads_inputs = False

    def infer(self, x: Spec, number: Spec) -> Spec:
        return Spec(x.shape, number.dtype)

    def expand(self, x: Value, number: Value) -> Value:
        return number.broadcast_to(*x.shape)

    def backward(self, which: int, grad: Value, out: Value, x: Value, number: Value) -> None:
        return None


class Draw(Opaque):
    """A random draw that is made when a plan reaches it. Its input only says on which device."""

    produce: Callable[[], Concrete]
    spec: Spec
    must_run = True  # Later draws depend on it.

    def infer(self, anchor: Spec) -> Spec:
        return self.spec

    def forward(self, xp: Backend, anchor: Array) -> Array:
        return self.produce().array


class DrawLike(Opaque):
    """Random draws in the shape of `x`, anew at each run."""

    draw: Callable[[tuple[int, ...]], Array]
    dtype: str | None

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.dtype)

    def forward(self, xp: Backend, x: Array) -> Array:
        return self.draw(x.shape)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> None:
        return None
