"""The ops behind `x[key] = value`. They give `x` with the elements that `x[key]` reads replaced."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Final

from .._devices.device import CPU, Array, Backend
from .._errors import ShapeError
from .._shapes import indexing, writing
from .._shapes.dims import Shape
from .._shapes.gathering import Refusal
from .._shapes.indexing import WHOLE, Key, Span
from .._shapes.spec import Spec
from .._shapes.varying import extent, sliced, span
from .arithmetic import Identity, Where
from .base import Composite, Concrete, Op, Value, scalar
from .gathering import InRange, Take, Untake, forbid
from .indexing import TENSOR, Index, Select, _flat_positions, _permuted
from .joining import Concat, Overwritten, position, positions
from .layout import Movement, part
from .ordering import ArgSort
from .reductions import Cumsum

_WRONG_COUNT: Final = Refusal(
    ShapeError, "`x[mask] = value` needs a value for each true element of the mask, or one for all"
)


class WithIndex(Movement, Composite):
    """`TENSOR` in the key stands for the next index input. Of two writes to one place the later
    one stays, and only it has a gradient."""

    key: Key
    replays = False

    def infer(self, x: Spec, value: Spec, *indices: Spec) -> Spec:
        specs = iter(indices)
        key = tuple(next(specs) if item == TENSOR else item for item in self.key)
        return writing.with_index(x, key, value)

    def expand(self, x: Value, value: Value, *indices: Value) -> Value:
        value = stretched(value, self.reading().result_shape(x, *indices))
        if (result := self._as_block(x, value, indices)) is not None:
            return result
        pairs = zip(self._sizes(x), indices, strict=True)
        checked = [InRange(size, "index", wrap=True)(index) for size, index in pairs]
        return Placed(self)(x, value, *checked)

    def _as_block(self, x: Value, value: Value, indices: Sequence[Value]) -> Value | None:
        """The result, if the elements are one block, which a compiled step can write in place."""
        items = [pair for pair in indexing.spelt_out(x.spec, self.key) if pair[1] is not None]
        if any(isinstance(item, Span) and item.slice.step not in (None, 1) for _, item in items):
            return None
        if any(math.prod(index.shape) != 1 for index in indices):
            return None
        shape, starts, given = list(x.shape), {}, iter(indices)
        for axis, item in (pair for pair in items if pair[1] != WHOLE):
            size, shape[axis] = shape[axis], 1
            if isinstance(item, Span):
                chosen = sliced(span(size), item.slice)
                starts[axis], shape[axis] = position(chosen.start, x), extent(chosen)
            elif isinstance(item, int):
                starts[axis] = position(item + size if item < 0 else item, x)
            else:
                starts[axis] = InRange(size, "index", wrap=True)(next(given)).reshape()
        block = value.reshape(*shape)
        return (
            Overwritten(tuple(starts))(x, block, *starts.values()) if starts else Identity()(block)
        )

    def rows(self, x: Value, indices: Sequence[Value]) -> Value:
        """The indices, checked, as positions on the indexed axes taken as one."""
        return _flat_positions(indices, self._sizes(x))

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Any:
        if not isinstance(inputs[0], Concrete):  # The caller is about to `write` in place.
            return Value(spec, inputs[0].device)
        if not self.can_write(inputs[1], inputs[2:]):
            return self.expand(*inputs)
        return super(Composite, self).compute(spec, inputs)

    def forward(self, xp: Backend, x: Array, value: Array, *indices: Array) -> Array:
        result = x.copy()
        self.write(xp, result, value, *indices)
        return result

    def can_write(self, value: Value, indices: Sequence[Value]) -> bool:
        """On a card, writes to one place come in no fixed order."""
        return value.device is CPU or all(math.prod(index.shape) == 1 for index in indices)

    def write(self, xp: Backend, x: Array, value: Array, *indices: Array) -> None:
        """The op in place, at the cost of the written elements. If it raises, `x` is as it was."""
        key = [item.slice if isinstance(item, Span) else item for item in self.key]
        if indices:
            slots = [at for at, item in enumerate(self.key) if item == TENSOR]
            for at, size, index in zip(slots, self._sizes(x), indices, strict=True):
                key[at] = InRange(size, "index", wrap=True).forward(xp, index)
        # The rule has admitted leading axes of size 1 that the selection lacks.
        lead = next((axis for axis, size in enumerate(value.shape) if size != 1), value.ndim)
        x[tuple(key)] = value.reshape(value.shape[lead:]) if lead else value

    def vjp(
        self, wanted: Sequence[int], grad: Value, out: Value, inputs: Sequence[Value]
    ) -> list[Value]:
        _, value, *indices = inputs
        return [
            self._share(grad, value, indices) if which else self(grad, grad.like(0), *indices)
            for which in wanted
        ]

    def _share(self, grad: Value, value: Value, indices: Sequence[Value]) -> Value:
        share = self.reading()(grad, *indices)
        if any(math.prod(index.shape) > 1 for index in indices):
            flat = self.rows(grad, indices)
            order, _, is_last = _by_place(flat)
            stays = Untake(order.shape[0])(is_last.astype("i64"), order) > 0
            after = len(share.shape) - indexing.picked_position(grad.spec, self.key)
            share = share.where(stays.reshape(*flat.shape, *[1] * (after - len(flat.shape))))
        return share.reshape(*[1] * (len(value.shape) - len(share.shape)), *share.shape)

    def reading(self) -> Select | Index:
        return Index(self.key) if TENSOR in self.key else Select(self.key)

    def _sizes(self, x: Value | Array) -> list[int]:
        items = indexing.spelt_out(Spec(x.shape, None), self.key)
        return [x.shape[axis] for axis, item in items if item == TENSOR]


class Placed(Movement, Composite):
    """A write whose indices are checked, and whose value has the shape of what it replaces.

    A compiled step that keeps the result in place of `x` writes only those elements.
    """

    write: WithIndex

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x

    def expand(self, x: Value, value: Value, *indices: Value) -> Value:
        reading = self.write.reading()
        if isinstance(reading, Select):
            inside = scalar(True, "bool_", x.device).broadcast_to(*value.shape)
            return Where()(reading.backward(0, inside, x, x), reading.backward(0, value, x, x), x)
        flat = self.write.rows(x, indices)

        def put(table: Value, rows: Value) -> Value:
            order, places, is_last = _by_place(flat)
            # For each row of the table, one more than the number of the row that replaces it.
            source = Untake(table.shape[0])((order + 1).where(is_last), places)
            return _taken_where(source > 0, rows, source - 1, table)

        return by_rows(x, self.write.key, value, len(flat.shape), put)


class WithMask(Movement, Composite):
    """A write through one mask, whose axes are the `TENSOR`s of the key.

    No size in it depends on the mask's elements, so a graph can hold it.
    """

    key: Key

    def infer(self, x: Spec, value: Spec, mask: Spec) -> Spec:
        at = self.key.index(TENSOR)
        key = (*self.key[:at], mask, *self.key[at + len(mask.shape) :])
        return writing.with_index(x, key, value)

    def expand(self, x: Value, value: Value, mask: Value) -> Value:
        at = indexing.picked_position(x.spec, self.key)
        one_each = [Value(Spec((1,), "i64"), x.device)] * len(mask.shape)
        shape = list(Index(self.key).result_shape(x, *one_each))
        if len(value.shape) >= len(shape) - at:
            shape[at] = value.shape[at - len(shape)]
        mask = mask.reshape(math.prod(mask.shape))

        def put(table: Value, rows: Value) -> Value:
            if rows.shape[0] == 1:
                return Where()(_as_column(mask, table), rows, table)
            checked = forbid(mask.sum().differs(rows.shape[0]), _WRONG_COUNT)
            return in_order(table, mask, rows, checked)

        return by_rows(x, self.key, stretched(value, tuple(shape)), 1, put)


class InShape(Movement, Composite):
    """A write to `x` seen with more axes of size 1, one for each mask of rank 0 in the key."""

    write: Op
    shape: Shape

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return Spec(x.shape, self.write.infer(Spec(self.shape, x.dtype), *others).dtype)

    def expand(self, x: Value, *others: Value) -> Value:
        seen = Value(Spec(self.shape, x.dtype), x.device)
        return self.write(x.reshape(*seen.shape), *others).reshape(*x.shape)


def in_order(table: Value, mask: Value, rows: Value, checked: Value) -> Value:
    """The table with `rows`, one after another, where the mask holds.

    `checked` is the zero that the check of their number gives, which must come first.
    """
    return _taken_where(mask, rows, Cumsum(0)(mask) - 1 + checked, table)


def _taken_where(mask: Value, rows: Value, source: Value, table: Value) -> Value:
    if not rows.shape[0]:
        return Concat(0)(table, rows)
    return Where()(_as_column(mask, table), Take()(rows, source.where(mask)), table)


def _as_column(mask: Value, table: Value) -> Value:
    return mask.reshape(*mask.shape, *[1] * (len(table.shape) - 1))


def stretched(value: Value, shape: tuple[int, ...]) -> Value:
    extra = max(len(value.shape) - len(shape), 0)
    return value.reshape(*value.shape[extra:]).broadcast_to(*shape)


def _by_place(flat: Value) -> tuple[Value, Value, Value]:
    """The writes in the order of their places, those places, and which is the last to each."""
    count = math.prod(flat.shape)
    flat = flat.reshape(count)
    if count <= 1:
        return positions(count, flat), flat, flat.equals(flat)
    order = ArgSort()(flat)
    places = Take()(flat, order)
    following = Concat(0)(part(places, 0, span(1, count)), flat.like(-1).reshape(1))
    return order, places, places.differs(following)


def by_rows(
    x: Value, key: Key, value: Value, rank: int, put: Callable[[Value, Value], Value]
) -> Value:
    """`put(table, rows)`, with the indexed axes of `x` and the `rank` of `value` first, as one."""
    at = indexing.picked_position(x.spec, key)
    items = [item for _, item in indexing.spelt_out(x.spec, key)]
    plain = tuple(WHOLE if item == TENSOR else item for item in items)
    is_whole = all(item == WHOLE for item in plain)
    left = [item for item in items if not isinstance(item, int)]
    order = sorted(range(len(left)), key=lambda axis: left[axis] != TENSOR)
    table = _permuted(x if is_whole else Select(plain)(x), order)
    count, axes = left.count(TENSOR), list(range(len(value.shape)))
    rows = _permuted(value, [*axes[at : at + rank], *axes[:at], *axes[at + rank :]])
    result = put(
        table.reshape(math.prod(table.shape[:count]), *table.shape[count:]),
        rows.reshape(math.prod(rows.shape[:rank]), *rows.shape[rank:]),
    )
    result = _permuted(result.reshape(*table.shape), list(map(order.index, range(len(order)))))
    return result if is_whole else WithIndex(plain)(x, result)
