"""Python's `range`, for bounds that may vary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias, cast

from .size import Integer, Size

Positions: TypeAlias = range
"""A `range` or a `Range`, which passes for one. Count it with `extent`, since `len` pins."""


class Range:
    """`count` positions, `step` apart. Two are equal if they are for all sizes."""

    __slots__ = ("count", "start", "step")

    def __init__(self, start: Integer, count: Integer, step: Integer) -> None:
        self.start, self.count, self.step = start, count, step

    @classmethod
    def of(cls, start: Integer, count: Integer, step: Integer = 1) -> Positions:
        start, count, step = +start, +count, +step
        if type(start) is type(count) is type(step) is int:
            return range(start, start + count * step, step)
        return cast(range, cls(start, count, step))

    @property
    def stop(self) -> Integer:
        return self.start + self.count * self.step

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return sliced(cast(range, self), key)
        return self.start + (key + self.count if key < 0 else key) * self.step

    def __bool__(self) -> bool:
        return self.count > 0

    def __len__(self) -> int:
        return int(self.count)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Range | range):
            return NotImplemented
        count = extent(cast(range, other))
        gaps = self.start - other.start, self.count - count, self.step - other.step
        return all(type(gap) is int and not gap for gap in gaps)

    def __hash__(self) -> int:
        return hash((self.start, self.count, self.step))

    def __repr__(self) -> str:
        return f"span({self.start}, {self.stop}, {self.step})"


def clamped(number: Integer) -> Integer:
    """`max(number, 0)`. An export can leave that choice to its graph."""
    if isinstance(size := cast(object, number), Size):
        return size.clamped()
    return max(number, 0)


def span(start: Integer, stop: Integer | None = None, step: int = 1) -> Positions:
    """`range`, which pins nothing but the step."""
    if stop is None:
        start, stop = 0, start
    if type(start) is type(stop) is type(step) is int:
        return range(start, stop, step)
    step = int(step)
    distance = stop - start if step > 0 else start - stop
    count = (distance + abs(step) - 1) // abs(step)
    return Range.of(start, clamped(count), step)


def extent(positions: Positions) -> Integer:
    """`len`, which pins nothing."""
    return len(positions) if type(positions) is range else cast(Range, positions).count


def sliced(positions: Positions, key: slice) -> Positions:
    """`positions[key]`, which pins nothing but the step."""
    if type(positions) is range and not any(
        isinstance(bound, Size) for bound in (key.start, key.stop)
    ):
        return positions[key]
    size, step = extent(positions), 1 if key.step is None else int(key.step)
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Integer | None, default: Integer) -> Integer:
        if given is None:
            return default
        if given < 0:
            return lowest + clamped(given + size - lowest)
        return highest - clamped(highest - given)

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    chosen = span(bound(key.start, first), bound(key.stop, last), step)
    start = positions.start + chosen.start * positions.step
    return Range.of(start, extent(chosen), step * positions.step)
