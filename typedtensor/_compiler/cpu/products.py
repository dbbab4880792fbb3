"""How a product is run: by BLAS, or by the runtime's tiles, and with which operand packed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Final, NamedTuple

import numpy as np

from ..ir.kernels import Axes, Product
from ..ir.views import Buffer
from . import blas

_BLAS_SIDE: Final = 32
_BLAS_FROM: Final = 1 << 20  # multiplications
"""Plain matrices go to BLAS unless they are thin or small, where its packing does not pay."""

_SHARED_FROM: Final = 1 << 18  # multiplications
_ROWS: Final = 6
_COLUMN_BLOCK: Final = 128  # these two as in runtime.c


class RuntimeCall(NamedTuple):
    """A function of the runtime, the description that it takes first, and its other arguments."""

    function: str
    description: np.ndarray[Any, Any]
    arguments: list[tuple[Buffer, int]]
    tasks: int
    shared: bool

    @property
    def uses_blas(self) -> bool:
        return self.function.startswith("tt_blas")


def plan_product(product: Product, vector_bytes: int, threads: int) -> RuntimeCall:
    lanes = vector_bytes // product.c[0].itemsize
    return _by_blas(product, threads) or _by_tiles(
        min(product, _transposed(product), key=lambda way: _cost(way, lanes)), threads
    )


def _transposed(p: Product) -> Product:
    """`C.T = B.T @ A.T`."""

    def swapped(axes: Axes) -> Axes:
        return axes._replace(a=axes.b, b=axes.a)

    groups = {"rows": swapped(p.columns), "columns": swapped(p.rows), "depth": swapped(p.depth)}
    return replace(p, a=p.b, b=p.a, batch=swapped(p.batch), name=p.name, c=p.c, **groups)


def _step(axes: Axes, operand: str) -> int | None:
    """The distance between neighbours in an operand. A lone element counts as dense."""
    return axes.view(operand).step if axes.shape else 1


def _cost(p: Product, lanes: int) -> float:
    """Roughly, in cycles: the tiles, packing B, and storing C."""
    rows, columns, depth = p.rows.size, p.columns.size, p.depth.size
    tiles = rows * depth * max(-(-columns // lanes), 1.5) / 2
    packing = depth * columns * (1 / lanes if _step(p.columns, "b") == 1 else 1)
    storing = rows * columns * -(-depth // 256) * (1 / lanes if _step(p.columns, "c") == 1 else 1.5)
    return tiles + packing + storing


def _offsets(axes: Axes, operand: str) -> np.ndarray[Any, Any]:
    table = np.zeros(1, np.int64)
    for size, stride in zip(axes.shape, getattr(axes, operand), strict=True):
        table = np.add.outer(table, np.arange(size) * stride).ravel()
    return table


def _by_tiles(p: Product, threads: int) -> RuntimeCall:
    batch, rows, columns, depth = p.batch.size, p.rows.size, p.columns.size, p.depth.size
    far = bool(p.depth.a) and abs(p.depth.a[-1]) >= 128 and depth > 32
    pack_a = far and _step(p.rows, "a") == 1
    dense = [_step(p.columns, operand) == 1 for operand in "bc"]
    shared = threads > 1 and batch * rows * columns * depth >= _SHARED_FROM
    # Threads that divide the columns pack nothing twice.
    narrow = shared and batch == 1 and rows <= columns <= _COLUMN_BLOCK
    row_block, column_block = _ROWS, _COLUMN_BLOCK // 2 if narrow else _COLUMN_BLOCK
    header = [batch, rows, columns, depth, row_block, column_block, pack_a, *dense]
    groups = (p.batch, "abc"), (p.rows, "ac"), (p.columns, "bc"), (p.depth, "ab")
    tables = [_offsets(axes, operand) for axes, operands in groups for operand in operands]
    tasks = batch * -(-rows // row_block) * -(-columns // column_block)
    description = np.concatenate([np.array(header, np.int64), *tables])
    return RuntimeCall(f"tt_multiply_{p.c[0].dtype}", description, [p.a, p.b, p.c], tasks, shared)


def _by_blas(p: Product, threads: int) -> RuntimeCall | None:
    rows, columns, depth = p.rows.size, p.columns.size, p.depth.size
    if (
        p.batch.size > 1
        or min(rows, columns, depth) < _BLAS_SIDE
        or rows * columns * depth < _BLAS_FROM
    ):
        return None
    steps = [
        _step(axes, operand) or 0
        for axes, operand in (
            (p.rows, "a"),
            (p.depth, "a"),
            (p.depth, "b"),
            (p.columns, "b"),
            (p.rows, "c"),
        )
    ]
    plain = _is_matrix(rows, depth, *steps[:2]) and _is_matrix(depth, columns, *steps[2:4])
    library = blas.find()
    if library is None or not plain or _step(p.columns, "c") != 1 or steps[4] < columns:
        return None
    if max(rows, columns, depth, *steps) >= 2**31 and not library.wide:
        return None
    parts = threads if library.set_threads else 1
    blocks = (-(-rows // parts), columns) if rows >= columns else (rows, -(-columns // parts))
    header = [library.gemm[p.c[0].dtype], library.wide, rows, columns, depth, *blocks, *steps]
    tasks = -(-rows // blocks[0]) * -(-columns // blocks[1])
    return RuntimeCall(
        f"tt_blas_{p.c[0].dtype}", np.array(header, np.int64), [p.a, p.b, p.c], tasks, True
    )


def _is_matrix(rows: int, columns: int, row_step: int, column_step: int) -> bool:
    return (column_step == 1 and row_step >= columns) or (row_step == 1 and column_step >= rows)
