"""The op behind a function that `custom_op` defines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._devices.device import Array, Backend
from ..._devices.dtypes import FROM_NUMPY, TO_NUMPY
from ..._errors import DTypeError, ShapeError, TapeError
from ..._ops.base import Value
from ..._ops.lazy import Opaque
from ..._ops.live import as_float
from ..._ops.tuples import MultiOp, tuple_spec
from ..._shapes.dims import show
from ..._shapes.dtypes import FLOATS
from ..._shapes.spec import Spec
from ..cell import CONSTANT, HISTORY, Cell
from ..core import Core, wrap
from ..staging.recording import fresh, read, recording_beside
from .history import Tracked, track, untrack


@dataclass(frozen=True)
class Invocation:
    """One call of a user's op. Its operands are its tensors, and floats that are not known yet."""

    name: str
    forward: Callable[..., Any]
    backward: Callable[..., Any] | None
    rule: Callable[[dict[str, Any]], tuple[Spec, ...]]
    """The results' specs, from the arguments with a spec for each tensor."""
    arguments: dict[str, Any]
    """By name, in order. An operand's entry is filled in at each use."""
    operands: tuple[str, ...]
    floats: frozenset[str]
    inputs: tuple[str, ...]
    backprop_inputs: tuple[str, ...]
    several: bool

    def _with(
        self, operands: Sequence[Any], tensor: Callable[..., Any], number: Callable[..., Any]
    ) -> dict[str, Any]:
        pairs = zip(self.operands, operands, strict=True)
        return self.arguments | {k: (number if k in self.floats else tensor)(x) for k, x in pairs}

    def specs(self, operands: Sequence[Spec]) -> tuple[Spec, ...]:
        return self.rule(self._with(operands, lambda spec: spec, lambda _: None))

    def run(self, xp: Backend, specs: Sequence[Spec], arrays: Sequence[Array]) -> list[Array]:
        arguments = self._with(arrays, _read_only, float)
        results = self.forward(*(arguments[name] for name in self.inputs))
        if not self.several:
            results = [results]
        elif not isinstance(results, tuple | list) or len(results) != len(specs):
            raise ShapeError(f"{self.name}'s forward must return a tuple of {len(specs)} arrays")
        return [self._accepted(xp, *pair) for pair in zip(results, specs, strict=True)]

    def _accepted(self, xp: Backend, result: Any, spec: Spec) -> Array:
        if not isinstance(result, xp.ndarray | np.generic):
            raise DTypeError(
                f"{self.name}'s forward must return an array but returns {type(result).__name__}"
            )
        if result.shape != spec.shape:
            raise ShapeError(
                f"{self.name}'s forward returns shape {show(result.shape)} where its signature "
                f"says {spec}"
            )
        if result.dtype != TO_NUMPY[spec.dtype]:
            raise DTypeError(
                f"{self.name}'s forward returns {result.dtype} where its signature says "
                f"{spec.dtype}; convert the array with `.astype`"
            )
        return xp.array(result, order="C")  # The user may keep the array, and write to it.

    def gradients(
        self, grads: Sequence[Value], outs: Sequence[Value], operands: Sequence[Value]
    ) -> dict[str, Value | None]:
        """By backprop input. They have history if these values do, for the next derivative."""
        if self.backward is None:
            raise TapeError(
                f"{self.name} has no derivative; give `custom_op` a `backward`, or `.detach()` "
                "the input if you mean to drop the gradient"
            )
        with recording_beside(grads[0]):
            return self._gradients(self.backward, grads, outs, operands)

    def _gradients(
        self,
        backward: Callable[..., Any],
        grads: Sequence[Value],
        outs: Sequence[Value],
        operands: Sequence[Value],
    ) -> dict[str, Value | None]:
        grad, out = (tuple(map(_tensor, values)) for values in (grads, outs))
        arguments = self._with(operands, _tensor, as_float)
        given = backward(*((grad, out) if self.several else (*grad, *out)), *arguments.values())
        shares = given if isinstance(given, tuple | list) else [given]
        if len(shares) != len(self.backprop_inputs):
            raise TapeError(
                f"{self.name}'s backward must return a gradient or None for each of "
                f"{', '.join(self.backprop_inputs)}, but returns {len(shares)}"
            )
        tracked = any(isinstance(x, Tracked) for x in (*grads, *outs, *operands))
        found: dict[str, Value | None] = dict.fromkeys(self.backprop_inputs)
        for name, share in zip(self.backprop_inputs, shares, strict=True):
            if share is not None and name in self.operands:
                self._need_gradient(name, share, arguments[name]._spec)
                found[name] = track(read(share._cell), share._cell.history if tracked else None)
        return found

    def _need_gradient(self, name: str, share: object, spec: Spec) -> None:
        needs = f"{self.name}'s backward must return a gradient of"
        if not isinstance(share, Core):
            raise DTypeError(
                f"{needs} `{name}` that is a tensor, not {type(share).__name__}; write it with "
                "tensor ops, so that it works in lazy and compiled code too"
            )
        if share._spec.shape != spec.shape:
            raise ShapeError(f"{needs} shape {spec} for `{name}` but returns {share._spec}")
        if share._spec.dtype != spec.dtype and spec.dtype in FLOATS:
            raise DTypeError(f"{needs} {spec.dtype} for `{name}` but returns {share._spec.dtype}")


def _read_only(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array.copy()  # Other devices' arrays have no such flag.
    view = array.view()
    view.flags.writeable = False
    return view


def _tensor(value: Value) -> Any:
    held, history = untrack(value)
    cell = Cell(fresh(held), CONSTANT if history is None else HISTORY, history)
    return wrap(cell, history is not None)


def _specs(arrays: Sequence[Array]) -> list[Spec]:
    return [Spec(array.shape, FROM_NUMPY[array.dtype]) for array in arrays]


class UserOp(Opaque):
    """A user's op with one result."""

    call: Invocation
    reads_output = True

    def __post_init__(self) -> None:
        self.name = self.call.name

    def forward_inputs(self, count: int) -> Sequence[int]:
        return [at for at, name in enumerate(self.call.operands) if name in self.call.inputs]

    def backprop_inputs(self, count: int) -> Sequence[int]:
        call = self.call
        return [call.operands.index(x) for x in call.backprop_inputs if x in call.operands]

    def infer(self, *operands: Spec) -> Spec:
        specs = self.call.specs(operands)
        return tuple_spec(specs) if self.call.several else specs[0]

    def forward(self, xp: Backend, *operands: Array) -> Array:
        results = self.call.run(xp, self.call.specs(_specs(operands)), operands)
        return results if self.call.several else results[0]

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        names = [self.call.operands[which] for which in wanted]
        if set(names).isdisjoint(self.call.backprop_inputs):
            return [None] * len(wanted)
        grads, outs = (grad, out) if self.call.several else ([grad], [out])
        grads = [y.full_like(0) if x is None else x for x, y in zip(grads, outs, strict=True)]
        found = self.call.gradients(grads, outs, inputs)
        return [found.get(name) for name in names]

    def __repr__(self) -> str:
        return self.name


class UserMultiOp(UserOp, MultiOp):
    """A user's op that is declared to return a tuple."""
