"""Ops that work along axes."""

from __future__ import annotations

import math

import numpy as np

from .._devices.device import Array, Backend
from .._shapes import reductions as rules
from .._shapes.axes import Axes, resolve_axes
from .._shapes.spec import Spec
from . import along
from .base import Op, Value


class Reduction(Op):
    axis: Axes
    keepdims: bool

    def axes(self, x: Value | Array) -> tuple[int, ...]:
        return resolve_axes("reduce", x.shape, self.axis)

    def by_method(self, name: str, x: Array) -> Array:
        """The array's own reduction, asked for in the way that CuPy too accepts."""
        axes = self.axes(x)
        return getattr(x, name)(axis=axes, keepdims=self.keepdims) if axes else x

    def count(self, x: Value) -> int:
        """How many elements of `x` go into each element of the result."""
        return math.prod(x.shape[axis] for axis in self.axes(x))

    def kept(self, result: Value, x: Value) -> Value:
        """`result` with the reduced axes back at size 1, so that it broadcasts against `x`."""
        axes = self.axes(x)
        return result.reshape(*[1 if i in axes else size for i, size in enumerate(x.shape)])

    def shared_among_ties(self, grad: Value, out: Value, x: Value) -> Value:
        """The gradient of a reduction that picks an element, or NaN if there is one."""
        winners = x.equals(self.kept(out, x)) | x.differs(x)
        ties = winners.astype(x.dtype).sum(self.axes(x), keepdims=True)
        return (self.kept(grad, x) / ties).where(winners)


class Sum(Reduction):
    reads_inputs = False

    def infer(self, x: Spec) -> Spec:
        return rules.sum(x, self.axis, self.keepdims)

    def forward(self, xp: Backend, x: Array) -> Array:
        if xp is not np:
            wide = x if x.dtype.kind == "f" else x.astype(xp.int64, copy=False)
            return self.by_method("sum", wide)
        if x.dtype.kind != "f":
            return xp.add.reduce(x, self.axis, xp.int64, keepdims=self.keepdims)
        if x.size <= along.SMALL:
            return xp.add.reduce(x, self.axis, keepdims=self.keepdims)
        axes = self.axes(x)
        total = along.total(x, axes)
        return total if self.keepdims else total.squeeze(axes)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return self.kept(grad, x).broadcast_to(*x.shape)


class Extreme(Reduction):
    """NaN passes through, and ties share the gradient evenly."""

    name: str  # "max" or "min"
    reads_output = True

    def infer(self, x: Spec) -> Spec:
        return rules.extreme(self.name, x, self.axis, self.keepdims)

    def forward(self, xp: Backend, x: Array) -> Array:
        if xp is not np:
            return self.by_method(self.name, x)
        if x.size <= along.SMALL:
            return getattr(x, self.name)(axis=self.axis, keepdims=self.keepdims)
        axes = self.axes(x)
        found = along.extreme(np.maximum if self.name == "max" else np.minimum, x, axes)
        return found if self.keepdims else found.squeeze(axes)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return self.shared_among_ties(grad, out, x)


class Position(Reduction):
    """Where the first extreme element is. NaN counts as the most extreme."""

    name: str  # "argmax" or "argmin"

    def infer(self, x: Spec) -> Spec:
        return rules.position(self.name, x, self.axis, self.keepdims)

    def forward(self, xp: Backend, x: Array) -> Array:
        along_axis = {"axis": self.axis if x.ndim else None, "keepdims": self.keepdims}
        found = getattr(x, self.name)(**along_axis)
        if xp is not np and x.dtype.kind == "f":  # Of several NaN, CuPy may pick a later one.
            nans = x != x
            found = xp.where(nans.any(**along_axis), nans.argmax(**along_axis), found)
        return found.astype(xp.int64, copy=False)


class Quantifier(Reduction):
    name: str  # "any" or "all"

    def infer(self, x: Spec) -> Spec:
        return rules.quantifier(self.name, x, self.axis, self.keepdims)

    def forward(self, xp: Backend, x: Array) -> Array:
        return self.by_method(self.name, x)


class Cumsum(Op):
    axis: int
    reverse: bool = False
    reads_inputs = False

    def infer(self, x: Spec) -> Spec:
        return rules.running("cumsum", x, self.axis)

    def forward(self, xp: Backend, x: Array) -> Array:
        wide = xp.float64 if x.dtype.kind == "f" else xp.int64  # A running f32 total would stall.
        if self.reverse and x.ndim:
            totals = xp.flip(xp.flip(x, self.axis).cumsum(self.axis, wide), self.axis)
        else:
            totals = x.cumsum(self.axis if x.ndim else None, wide).reshape(x.shape)
        return totals.astype(x.dtype, copy=False) if x.dtype.kind == "f" else totals

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return Cumsum(self.axis, not self.reverse)(grad)
