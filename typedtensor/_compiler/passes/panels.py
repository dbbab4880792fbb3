"""Packing a matrix once for all the products that read it, such as those of a recurrent layer.

The host's routine multiplies panels of columns. It packs them at each call unless they already lie
so, and with few rows the packing takes as long as the product.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Final

from ..._shapes.dtypes import HALVES
from ..._shapes.varying import typical, varies
from ..ir.elementwise import widening
from ..ir.expressions import formula, load
from ..ir.kernels import Axes, Kernel, Map, Product, Store
from ..ir.loops import Repeat, Window
from ..ir.views import Buffer, View

_PANEL: Final = 64  # columns, a multiple of every processor's tile
_MOST_ROWS: Final = 128  # More repay the packing at each call.
_FEW_ROWS: Final = 4
_CACHED_BYTES: Final = 1 << 20
_LEAST_USES: Final = 4
_MOST_BYTES: Final = 32 << 20


def with_panels(kernels: list[Kernel]) -> list[Kernel]:
    """For the host. The packed copies of one plan take a bounded amount of memory."""
    room = _MOST_BYTES

    def packed(p: Product) -> Buffer | None:
        nonlocal room
        buffer = Buffer(p.depth.size * p.columns.size, p.c[0].dtype)
        if buffer.count * buffer.itemsize > room:
            return None
        room -= buffer.count * buffer.itemsize
        return buffer

    new: dict[Kernel, Sequence[Kernel]] = {}
    for group in _by_matrix(kernels):
        if len(group) >= _LEAST_USES and (buffer := packed(first := group[0])):
            new |= {p: list(_products(p, buffer)) for p in group}
            new[first] = [*_packing(first, first.b, buffer), *new[first]]
    for loop in (x for x in kernels if isinstance(x, Repeat) and typical(x.op.length) > 1):
        before: list[Kernel] = []
        for group in _by_matrix(loop.body):
            window = _steady_window(loop, (first := group[0]).b[0])
            if window is not None and (buffer := packed(first)):
                before += _packing(first, (window.buffer, window.offset + first.b[1]), buffer)
                inside = loop.share(buffer)
                new |= {p: list(_products(p, inside)) for p in group}
        loop.body = [part for kernel in loop.body for part in new.get(kernel, [kernel])]
        new[loop] = [*before, loop]
    return [part for kernel in kernels for part in new.get(kernel, [kernel])]


def _by_matrix(kernels: Sequence[Kernel]) -> list[list[Product]]:
    """The products that would gain, in groups whose second operand is the same."""
    groups: dict[Hashable, list[Product]] = {}
    for p in kernels:
        if not isinstance(p, Product) or p.batch.shape or typical(p.rows.size) > _MOST_ROWS:
            continue
        numbers = p.b[1], *p.depth.shape, *p.depth.b, *p.columns.shape, *p.columns.b
        if len(p.depth.shape) != 1 or len(p.columns.shape) != 1 or any(map(varies, numbers)):
            continue
        lies_so = p.columns.b == (1,) and p.depth.b[0] <= _PANEL and p.b[0].dtype not in HALVES
        # A few rows wait only for memory, unless the matrix stays in cache.
        large = p.depth.size * p.columns.size * p.c[0].itemsize > _CACHED_BYTES
        if not lies_so and not (large and typical(p.rows.size) <= _FEW_ROWS):
            groups.setdefault((p.b[0], *numbers), []).append(p)
    return list(groups.values())


def _steady_window(loop: Repeat, buffer: Buffer) -> Window | None:
    """Where a buffer of the body lies, if no step changes or moves it."""
    at = loop.bound.get(buffer, -1)
    shared = loop.op.carries + loop.op.sliced <= at < len(loop.op.body.inputs)
    return loop.windows[at] if shared else None


def _panels(p: Product) -> Iterator[tuple[int, int, int]]:
    """The whole panels, and a narrower one for the rest: their first column, count and width."""
    count, rest = divmod(p.columns.size, _PANEL)
    if count:
        yield 0, count, _PANEL
    if rest:
        yield count * _PANEL, 1, rest


def _packing(p: Product, source: tuple[Buffer, int], packed: Buffer) -> Iterator[Kernel]:
    (buffer, offset), depth, (down,), (across,) = source, p.depth.size, p.depth.b, p.columns.b
    for first, count, width in _panels(p):
        shape = count, depth, width
        value = load(
            buffer, View.of(shape, (width * across, down, across), offset + first * across)
        )
        if buffer.dtype in HALVES:
            value = formula(packed.dtype, widening(buffer.dtype), value)
        yield Map(shape, [Store(packed, View.dense(shape)._replace(offset=first * depth), value)])


def _products(p: Product, packed: Buffer) -> Iterator[Product]:
    depth, (step,) = p.depth.size, p.columns.c
    for first, count, width in _panels(p):
        yield replace(
            p,
            b=(packed, first * depth),
            c=(p.c[0], p.c[1] + first * step),
            columns=Axes((count, width), (0, 0), (depth * width, 1), (width * step, step)),
            depth=p.depth._replace(b=(width,)),
        )
