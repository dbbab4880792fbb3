"""Merging kernels, dropping what nobody reads, and updating state in place."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Final

from ..ir.expressions import Expression, load, rewrite
from ..ir.kernels import Kernel, Map, Store
from ..ir.views import Buffer, View
from .builder import LARGEST_EXPRESSION

_LOOK_BACK: Final = 6


def schedule(
    kernels: list[Kernel], outputs: Collection[Buffer], updates: Mapping[Buffer, Buffer]
) -> tuple[list[Kernel], dict[Buffer, Buffer]]:
    """The final kernels, and for some of the `updates` (new value to state) that they are one."""
    kernels = _merged(_scalars_first(kernels), updates)
    kernels = _needed(kernels, {*outputs, *updates})
    aliases = _in_place(kernels, updates)
    for new, state in updates.items():
        if new not in aliases and new.count:
            view = View.dense((new.count,))
            kernels.append(Map(view.shape, [Store(state, view, load(new, view))]))
    return kernels, aliases


def _scalars_first(kernels: list[Kernel]) -> list[Kernel]:
    """Rates and step counts go to the front, where they part no kernels that could merge."""
    late: set[Buffer] = set()
    first, rest = [], []
    for kernel in kernels:
        if (
            isinstance(kernel, Map)
            and kernel.whole
            and not kernel.shape
            and late.isdisjoint(kernel.reads())
        ):
            first.append(kernel)
        else:
            rest.append(kernel)
            late.update(kernel.writes())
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

    def forward(part: Expression) -> Expression:
        return written[part.buffer].value if part.buffer in written else part

    host.stores.append(store._replace(value=rewrite(store.value, forward)))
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
