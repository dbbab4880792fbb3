"""A tensor's identity: the one mutable thing, holding a value and what it means for gradients.

Values are immutable, so the tape, views and `data()` can share them freely. To change a cell is
to give it another value. Memory is written in place only while nothing else refers to it, which
reference counts tell.
"""

from __future__ import annotations

from itertools import count
from sys import getrefcount
from typing import Final

from .._devices.device import Array
from .._errors import GraphError
from .._graph.node import Node
from .._ops.base import Concrete, Value
from .autodiff.history import History, Leaf, Step

# A cell's role. They are bits, so that an op can `|` its operands' roles together.
CONSTANT: Final = 0
DATA: Final = 1
HISTORY: Final = 2
CUT: Final = 4 | DATA

_SERIALS: Final = count(1)


class Loan(Value):
    """What a cell holds while someone else may write to its array."""

    __slots__ = ("array",)

    level = -1

    def __init__(self, cell: Cell, array: Array) -> None:
        super().__init__(cell.value.spec, cell.value.device)
        self.array = array

    def settle(self, cell: Cell) -> Concrete:
        """A value that will not change. The loan ends if it can."""
        cell.value = value = Concrete(self.spec, self.array, self.device)
        return value


class Exposure(Loan):
    """A loan to the user, which lasts while a view from `mut_data` or DLPack is alive."""

    __slots__ = ()

    def settle(self, cell: Cell) -> Concrete:
        if getrefcount(self.array) > 2:
            return Concrete(self.spec, self.device.run(self.array.copy), self.device)
        return super().settle(cell)


class Cell:
    """`origin` is the history of a cell that has one, the leaf that a cut cell has lost, or the
    leaf that a frozen parameter gets back when it is unfrozen."""

    __slots__ = ("__weakref__", "_serial", "origin", "role", "value", "was_overwritten")

    _serial: int

    def __init__(self, value: Value, role: int, origin: History | None = None) -> None:
        self.value = value
        self.role = role
        self.origin = origin
        self.was_overwritten = False

    @classmethod
    def leaf(cls, value: Value, is_parameter: bool) -> Cell:
        cell = cls(value, HISTORY)
        cell.origin = Leaf(cell, is_parameter)
        return cell

    @property
    def serial(self) -> int:
        if not hasattr(self, "_serial"):
            self._serial = next(_SERIALS)
        return self._serial

    @property
    def history(self) -> History | None:
        return self.origin if self.role == HISTORY else None

    @property
    def own_leaf(self) -> Leaf | None:
        """The leaf that this cell is, frozen or not."""
        origin = self.origin
        return origin if isinstance(origin, Leaf) and self.role != CUT else None

    @property
    def is_parameter(self) -> bool:
        return self.origin is not None and (leaf := self.own_leaf) is not None and leaf.is_parameter

    def read(self) -> Value:
        value = self.value
        return value.settle(self) if isinstance(value, Loan) else value

    def concrete(self, action: str) -> Concrete:
        """The value, for an `action` that needs its elements."""
        value = self.read()
        if not isinstance(value, Concrete):
            raise unreadable(action, value)
        return value

    def write(self, value: Value) -> None:
        """Take another value. A view that the user holds sees it, if it has the same spec."""
        old = self.value
        if isinstance(old, Exposure) and isinstance(value, Concrete) and self._like(value):
            old.device.run(old.array.__setitem__, ..., value.array)
        else:
            self.read()
            self.value = value
        self.overwritten()

    def writable(self, action: str) -> Array:
        """The cell's array, C-contiguous, to be changed in place before anything else reads it."""
        if isinstance(self.value, Exposure):
            return self.value.array
        self.concrete(action)
        assert isinstance(self.value, Concrete)
        if not self._unshared():
            spec, device = self.value.spec, self.value.device
            self.value = Concrete(spec, device.run(self.value.array.copy), device)
        self.overwritten()
        return self.value.array

    def expose(self, action: str) -> Array:
        """A view that the user may write to at any time."""
        self.value = exposure = Exposure(self, self.writable(action))
        return exposure.array.view()

    def overwritten(self) -> None:
        """New elements do not come from the history that the old ones had."""
        self.was_overwritten = True
        if isinstance(self.origin, Step):
            self.role, self.origin = CUT, self.origin.source

    def set_role(self, role: int) -> None:
        self.read()  # A compiled step that holds the array must notice.
        self.role = role

    def _like(self, value: Value) -> bool:
        return value.spec == self.value.spec and value.device is self.value.device

    def _unshared(self) -> bool:
        # Each count includes the reference that `getrefcount` is handed.
        assert isinstance(self.value, Concrete)
        if getrefcount(self.value) > 2 or getrefcount(self.value.array) > 2:
            return False
        flags = self.value.array.flags
        return bool(flags.owndata and flags.c_contiguous and getattr(flags, "writeable", True))


class Snapshot(Cell):
    """The cell of a tensor in a `state_dict()`. To update it is not to update its model."""

    __slots__ = ()


class Row(Cell):
    """The cell of a row that a loop over a tensor gives. To update it is not to update that."""

    __slots__ = ()


class Detached(Cell):
    """The cell of a parameter's `detach()`, or of its gradient. A write reaches neither."""

    __slots__ = ()


def unreadable(action: str, value: Value) -> GraphError:
    """The error for an action that needs the elements of a lazy or recorded tensor."""
    refusal = value.scope.refusal if isinstance(value, Node) else None
    return GraphError(
        refusal
        or f"{action} needs a value, and this tensor has none until its graph runs; return it "
        "from the compiled or mapped function or `eval` it, and branch with `tt.where` or `tt.cond`"
    )
