"""The diagonals of matrices, which are on the last two axes."""

from __future__ import annotations

from .._shapes import linalg as rules
from .._shapes.spec import Spec
from .._shapes.varying import Range
from .base import Composite, Value
from .joining import positions
from .layout import Movement, Unslice, along, part


def on_diagonal(size: int, beside: Value) -> Value:
    """The mask of the diagonal of a square matrix."""
    index = positions(size, beside)
    return index.reshape(size, 1).equals(index.reshape(1, size))


def identity(size: int, beside: Value) -> Value:
    return on_diagonal(size, beside).astype(beside.dtype)


def _flat_positions(columns: int, offset: int, length: int) -> range:
    start = offset if offset >= 0 else -offset * columns
    return Range.of(start, length, columns + 1) if length else range(0)


class Diagonal(Movement, Composite):
    """The diagonal that is `offset` places above the main one."""

    offset: int = 0

    def infer(self, x: Spec) -> Spec:
        return rules.diagonal(x, offset=self.offset)

    def expand(self, x: Value) -> Value:
        *batch, rows, columns = x.shape
        wanted = _flat_positions(columns, self.offset, self.result_shape(x)[-1])
        return part(x.reshape(*batch, rows * columns), -1, wanted)


class DiagonalMatrix(Movement, Composite):
    """Square matrices of zeros, with the last axis on that diagonal."""

    offset: int = 0

    def infer(self, x: Spec) -> Spec:
        return rules.diagonal_matrix(x, self.offset)

    def expand(self, x: Value) -> Value:
        *batch, size, _ = self.result_shape(x)
        flat = (*batch, size * size)
        wanted = _flat_positions(size, self.offset, x.shape[-1])
        return Unslice(along(flat, -1, wanted), flat)(x).reshape(*batch, size, size)


class Trace(Composite):
    offset: int = 0

    def infer(self, x: Spec) -> Spec:
        return rules.trace(x)

    def expand(self, x: Value) -> Value:
        return Diagonal(self.offset)(x).sum((-1,))
