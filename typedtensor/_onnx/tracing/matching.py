"""Whether two recordings made the same graph, but for their sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from ..._graph.node import Constant, Live, Node
from ..._graph.subgraph import Subgraph
from ..._ops.base import Op
from ..._ops.lazy import Opaque
from ..._shapes.varying import Range, Size, extent
from ..._shapes.varying import terms as algebra
from ..._shapes.varying.terms import Terms
from .sizes import Point
from .trace import Trace


class Match:
    """`is_alike` says whether the ops agree. Their sizes must too, which `holds_at` tells."""

    def __init__(self, ours: Trace, theirs: Trace) -> None:
        self._axes = ours.axes, theirs.axes
        self._sizes: set[tuple[Terms, Terms]] = set()
        self._pending: list[tuple[Node, Node]] = []
        self._sources = {**_sources(ours), **_sources(theirs)}
        self.is_alike = list(ours.outputs) == list(theirs.outputs) and self._walk(
            list(ours.outputs.values()), list(theirs.outputs.values())
        )

    def holds_at(self, point: Point) -> bool:
        ours, theirs = (axes.at(point) for axes in self._axes)
        return self.is_alike and all(
            algebra.value(a, ours) == algebra.value(b, theirs) for a, b in self._sizes
        )

    def _walk(self, ours: Sequence[Node], theirs: Sequence[Node]) -> bool:
        self._pending += zip(ours, theirs, strict=True)
        seen: set[tuple[Node, Node]] = set()
        while self._pending:
            if (pair := self._pending.pop()) not in seen:
                seen.add(pair)
                a, b = pair
                if self._sources.get(a) != self._sources.get(b) or not self._same(
                    (a.op, a.spec, a.inputs), (b.op, b.spec, b.inputs)
                ):
                    return False
        return True

    def _same(self, a: Any, b: Any) -> bool:
        if isinstance(a, Size) or isinstance(b, Size):
            if isinstance(a, int) and isinstance(b, int):
                self._sizes.add((_terms(a), _terms(b)))
            return isinstance(a, int) and isinstance(b, int)
        if isinstance(a, Range | range) and isinstance(b, Range | range):
            return self._same(*((x.start, extent(x), x.step) for x in (a, b)))  # type: ignore[arg-type]
        if type(a) is not type(b):
            return False
        if isinstance(a, Node):
            self._pending.append((a, b))
            return True
        if isinstance(a, tuple | list):
            return len(a) == len(b) and all(map(self._same, a, b))
        if isinstance(a, Constant):
            return bool(_bytes(a) == _bytes(b))
        if isinstance(a, Subgraph):
            for graph in (a, b):
                self._sources.update((node, at) for at, node in enumerate(graph.inputs))
            return self._same(a.outputs, b.outputs)
        if isinstance(a, Opaque | Live):  # It is refused later, by its name.
            return True
        if isinstance(a, Op):
            return self._same(list(vars(a).values()), list(vars(b).values()))
        if isinstance(a, slice):
            return self._same((a.start, a.stop, a.step), (b.start, b.stop, b.step))
        if is_dataclass(a) and not isinstance(a, type):
            return all(self._same(getattr(a, x.name), getattr(b, x.name)) for x in fields(a))
        return a is b or repr(a) == repr(b)


def _sources(trace: Trace) -> dict[Node, object]:
    """What each placeholder stands for: an input's path, or a weight's cell."""
    paths = {cell: path for path, cell in trace.cells.items()}
    return {node: paths.get(cell, cell) for cell, node in trace.recorder.captured.items()}


def _terms(number: Any) -> Terms:
    return number.terms if isinstance(number, Size) else algebra.constant(number)


def _bytes(constant: Constant) -> bytes:
    return bytes(constant.value.device.to_host(constant.value.array).tobytes())
