"""The one op whose result is on another device than its input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._devices.device import Device
from .._shapes.spec import Spec
from .base import Concrete, Op, Value


class Transfer(Op):
    target: Device
    widens = False
    reads_inputs = False
    replays = False

    def infer(self, x: Spec) -> Spec:
        return x

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        [x] = inputs
        return Concrete(spec, self.target.receive(x.array, x.device), self.target)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad.to(x.device)
