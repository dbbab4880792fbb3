"""A recurrent layer's steps through a sequence, in one layer and one direction."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

from .._devices.device import Array, Backend
from .._ops import along
from .._ops.arithmetic import Where
from .._ops.base import LARGE, VJP, Value
from .._ops.functions import Relu, Sigmoid, Tanh
from .._ops.layout import part
from .._ops.products import Linear
from .._ops.tuples import MultiComposite, Pack, tuple_spec
from .._shapes import recurrence as rules
from .._shapes.spec import Spec
from .._shapes.varying import span
from .loops import scan, split

StepVJP: TypeAlias = Callable[..., tuple[Array, Array, list[Any]]]
"""From the new state's gradients: those of the two projections, and what reaches the old state
other than through its projection."""


class Sweep(MultiComposite):
    """Its inputs are the input's projection `[length, ..., gates * hidden]` and the state's weight;
    the bias and a mask `[length, ..., 1]` of the steps that count, as far as the flags say; and the
    first state. A step that does not count leaves the state as it is.

    The results are `h` after each step, and the parts of the last state.
    """

    name: str
    reverse: bool
    biased: bool
    masked: bool
    native_from, native_whole = LARGE, True

    def fixed_sizes(self, inputs: Sequence[Value]) -> Collection[int]:
        return inputs[1].shape

    def step(self, from_input: Value, from_state: Value, *state: Value) -> Sequence[Value]:
        """The next state, from the projections of the input and of `h`."""
        raise NotImplementedError

    def advance(self, xp: Backend, *arrays: Array) -> tuple[Sequence[Array], StepVJP]:
        """`step` on host matrices, and its derivative. It may change `from_state`."""
        raise NotImplementedError

    def infer(self, projected: Spec, weight: Spec, *rest: Spec) -> Spec:
        bias, _, state = self._sorted(rest)
        return tuple_spec(rules.swept(self.name, projected, weight, bias, state))

    def _sorted(self, rest: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any, tuple[Any, ...]]:
        """The bias in a tuple if there is one, the mask or `None`, and the state."""
        mask = rest[self.biased] if self.masked else None
        return rest[: self.biased], mask, rest[self.biased + self.masked :]

    def _times(self, length: int) -> range:
        return range(length)[:: -1 if self.reverse else 1]

    def expand(self, projected: Value, weight: Value, *rest: Value) -> Value:
        bias, mask, first = self._sorted(rest)
        xs, length = [projected] if mask is None else [projected, mask], projected.shape[0]

        def step(*values: Value) -> Sequence[Value]:
            state, (row, *counts), layer = split(values, len(first), len(xs))
            new = self.step(row, Linear()(state[0], *layer), *state)
            if counts:
                new = [Where()(counts[0], *pair) for pair in zip(new, state, strict=True)]
            return *new, new[0]

        if length == 1:
            *last, h = step(*first, *(x.reshape(*x.shape[1:]) for x in xs), weight, *bias)
            return Pack()(h.reshape(1, *h.shape), *last)
        *last, outputs = scan(step, first, xs, [weight, *bias], length, self.reverse)
        return Pack()(outputs, *last)

    def forward(self, xp: Backend, *arrays: Array) -> Sequence[Array]:
        return self._run(xp, arrays, None)

    def _run(self, xp: Backend, arrays: Sequence[Array], steps: list[Any] | None) -> list[Array]:
        """The results. Each step adds to `steps` the `h` that it began with, and its VJP."""
        projected, weight = _matrices(arrays[0]), xp.ascontiguousarray(arrays[1].T)
        bias, mask, first = self._sorted(tuple(arrays[2:]))
        (length, count, _), hidden, shape = projected.shape, len(weight), first[0].shape
        outputs = xp.empty((length, count, hidden), weight.dtype)
        state: Sequence[Array] = [x.reshape(count, hidden) for x in first]
        counted = None if mask is None else _matrices(mask)
        for time in self._times(length):
            from_state = state[0].dot(weight)
            if bias:
                from_state += bias[0]
            new, vjp = self.advance(xp, projected[time], from_state, *state)
            if steps is not None:
                steps.append((state[0], vjp))
            if counted is not None:
                new = [xp.where(counted[time], *pair) for pair in zip(new, state, strict=True)]
            state, outputs[time] = new, new[0]
        return [outputs.reshape(length, *shape), *(x.reshape(shape) for x in state)]

    def shortcut(self, xp: Backend, *arrays: Array) -> tuple[Array, VJP]:
        """Each step costs a few calls of NumPy, and the weight's gradient is one product."""
        steps: list[Any] = []
        results = self._run(xp, arrays, steps)
        shapes = [x.shape for x in results]

        def vjp(wanted: Sequence[int], grads: Sequence[Array | None]) -> list[Array]:
            of_outputs, *of_last = (
                xp.zeros(shape, arrays[0].dtype) if grad is None else grad
                for grad, shape in zip(grads, shapes, strict=True)
            )
            found = self._gradients(xp, steps, _matrices(of_outputs), of_last, *arrays[1:])
            return [found[which].reshape(arrays[which].shape) for which in wanted]

        return tuple(results), vjp

    def _gradients(
        self,
        xp: Backend,
        steps: list[Any],
        grad: Array,
        of_last: list[Array],
        weight: Array,
        *rest: Array,
    ) -> list[Array]:
        (_, mask, _), length, (gates, hidden) = self._sorted(rest), len(steps), weight.shape
        counted = None if mask is None else _matrices(mask)
        of_input = xp.empty((length, grad.shape[1], gates), grad.dtype)
        of_state = xp.empty_like(of_input)
        began = xp.empty((length, *grad.shape[1:]), grad.dtype)
        carried: list[Any] = [x.reshape(grad.shape[1:]) for x in of_last]
        for time, (h, vjp) in zip(self._times(length)[::-1], steps[::-1], strict=True):
            given = carried = [carried[0] + grad[time], *carried[1:]]
            if counted is not None:
                given = [xp.where(counted[time], x, 0) for x in carried]
            of_input[time], of_state[time], earlier = vjp(*given)
            began[time], earlier[0] = h, earlier[0] + of_state[time].dot(weight)
            if counted is not None:
                pairs = zip(earlier, carried, strict=True)
                earlier = [xp.where(counted[time], *pair) for pair in pairs]
            carried = earlier
        rows = of_state.reshape(-1, gates)
        of_bias = [along.column_sums(rows)] if self.biased else []
        of_weight = rows.T @ began.reshape(-1, hidden)
        return [of_input, of_weight, *of_bias, *[None] * self.masked, *carried]


