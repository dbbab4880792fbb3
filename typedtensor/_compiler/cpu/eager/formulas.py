"""An optimizer's formula as one pass over its arrays.

The formula is run on stand-ins, which note its steps. Its numbers are inputs of the plan, so a
setting that changes at every step needs no new C.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._devices.device import Array
from ...._ops.arithmetic import Reconciled
from ...._ops.base import Value, from_host, widened
from ...._ops.functions import Abs
from ...._ops.layout import part
from .plans import call


def _noting(function: Callable[..., Any]) -> Any:
    return lambda *operands: operands[0].after(function, *operands)


class _StandIn:
    """The result of step number `at`. A number has a negative `at`."""

    def __init__(self, steps: list[Any], numbers: list[float], step: object) -> None:
        self.steps, self.numbers, self.at = steps, numbers, len(steps)
        steps.append(step)

    def after(self, function: Callable[..., Any], *operands: _StandIn | float) -> _StandIn:
        places = []
        for operand in operands:
            if not isinstance(operand, _StandIn):
                self.numbers.append(operand)
            places.append(operand.at if isinstance(operand, _StandIn) else -len(self.numbers))
        return _StandIn(self.steps, self.numbers, (function, *places))

    __add__ = __radd__ = _noting(operator.add)
    __mul__ = __rmul__ = _noting(operator.mul)
    __sub__, __truediv__ = _noting(operator.sub), _noting(operator.truediv)
    __abs__ = _noting(Abs())

    def __pow__(self, exponent: float) -> _StandIn:
        assert exponent == 0.5
        return self.after(_root, self)


def _root(x: Value) -> Value:
    return x**0.5


def update(
    formula: Callable[..., Sequence[Any]], arrays: Sequence[Array], grad: Array, count: int
) -> bool:
    """Overwrite `count` flat arrays with `formula(*those, grad)`, and say whether that was done.

    If there is one more array, it is the first one in half precision, and is kept so.
    """
    steps: list[Any] = []
    numbers: list[float] = []
    results = tuple(
        x.at for x in formula(*[_StandIn(steps, numbers, None) for _ in range(count + 1)])
    )

    def function(inputs: list[Value]) -> list[Value]:
        (*given, slope, table), rounded = inputs, inputs[count:-2]
        values = [*given[:count], widened(slope)]
        if rounded:
            values[0] = Reconciled()(values[0], *rounded)

        def found(at: int) -> Value:
            return values[at] if at >= 0 else part(table, 0, range(~at, -at)).reshape()

        for step, *places in steps[count + 1 :]:
            values.append(step(*map(found, places)))
        return [*map(found, results), *(found(results[0]).astype(x.dtype) for x in rounded)]

    inputs = list(map(from_host, [*arrays, grad, np.array(numbers, arrays[0].dtype)]))
    return call((*steps, results), function, inputs, tuple, len(arrays)) is not None
