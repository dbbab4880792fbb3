"""Eager steps update small parameters together, since each NumPy call costs more than its work."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import chain
from operator import attrgetter, is_not, ne
from sys import getrefcount
from typing import Any, Final

from .._devices.device import Array
from .._ops.base import Concrete
from .._shapes.dtypes import HALVES
from .._tensor.cell import Cell, Exposure
from ._slot import Method, Slot

_SMALL: Final = 8192
_PACK_LIMIT: Final = 32768
_VALUE: Final = attrgetter("value")
_ARRAY: Final = attrgetter("array")


def _joined(values: list[Concrete]) -> Array:
    device = values[0].device
    return device.run(device.xp.concatenate, [*map(_ARRAY, values)], None)


class Runs:
    """Columns of cells. The values of each column are consecutive views of one array."""

    def __init__(self, columns: list[list[Cell]]) -> None:
        self.cells, self.length = [cell for column in columns for cell in column], len(columns[0])
        self.arrays: list[Any] = [None] * len(columns)
        self.values: list[Any] = [None] * len(self.cells)
        self.views: list[Any] = [None] * len(self.cells)
        self.references = self._references()

    def _references(self) -> list[int]:
        """Any further view refers to the whole array, and so shows in its count."""
        return [*map(getrefcount, chain(self.values, self.views, self.arrays))]

    def are_writable(self) -> bool:
        """A column is laid out anew if a cell has another value or anyone sees a part of it."""
        if [*map(_VALUE, self.cells)] == self.values and self._references() == self.references:
            return True
        # A view from `mut_data` keeps its own array, which only the cell knows how to write.
        if Exposure in map(type, map(_VALUE, self.cells)):
            return False
        count = len(self.cells)
        changes = [*map(ne, self._references(), self.references)]
        moves = [*map(is_not, map(_VALUE, self.cells), self.values)]
        for column, start in enumerate(range(0, count, self.length)):
            at = slice(start, start + self.length)
            if changes[2 * count + column] or any(moves[at] + changes[at] + changes[count:][at]):
                self._lay_out(column, start)
        self.references = self._references()
        return True

    def _lay_out(self, column: int, first: int) -> None:
        old = [cell.concrete("a step") for cell in self.cells[first : first + self.length]]
        self.arrays[column], start = _joined(old), 0
        for at, value in enumerate(old, first):
            view = self.arrays[column][start : (start := start + value.array.size)]
            self.views[at] = view.reshape(value.shape)
            self.values[at] = Concrete(value.spec, self.views[at], value.device)
            self.cells[at].write(self.values[at])


class Pack:
    """Parameters of one dtype and one set of settings."""

    def __init__(self, slots: list[Slot]) -> None:
        self.slots = slots
        rows = ([slot.count, slot.parameter, *slot.tensors()] for slot in slots)
        self.runs = Runs([[x._cell for x in column] for column in zip(*rows, strict=True)])

    def step(self, method: Method, grads: Mapping[Slot, Any], lr: float) -> None:
        slots, runs = self.slots, self.runs
        if not runs.are_writable() or len(taken := set(runs.arrays[0].tolist())) > 1:
            for slot in slots:
                slot.step(method, grads[slot], lr)
            return
        (counts, *state), count = runs.arrays, taken.pop() + 1
        settings, held = slots[0].settings, [*map(grads.__getitem__, slots)]
        formula = method(settings, held[0].spec.dtype, lr * settings["lr_scale"], count)
        held[0].device.run(formula, *state, _joined(held))
        counts.fill(count)


def plan(slots: list[Slot]) -> tuple[list[Slot], list[Pack]]:
    """The slots that are stepped alone, and packs of the rest."""
    groups: dict[object, list[Slot]] = {}
    sizes: dict[object, int] = {}
    for slot in slots:
        held = slot.parameter._cell.value
        size = math.prod(held.shape)
        kind = held.dtype, held.device, slot.count.peek(), *slot.settings.items()
        if size > _SMALL or held.dtype in HALVES:
            groups[slot] = [slot]
        else:
            sizes[kind] = sizes.get(kind, 0) + size
            groups.setdefault((kind, sizes[kind] // _PACK_LIMIT), []).append(slot)
    alone = [group[0] for group in groups.values() if len(group) == 1]
    return alone, [Pack(group) for group in groups.values() if len(group) > 1]