class LstmSweep(Sweep):
    def step(self, from_input: Value, from_state: Value, *state: Value) -> Sequence[Value]:
        admit, forget, candidate, emit = _columns(from_input + from_state, 1, 1, 1, 1)
        memory = Sigmoid()(forget) * state[1] + Sigmoid()(admit) * Tanh()(candidate)
        return Sigmoid()(emit) * Tanh()(memory), memory

    def advance(self, xp: Backend, *arrays: Array) -> tuple[Sequence[Array], StepVJP]:
        from_input, gates, _, old = arrays
        gates += from_input
        gates = _by_gate(gates, 4).copy()
        candidate = xp.tanh(gates[2])
        admit, forget, _, emit = _sigmoid_in_place(xp, gates)
        memory = forget * old + admit * candidate
        shown = xp.tanh(memory)

        def vjp(of_h: Array, of_memory: Array) -> tuple[Array, Array, list[Any]]:
            of_memory = of_memory + of_h * emit * (1 - shown * shown)
            slopes = (1 - gates) * gates
            slopes[0] *= candidate
            slopes[1] *= old
            slopes[2] = admit * (1 - candidate * candidate)
            slopes[:3] *= of_memory
            slopes[3] *= of_h * shown
            slopes = slopes.swapaxes(0, 1).reshape(from_input.shape)
            return slopes, slopes, [0, of_memory * forget]

        return (emit * shown, memory), vjp


class GruSweep(Sweep):
    def step(self, from_input: Value, from_state: Value, *state: Value) -> Sequence[Value]:
        input_gates, fresh = _columns(from_input, 2, 1)
        state_gates, recalled = _columns(from_state, 2, 1)
        reset, update = _columns(Sigmoid()(input_gates + state_gates), 1, 1)
        candidate = Tanh()(fresh + reset * recalled)
        return (candidate + update * (state[0] - candidate),)

    def advance(self, xp: Backend, *arrays: Array) -> tuple[Sequence[Array], StepVJP]:
        from_input, from_state = _by_gate(arrays[0], 3), _by_gate(arrays[1], 3)
        gates = _sigmoid_in_place(xp, xp.add(from_input[:2], from_state[:2], order="C"))
        (reset, update), recalled = gates, from_state[2]
        candidate = xp.tanh(from_input[2] + reset * recalled)
        gap = arrays[2] - candidate

        def vjp(of_h: Array) -> tuple[Array, Array, list[Any]]:
            of_fresh = of_h * (1 - update) * (1 - candidate * candidate)
            slopes = (1 - gates) * gates
            of_gates = slopes[0] * of_fresh * recalled, slopes[1] * of_h * gap
            of_input = xp.concatenate((*of_gates, of_fresh), 1)
            return of_input, xp.concatenate((*of_gates, of_fresh * reset), 1), [of_h * update]

        return (candidate + update * gap,), vjp


class TanhSweep(Sweep):
    def step(self, from_input: Value, from_state: Value, *state: Value) -> Sequence[Value]:
        return (Tanh()(from_input + from_state),)

    def advance(self, xp: Backend, *arrays: Array) -> tuple[Sequence[Array], StepVJP]:
        h = xp.tanh(arrays[0] + arrays[1])
        return (h,), lambda of_h: (slope := of_h * (1 - h * h), slope, [0])


class ReluSweep(Sweep):
    def step(self, from_input: Value, from_state: Value, *state: Value) -> Sequence[Value]:
        return (Relu()(from_input + from_state),)

    def advance(self, xp: Backend, *arrays: Array) -> tuple[Sequence[Array], StepVJP]:
        h = xp.maximum(arrays[0] + arrays[1], 0)
        return (h,), lambda of_h: (slope := xp.where(h <= 0, 0, of_h), slope, [0])


def _columns(x: Value, *shares: int) -> list[Value]:
    """The last axis, cut in these proportions."""
    unit = x.shape[-1] // sum(shares)
    edges = [0, *accumulate(share * unit for share in shares)]
    return [part(x, -1, span(*pair)) for pair in pairwise(edges)]


def _matrices(x: Array) -> Array:
    """With the axes between the first and the last merged."""
    return x.reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1])


def _by_gate(x: Array, gates: int) -> Array:
    return x.reshape(len(x), gates, x.shape[1] // gates).swapaxes(0, 1)


def _sigmoid_in_place(xp: Backend, x: Array) -> Array:
    xp.exp(xp.negative(x, out=x), out=x)
    x += 1
    return xp.divide(1, x, out=x)
