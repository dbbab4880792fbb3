"""Searching for sizes at which an assumption does not hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Final

from ..._shapes.varying import terms as algebra
from ..._shapes.varying.terms import Terms
from .sizes import Assumption, Axes, Point

_LADDER: Final = (0, *(2**power for power in range(31)))
_NEAR: Final = 33


def around(axes: Axes, terms: Terms, kept: Sequence[Assumption]) -> Iterator[Point]:
    """Sizes that try out a formula. One axis moves, and others follow where `kept` ties them."""
    start = axes.point
    if 0 in start:
        start = _mended(axes, tuple(max(size, 1) for size in start), kept, None)
    yield start
    for axis in sorted(axes.axes_in(terms)):
        size, divisors = start[axis], (algebra.as_constant(d) for _, d in axes.quotients.values())
        sizes = {*range(_NEAR), *range(max(size - _NEAR, 0), size + _NEAR), *_LADDER}
        sizes.update(size * factor for factor in range(2, 9))
        sizes.update(by * factor for by in divisors if by for factor in (1, size // by + 1))
        sizes.update(_edges(axes, terms, start, axis))
        for moved in sorted(sizes):
            yield _mended(axes, _with(start, axis, moved), kept, axis)


def _with(point: Point, axis: int, size: int) -> Point:
    return (*point[:axis], size, *point[axis + 1 :])


def _edges(axes: Axes, terms: Terms, point: Point, axis: int) -> Iterator[int]:
    """The sizes of one axis around which the formula changes its sign."""

    def sign(size: int) -> int:
        value = algebra.value(terms, axes.at(_with(point, axis, size)))
        return (value > 0) - (value < 0)

    for (low, first), (high, last) in pairwise((size, sign(size)) for size in _LADDER):
        if first != last:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if sign(middle) == first else (low, middle)
            yield from (low, high, high + 1)


def _mended(axes: Axes, point: Point, kept: Sequence[Assumption], moved: int | None) -> Point:
    """The point, with other axes than the moved one changed so that the equations hold again."""
    values, settled = axes.at(point), {moved}
    for equation in kept:
        if equation.relation == "==" and not equation.holds(values):
            trials = (
                (axis, _with(point, axis, size))
                for axis in sorted(axes.axes_in(equation.terms) - settled, reverse=True)
                for size in _edges(axes, equation.terms, point, axis)
            )
            for axis, trial in trials:
                if equation.holds(found := axes.at(trial)):
                    point, values = trial, found
                    settled.add(axis)
                    break
    return point


def breaking(axes: Axes, at: int) -> list[Point]:
    """Sizes that reach one of the assumptions and break it.

    First come those that keep most of the later ones, and among these the nearest. An empty axis
    counts only against the user's own code.
    """
    earlier, wanted, later = axes.assumptions[:at], axes.assumptions[at], axes.assumptions[at + 1 :]
    ranks: dict[Point, tuple[int, bool, int]] = {}
    for point in around(axes, wanted.terms, [*earlier, *later]):
        if 0 in point and not wanted.by_user:
            continue
        values = axes.at(point)
        if not wanted.holds(values) and all(x.holds(values) for x in earlier):
            distance = sum(abs(a - b) for a, b in zip(point, axes.point, strict=True))
            ranks[point] = sum(not x.holds(values) for x in later), 0 in point, distance
    return sorted(ranks, key=ranks.__getitem__)
