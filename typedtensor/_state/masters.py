"""The f32 copies behind half-precision averages, which alone would round small steps away."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final
from weakref import WeakKeyDictionary

from .._graph.node import Node
from .._ops.arithmetic import Reconciled
from .._ops.base import Value
from .._shapes.dtypes import HALVES
from .._tensor.cell import CONSTANT, Cell
from .._tensor.staging.recording import RECORDER, read, write

MASTERS: Final[WeakKeyDictionary[Cell, Cell]] = WeakKeyDictionary()


def accumulate(cell: Cell, change: Callable[[Value], Value]) -> None:
    """Give `cell` what `change` makes of its value, in f32 or wider."""
    dtype, device = cell.value.dtype, cell.value.device
    if dtype not in HALVES:
        write(cell, change(read(cell)))
    elif isinstance(cell.value, Node):  # It was made in this recording, and ends with the call.
        write(cell, change(read(cell).astype("f32")).astype(dtype))
    else:
        if cell not in MASTERS:
            MASTERS[cell] = Cell(cell.read().astype("f32"), CONSTANT)
        if (recorder := RECORDER.get()) is not None:
            recorder.notes[cell] = MASTERS[cell]
        master = MASTERS[cell]
        if master.value.device is not device:
            master.write(master.read().to(device))
        write(master, change(Reconciled()(read(master), read(cell))))
        write(cell, read(master).astype(dtype))


def restore(cell: Cell, master: Value | None) -> None:
    """Set the copy after a load. A compiled step may hold the one that is there."""
    if cell in MASTERS:
        MASTERS[cell].write(master or cell.read().astype("f32"))
    elif master is not None:
        MASTERS[cell] = Cell(master, CONSTANT)
