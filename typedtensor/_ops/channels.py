"""Ops that treat each channel of each sample by itself."""

from __future__ import annotations

from .._shapes import channels as rules
from .._shapes.spec import Spec
from .base import Composite, Value
from .noise import Dropout


class ChannelDropout(Composite):
    """Its settings are those of `Dropout`."""

    name: str

    def infer(self, x: Spec, p: Spec, key: Spec) -> Spec:
        return rules.channel_dropout(self.name, x)

    def expand(self, x: Value, p: Value, key: Value) -> Value:
        scale = Dropout()(x.like(1).broadcast_to(*x.shape[:2], *[1] * len(x.shape[2:])), p, key)
        return (x * scale).where(scale.differs(0))
