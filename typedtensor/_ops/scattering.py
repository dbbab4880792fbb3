"""Ops that give a copy of a tensor with the elements at some indices changed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Final

from .._devices.device import Array, Backend
from .._errors import ShapeError
from .._shapes import scattering as rules
from .._shapes.dtypes import FLOATS
from .._shapes.gathering import Refusal
from .._shapes.spec import Spec
from .arithmetic import Where
from .base import LARGE, Composite, Value
from .gathering import InRange, Pick, Unpick, Untake, flat_places, forbid, take_along
from .indexing import TENSOR
from .joining import Concat
from .layout import Movement, moved
from .ordering import ArgSort
from .running import numbered, running
from .writing import WithIndex, by_rows, in_order, stretched

_TOO_FEW: Final = Refusal(
    ShapeError, "masked_scatter needs a source with an element for each true element of the mask"
)


def _put(x: Value, index: Value, source: Value, axis: int) -> Value:
    """`x` with each element of `source` at its index along `axis`. Of several, the last stays."""
    axes = range(len(x.shape))
    indices = [index if i == axis % len(axes) else numbered(index, i) for i in axes]
    return WithIndex((TENSOR,) * len(axes))(x, source, *indices)


def _in_order_of(keys: Value, axis: int, *values: Value) -> list[Value]:
    order = moved(ArgSort()(moved(keys, axis, -1)), -1, axis)
    return [Pick(axis)(x, order) for x in values]


class Scatter(Movement, Composite):
    axis: int

    def infer(self, x: Spec, index: Spec, source: Spec) -> Spec:
        return rules.scatter(x, index, source, self.axis)

    def expand(self, x: Value, index: Value, source: Value) -> Value:
        return _put(x, InRange(x.shape[self.axis], "scatter: index")(index), source, self.axis)


class ScatterReduce(Composite):
    reduce: str
    axis: int
    include_self: bool

    def infer(self, x: Spec, index: Spec, source: Spec) -> Spec:
        return rules.scatter_reduce(x, index, source, self.reduce, self.axis)

    def expand(self, x: Value, index: Value, source: Value) -> Value:
        axis, size = self.axis, x.shape[self.axis]
        index = InRange(size, "scatter_reduce: index")(index)
        if self.include_self:  # Its elements join the source, each at its own index.
            index = Concat(axis)(numbered(x, axis).broadcast_to(*x.shape), index)
            source = Concat(axis)(x, source)
        count = Unpick(axis, size)(index.full_like(1), index)
        if self.reduce == "prod":
            found = self._products(x, index, source)
        elif self.reduce in ("amax", "amin"):
            found = ScatterExtreme(self.reduce, axis, size)(source, index)
        else:
            found = Unpick(axis, size)(source, index)
            found = found / count.or_one().astype(x.dtype) if self.reduce == "mean" else found
        return Where()(count > 0, found, x)

    def _products(self, x: Value, index: Value, source: Value) -> Value:
        """Running products that start anew at each index. No derivative divides by an element."""

        def join(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
            factor = Where()(earlier[0].equals(later[0]), earlier[1], source.like(1))
            return [later[0], factor * later[1]]

        index, products = running(join, _in_order_of(index, self.axis, index, source), self.axis)
        return _put(x.full_like(1), index, products, self.axis)


class ScatterExtreme(Composite):
    """`Unpick` with the largest or smallest for the sum. Ties share the gradient evenly."""

    name: str  # "amax" or "amin"
    axis: int
    size: int
    reads_output = True

    def infer(self, x: Spec, index: Spec) -> Spec:
        return Unpick(self.axis, self.size).infer(x, index)

    def expand(self, x: Value, index: Value) -> Value:
        # The winner is written last. NaN sorts last with either sign, and `-1 - x` cannot overflow.
        flipped = -x if x.dtype in FLOATS else -1 - x.astype("i64")
        index, x = _in_order_of(x if self.name == "amax" else flipped, self.axis, index, x)
        return _put(x.like(0).broadcast_to(*self.result_shape(x, index)), index, x, self.axis)

    def forward(self, xp: Backend, x: Array, index: Array) -> Array:
        shape = list(x.shape)
        shape[self.axis] = self.size
        result, places = xp.zeros(shape, x.dtype), flat_places(xp, index, self.axis, shape)
        result.reshape(-1)[places] = x.ravel()
        (xp.maximum if self.name == "amax" else xp.minimum).at(
            result.reshape(-1), places, x.ravel()
        )
        return result

    def backward(self, which: int, grad: Value, out: Value, x: Value, index: Value) -> Value:
        pick = Pick(self.axis)
        winners = x.equals(pick(out, index)) | x.differs(x)
        ties = Unpick(self.axis, self.size)(winners.astype(x.dtype), index)
        return pick(grad / ties.or_one(), index).where(winners)


class IndexAdd(Composite):
    axis: int
    reads_inputs = False
    native_from = LARGE

    def infer(self, x: Spec, index: Spec, source: Spec) -> Spec:
        return rules.index_add(x, index, source, self.axis)

    def expand(self, x: Value, index: Value, source: Value) -> Value:
        rows = Untake(x.shape[self.axis])(moved(source, self.axis, 0), self._checked(x, index))
        return x + moved(rows, 0, self.axis)

    def backward(self, which: int, grad: Value, out: Value, x: Value, *rest: Value) -> Value:
        return take_along(grad, self._checked(x, rest[0]), self.axis) if which else grad

    def _checked(self, x: Value, index: Value) -> Value:
        return InRange(x.shape[self.axis], "index_add: index")(index)


class IndexAccumulate(Composite):
    """`write`, but each value is added to what is there."""

    write: WithIndex
    native_from, native_whole = LARGE, True

    def infer(self, x: Spec, values: Spec, *indices: Spec) -> Spec:
        return self.write.infer(x, values, *indices)

    def expand(self, x: Value, values: Value, *indices: Value) -> Value:
        flat = self.write.rows(x, indices)
        values = stretched(values, self.write.reading().result_shape(x, *indices))

        def add(table: Value, rows: Value) -> Value:
            return table + Untake(table.shape[0])(rows, flat.reshape(rows.shape[0]))

        return by_rows(x, self.write.key, values, len(flat.shape), add)


class MaskedScatter(Movement, Composite):
    def infer(self, x: Spec, mask: Spec, source: Spec) -> Spec:
        return rules.masked_scatter(x, mask, source)

    def expand(self, x: Value, mask: Value, source: Value) -> Value:
        flat, mask, source = (
            part.reshape(math.prod(part.shape)) for part in (x, mask.broadcast_to(*x.shape), source)
        )
        checked = forbid(mask.sum() > source.shape[0], _TOO_FEW)
        return in_order(flat, mask, source, checked).reshape(*x.shape)
