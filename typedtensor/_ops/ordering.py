"""Sorting, and drawing a class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._devices.device import CPU, Array, Backend
from .._shapes import gathering as rules
from .._shapes.dtypes import FLOATS
from .._shapes.spec import Spec
from .._shapes.varying import sliced, span
from .along import SMALL
from .base import Composite, Concrete, Op, Value
from .gathering import InRange
from .layout import moved, part
from .noise import Noise
from .reductions import Cumsum
from .statistics import Softmax


class ArgSort(Op):
    """The positions that put the last axis in rising order. Ties keep theirs, and NaN is last."""

    def infer(self, x: Spec) -> Spec:
        return rules.sort(x)[1]

    def forward(self, xp: Backend, x: Array) -> Array:
        return _rising_order(xp, x)


def _rising_order(xp: Backend, x: Array) -> Array:
    if xp is np and x.dtype.kind == "f" and x.size > SMALL:
        # NumPy's default sort is several times the faster, and agrees unless there are ties.
        ordered = np.sort(x, -1)
        if (ordered[..., :-1] < ordered[..., 1:]).all():
            return np.argsort(x, -1).astype(np.int64, copy=False)
    return xp.argsort(x, -1, kind="stable").astype(xp.int64, copy=False)


class Ranking(Composite):
    """The positions of the first `count` elements in sorted order, or of all. Ties keep theirs."""

    axis: int
    descending: bool
    count: int | None = None
    replays = False

    def infer(self, x: Spec) -> Spec:
        if self.count is None:
            return rules.sort(x, self.axis)[1]
        return rules.topk(x, self.count, self.axis)[1]

    def expand(self, x: Value) -> Value:
        x = moved(x, self.axis, -1)
        size = x.shape[-1]
        if not self.descending:
            return moved(
                part(ArgSort()(x), -1, span(size if self.count is None else self.count)),
                -1,
                self.axis,
            )
        # Reversing before and after keeps ties in order, and needs no negation, which u8 lacks.
        backwards = span(size)[::-1]
        order = part(ArgSort()(part(x, -1, backwards)), -1, sliced(backwards, slice(self.count)))
        return moved(size - 1 - order, -1, self.axis)

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        [x] = inputs
        few = self.count and 4 * self.count <= x.shape[self.axis]
        if not few or x.device is not CPU or x.dtype not in FLOATS or np.isnan(x.array).any():
            return super().compute(spec, inputs)
        keys = np.moveaxis(-x.array if self.descending else x.array, self.axis, -1)
        return Concrete(spec, np.moveaxis(_smallest(keys, self.count or 0), -1, self.axis), CPU)


def _smallest(keys: Array, count: int) -> Array:
    """The first `count` positions of the rising order, without sorting the rest."""
    last = np.partition(keys, count - 1)[..., count - 1 : count]
    chosen = keys <= last
    if np.count_nonzero(chosen) > last.size * count:  # Of those that tie for last, the first stay.
        below, ties = keys < last, keys == last
        chosen = below | (ties & (ties.cumsum(-1) <= count - below.sum(-1, keepdims=True)))
    positions = (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], count)
    order = np.take_along_axis(keys, positions, -1).argsort(-1, kind="stable")
    return np.take_along_axis(positions, order, -1).astype(np.int64, copy=False)


class Categorical(Composite):
    """A class for each row of logits, by inverting its distribution function in f64."""

    axis: int

    def infer(self, logits: Spec, key: Spec) -> Spec:
        return rules.categorical(logits, self.axis)

    def expand(self, logits: Value, key: Value) -> Value:
        running = Cumsum(-1)(Softmax(-1)(moved(logits, self.axis, -1).astype("f64")))
        *rows, classes = running.shape
        # Two draws of 24 bits make one fine enough for the tail of a large vocabulary.
        noise = Noise((*rows, 2))(key).astype("f64")
        uniform = part(noise, -1, range(1)) + part(noise, -1, range(1, 2)) * 2.0**-24
        threshold = uniform * part(running, -1, span(classes - 1, classes))
        drawn = (~(running > threshold)).sum((-1,))
        return InRange(classes, rules.NO_CLASS)(drawn)
