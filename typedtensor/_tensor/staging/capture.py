"""How eager tensors enter a lazy graph."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..._errors import GraphError, TapeError
from ..._graph.node import Live, Node, Scope
from ..._ops.base import Concrete, Op, Value
from ..autodiff.backward import walk
from ..autodiff.history import History, Leaf, Record, Step
from ..cell import CONSTANT, CUT, DATA, Cell


class Capturing(Scope):
    """Parameters, buffers and variables are read at each run. Data is taken as it is now."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[Cell, Node] = {}
        self.variables: dict[Node, Cell] = {}
        """The cell that holds each variable's elements."""
        self.replayed: dict[History, Node] = {}
        self.cuts: dict[Node, Leaf | None] = {}
        """Constants that were computed from a leaf, in a way that the graph cannot see."""
        self.cells: WeakValueDictionary[Node, Cell] = WeakValueDictionary()
        """The lazy tensors that have been operands, so that a query can hand back the same."""
        self._shadows: WeakKeyDictionary[Cell, tuple[Value, Node]] = WeakKeyDictionary()

    def shadow(
        self, result: Cell, op: Op, operands: Sequence[Cell | Value], values: Sequence[Value]
    ) -> None:
        """Note an eager op on parameters and buffers alone, such as `weight > 0`, so that the
        graph can follow them if it comes to use the result."""
        cells = [x for x in operands if isinstance(x, Cell)]
        if op.pure and not result.value.level and cells and all(map(self._follows, cells)):
            inputs = [self.capture(x) if isinstance(x, Cell) else x for x in operands]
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
        node = self.lift(cell.read())
        self.cuts[node] = cell.origin.source if cell.origin else None
        return node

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
            elif not isinstance(value, Concrete):
                return None  # The tape kept no elements, and the tensor that had them is gone.
            else:
                inputs.append(self.lift(value))
                if isinstance(parent, Step):
                    self.cuts[self.lift(inputs[-1])] = parent.source
        return self.lift(record.op(*inputs))
