"""Ops that rearrange axes. In eager code they are views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._devices.device import CPU, Array, Backend
from .._shapes import layout as rules
from .._shapes.spec import RULES, Spec
from .._shapes.varying import extent, span, varies
from .base import BASIC, Composite, Op, Value


class Movement(Op):
    """An op that only moves elements, and is linear in them."""

    widens = False
    reads_inputs = False


class Reshape(Movement):
    sizes: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        return rules.reshape(x, *self.sizes)

    def forward(self, xp: Backend, x: Array) -> Array:
        return x.reshape(self.sizes)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad.reshape(*x.shape)


class ReshapeBy(Movement, Composite):
    """A reshape to whatever the named rule gives: `flatten`, `squeeze` and their kin."""

    rule: str
    arguments: tuple[Any, ...]

    def infer(self, x: Spec) -> Spec:
        spec: Spec = RULES[self.rule](x, *self.arguments)
        return spec

    def expand(self, x: Value) -> Value:
        return x.reshape(*self.result_shape(x))


class Permute(Movement):
    axes: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        return rules.permute(x, *self.axes)

    def forward(self, xp: Backend, x: Array) -> Array:
        return x.transpose(self.axes)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        rank = len(self.axes)
        return grad.permute(*sorted(range(rank), key=lambda i: self.axes[i] % rank))


class BroadcastTo(Movement):
    sizes: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        return rules.broadcast_to(x, *self.sizes)

    def forward(self, xp: Backend, x: Array) -> Array:
        return xp.broadcast_to(x, self.sizes)

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Any:
        if any(map(varies, self.sizes)):
            return self(BASIC.unbound(inputs[0]))
        return super().compute(spec, inputs)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad


class Slice(Movement):
    """On each axis, the positions of a range."""

    ranges: tuple[range, ...]

    def infer(self, x: Spec) -> Spec:
        return Spec(tuple(map(extent, self.ranges)), x.dtype)

    def forward(self, xp: Backend, x: Array) -> Array:
        return x[_slices(self.ranges)]

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return Unslice(self.ranges, x.shape)(grad)


class Unslice(Movement):
    """Zeros of `shape`, with the input at the positions of the ranges."""

    ranges: tuple[range, ...]
    shape: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        return Spec(self.shape, x.dtype)

    def forward(self, xp: Backend, x: Array) -> Array:
        # The axes keep their order in memory, since a sum of two orders is slow.
        has_order = xp is CPU.xp and 0 not in x.strides and 1 not in x.shape
        result = xp.zeros_like(x, shape=self.shape) if has_order else xp.zeros(self.shape, x.dtype)
        result[_slices(self.ranges)] = x
        return result

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Any:
        if any(map(varies, self.shape)):
            return self(BASIC.unbound(inputs[0]))
        return super().compute(spec, inputs)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return Slice(self.ranges)(grad)


def along(shape: tuple[int, ...], axis: int, positions: range) -> tuple[range, ...]:
    """Ranges that take `positions` on one axis and the whole of the others."""
    return tuple(positions if i == axis % len(shape) else span(n) for i, n in enumerate(shape))


def part(x: Value, axis: int, positions: range) -> Value:
    """The elements at `positions` on one axis."""
    whole = positions == span(x.shape[axis])
    return x if whole else Slice(along(x.shape, axis, positions))(x)


def moved(x: Value, axis: int, to: int) -> Value:
    """`x` with one axis moved, and the others in their order."""
    order = list(range(len(x.shape)))
    order.insert(to % len(x.shape), order.pop(axis))
    return x if order == sorted(order) else x.permute(*order)


def _slices(ranges: tuple[range, ...]) -> tuple[slice, ...]:
    return tuple(
        slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges
    )
