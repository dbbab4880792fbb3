"""`x[key] = value`: giving the tensor's cell its new value and history, in place where it can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

from ..._errors import GraphError, TapeError
from ..._graph.node import Node
from ..._ops.base import Concrete, Op, Value
from ..._ops.monitoring import MONITORS
from ..._ops.writing import WithIndex
from ..cell import CUT, HISTORY, Cell
from ..core import OBSERVERS, Core, apply, wrap
from ..staging.recording import RECORDER, read
from ..variables import TAGGED

Operand = Core | Value


def write_part(x: Any, op: Op, operands: Sequence[Operand]) -> None:
    """Make `x` the result of `op` on itself and the operands, of which the first is the value."""
    cell, stored = x._cell, x._storage()
    if stored is not None or cell.is_parameter or cell in TAGGED:
        _write_variable(x if stored is None else stored, op, operands)
        return
    if _can_write_in_place(cell, op, operands):
        # The op gets no elements of `x`, so this only checks the write and records it.
        hollow = Cell(Value(cell.value.spec, cell.value.device), cell.role, cell.origin)
        result = apply(op, wrap(hollow, x._owns_tape), *operands)
        _write_in_place(cell, op, operands)
    else:
        result = apply(op, x, *operands)
        if isinstance(result._cell.value, Node) and RECORDER.get() is None:
            # A graph's nodes may read the old cell at each `eval`.
            x._cell, x._owns_tape = result._cell, result._owns_tape
            return
        _replace(x, result)
    if (leaf := cell.own_leaf) is not None and RECORDER.get() is None:
        leaf.cell = ref(Cell(x._cell.value, CUT))  # Nobody holds the traced tensor any more.
    cell.role, cell.origin, x._owns_tape = result._cell.role, result._cell.origin, result._owns_tape


def _write_variable(x: Any, op: Op, operands: Sequence[Operand]) -> None:
    """A parameter or a buffer stays what it is, so the write is not recorded, as in `assign`."""
    if isinstance(operands[0], Core) and operands[0]._owns_tape:
        raise TapeError(
            "a parameter or buffer keeps no history, so this value's gradient would be lost; write "
            "`value.detach()`, or to learn through it write into `x.clone()`"
        )
    if _can_write_in_place(x._cell, op, operands):
        op.infer(x._spec, *(value.spec for value in _values(operands)))
        _write_in_place(x._cell, op, operands)
    else:
        x._overwrite(op(*_values([x, *operands])))


def _replace(x: Core, result: Core) -> None:
    cell, recorder = x._cell, RECORDER.get()
    if recorder is None or cell not in recorder.captured:
        cell.write(result._cell.value)
        return
    made = result._cell
    if made.role == HISTORY:
        if result._owns_tape or made.origin is None:
            raise GraphError(
                "a function that is compiled, looped or mapped cannot leave history in a tensor "
                "that was made outside it; write `value.detach()`, or to learn through it write "
                "into `x.clone()`"
            )
        made.role, made.origin = CUT, made.origin.source
    recorder.write(cell, made.value)


def _can_write_in_place(cell: Cell, op: Op, operands: Sequence[Operand]) -> bool:
    if not isinstance(op, WithIndex) or RECORDER.get() is not None or OBSERVERS or MONITORS:
        return False
    held = [x._cell.value if isinstance(x, Core) else x for x in operands]
    if any(x.level > 0 or x.device is not cell.value.device for x in (cell.value, *held)):
        return False
    return op.can_write(held[0], held[1:])


def _write_in_place(cell: Cell, op: Op, operands: Sequence[Operand]) -> None:
    assert isinstance(op, WithIndex)
    # Reading comes first: if the value shares the tensor's memory, the tensor then gets new memory.
    arrays = [x.array for x in _values(operands) if isinstance(x, Concrete)]
    standing, device = (cell.role, cell.origin), cell.value.device
    array = cell.writable("`x[...] = value`")
    cell.role, cell.origin = standing
    device.run(op.write, device.xp, array, *arrays)


def _values(operands: Sequence[Operand]) -> list[Value]:
    return [read(x._cell) if isinstance(x, Core) else x for x in operands]
