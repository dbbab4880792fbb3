"""Sizes as elements: a number, or the positions along an axis."""

from __future__ import annotations

import math

import numpy as np

from .._devices.device import Array, Backend, Device
from .._shapes.spec import Spec
from .._shapes.varying import Integer, Positions, Range, extent
from .base import BASIC, Op, Value, from_host, scalar


class Count(Op):
    """`start`, `start + step` and so on, as i64. Its input only says on which device."""

    start: Integer
    step: int
    shape: tuple[int, ...]

    def infer(self, anchor: Spec) -> Spec:
        return Spec(self.shape, "i64")

    def forward(self, xp: Backend, anchor: Array) -> Array:
        steps = xp.arange(math.prod(self.shape), dtype=xp.int64)
        return (steps * self.step + self.start).reshape(self.shape)


def size_value(size: Integer, device: Device) -> Value:
    """A size that varies, as a value of rank 0."""
    return Count(size, 0, ())(_anchor(device))


def counted(positions: Positions, device: Device) -> Value:
    """The positions as a vector."""
    if not isinstance(positions, Range):
        return from_host(
            np.arange(positions.start, positions.stop, positions.step, dtype=np.int64), device
        )
    return Count(positions.start, positions.step, (extent(positions),))(_anchor(device))


def _anchor(device: Device) -> Value:
    return BASIC.unbound(scalar(0, "i64", device))
