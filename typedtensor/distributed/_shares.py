"""The default weight of an average: the size of the batch that a loop over shards gave last.

That is right only if the loop and the averages go in step. It matters at the last step of a pass,
the only one at which the ranks' batches can differ in size. There, a doubt is an error.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final
from weakref import ref

from .._ops.base import Concrete
from .._tensor.cell import Cell, Loan
from .._tensor.core import Core
from ..data._collation import mapped

UNKNOWN_WEIGHT: Final = -math.inf
"""It is sent like any weight, so that every rank raises."""


class _Unread(Loan):
    """What a batch's tensor holds until it is first used."""

    __slots__ = ("turn",)

    turn: _Turn

    def settle(self, cell: Cell) -> Concrete:
        self.turn.was_used = True
        return super().settle(cell)


class _Turn:
    """The time from when a loop gives a batch until it gives the next."""

    def __init__(self, batch: object, size: int, is_uneven: bool) -> None:
        self.size, self.is_uneven, self.was_used = size, is_uneven, False
        self.averaged: set[bool] = set()
        """For each average during the turn, whether it was of gradients."""
        self._cells: list[ref[Cell]] = []
        mapped(self._watch, batch)

    def _watch(self, tensor: Any) -> Any:
        if isinstance(tensor, Core) and isinstance(value := tensor._cell.value, Concrete):
            tensor._cell.value = loan = _Unread(tensor._cell, value.array)
            loan.turn = self
            self._cells.append(ref(tensor._cell))
        return tensor

    def is_kept(self) -> bool:
        return any(cell() is not None for cell in self._cells)

    def lacks_average(self, of_gradients: bool) -> bool:
        """Whether a later average may be this batch's. One that was skipped has none."""
        had_one = True in self.averaged if of_gradients else self.averaged
        return not had_one and (self.was_used or self.is_kept())


class Loop:
    """A pass under way."""

    def __init__(self, under_way: list[Loop]) -> None:
        self._under_way = under_way
        self.turns: list[_Turn] = []

    def give(self, batch: object, size: int, is_uneven: bool) -> None:
        if self.turns and True in self.turns[-1].averaged:
            self.turns.pop()
        self.turns.append(_Turn(batch, size, is_uneven))
        if self in self._under_way:
            self._under_way.remove(self)
        self._under_way.append(self)


class Shares:
    def __init__(self) -> None:
        self._under_way: list[Loop] = []
        """The one that gave a batch last is last."""
        self._read_ahead: list[_Turn] = []
        """Uneven batches that were still waiting to be used when their pass ended."""
        self._left_over: _Turn | None = None
        """The uneven batch of the latest pass, if that has ended."""

    @contextmanager
    def loop(self) -> Iterator[Loop]:
        loop, self._left_over = Loop(self._under_way), None
        self._read_ahead = [turn for turn in self._read_ahead if turn.is_kept()]
        try:
            yield loop
        finally:
            if loop.turns:
                self._under_way.remove(loop)
                if (last := loop.turns[-1]).is_uneven:
                    self._left_over = last
                    self._read_ahead += [last] * (not last.was_used and not last.averaged)

    def weight(self, of_gradients: bool) -> float:
        if self._under_way:
            turn = self._under_way[-1].turns[-1]
            earlier = self._under_way[-1].turns[:-1] if turn.is_uneven else []
            in_doubt = any(x.lacks_average(of_gradients) for x in earlier)
            return UNKNOWN_WEIGHT if in_doubt else turn.size
        # After a loop that added up a metric, a plain mean of tensors is what is meant.
        in_doubt = of_gradients and bool(self._left_over and self._left_over.lacks_average(True))
        return UNKNOWN_WEIGHT if in_doubt or any(x.is_kept() for x in self._read_ahead) else 1

    def note_average(self, of_gradients: bool) -> None:
        for loop in self._under_way:
            loop.turns[-1].averaged.add(of_gradients)
