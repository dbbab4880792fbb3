"""Random numbers as a function of a key, and dropout."""

from __future__ import annotations

import math
from typing import Final

from .._devices.device import Array, Backend
from .._shapes import elementwise as rules
from .._shapes.spec import Spec
from .base import LARGE, Composite, Op, Value

NOISE_MULTIPLIERS: Final = (0x9E3779B1, 0x21F0AAAD, 0x735A2D97)


class Noise(Op):
    """Uniform f32 on [0, 1), as a hash of an i64 key and each element's position.

    It has no state, so compiled code makes it where it is used and gets what eager code gets.
    With several keys, the result has their axes first.
    """

    shape: tuple[int, ...]

    def infer(self, key: Spec) -> Spec:
        return Spec((*key.shape, *self.shape), "f32")

    def forward(self, xp: Backend, key: Array) -> Array:
        shape, key = (*key.shape, *self.shape), key.reshape(*key.shape, 1)
        low, high = (key & 0xFFFFFFFF).astype(xp.uint32), (key >> 32).astype(xp.uint32)
        bits = xp.arange(math.prod(self.shape), dtype=xp.uint32)
        if key.ndim > 1:
            bits = xp.broadcast_to(bits, (*key.shape[:-1], len(bits))).copy()
        for multiplier, salt in zip(NOISE_MULTIPLIERS, (low, high, low), strict=True):
            bits += salt
            bits *= multiplier
            bits ^= bits >> 15
        return ((bits >> 8).view(xp.int32).astype(xp.float32) * 2.0**-24).reshape(shape)


class Dropout(Composite):
    """Its settings are the probability of dropping and the key of the noise."""

    reads_inputs = False
    native_from = LARGE

    def infer(self, x: Spec, p: Spec, key: Spec) -> Spec:
        return rules.floating("dropout", x)

    def expand(self, x: Value, p: Value, key: Value) -> Value:
        scale = (1 / (1 - p.astype(x.dtype))).where(p < 1)
        return (x * scale).where(Noise(x.shape)(key) >= p.astype("f32"))

    def backward(self, which: int, grad: Value, out: Value, x: Value, *rest: Value) -> Value | None:
        return None if which else self(grad, *rest)
