"""Fusing reductions on the host: with each other, and with the loops that use their results."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Final

from ..._shapes.varying import typical
from ..ir.kernels import Kernel, Map, Nest, Reduce, Rows
from ..ir.views import Buffer, View
from .builder import LARGEST_EXPRESSION

_LOOK_BACK: Final = 8
_LEAST_ROWS: Final = 16  # With fewer, threads would have too little to share.
_MOST_MEMBERS: Final = 24


def fused(kernels: list[Kernel], state: Collection[Buffer]) -> list[Kernel]:
    """A kernel that writes to `state` may do so in place, and stays where it is."""
    return _in_rows(_with_sibling_sums(kernels), state)


def _with_sibling_sums(kernels: list[Kernel]) -> list[Kernel]:
    """Sums over the same axes that read the same memory share one pass over it."""
    merged: list[Kernel] = []
    writer: dict[Buffer, int] = {}
    for kernel in kernels:
        ready = max((writer.get(buffer, -1) + 1 for buffer in kernel.reads()), default=0)
        for at in reversed(range(max(ready, len(merged) - _LOOK_BACK), len(merged))):
            host = merged[at]
            if (
                isinstance(host, Reduce)
                and isinstance(kernel, Reduce)
                and _are_siblings(host, kernel)
            ):
                host.stores += kernel.stores
                break
        else:
            at = len(merged)
            merged.append(kernel)
        writer.update(dict.fromkeys(kernel.writes(), at))
    return merged


def _are_siblings(a: Reduce, b: Reduce) -> bool:
    def form(x: Reduce) -> object:
        return x.shape, x.axes, x.order, x.combination, x.stores[0].value.dtype

    def large(x: Reduce) -> set[Buffer | None]:
        count = math.prod(x.shape)
        return {
            y.buffer for y in x.expressions() if y.buffer and y.view and y.view.distinct == count
        }

    if a.combination != "sum" or form(a) != form(b) or large(a).isdisjoint(large(b)):
        return False
    return len(a.expressions()) + len(b.expressions()) <= LARGEST_EXPRESSION


def _in_rows(kernels: list[Kernel], state: Collection[Buffer]) -> list[Kernel]:
    """A reduction along rows takes in the loops around it that keep to the same rows."""
    done: list[Kernel] = []
    pending = kernels[::-1]
    while pending:
        kernel = pending.pop()
        count = math.prod(kernel.shape[: min(kernel.axes)]) if isinstance(kernel, Reduce) else 0
        group = Rows(count, [])
        if typical(count) < _LEAST_ROWS or not _fits(group, kernel, state):
            done.append(kernel)
            continue
        assert isinstance(kernel, Reduce)
        group.members.append(kernel)
        if done and isinstance(before := done[-1], Map) and _fits(group, before, state):
            group.members.insert(0, before)
            done.pop()
        while pending and isinstance(after := pending[-1], Nest):
            if len(group.members) < _MOST_MEMBERS and _fits(group, after, state):
                group.members.append(after)
            elif _can_go_first(group, after, state):
                done.append(after)
            else:
                break
            pending.pop()
        done.append(group if group.members[1:] else kernel)
    return done


def _fits(group: Rows, kernel: Kernel, state: Collection[Buffer]) -> bool:
    """Whether each row of `kernel` would meet only the same row of what the group writes."""
    if not isinstance(kernel, Map | Reduce) or (lead := group.lead(kernel)) is None:
        return False
    order = kernel.order if isinstance(kernel, Reduce) else kernel.stores[0].view.order
    inner = [axis >= lead for axis in order if kernel.shape[axis] != 1]
    if inner != sorted(inner):
        return False
    if any(buffer in state for buffer in kernel.writes()):
        return False
    ours, theirs = set(group.writes()), set(kernel.writes())
    if group.members and ours.isdisjoint(kernel.reads()) and theirs.isdisjoint(group.reads()):
        return False
    return _keeps_to_rows(group, kernel, ours | theirs) and all(
        _keeps_to_rows(group, member, theirs) for member in group.members
    )


def _keeps_to_rows(group: Rows, nest: Nest, written: Collection[Buffer]) -> bool:
    lead = group.lead(nest)
    loads = [part for part in nest.expressions() if part.buffer in written]
    places = [(x.buffer, x.view) for x in loads]
    places += [(x.buffer, x.view) for x in nest.stores if x.buffer in written]

    def is_row_by_row(buffer: Buffer | None, view: View | None) -> bool:
        assert buffer is not None and view is not None
        axes = [axis for axis in range(lead or 0) if view.shape[axis] != 1]
        step = view.permute(axes).step
        return step is not None and step * group.count == buffer.count

    return all(part.is_load for part in loads) and all(is_row_by_row(*place) for place in places)


def _can_go_first(group: Rows, kernel: Kernel, state: Collection[Buffer]) -> bool:
    touched = {*group.reads(), *group.writes()}
    writes_apart = not any(x in touched or x in state for x in kernel.writes())
    return writes_apart and set(group.writes()).isdisjoint(kernel.reads())
