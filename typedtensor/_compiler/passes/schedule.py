"""Merging kernels, dropping what nobody reads, and updating state in place."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Final

from ..._shapes.varying import typical
from ..ir.expressions import Expression, load, rewrite
from ..ir.kernels import Check, Kernel, Map, Store
from ..ir.views import Buffer, View
from .builder import LARGEST_EXPRESSION
from .overwriting import without_copies

_LOOK_BACK: Final = 6


def schedule(
    kernels: list[Kernel], outputs: Collection[Buffer], updates: Mapping[Buffer, Buffer]
) -> tuple[list[Kernel], dict[Buffer, Buffer]]:
    """The final kernels, and for some of the `updates` (new value to state) that they are one."""
    results = {*outputs, *updates}
    kernels, aliases = without_copies(
        _needed(_scalars_first(kernels), {*results}), outputs, updates
    )
    kernels = _needed(_merged(kernels, updates), {*results, *aliases.values()})
    kernels = _inlined(kernels, results, set(updates.values()))
    aliases |= _in_place(kernels, updates)
    for new, state in updates.items():
        if new not in aliases and new.count:
            view = View.dense((new.count,))
            kernels.append(Map(view.shape, [Store(state, view, load(new, view))]))
    return kernels, aliases


def _scalars_first(kernels: list[Kernel]) -> list[Kernel]:
    """Rates and step counts go to the front, where they part no kernels that could merge. So does
    the check of a position, after which a cache may be written in place."""
    late: set[Buffer] = set()
    first, rest, may_have_failed = [], [], False
    for kernel in kernels:
        movable = kernel.whole if isinstance(kernel, Map) else not may_have_failed
        if (
            isinstance(kernel, Map | Check)
            and movable
            and not kernel.shape
            and late.isdisjoint(kernel.reads())
        ):
            first.append(kernel)
        else:
            rest.append(kernel)
            late.update(kernel.writes())
            may_have_failed |= kernel.can_fail
    return [*first, *rest]


def _merged(kernels: list[Kernel], updates: Collection[Buffer]) -> list[Kernel]:
    """Maps over one shape share a loop when one reads what the other reads or writes."""
    merged: list[Kernel] = []
    writer: dict[Buffer, int] = {}
    for kernel in kernels:
        ready = max((writer.get(buffer, 0) for buffer in kernel.reads()), default=0)
        for at in reversed(range(max(ready, len(merged) - _LOOK_BACK), len(merged))):
            if _absorb(merged[at], kernel, updates):
                break
        else:
            at = len(merged)
            merged.append(kernel)
        writer.update(dict.fromkeys(kernel.writes(), at))
    return merged


def _absorb(host: Kernel, guest: Kernel, updates: Collection[Buffer]) -> bool:
    if not (isinstance(host, Map) and isinstance(guest, Map) and host.whole and guest.whole):
        return False
    if host.shape != guest.shape or not host.shape:
        return False
    (store,), ours, theirs = guest.stores, host.expressions(), guest.expressions()
    if len(ours) + len(theirs) > LARGEST_EXPRESSION:
        return False
    if any(x.buffer in updates for x in host.stores) != (store.buffer in updates):
        return False  # An update that moved up could no longer be done in place.
    written = {x.buffer: x for x in host.stores}
    loads = [part for part in theirs if part.buffer is not None]
    if any(x.buffer in written and (x.args or x.view != written[x.buffer].view) for x in loads):
        return False
    touched = {*written, *host.reads()}
    count = store.view.distinct
    if not any(x.buffer in touched and x.view and x.view.distinct == count for x in loads):
        return False
    host.stores += _forwarded([store], {x.buffer: x.value for x in host.stores})
    return True


def _needed(kernels: list[Kernel], wanted: set[Buffer]) -> list[Kernel]:
    kept = []
    for kernel in reversed(kernels):
        if isinstance(kernel, Map):
            kernel.stores = [store for store in kernel.stores if store.buffer in wanted]
        if kernel.can_fail or not wanted.isdisjoint(kernel.writes()):
            kept.append(kernel)
            wanted.update(kernel.reads())
    return kept[::-1]


def _inlined(kernels: list[Kernel], results: set[Buffer], states: set[Buffer]) -> list[Kernel]:
    """A map that only one later map reads, each element in its place, becomes part of it."""
    readers: dict[Buffer, list[Kernel]] = {}
    last_write: dict[Buffer, int] = {}
    for at, kernel in enumerate(kernels):
        last_write.update(dict.fromkeys(kernel.writes(), at))
        for buffer in dict.fromkeys(kernel.reads()):
            readers.setdefault(buffer, []).append(kernel)
    kept = []
    for at, kernel in enumerate(kernels):
        kept.append(kernel)
        if not isinstance(kernel, Map) or not kernel.whole or len(kernel.stores) > 1:
            continue
        buffer, view, value = kernel.stores[0]
        if buffer in results or last_write[buffer] > at or len(readers[buffer]) > 1:
            continue
        (reader,), sources = readers[buffer], set(kernel.reads())
        # Its sources must stay as they are until then, and should take no more memory than it did.
        if any(x in states or last_write.get(x, 0) > at for x in sources):
            continue
        held = sum(typical(x.count) * x.itemsize for x in sources if x in last_write)
        if not isinstance(reader, Map) or held > 2.2 * typical(buffer.count) * buffer.itemsize:
            continue
        theirs = reader.expressions()
        if len(theirs) + len(kernel.expressions()) > LARGEST_EXPRESSION:
            continue
        in_step = reader.stores[0].view.order == view.order
        if in_step and all(x.is_load and x.view == view for x in theirs if x.buffer is buffer):
            reader.stores = _forwarded(reader.stores, {buffer: value})
            kept.pop()
    return kept


def _forwarded(stores: list[Store], values: Mapping[Buffer, Expression]) -> list[Store]:
    """The stores with these values in place of the loads of their buffers."""

    def forward(part: Expression) -> Expression:
        return part if part.buffer is None else values.get(part.buffer, part)

    every = rewrite(Expression("", args=tuple(store.value for store in stores)), forward)
    return [store._replace(value=value) for store, value in zip(stores, every.args, strict=True)]


def _in_place(kernels: list[Kernel], updates: Mapping[Buffer, Buffer]) -> dict[Buffer, Buffer]:
    """State is overwritten only once nothing can fail and nothing else needs the old value."""
    safe = max((at + 1 for at, kernel in enumerate(kernels) if kernel.can_fail), default=0)
    last_read = {buffer: at for at, kernel in enumerate(kernels) for buffer in kernel.reads()}
    aliases = {}
    for at, kernel in enumerate(kernels[safe:], safe):
        if isinstance(kernel, Map) and kernel.whole:
            for new, view, _ in kernel.stores:
                state = updates.get(new)
                if state is None or last_read.get(state, 0) > at:
                    continue
                if all(
                    x.is_load and x.view == view for x in kernel.expressions() if x.buffer is state
                ):
                    aliases[new] = state
    return aliases
