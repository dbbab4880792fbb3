"""Ops with several results.

Such an op gives one value, a tuple, and `Result` takes each part out of it. So a graph, a tape and
whatever copies them need no second kind of op.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Final, cast

import numpy as np

from .._devices.device import CPU, Array, Backend, Device
from .._shapes.dims import Shape
from .._shapes.dtypes import FLOATS
from .._shapes.spec import Spec
from .base import Composite, Concrete, Op, Value, fitted, widened

TUPLE: Final = "tuple"
"""The dtype of a tuple. Its `shape` holds its parts' specs, and its `array` their arrays."""

DIFFERENTIABLE: Final = frozenset({*FLOATS, TUPLE})
"""The dtypes of the values that a gradient can pass through."""


def tuple_spec(parts: Iterable[Spec]) -> Spec:
    return Spec(cast(Shape, tuple(parts)), TUPLE)


def part_specs(spec: Spec) -> Sequence[Spec]:
    """The specs of an op's results, whether it has one or several."""
    return cast(Sequence[Spec], spec.shape) if spec.dtype == TUPLE else (spec,)


def unpack(value: Value) -> list[Value]:
    """An op's results, whether it has one or several. A hollow tuple has hollow parts."""
    if value.spec.dtype != TUPLE:
        return [value]
    specs = part_specs(value.spec)
    if type(value) is Value:
        return [Value(spec, value.device) for spec in specs]
    if isinstance(value, Concrete):
        return [Concrete(*pair, value.device) for pair in zip(specs, value.array, strict=True)]
    return [Result(position)(value) for position in range(len(specs))]


class MultiOp(Op):
    """An op with any number of results, and one call for all its inputs' gradients.

    `infer` returns a `tuple_spec`, and `forward` a sequence of arrays. In `vjp`, `grad` and `out`
    are lists, and a result that nothing has used has the gradient `None`.
    """

    def results(self, *inputs: Value) -> list[Value]:
        return unpack(self(*inputs))

    def first_result(self, *inputs: Value) -> Value:
        return Result(0)(self(*inputs))

    def narrowed(self, result: Value, spec: Spec) -> Value:
        pairs = zip(unpack(result), part_specs(spec), strict=True)
        return Pack()(*(x.astype(wanted.dtype) for x, wanted in pairs))

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        device = inputs[0].device
        arrays = device.run(self.forward, device.xp, *[x.array for x in inputs])
        return Concrete(spec, tuple(map(np.asarray, arrays) if device is CPU else arrays), device)

    def input_gradients(
        self, wanted: Sequence[int], grad: Value, out: Value, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        assert isinstance(grad, Cotangents)
        grads, given = grad.parts(), inputs
        outs = unpack(out if self.reads_output else Value(out.spec, out.device))
        if self.widens:
            grads = [None if x is None else widened(x) for x in grads]
            outs = list(map(widened, outs)) if self.reads_output else outs
            given = list(map(widened, inputs)) if self.reads_inputs else inputs
        shares = self.vjp(wanted, grads, outs, given)
        return [fitted(share, inputs[which]) for which, share in zip(wanted, shares, strict=True)]


class MultiComposite(MultiOp, Composite):
    """A `Composite` with several results. Its `expand` returns `Pack()(*results)`."""

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        if not self.expands and inputs[0].device is CPU:
            return MultiOp.compute(self, spec, inputs)
        return Composite.compute(self, spec, inputs)


class Pack(MultiOp):
    """Its inputs, as a tuple."""

    widens = False
    reads_inputs = False

    def infer(self, *parts: Spec) -> Spec:
        return tuple_spec(parts)

    def forward(self, xp: Backend, *parts: Array) -> Sequence[Array]:
        return parts

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        return [grad[which] for which in wanted]


class Result(Op):
    """One part of a tuple."""

    position: int
    widens = False
    reads_inputs = False

    def infer(self, results: Spec) -> Spec:
        return part_specs(results)[self.position]

    def forward(self, xp: Backend, results: Sequence[Array]) -> Array:
        return results[self.position]

    def backward(self, which: int, grad: Value, out: Value, results: Value) -> Value:
        return Cotangents(results.spec, results.device, {self.position: grad})


class Cotangents(Value):
    """The gradient of a tuple: that of each part that has one. It is only ever added to another."""

    __slots__ = ("by_position",)

    def __init__(self, spec: Spec, device: Device, by_position: dict[int, Value]) -> None:
        super().__init__(spec, device)
        self.by_position = by_position

    def parts(self) -> list[Value | None]:
        return [self.by_position.get(at) for at in range(len(self.spec.shape))]

    def __add__(self, other: Value | float) -> Value:
        assert isinstance(other, Cotangents)
        sums = dict(self.by_position)
        for at, grad in other.by_position.items():
            sums[at] = sums[at] + grad if at in sums else grad
        return Cotangents(self.spec, self.device, sums)
