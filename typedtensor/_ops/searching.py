"""Ops that find or count elements."""

from __future__ import annotations

import math
from typing import Final

from .._errors import GraphError
from .._shapes import searching as rules
from .._shapes.gathering import Refusal
from .._shapes.spec import Spec
from .arithmetic import Extremum, Where
from .base import Composite, Value, scalar
from .gathering import InRange, Pick, Take, Untake, forbid
from .ordering import ArgSort

_BEYOND_MINLENGTH: Final = Refusal(
    GraphError,
    "in a compiled step or a graph, bincount has `minlength` bins, and a value needs more",
)


class SearchSorted(Composite):
    """A binary search for all the values at once. NaN is largest, as in `sort`."""

    side: str

    def infer(self, sequence: Spec, values: Spec) -> Spec:
        return rules.searchsorted(sequence, values, self.side)

    def expand(self, sequence: Value, values: Value) -> Value:
        return self.search(sequence, values, sequence.shape[-1], sequence.shape[-1])

    def search(self, sequence: Value, values: Value, size: int, most: int) -> Value:
        """Among the first `size` elements, in as many steps as `most` of them would take."""
        wanted = values if sequence.shape[:-1] else values.reshape(math.prod(values.shape))
        count = scalar(0, "i64", values.device).broadcast_to(*wanted.shape)
        steps = [1]
        while 2 * steps[-1] <= most:
            steps.append(2 * steps[-1])
        for step in reversed(steps if most else []):
            trial = Extremum("minimum")(count + step, count.like(size))
            last = Pick(-1)(sequence, trial - 1)
            is_before = _less(last, wanted) if self.side == "left" else ~_less(wanted, last)
            count = Where()(is_before, trial, count)
        return count.reshape(*values.shape)


def _less(a: Value, b: Value) -> Value:
    return (a < b) | (b.differs(b) & a.equals(a))


class IsIn(Composite):
    def infer(self, elements: Spec, test_elements: Spec) -> Spec:
        return rules.isin(elements, test_elements)

    def expand(self, elements: Value, test_elements: Value) -> Value:
        count = math.prod(test_elements.shape)
        if not count:
            return scalar(False, "bool_", elements.device).broadcast_to(*elements.shape)
        flat = test_elements.reshape(count)
        rising = Take()(flat, ArgSort()(flat))
        place = SearchSorted("left")(rising, elements)
        return Take()(rising, Extremum("minimum")(place, place.like(count - 1))).equals(elements)


class BinCount(Composite):
    """Its optional second input holds the weights."""

    bins: int

    def infer(self, x: Spec, *weights: Spec) -> Spec:
        return Spec((self.bins,), rules.bincount(x, *weights).dtype)

    def expand(self, x: Value, *weights: Value) -> Value:
        x = x.astype("i64")
        forbid(x >= self.bins, _BEYOND_MINLENGTH)
        index = InRange(self.bins, "bincount: value")(x)
        return Untake(self.bins)(weights[0] if weights else index.full_like(1), index)
