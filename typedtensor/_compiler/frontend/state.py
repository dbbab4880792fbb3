"""The tensors that a compiled function uses without being handed them, such as parameters."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any
from weakref import ref

from ..._devices.device import CPU, Array
from ..._ops.base import Concrete
from ..._tensor.cell import CONSTANT, Cell, Exposure, Loan
from ..._tensor.staging.recording import FLOAT
from ..executable import Executable
from .tensors import elements


class _Lease(Loan):
    """A loan to a plan, which lasts until anything else touches the cell.

    While it lasts the plan may write to the array, and has nothing to check before a call.
    """

    __slots__ = ("index", "state")

    def __init__(self, cell: Cell, array: Array, state: State, index: int) -> None:
        super().__init__(cell, array)
        self.state, self.index = ref(state), index

    def settle(self, cell: Cell) -> Concrete:
        if (state := self.state()) is not None:
            state.lapsed.add(self.index)
            state.arrays[self.index] = None
        return super().settle(cell)


class State:
    """Supplies an executable's first inputs from cells, and has it update some of them in place."""

    def __init__(self, cells: Iterable[Cell], written: Collection[Cell]) -> None:
        self.cells = list(cells)
        self._expected = [_condition(cell) for cell in self.cells]
        # A number such as a learning rate is leased too, which saves looking at it at every call.
        written = {*written, *filter(_is_number, self.cells)}
        self._read = [i for i, cell in enumerate(self.cells) if cell not in written]
        self._seen: list[Any] = [type(None)] * len(self.cells)  # weak references, once there are
        self.arrays: list[Array] = [None] * len(self.cells)
        self.lapsed = {i for i, cell in enumerate(self.cells) if cell in written}

    def change(self) -> str | None:
        """How the cells differ from those that were recorded, if they do."""
        for index in (*self._read, *self.lapsed):
            if _condition(cell := self.cells[index]) != self._expected[index]:
                same_role = cell.role == self._expected[index][0]
                what = "cast or moved" if same_role else "frozen, unfrozen or overwritten"
                return f"{cell.own_leaf or 'a tensor that it uses'} was {what}"
        return None

    def bind(self, executable: Executable) -> list[Array] | None:
        """The arrays for one call, or `None` if a cell has changed too much for this plan.

        Ctrl-C may stop it anywhere, so what says that a cell is in order is always set last.
        """
        arrays = self.arrays.copy()  # It keeps them alive, whatever other threads do.
        if not self._read and not self.lapsed:
            return arrays
        if self.change() is not None:
            return None
        for index in self._read:
            array = arrays[index] = elements(self.cells[index])
            if self._seen[index]() is not array:
                self._seen[index] = type(None)
                executable.moved(index, array)
                self._seen[index] = ref(array)
        for index in list(self.lapsed):
            cell, arrays[index] = self.cells[index], None
            array = arrays[index] = cell.writable("a call")
            executable.moved(index, array)
            if not isinstance(cell.value, Exposure):
                cell.value = _Lease(cell, array, self, index)
                self.arrays[index] = array
                self.lapsed.remove(index)
        return arrays


def _is_number(cell: Cell) -> bool:
    plain = cell.role == CONSTANT and cell.origin is None
    return plain and cell.value.spec == FLOAT and cell.value.device is CPU


def _condition(cell: Cell) -> tuple[Any, ...]:
    return cell.role, cell.value.spec, cell.value.device
