"""The f32 copies behind half-precision averages, which alone would round small steps away."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final
from weakref import WeakKeyDictionary

from .._graph.node import Node
from .._ops.arithmetic import Where
from .._ops.base import LARGE, Composite, Value
from .._shapes.dtypes import HALVES
from .._shapes.spec import Spec
from .._tensor.cell import CONSTANT, Cell
from .._tensor.staging.recording import RECORDER, read, write

MASTERS: Final[WeakKeyDictionary[Cell, Cell]] = WeakKeyDictionary()


def reconciled(master: Value, weights: Value) -> Value:
    """`master`, but for the elements that someone has since overwritten in `weights`."""
    return _Reconciled()(master, weights)


class _Reconciled(Composite):
    widens = False
    native_from = LARGE

    def infer(self, master: Spec, weights: Spec) -> Spec:
        return master

    def expand(self, master: Value, weights: Value) -> Value:
        return Where()(master.astype(weights.dtype).equals(weights), master, weights.astype("f32"))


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
        write(master, change(reconciled(read(master), read(cell))))
        write(cell, read(master).astype(dtype))


def restore(cell: Cell, master: Value | None) -> None:
    """Set the copy after a load. A compiled step may hold the one that is there."""
    if cell in MASTERS:
        MASTERS[cell].write(master or cell.read().astype("f32"))
    elif master is not None:
        MASTERS[cell] = Cell(master, CONSTANT)
