"""The ops behind `x[key]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from .._devices.device import Array, Backend
from .._shapes import indexing as rules
from .._shapes.dims import UNKNOWN
from .._shapes.indexing import WHOLE, Key, Span
from .._shapes.spec import Spec
from .._shapes.varying import extent, sliced, span
from .base import Composite, Concrete, Op, Value
from .gathering import InRange, Take
from .layout import Movement, Slice, Unslice

TENSOR: Final = Spec((), "i64")
"""Stands in a key for the next of the op's index inputs."""

_SMALL: Final = 4096


class Select(Movement, Composite):
    """Indexing by integers, slices, `None` and `...`. In eager code a large part is a view."""

    key: Key

    def infer(self, x: Spec) -> Spec:
        return rules.index(x, self.key)

    def expand(self, x: Value) -> Value:
        return Slice(self.ranges(x.shape))(x).reshape(*self.result_shape(x))

    def forward(self, xp: Backend, x: Array) -> Array:
        part = x[self._plain_key()]
        # A view of a small part would make the next `x[i] = v` copy the whole, to keep them apart.
        return part.copy("K") if x.size > _SMALL and 8 * part.size <= x.size else part

    def add_to(self, total: Array, grad: Array) -> None:
        """`total += backward(grad)` in place, at the cost of the selected elements alone."""
        total[self._plain_key()] += grad

    def _plain_key(self) -> tuple[Any, ...]:
        return tuple([item.slice if isinstance(item, Span) else item for item in self.key])

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        ranges = self.ranges(x.shape)
        return Unslice(ranges, x.shape)(grad.reshape(*map(extent, ranges)))

    def ranges(self, shape: tuple[int, ...]) -> tuple[range, ...]:
        """The positions that it takes on each axis."""
        ranges = []
        for axis, item in rules.spelt_out(Spec(shape, None), self.key):
            if isinstance(item, Span):
                ranges.append(sliced(span(shape[axis]), item.slice))
            elif isinstance(item, int):
                position = item + shape[axis] if item < 0 else item
                ranges.append(span(position, position + 1))
        return tuple(ranges)


class Index(Composite):
    """Indexing in which integer tensors take part."""

    key: Key
    widens = False

    def infer(self, x: Spec, *indices: Spec) -> Spec:
        specs = iter(indices)
        return rules.index(x, tuple(next(specs) if item == TENSOR else item for item in self.key))

    def expand(self, x: Value, *indices: Value) -> Value:
        at = rules.picked_position(x.spec, self.key)
        items = [item for _, item in rules.spelt_out(x.spec, self.key)]
        plain = tuple(WHOLE if item == TENSOR else item for item in items)
        if any(item != WHOLE for item in plain):
            x = Select(plain)(x)
        left = [item for item in items if not isinstance(item, int)]
        picked = [axis for axis, item in enumerate(left) if item == TENSOR]
        others = [axis for axis, item in enumerate(left) if item != TENSOR]
        sizes = [x.shape[axis] for axis in picked]
        flat = _flat_positions(indices, sizes)
        table = _permuted(x, [*picked, *others])
        rows = Take()(table.reshape(math.prod(sizes), *table.shape[len(picked) :]), flat)
        order, rank = list(range(len(rows.shape))), len(flat.shape)
        return _permuted(rows, [*order[rank : rank + at], *order[:rank], *order[rank + at :]])


def _flat_positions(indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    rank = max(len(index.shape) for index in indices)
    flat = None
    for index, size in zip(indices, sizes, strict=True):
        checked = InRange(size, "index", wrap=True)(index)
        checked = checked.reshape(*[1] * (rank - len(index.shape)), *index.shape)
        flat = checked if flat is None else flat * size + checked
    assert flat is not None
    return flat


def _permuted(x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else x.permute(*order)


class NonZero(Op):
    """The coordinates of a mask's true elements, a row for each axis.

    Its size depends on the elements, so it never enters a graph.
    """

    replays = False

    def infer(self, mask: Spec) -> Spec:
        return Spec((len(mask.shape), UNKNOWN), "i64")

    def forward(self, xp: Backend, mask: Array) -> Array:
        return xp.stack(xp.nonzero(mask)).astype(xp.int64, copy=False)

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        found = super().compute(spec, inputs)
        return Concrete(Spec(found.array.shape, "i64"), found.array, found.device)
