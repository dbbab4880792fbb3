"""Turning terms into kernels, at the points where a value has to be in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Final

from ..._shapes.dtypes import FLOATS, HALVES, INTEGER_RANGES
from ..._shapes.varying import at_most, factor, span, typical, varies
from ..ir.elementwise import COMBINATIONS, widening
from ..ir.expressions import Expression, Term, formula, literal, parts, stored
from ..ir.kernels import Combination, Kernel, Map, Reduce, Store
from ..ir.views import Buffer, NeedsCopy, Sizes, View

LARGEST_EXPRESSION: Final = 96
_UNROLLED: Final = 16
_SHORT: Final = 48
_SPLIT_FROM: Final = 1 << 15


@dataclass(eq=False)
class Pieces:
    """Terms at positions that do not overlap, and zeros elsewhere."""

    shape: Sizes
    dtype: str
    pieces: list[tuple[tuple[range, ...], Term]]

    @property
    def order(self) -> list[int] | None:
        """The order of axes in which its largest piece lies in memory."""
        terms = [term for _, term in self.pieces if term.loads()]
        return max(terms, key=lambda term: typical(term.count)).order if terms else None

    def apart_from(self, other: Pieces) -> bool:
        return all(
            any(map(_apart, ours, theirs)) for ours, _ in self.pieces for theirs, _ in other.pieces
        )


def _apart(a: range, b: range) -> bool:
    if type(a) is not range or type(b) is not range:
        gaps = map(at_most, (a[-1] - b[0], b[-1] - a[0]))
        return a.step > 0 and b.step > 0 and any(not varies(gap) and gap < 0 for gap in gaps)
    if min(a[0], a[-1]) > max(b[0], b[-1]) or min(b[0], b[-1]) > max(a[0], a[-1]):
        return True
    return a != b and set(a).isdisjoint(b)


class Builder:
    def __init__(self) -> None:
        self.kernels: list[Kernel] = []

    def allocate(self, shape: Sizes, dtype: str, order: Sequence[int] | None = None) -> Term:
        return stored(Buffer(math.prod(shape), dtype), View.dense(shape, order))

    def write(self, target: Term, value: Expression, whole: bool = False) -> None:
        if target.count:
            self.kernels.append(Map(target.shape, [Store(*target.place, value)], whole))

    def copy(self, term: Term, order: Sequence[int] | None = None) -> Term:
        """`term` in a new buffer, by default row-major."""
        target = self.allocate(term.shape, term.dtype, order)
        self.write(target, term.expression, whole=True)
        return target

    def store(self, term: Term) -> Term:
        """`term` as a plain load, in whatever layout costs least."""
        return term if term.expression.is_load else self.copy(term, term.order)

    def keep(self, term: Term) -> Term:
        """`term` from memory, for several users. A widened number stays in half precision there."""
        if not any(term.expression.code == widening(half) for half in HALVES):
            return self.store(term)
        narrow = self.store(Term(term.shape, term.expression.args[0]))
        return Term(term.shape, replace(term.expression, args=(narrow.expression,)))

    def filled(
        self, shape: Sizes, dtype: str, fill: float, order: Sequence[int] | None = None
    ) -> Term:
        target = self.allocate(shape, dtype, order)
        self.write(target, literal(fill, dtype))
        return target

    def join(self, value: Pieces, order: Sequence[int] | None = None) -> Term:
        if sum(term.count for _, term in value.pieces) != math.prod(value.shape):
            target = self.filled(value.shape, value.dtype, 0, order)
        else:
            target = self.allocate(value.shape, value.dtype, order)
        buffer, view = target.place
        for ranges, term in value.pieces:
            self.write(stored(buffer, view.slice(ranges)), term.expression)
        return target

    def reshape(self, term: Term, shape: Sizes) -> Term:
        try:
            return term.reshape(shape)
        except NeedsCopy:
            return self.copy(term).reshape(shape)

    def broadcast(self, term: Term, shape: Sizes) -> Term:
        """What is about to be repeated is computed once, before it is."""
        pieces = parts([term.expression])
        if math.prod(shape) != term.count and any(x.args for x in pieces) and term.loads():
            term = self.store(term)
        return term.broadcast(shape)

    def alike(self, terms: Sequence[Term], shape: Sizes) -> list[Term]:
        """The operands of an elementwise op, broadcast.

        A short innermost loop joins the next one only if every operand runs through both evenly.
        A small operand that does not, such as the mean of a group of channels, is spread first.
        """
        terms = [self.broadcast(term, shape) for term in terms]
        views = [view for term in terms for view in term.loads()]
        largest = max(views, key=lambda view: typical(view.distinct), default=View.dense(()))
        order = [axis for axis in largest.order if shape[axis] != 1]
        if len(order) < 3 or not _is_short(terms[0], order[-1]):
            return terms
        if largest.permute(order[-2:]).step != 1:
            return terms

        def spread(term: Term) -> Term:
            if not term.expression.is_load or term.place[1].permute(order[-2:]).step is not None:
                return term
            strides = term.place[1].strides
            once = [span(n if strides[i] or i in order[-2:] else 1) for i, n in enumerate(shape)]
            part = term.moved(lambda view: view.slice(once))
            if typical(part.count) * _UNROLLED > typical(term.count):
                return term
            return self.copy(part, largest.order).broadcast(shape)

        return list(map(spread, terms))

    def pad(self, term: Term, margins: Sequence[tuple[int, int]], fill: float) -> Term:
        """`term` with so many elements before and after each axis. A negative number trims."""
        kept = [
            span(max(-before, 0), size + min(after, 0))
            for size, (before, after) in zip(term.shape, margins, strict=True)
        ]
        if all(before <= 0 and after <= 0 for before, after in margins):
            return term.moved(lambda view: view.slice(kept))
        shape = tuple(size + sum(pair) for size, pair in zip(term.shape, margins, strict=True))
        inner = [
            span(r.start + before, r.stop + before)
            for r, (before, _) in zip(kept, margins, strict=True)
        ]
        if not all(kept):
            return Term(shape, literal(fill, term.dtype))
        target = self.allocate(shape, term.dtype, term.order)
        buffer, view = target.place
        for axis, size in enumerate(shape):
            for margin in span(inner[axis].start), span(inner[axis].stop, size):
                ranges = [*inner[:axis], margin, *map(span, shape[axis + 1 :])]
                self.write(stored(buffer, view.slice(ranges)), literal(fill, term.dtype))
        inside = term.moved(lambda view: view.slice(kept))
        self.write(stored(buffer, view.slice(inner)), inside.expression)
        return target

    def reduce(self, term: Term, axes: Sequence[int], combination: Combination) -> Term:
        """`term` combined over `axes`, which stay at size 1."""
        axes = tuple(axis for axis in axes if term.shape[axis] != 1)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(term.shape))
        count = math.prod(term.shape[axis] for axis in axes)
        if not varies(count) and count <= _UNROLLED and self._worth_unrolling(term, axes, count):
            return _unrolled(term, axes, combination, shape)
        order = [axis for axis in term.order if term.shape[axis] != 1]
        outermost, innermost = order[0], order[-1]
        if axes[1:] and innermost in axes and order[-2] not in axes and _is_short(term, innermost):
            # As in a group norm on channels-last images. The two innermost axes fill vectors.
            others = [axis for axis in axes if axis != innermost]
            partial = self.store(self.reduce(term, others, combination))
            return self.reduce(partial, [innermost], combination)
        if (
            typical(term.count) >= _SPLIT_FROM
            and outermost in axes
            and typical(count) > 4 * _UNROLLED
        ):
            # Partial results give threads something to share, and keep rounding errors small.
            size = term.shape[outermost]
            if (split := largest_divisor(size, _UNROLLED)) > 1:
                step = size // split
                term = term.moved(lambda view: view.windows(outermost, split, step, step, 1))
                inner = [axis + (axis >= outermost) for axis in axes]
                partial = self._reduce_in_loops(term, inner, combination)
                return self.reduce(partial, [outermost], combination).reshape(shape)
            inner = [axis for axis in axes if axis != outermost]
            if len(inner) > 1:
                partial = self._reduce_in_loops(term, inner, combination)
                return self.reduce(partial, [outermost], combination)
        return self._reduce_in_loops(term, axes, combination)

    def _worth_unrolling(self, term: Term, axes: Sequence[int], count: int) -> bool:
        if count == 1:
            return True
        innermost = next(axis for axis in reversed(term.order) if term.shape[axis] != 1)
        short = innermost not in axes or typical(term.shape[innermost]) <= 4
        return short and count * len(parts([term.expression])) <= LARGEST_EXPRESSION

    def _reduce_in_loops(self, term: Term, axes: Sequence[int], combination: Combination) -> Term:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(term.shape))
        target = self.allocate(shape, term.dtype, term.order)
        store = Store(*target.broadcast(term.shape).place, term.expression)
        self.kernels.append(Reduce(term.shape, [store], tuple(axes), combination))
        return target


def _is_short(term: Term, axis: int) -> bool:
    """Whether a loop over this axis of a large term would leave its vectors half empty."""
    size = term.shape[axis]
    return not varies(size) and size < _SHORT and typical(term.count) >= _SPLIT_FROM


def _unrolled(term: Term, axes: Sequence[int], combination: Combination, shape: Sizes) -> Term:
    def element(ranges: tuple[range, ...]) -> Expression:
        return term.moved(lambda view: view.slice(ranges)).expression

    choices = [
        [range(i, i + 1) for i in range(size)] if axis in axes else [span(size)]
        for axis, size in enumerate(term.shape)
    ]
    code = COMBINATIONS[combination]
    elements = map(element, product(*choices))
    return Term(shape, reduce(lambda a, b: formula(term.dtype, code, a, b), elements))


def neutral(combination: Combination, dtype: str) -> Expression:
    """The element that a reduction starts from."""
    if combination == "sum":
        return literal(0, dtype)
    if dtype in FLOATS:
        return literal(-math.inf if combination == "max" else math.inf, dtype)
    return literal(INTEGER_RANGES[dtype][0 if combination == "max" else -1], dtype)


def largest_divisor(number: int, limit: int) -> int:
    number = factor(number)
    return next(d for d in range(min(limit, number), 0, -1) if number % d == 0)
