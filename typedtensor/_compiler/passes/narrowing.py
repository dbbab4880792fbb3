"""Reading half precision where it lies, in place of a copy that was made wider."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._shapes.dtypes import HALVES
from ..ir.attention import BlockAttention
from ..ir.elementwise import widening
from ..ir.expressions import Term, load, stored
from ..ir.kernels import Kernel, Map, Product, Store
from ..ir.views import Buffer


def whole_copies(kernels: Sequence[Kernel]) -> dict[Buffer, Store]:
    """What each buffer holds that one map fills."""
    return {k.stores[0].buffer: k.stores[0] for k in kernels if isinstance(k, Map) and k.whole}


def narrowed(
    buffer: Buffer, offset: int, copies: dict[Buffer, Store], kernels: list[Kernel]
) -> tuple[Buffer, int] | None:
    """The same place in half precision, if the buffer only holds such numbers made wider.

    Where they are not yet in memory with the same strides, a kernel for that joins `kernels`.
    """
    if buffer not in copies or buffer.dtype != "f32":
        return None
    _, view, value = copies[buffer]
    if any(value.code == widening(half) for half in HALVES):
        narrow = value.args[0]
    elif value.is_load and value.buffer is not None and value.view is not None:
        if (source := narrowed(value.buffer, value.view.offset, copies, kernels)) is None:
            return None
        narrow = load(source[0], value.view._replace(offset=source[1]))
    else:
        return None
    if narrow.is_load and narrow.buffer and narrow.view and narrow.view.strides == view.strides:
        return narrow.buffer, offset + narrow.view.offset - view.offset
    copy = Buffer(buffer.count, narrow.dtype)
    kernels.append(Map(view.shape, [Store(copy, view, narrow)], whole=True))
    return copy, offset


def with_narrow_operands(kernels: list[Kernel]) -> list[Kernel]:
    """For the host, whose routines widen each operand in registers."""
    copies = whole_copies(kernels)
    adapted: list[Kernel] = []

    def narrow(term: Term) -> Term:
        buffer, view = term.place
        place = narrowed(buffer, view.offset, copies, adapted)
        return term if place is None else stored(place[0], view._replace(offset=place[1]))

    for kernel in kernels:
        if isinstance(kernel, Product):
            a, b = (narrowed(*place, copies, adapted) or place for place in (kernel.a, kernel.b))
            kernel = replace(kernel, a=a, b=b)
        elif isinstance(kernel, BlockAttention):
            pairs = zip(kernel.names, kernel.terms, strict=True)
            terms = [
                narrow(x) if name in ("q", "k", "v", "bias", "grad") else x for name, x in pairs
            ]
            kernel = replace(kernel, terms=tuple(terms))
        adapted.append(kernel)
    return adapted
