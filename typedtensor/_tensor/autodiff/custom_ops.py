"""The ops behind a function that `custom_op` defines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from ..._devices.device import Array, Backend
from ..._devices.dtypes import FROM_NUMPY, TO_NUMPY
from ..._errors import DTypeError, ShapeError, TapeError
from ..._ops.base import Value
from ..._ops.lazy import Opaque
from ..._ops.live import as_float
from ..._shapes.dims import Dim, product, show
from ..._shapes.dtypes import FLOATS
from ..._shapes.spec import Spec
from ..cell import CONSTANT, HISTORY, Cell
from ..core import Core, wrap
from ..staging.recording import fresh, read
from .history import Tracked, track, untrack

_ALIGNMENT: Final = 8


@dataclass(frozen=True)
class Call:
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
        grad, out = (tuple(map(_tensor, values)) for values in (grads, outs))
        arguments = self._with(operands, _tensor, as_float)
        given = self.backward(
            *((grad, out) if self.several else (*grad, *out)), *arguments.values()
        )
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


def _bytes(spec: Spec) -> Dim:
    return product(spec.shape) * TO_NUMPY[spec.dtype].itemsize


def _room(specs: Sequence[Spec]) -> Any:
    return sum((_bytes(spec) + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT for spec in specs)


class UserOp(Opaque):
    call: Call

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def unread_inputs(self) -> list[int]:
        return [at for at, name in enumerate(self.call.operands) if name not in self.call.inputs]

    def __repr__(self) -> str:
        return self.name


class Results(UserOp):
    """Several results as one run of bytes, since an op has one value and `forward` runs once."""

    def infer(self, *operands: Spec) -> Spec:
        return Spec((_room(self.call.specs(operands)),), "u8")

    def forward(self, xp: Backend, *operands: Array) -> Array:
        specs = self.call.specs(_specs(operands))
        packed = xp.zeros(_room(specs), xp.uint8)
        for at, result in enumerate(self.call.run(xp, specs, operands)):
            start = _room(specs[:at])
            packed[start : start + result.nbytes] = result.reshape(-1).view(xp.uint8)
        return packed


class Result(UserOp):
    """A result, from the operands. If there are several, their `Results` is a last input."""

    position: int
    reads_output = True

    @property
    def forward_inputs(self) -> list[int]:
        return [at for at, name in enumerate(self.call.operands) if name in self.call.inputs]

    @property
    def backprop_inputs(self) -> list[int]:
        call = self.call
        return [call.operands.index(x) for x in call.backprop_inputs if x in call.operands]

    def _operands(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs[: len(self.call.operands)]

    def infer(self, *inputs: Spec) -> Spec:
        return self.call.specs(self._operands(inputs))[self.position]

    def forward(self, xp: Backend, *inputs: Array) -> Array:
        specs = self.call.specs(_specs(self._operands(inputs)))
        if not self.call.several:
            return self.call.run(xp, specs, inputs)[0]
        spec, start = specs[self.position], _room(specs[: self.position])
        run = inputs[-1][start : start + _bytes(spec)]
        return run.copy().view(TO_NUMPY[spec.dtype]).reshape(spec.shape)

    def replay(self, *inputs: Value) -> Value:
        """The op on other operands, which cannot use the `Results` of the old ones."""
        operands = self._operands(inputs)
        return (
            self(*operands, Results(self.call)(*operands)) if self.call.several else self(*inputs)
        )

    def backward(self, which: int, grad: Value, out: Value, *inputs: Value) -> Value | None:
        wanted = self.backprop_inputs
        if which not in wanted:
            return None
        # The user's function gives every input's gradient at once, and we are asked one at a time.
        asked, found = vars(self).pop("_last", ((), {}))
        question = (grad, out, *inputs)
        if len(asked) != len(question) or any(
            a is not b for a, b in zip(asked, question, strict=True)
        ):
            found = self._gradients(grad, out, inputs)
        if which != max(wanted):
            self._last = question, found
        return found[self.call.operands[which]]

    def _gradients(
        self, grad: Value, out: Value, inputs: Sequence[Value]
    ) -> dict[str, Value | None]:
        """A derivative is linear in the results' gradients, so each result asks for its part."""
        operands = self._operands(inputs)
        count = len(self.call.specs([x.spec for x in operands]))
        outs = [
            out if at == self.position else Result(self.call, at)(*inputs) for at in range(count)
        ]
        grads = [grad if x is out else x.full_like(0) for x in outs]
        return self.call.gradients(grads, outs, operands)
