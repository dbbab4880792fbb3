"""Multiplying a table once, in place of the many copies of its rows that a lookup makes.

`table[index] @ w` is `(table @ w)[index]`, and the gradients follow suit. That pays for a graph's
nodes, which each of their edges looks up, and for a small vocabulary.
"""

from __future__ import annotations

import math
from typing import Final, NamedTuple

from ..._devices.device import CPU
from ..._graph.node import Node
from ..._ops.base import Op, Value
from ..._ops.gathering import Take, Untake
from ..._ops.layout import Permute, Reshape
from ..._ops.products import MatMul
from ..._shapes.spec import Spec
from ..._shapes.varying import identical, typical

_LEAST_USES: Final = 2  # of a row, on average
_LEAST_WIDTH: Final = 16  # A narrower row is as quick to multiply as to move.


class _Rows(NamedTuple):
    """A value that is `source` with its rows rearranged: by these reshapes and permutes in turn."""

    source: Node
    moves: list[Node]

    def forwards(self, index: Value) -> Value:
        """A number for each row of the source, rearranged alike."""
        for move in self.moves:
            axes = _axes(move)
            index = index.permute(*axes[:-1]) if axes else index.reshape(*move.shape[:-1])
        return index

    def backwards(self, index: Value) -> Value:
        for move in reversed(self.moves):
            axes, before = _axes(move), move.inputs[0].shape[:-1]
            undone = map(axes.index, range(len(axes) - 1))
            index = index.permute(*undone) if axes else index.reshape(*before)
        return index


def _axes(node: Node) -> list[int]:
    return [axis % len(node.shape) for axis in node.op.axes] if isinstance(node.op, Permute) else []


def _rows(node: Node) -> _Rows:
    moves: list[Node] = []
    while isinstance(node.op, Reshape | Permute) and len(node.shape) > 1:
        axes, source = _axes(node), node.inputs[0]
        if len(source.shape) < 2 or not identical(source.shape[-1:], node.shape[-1:]):
            break
        if axes and axes[-1] != len(axes) - 1:
            break
        moves.insert(0, node)
        node = source
    return _Rows(node, moves)


def _pays(rows: int, width: int, index: Value) -> bool:
    count = typical(math.prod(index.shape))
    return 0 < _LEAST_USES * typical(rows) <= count and typical(width) >= _LEAST_WIDTH


def _lookup(matrix: Node) -> tuple[Value, Value] | None:
    """A table, and the index in it of each row of the matrix."""
    rows = _rows(matrix)
    if not isinstance(rows.source.op, Take):
        return None
    table, index = rows.source.inputs
    if len(table.shape) != 2 or not _pays(table.shape[0], table.shape[1], index):
        return None
    return table, rows.forwards(index)


def _transposed(matrix: Node) -> Node | None:
    return matrix.inputs[0] if _axes(matrix) == [1, 0] else None


def _reached(table: Value, index: Value) -> Value:
    """Zeros for the rows that no index reaches, where an inf would make a NaN of nothing."""
    counts = Untake(table.shape[0])(index.full_like(1), index)
    return table.where(counts.differs(0).reshape(table.shape[0], 1))


def multiply_tables(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    """A product of looked-up rows, or a sum by index of a product's rows, on the table's rows."""
    if inputs[0].device is not CPU or spec.dtype not in ("f32", "f64") or len(spec.shape) != 2:
        return None
    if isinstance(op, MatMul):
        return _product(*inputs)
    return _sum_by_index(op, *inputs) if isinstance(op, Untake) else None


def _product(a: Node, b: Node) -> Value | None:
    if found := _lookup(a):
        return Take()(found[0] @ b, found[1])
    lying = _transposed(a)
    if lying is not None and (found := _lookup(b)):
        return Untake(found[0].shape[0])(lying, found[1]).mT @ _reached(*found)
    if lying is not None and (found := _lookup(lying)):
        return _reached(*found).mT @ Untake(found[0].shape[0])(b, found[1])
    return None


def _sum_by_index(op: Untake, x: Node, index: Node) -> Value | None:
    rows = _rows(x)
    if not isinstance(rows.source.op, MatMul) or len(rows.source.shape) != 2:
        return None
    if not _pays(op.size, x.shape[-1], index):
        return None
    (a, b), flat = rows.source.inputs, rows.backwards(index)
    return _reached(op(a, flat) @ b, flat)
