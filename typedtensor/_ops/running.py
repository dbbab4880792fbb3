"""Running extremes and totals along an axis, and differences.

Each round of a running op doubles the run of elements that a position has taken in, so an axis
of `n` takes `log2(n)` rounds of elementwise ops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._shapes import reductions as rules
from .._shapes.spec import Spec
from .._shapes.varying.ranges import span
from .arithmetic import Where
from .base import Composite, Value
from .joining import Concat, positions
from .layout import part
from .pairwise import LogAddExp

Join = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]


def running(join: Join, values: Sequence[Value], axis: int) -> Sequence[Value]:
    """At each position, `join(earlier, later)` over all up to there. It must be associative."""
    size, run = values[0].shape[axis], 1
    while run < size:
        earlier = [part(x, axis, span(size - run)) for x in values]
        joined = join(earlier, [part(x, axis, span(run, size)) for x in values])
        pairs = zip(values, joined, strict=True)
        values, run = [Concat(axis)(part(x, axis, span(run)), new) for x, new in pairs], 2 * run
    return values


def numbered(x: Value, axis: int) -> Value:
    """Each element's position along `axis`, with size 1 on the other axes."""
    at = axis % len(x.shape)
    return positions(x.shape[at], x).reshape(*[n if i == at else 1 for i, n in enumerate(x.shape)])


class RunningPosition(Composite):
    """Where the most extreme element so far is: NaN, or else the last of a tie."""

    name: str  # "cummax" or "cummin"
    axis: int

    def infer(self, x: Spec) -> Spec:
        return rules.running_extreme(self.name, x, self.axis)[1]

    def join(self, earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        """Of two pairs of an element and its position, the one that wins."""
        old, new = earlier[0], later[0]
        wins = (new >= old if self.name == "cummax" else new <= old) | new.differs(new)
        return [Where()(wins, b, a) for a, b in zip(earlier, later, strict=True)]

    def expand(self, x: Value) -> Value:
        return running(self.join, [x, numbered(x, self.axis).broadcast_to(*x.shape)], self.axis)[1]


class LogCumSumExp(Composite):
    axis: int

    def infer(self, x: Spec) -> Spec:
        return rules.logcumsumexp(x, self.axis)

    def expand(self, x: Value) -> Value:
        return running(lambda a, b: [LogAddExp()(*a, *b)], [x], self.axis)[0] if x.shape else x + 0


class Diff(Composite):
    order: int
    axis: int

    def infer(self, x: Spec) -> Spec:
        return rules.diff(x, self.order, self.axis)

    def expand(self, x: Value) -> Value:
        for _ in range(self.order):
            if (size := x.shape[self.axis]) == 0:
                break
            x = part(x, self.axis, span(1, size)) - part(x, self.axis, span(size - 1))
        return x
