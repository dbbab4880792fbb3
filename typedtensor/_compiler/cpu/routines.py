"""Calls of routines: C functions that take their sizes as arguments, and so are built once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from ..._shapes.dtypes import BOOL, HALVES
from ..ir.attention import OPERANDS, BlockAttention
from ..ir.depthwise import Depthwise
from ..ir.kernels import Kernel, Product
from ..ir.views import Buffer
from . import blas
from .toolchain import Routine

_KINDS: Final = {"f32": 0, "f64": 0, "bf16": 1, "f16": 2, BOOL: 3, "i64": 0}  # as in vectors.h
_ABSENT: Final = -1


class Call(NamedTuple):
    """A routine, the numbers that it takes first, and its other arguments."""

    routines: tuple[Routine, ...]
    """The one to call, and those that it uses, whose addresses go before the numbers."""
    numbers: list[int]
    arguments: list[tuple[Buffer, int]]
    uses_blas: bool = False


def call_for(kernel: Kernel) -> Call | None:
    """How to run a kernel that has a routine. Which routine it is does not depend on any size."""
    if isinstance(kernel, BlockAttention):
        return _attention(kernel)
    if isinstance(kernel, Depthwise):
        return _depthwise(kernel)
    return _product(kernel) if isinstance(kernel, Product) else None


def _routine(name: str, result: Buffer, operands: Sequence[Buffer] = ()) -> Routine:
    halves = ["HALVES"] if any(x.dtype in HALVES for x in operands) else []
    return Routine(name, (f"REAL_BYTES {result.itemsize}", *halves))


def _product(p: Product) -> Call:
    a, b, c = p.a[0], p.b[0], p.c[0]
    library = blas.find()
    numbers = [library.gemm[c.dtype], library.wide, not library.set_threads] if library else [0] * 3
    numbers += _KINDS[a.dtype], _KINDS[b.dtype]
    for group in p.batch, p.rows, p.columns, p.depth:
        numbers += len(group.shape), *(n for axis in zip(*group, strict=True) for n in axis)
    routines = _routine("product", c), _routine("blocks", c, [a, b])
    return Call(routines, numbers, [p.a, p.b, p.c], library is not None)


def _attention(kernel: BlockAttention) -> Call:
    places = {name: term.place for name, term in zip(kernel.names, kernel.terms, strict=True)}
    (*lead, queries, width), values = places["q"][1].shape, places["v"][1].shape
    numbers = [queries, values[-2], width, values[-1], kernel.causal, len(lead), *lead]
    arguments = []
    for name in OPERANDS:
        buffer, view = places.get(name, places["q"])
        numbers += _KINDS[buffer.dtype] if name in places else _ABSENT, *view.strides
        arguments.append((buffer, view.offset))
    out = places["out"][0]
    routines = _routine("attention", out), _routine("blocks", out, kernel.reads())
    return Call(routines, numbers, arguments)


def _depthwise(kernel: Depthwise) -> Call:
    result, image, weight = (term.place[1] for term in kernel.terms)
    numbers = [
        kernel.target,
        *image.shape[:2],
        image.strides[0],
        result.strides[0],
        weight.strides[0],
    ]
    for at, axis in enumerate(kernel.geometry.axes, 2):
        numbers += image.shape[at], result.shape[at], axis.kernel, axis.stride, axis.before
        numbers += axis.dilation, image.strides[at], result.strides[at], weight.strides[at]
    arguments = [(term.place[0], term.place[1].offset) for term in kernel.terms]
    return Call((_routine("depthwise", arguments[0][0]),), numbers, arguments)
