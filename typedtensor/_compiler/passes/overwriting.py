"""Writing into a buffer itself, in place of a copy, when nothing needs its old elements."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from typing import Any

from ..ir.expressions import Expression, Term
from ..ir.kernels import Kernel, Map, Scatter
from ..ir.views import Buffer, View


def without_copies(
    kernels: list[Kernel], outputs: Collection[Buffer], updates: Mapping[Buffer, Buffer]
) -> tuple[list[Kernel], dict[Buffer, Buffer]]:
    """The kernels without those copies, and the `updates` that are now made in their state."""
    scattered = {kernel.writes()[0] for kernel in kernels if isinstance(kernel, Scatter)}
    if not scattered:
        return kernels, {}
    kernels = _checks_first(kernels, scattered, set(updates.values()))
    written = {buffer for kernel in kernels for buffer in kernel.writes()}
    last_read = {buffer: at for at, kernel in enumerate(kernels) for buffer in kernel.reads()}
    safe = max((at + 1 for at, kernel in enumerate(kernels) if kernel.can_fail), default=0)
    sources: dict[Buffer, tuple[Buffer, int]] = {}  # for a copy that is its source's last reader
    for at, kernel in enumerate(kernels):
        source = _copied(kernel)
        if source is None or source in outputs or source in updates:
            continue
        if last_read[source] == at and kernel.writes()[0] in scattered:
            sources[kernel.writes()[0]] = source, at

    names: dict[Buffer, Buffer] = {}
    dropped, in_state = set(), {}
    for last in reversed(sources):
        if last in names:
            continue
        chain, name = [last], last
        while chain[-1] in sources and sources[chain[-1]][0] in written:
            chain.append(sources[chain[-1]][0])
        dropped |= {sources[buffer][1] for buffer in chain[:-1]}
        if chain[-1] in sources:
            state, at = sources[chain[-1]]
            changes = (i for i in range(at + 1, len(kernels)) if chain[-1] in kernels[i].writes())
            if updates.get(last) is state and next(changes) >= safe:
                in_state[last] = name = state
                dropped.add(at)
        names |= dict.fromkeys(chain, name)
    names = {old: new for old, new in names.items() if old is not new}
    kept = [kernel for at, kernel in enumerate(kernels) if at not in dropped]
    return [_renamed(kernel, names) for kernel in kept], in_state


def _checks_first(
    kernels: list[Kernel], scattered: Collection[Buffer], states: Collection[Buffer]
) -> list[Kernel]:
    """State is written only once nothing can fail. So the checks, and all that they need, go
    before the first such write."""
    writes = (
        at
        for at, kernel in enumerate(kernels)
        if _copied(kernel) in states and kernel.writes()[0] in scattered
    )
    start = next(writes, len(kernels))
    early, late = [], []
    needed: set[Buffer] = set()
    for kernel in reversed(kernels[start:]):
        if kernel.can_fail or not needed.isdisjoint(kernel.writes()):
            early.append(kernel)
            needed.update(kernel.reads(), kernel.writes())
        else:
            late.append(kernel)
    return [*kernels[:start], *reversed(early), *reversed(late)]


def _copied(kernel: Kernel) -> Buffer | None:
    """The buffer, if all that a kernel does is to copy one, element for element."""
    if not isinstance(kernel, Map) or not kernel.whole or len(kernel.stores) > 1:
        return None
    (target, view, value), source = kernel.stores[0], kernel.stores[0].value.buffer
    same = (
        value.is_load and source is not None and value.view == view and source.count == target.count
    )
    return source if same else None


def _renamed(kernel: Kernel, names: Mapping[Buffer, Buffer]) -> Kernel:
    if names.keys().isdisjoint([*kernel.reads(), *kernel.writes()]):
        return kernel
    done: dict[int, Any] = {}

    def visit(item: Any) -> Any:
        if isinstance(item, Buffer):
            return names.get(item, item)
        if isinstance(item, tuple | list) and not isinstance(item, View):
            return getattr(item, "_make", type(item))(map(visit, item))
        if item is kernel or isinstance(item, Term | Expression):
            if id(item) not in done:
                done[id(item)] = new = copy.copy(item)
                vars(new).update({name: visit(field) for name, field in vars(item).items()})
            return done[id(item)]
        return item

    renamed: Kernel = visit(kernel)
    return renamed
