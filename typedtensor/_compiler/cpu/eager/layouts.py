"""How a NumPy array lies in memory, in terms that a plan can read in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...._devices.device import Array
from ...._ops.base import Value
from ...._ops.layout import Slice
from ...._shapes.varying import span


class Layout(NamedTuple):
    """The array is the first `kept` elements along each axis of a row-major block of shape `block`,
    whose axes are the array's in the given `order`. An axis that is cut to 1 repeats."""

    order: tuple[int, ...]
    block: tuple[int, ...]
    kept: tuple[int, ...]

    def resized(self, change: Callable[[int], int]) -> Layout:
        return Layout(self.order, tuple(map(change, self.block)), tuple(map(change, self.kept)))

    def seen(self, block: Value, shape: tuple[int, ...]) -> Value:
        """The array, from a value for the block."""
        part = Slice(tuple(map(span, self.kept)))(block)
        return part.permute(*inverse(self.order)).broadcast_to(*shape)


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def row_major(shape: tuple[int, ...]) -> Layout:
    return Layout(tuple(range(len(shape))), shape, shape)


def layout_of(array: Array) -> Layout | None:
    """`None` if it has no such form, as when it is reversed or takes every other element."""
    if array.flags.c_contiguous:
        return row_major(array.shape)
    moving = [i for i, n in enumerate(array.shape) if n > 1 and array.strides[i]]
    moving.sort(key=lambda axis: -array.strides[axis])
    steps = [array.strides[axis] for axis in moving]
    block = dict(zip(moving[:1], [array.shape[axis] for axis in moving], strict=False))
    for axis, outer, step in zip(moving[1:], steps, steps[1:], strict=False):
        block[axis], rest = divmod(outer, step)
        if rest or block[axis] < array.shape[axis]:
            return None
    if steps[-1:] not in ([], [array.itemsize]):
        return None
    ranked = iter(moving)
    order = tuple(next(ranked) if axis in block else axis for axis in range(array.ndim))
    kept = tuple(array.shape[axis] if axis in block else 1 for axis in order)
    return Layout(order, tuple(block.get(axis, 1) for axis in order), kept)
