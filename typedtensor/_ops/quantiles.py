"""Statistics that are read from the elements in order."""

from __future__ import annotations

from typing import Final

from .._errors import ConfigError
from .._shapes import reductions as rules
from .._shapes.gathering import Refusal
from .._shapes.spec import Spec
from .arithmetic import Where
from .base import Composite, Value
from .functions import Ceil, Floor, Round
from .gathering import Pick, forbid
from .ordering import ArgSort
from .pairwise import Lerp
from .products import as_rows
from .reductions import Quantifier, Reduction

_OUTSIDE: Final = Refusal(ConfigError, "quantile needs each `q` to be from 0 to 1")


def _at_ranks(rows: Value, order: Value, ranks: Value) -> Value:
    """Each row's elements of these ranks. A row with a NaN, which sorts last, gives that."""
    has_nan = Quantifier(-1, True, "any")(rows.differs(rows))
    wanted = Where()(has_nan, ranks.like(rows.shape[1] - 1), ranks.reshape(1, *ranks.shape))
    return Pick(-1)(rows, Pick(-1)(order, wanted))


class Median(Reduction, Composite):
    """The lower of the middle two. As for `max`, ties share the gradient evenly."""

    reads_output = True

    def infer(self, x: Spec) -> Spec:
        return rules.median(x, self.axis, self.keepdims)

    def expand(self, x: Value) -> Value:
        rows = as_rows(x, self.axes(x))
        order = ArgSort()(rows)
        middle = order.like((rows.shape[1] - 1) // 2).reshape(1)
        return _at_ranks(rows, order, middle).reshape(*self.result_shape(x))

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return self.shared_among_ties(grad, out, x)


class Quantile(Reduction, Composite):
    interpolation: str

    def infer(self, x: Spec, q: Spec) -> Spec:
        return rules.quantile(x, q, self.axis, self.keepdims, self.interpolation)

    def expand(self, x: Value, q: Value) -> Value:
        rows = as_rows(x, self.axes(x))
        order, valid = ArgSort()(rows), (q >= 0) & (q <= 1)
        forbid(~valid, _OUTSIDE)
        rank = (q.where(valid) * (rows.shape[1] - 1)).reshape(*q.shape or (1,))

        def at(whole: Value) -> Value:
            # In f32, the last rank of a long axis may round up.
            index = whole.astype("i64")
            last = index.like(rows.shape[1] - 1)
            return _at_ranks(rows, order, Where()(index > last, last, index))

        roundings = {"lower": Floor(), "higher": Ceil(), "nearest": Round()}
        if self.interpolation in roundings:
            found = at(roundings[self.interpolation](rank))
        else:
            below, above = Floor()(rank), Ceil()(rank)
            weight = rank - below if self.interpolation == "linear" else rank.full_like(0.5)
            low, high = at(below), at(above)
            between = Lerp()(low, high, weight.astype(x.dtype))
            found = Where()(low.equals(high) & between.differs(between), low, between)  # at inf
        return found.mT.reshape(*self.result_shape(x, q))
