"""How eager tensors enter a lazy graph."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..._errors import GraphError, TapeError
from ..._graph.node import Live, Node, Scope
from ..._ops.base import Concrete, Op, Value
from ..autodiff.backward import walk
from ..autodiff.history import History, Record, Step
from ..cell import CONSTANT, CUT, DATA, Cell


class Capturing(Scope):
    """Parameters, buffers and variables are read at each run. Data is taken as it is now."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[Cell, Node] = {}
        self.variables: dict[Node, Cell] = {}
        """The cell that holds each variable's elements."""
        self.replayed: dict[History, Node] = {}
        self.cells: WeakValueDictionary[Node, Cell] = WeakValueDictionary()
        """The lazy tensors that have been operands, so that a query can hand back the same."""
        self._shadows: WeakKeyDictionary[Cell, tuple[Value, Node]] = WeakKeyDictionary()

    def shadow(
        self, result: Cell, op: Op, operands: Sequence[Cell | Value], values: Sequence[Value]
    ) -> None:
        """Note an eager op on a parameter or a buffer, such as `weight > 0` or `layer(data)`, so
        that the graph can follow them if it comes to use the result."""
        cells = [x for x in operands if isinstance(x, Cell)]
        if op.pure and not result.value.level and any(map(self._follows, cells)):
            try:
                inputs = [self.capture(x) if isinstance(x, Cell) else x for x in operands]
            except TapeError:
                return  # The result is refused in its turn, if the graph comes to use it.
            self._shadows[result] = result.value, self.lift(op(*inputs))

    def _follows(self, cell: Cell) -> bool:
        return cell.role == CONSTANT or cell.is_parameter or self._shadow_of(cell) is not None

    def _shadow_of(self, cell: Cell) -> Node | None:
        value, node = self._shadows.get(cell, (None, None))
        return node if value is cell.value else None

    def capture(self, cell: Cell) -> Node:
        if isinstance(cell.value, Node):
            node = self.lift(cell.value)
            self.cells[node] = cell
            return node
        if (shadow := self._shadow_of(cell)) is not None:
            return shadow
        if cell.role == DATA:
            return self.lift(cell.read())
        if cell.role != CUT and not isinstance(cell.origin, Step):
            return self.watch(cell)
        if isinstance(cell.origin, Step) and (replayed := self._replay(cell.origin)) is not None:
            return replayed
        source = cell.origin.source if cell.origin else "a parameter"
        raise TapeError(
            f"this tensor depends on {source} but was computed where the graph could not see it, "
            "so it would neither follow a change nor pass a gradient on; compute it inside the "
            "graph's `with` block, or `.detach()` it to use it as it is now"
        )

    def watch(self, cell: Cell, name: str | None = None) -> Node:
        """The node that reads `cell` at each run."""
        if cell not in self.live:
            spec, device = cell.value.spec, cell.value.device
            name = name or str(cell.own_leaf or "a constant")

            def read() -> Concrete:
                value = cell.concrete("eval")
                if value.spec != spec or value.device is not device:
                    raise GraphError(
                        f"{name} was {spec.dtype}{spec} on {device.name} when the graph was built "
                        f"and is now {value.dtype}{value.spec} on {value.device.name}; "
                        "build a new graph"
                    )
                return value

            self.live[cell] = self.source(Live(read, name), spec, device)
        return self.live[cell]

    def _replay(self, root: Step) -> Node | None:
        """Nodes for ops that ran eagerly, such as `weight.T`, if their record is still whole."""
        if root not in self.replayed:
            try:
                steps, leaves = walk(root)
            except TapeError:
                return None
            for leaf in leaves:
                if (cell := leaf.cell()) is not None:
                    self.replayed[leaf] = self.watch(cell)
            for step, record in steps:
                if step not in self.replayed and (node := self._again(record)) is not None:
                    self.replayed[step] = node
        return self.replayed.get(root)

    def _again(self, record: Record) -> Node | None:
        inputs: list[Value] = []
        for value, parent in zip(record.inputs, record.parents, strict=True):
            if parent in self.replayed:
                inputs.append(self.replayed[parent])
            elif isinstance(parent, Step) or not isinstance(value, Concrete):
                return None  # The tape kept no elements, and the tensor that had them is gone.
            else:
                inputs.append(self.lift(value))
        return self.lift(record.op(*inputs))
