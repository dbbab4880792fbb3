"""Ops that pick elements by integer tensors, and their adjoints.

They trust their indices. Whatever takes indices from a user passes them through `InRange` first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._devices.device import CPU, Array, Backend
from .._shapes import gathering as rules
from .._shapes.joining import resized
from .._shapes.spec import Spec
from .._shapes.varying import varies
from .base import BASIC, LARGE, Composite, Op, Value
from .layout import moved


class InRange(Op):
    """The indices as i64, once they are seen to be below `size`. `what` names one in the error.

    With `wrap`, negative ones count from the end.
    """

    size: int
    what: str | rules.Refusal
    wrap: bool = False
    must_run = True

    def infer(self, index: Spec) -> Spec:
        return Spec(index.shape, "i64")

    def forward(self, xp: Backend, index: Array) -> Array:
        given = index = index.astype(xp.int64, copy=False)
        if self.wrap:
            index = index + (index < 0) * self.size
        outside = index.view(xp.uint64) >= self.size
        if outside.any():
            raise rules.out_of_range(self.what, int(given.ravel()[outside.argmax()]), self.size)
        return index

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Any:
        return (
            self(BASIC.unbound(inputs[0])) if varies(self.size) else super().compute(spec, inputs)
        )


def forbid(mask: Value, refusal: rules.Refusal) -> Value:
    """A check that raises if `mask` holds anywhere, in eager and compiled code alike."""
    return InRange(1, refusal)(mask.astype("i64"))


class Pick(Op):
    """Along `axis`, the elements at the indices, which match `x` on the other axes."""

    axis: int
    widens = False
    reads_inputs = False
    native_from = LARGE

    def infer(self, x: Spec, index: Spec) -> Spec:
        return rules.gather(x, index, self.axis)

    def forward(self, xp: Backend, x: Array, index: Array) -> Array:
        return x[_positions(xp, index, self.axis)]

    def backward(self, which: int, grad: Value, out: Value, x: Value, index: Value) -> Value:
        return Unpick(self.axis, x.shape[self.axis])(grad, index)

    def is_large(self, inputs: Sequence[Any]) -> bool:
        return super().is_large(inputs[1:])


class Unpick(Op):
    """Zeros with `size` along `axis`, to which each element is added at its index."""

    axis: int
    size: int
    reads_inputs = False

    def infer(self, x: Spec, index: Spec) -> Spec:
        return resized(x, self.axis % len(x.shape), self.size)

    def forward(self, xp: Backend, x: Array, index: Array) -> Array:
        shape = list(x.shape)
        shape[self.axis] = self.size
        result = xp.zeros(shape, x.dtype)
        if index.shape[self.axis] == 1:  # No position can repeat.
            result[_positions(xp, index, self.axis)] = x
        elif index.size:  # `add.at` has a fast loop for flat indices only.
            _add_at(xp, result.reshape(-1), flat_places(xp, index, self.axis, shape), x.ravel())
        return result

    def backward(self, which: int, grad: Value, out: Value, x: Value, index: Value) -> Value:
        return Pick(self.axis)(grad, index)


def _add_at(xp: Backend, target: Array, index: Array, x: Array) -> None:
    if xp is CPU.xp or x.dtype.kind == "f":
        xp.add.at(target, index, x)
        return
    # A GPU has atomic sums for few integer types. Unsigned ones wrap to the same bits.
    totals = target.astype(xp.int64)
    xp.add.at(totals.view(xp.uint64), index, x.astype(xp.int64).view(xp.uint64))
    target[...] = totals.astype(target.dtype)


def flat_places(xp: Backend, index: Array, axis: int, shape: list[int]) -> Array:
    """Where each index along `axis` points in a flattened array of `shape`."""
    if not index.size:
        return index.ravel()
    return xp.ravel_multi_index(_positions(xp, index, axis), shape).ravel()


def _positions(xp: Backend, index: Array, axis: int) -> tuple[Array, ...]:
    return tuple(
        index
        if i == axis % index.ndim
        else xp.arange(size).reshape(size, *[1] * (index.ndim - i - 1))
        for i, size in enumerate(index.shape)
    )


class Take(Op):
    """Whole rows of a table, one for each index."""

    widens = False
    reads_inputs = False
    native_from = LARGE

    def infer(self, table: Spec, index: Spec) -> Spec:
        return rules.take(table, index)

    def forward(self, xp: Backend, table: Array, index: Array) -> Array:
        # `take` is the faster, but would first copy a table that is not contiguous.
        return table.take(index, axis=0) if table.flags.c_contiguous else table[index]

    def backward(self, which: int, grad: Value, out: Value, table: Value, index: Value) -> Value:
        return Untake(table.shape[0])(grad, index)

    def is_large(self, inputs: Sequence[Any]) -> bool:
        """NumPy takes rows as fast, but adds them up slowly. So only the gradient counts."""
        return super().is_large(inputs[2:])


def take_along(x: Value, index: Value, axis: int) -> Value:
    """The whole slices at a vector of positions on one axis."""
    return moved(Take()(moved(x, axis, 0), index), 0, axis)


class Untake(Op):
    """A table of `size` rows of zeros, to which each row is added at its index."""

    size: int
    reads_inputs = False

    def infer(self, x: Spec, index: Spec) -> Spec:
        return Spec((self.size, *x.shape[len(index.shape) :]), x.dtype)

    def forward(self, xp: Backend, x: Array, index: Array) -> Array:
        row = x.shape[index.ndim :]
        width = math.prod(row)
        # `add.at` has a fast loop for flat indices only.
        flat = (index.reshape(-1, 1) * width + xp.arange(width)).ravel()
        result = xp.zeros(self.size * width, x.dtype)
        _add_at(xp, result, flat, x.ravel())
        return result.reshape(self.size, *row)

    def backward(self, which: int, grad: Value, out: Value, x: Value, index: Value) -> Value:
        return Take()(grad, index)


class Gather(Composite):
    axis: int
    widens = False

    def infer(self, x: Spec, index: Spec) -> Spec:
        return rules.gather(x, index, self.axis)

    def expand(self, x: Value, index: Value) -> Value:
        return Pick(self.axis)(x, InRange(x.shape[self.axis], "gather: index")(index))


class ScatterAdd(Composite):
    axis: int
    reads_inputs = False
    native_from = LARGE

    def infer(self, x: Spec, index: Spec, source: Spec) -> Spec:
        return rules.scatter_add(x, index, source, self.axis)

    def expand(self, x: Value, index: Value, source: Value) -> Value:
        return x + Unpick(self.axis, x.shape[self.axis])(source, self._checked(x, index))

    def backward(self, which: int, grad: Value, out: Value, x: Value, *rest: Value) -> Value:
        return Pick(self.axis)(grad, self._checked(x, rest[0])) if which else grad

    def _checked(self, x: Value, index: Value) -> Value:
        return InRange(x.shape[self.axis], "scatter_add: index")(index)


class GatherLast(Composite):
    """One element of each row. `what` names an index in the error for one that is out of range."""

    what: str = "gather_last_dim: index"
    widens = False

    def infer(self, x: Spec, index: Spec) -> Spec:
        return rules.gather_last_dim(x, index)

    def expand(self, x: Value, index: Value) -> Value:
        x = x if x.shape else x.reshape(1)
        checked = InRange(x.shape[-1], self.what)(index)
        return Pick(-1)(x, checked.reshape(*index.shape, 1)).reshape(*index.shape)
