"""Rewriting kernels into the forms that a GPU runs well, before they are merged and placed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from ..._shapes.varying import typical
from ..ir.expressions import load, stored
from ..ir.kernels import Definition, Kernel, Map, Product, Reduce, Store
from ..ir.views import Buffer, View
from ..passes.narrowing import narrowed, whole_copies

_SERIAL: Final = 64
"""The most elements that one thread combines when a reduction has few results."""

_PER_LANE: Final = 16
_WARP: Final = 32
_ENOUGH_THREADS: Final = 1 << 16
_LARGEST_INT: Final = 2**31 - 1


@dataclass(eq=False)
class Partial(Reduce):
    """Lane `j` of each result combines every `lanes`-th element from number `j` on, and stores
    that `j * lane_stride` further on. A second reduction joins the lanes, so that no thread waits
    for another and the order of a sum is the same at every run."""

    lanes: int
    lane_stride: int

    def describe(self) -> str:
        return f"{super().describe()} in {self.lanes} lanes"


class Matrix(NamedTuple):
    """A stack of matrices as cuBLAS takes it. Strides are in elements."""

    buffer: Buffer
    offset: int
    batch_stride: int
    row_major: bool
    pitch: int
    """From one row to the next, or from one column to the next."""


@dataclass(eq=False)
class Gemm(Kernel):
    """`c = a @ b`. The operands may be in half precision, while `c` and the sums are in f32."""

    a: Matrix
    b: Matrix
    c: Matrix
    product: Product

    def reads(self) -> list[Buffer]:
        return [self.a.buffer, self.b.buffer]

    def writes(self) -> list[Buffer]:
        return [self.c.buffer]

    def describe(self) -> str:
        return f"{self.product.describe()} of {self.a.buffer.dtype} in cuBLAS"


def adapt(kernels: Sequence[Kernel]) -> list[Kernel]:
    copies = whole_copies(kernels)
    adapted: list[Kernel] = []
    for kernel in kernels:
        match kernel:
            case Product():
                adapted += _in_cublas(kernel, copies)
            case Reduce():
                adapted += _in_lanes(kernel)
            case Definition():
                adapted += _on_dense_inputs(kernel)
            case _:
                adapted.append(kernel)
    return adapted


def _on_dense_inputs(kernel: Definition) -> Iterator[Kernel]:
    inputs = []
    for term in kernel.inputs:
        dense = View.dense(term.shape)
        if term.count and term.place[1] != dense:
            buffer = Buffer(term.count, term.dtype)
            yield Map(term.shape, [Store(buffer, dense, term.expression)], whole=True)
            term = stored(buffer, dense)
        inputs.append(term)
    yield replace(kernel, inputs=inputs)


def _in_lanes(kernel: Reduce) -> Iterator[Kernel]:
    shape, (buffer, view, value) = kernel.shape, kernel.stores[0]
    count, order = typical(kernel.count), kernel.order
    results = math.prod(size for axis, size in enumerate(shape) if axis not in kernel.axes)
    # Neighbouring threads should read neighbouring elements.
    along_memory = order[-1] in kernel.axes
    lanes = min(
        max(_WARP * along_memory, -(-_ENOUGH_THREADS // typical(results))), count // _PER_LANE
    )
    if count <= _SERIAL or lanes == 1:
        yield kernel
        return
    rank = len(shape)
    kept = (*(1 if axis in kernel.axes else size for axis, size in enumerate(shape)), lanes)
    layout = View.dense(kept, [*order, rank] if along_memory else [rank, *order])
    partial = Buffer(results * lanes, value.dtype)
    store = Store(partial, View(shape, layout.strides[:-1]), value)
    yield Partial(shape, [store], kernel.axes, kernel.combination, lanes, layout.strides[-1])
    joined = Store(buffer, View.of(kept, (*view.strides, 0), view.offset), load(partial, layout))
    yield from _in_lanes(Reduce(kept, [joined], (rank,), kernel.combination))


def _in_cublas(product: Product, copies: dict[Buffer, Store]) -> Iterator[Kernel]:
    """An operand that is no plain matrix, such as a convolution's windows, is copied to one."""
    first: list[Kernel] = []
    a, b = (narrowed(*place, copies, first) for place in (product.a, product.b))
    if a is not None and b is not None and a[0].dtype == b[0].dtype:
        yield from first
    else:
        a, b = product.a, product.b
    matrices, last = [], []
    for name, (buffer, offset), groups in (
        ("a", a, (product.batch, product.rows, product.depth)),
        ("b", b, (product.batch, product.depth, product.columns)),
        ("c", product.c, (product.batch, product.rows, product.columns)),
    ):
        views = [group.view(name) for group in groups]
        matrix = _as_matrix(buffer, offset, *views)
        if matrix is None:
            shape = tuple(size for view in views for size in view.shape)
            theirs = View(shape, tuple(stride for view in views for stride in view.strides), offset)
            batch, rows, columns = (group.size for group in groups)
            packed, ours = Buffer(batch * rows * columns, buffer.dtype), View.dense(shape)
            matrix = Matrix(packed, 0, rows * columns, True, columns)
            if name == "c":
                last.append(Map(shape, [Store(buffer, theirs, load(packed, ours))]))
            else:
                yield Map(shape, [Store(packed, ours, load(buffer, theirs))])
        matrices.append(matrix)
    yield Gemm(matrices[0], matrices[1], matrices[2], product)
    yield from last


def _step(view: View) -> int | None:
    """cuBLAS takes no distance between neighbours but a positive one."""
    return None if view.shape and (view.step or 0) <= 0 else view.step


def _as_matrix(
    buffer: Buffer, offset: int, batch: View, rows: View, columns: View
) -> Matrix | None:
    between, down, across = map(_step, (batch, rows, columns))
    if between is None or down is None or across is None:
        return None
    for row_major, pitch, step, line in (True, down, across, columns), (False, across, down, rows):
        length = math.prod(line.shape)
        if step <= 1 and length <= (pitch or length) <= _LARGEST_INT:
            return Matrix(buffer, offset, between, row_major, pitch or length)
    return None
