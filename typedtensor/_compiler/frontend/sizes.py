"""Axes that have varied between calls, and the way between integers and sizes.

The user's code holds stand-ins for integers, as it does for floats. The ops hold a `Size`. Reading
`x.shape` turns sizes into stand-ins, and handing a stand-in to an op turns it into a size.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import reduce
from types import FrameType
from typing import Any, Final, cast

from ..._ops.base import Concrete
from ..._shapes.spec import Spec
from ..._shapes.varying import Size, Variables, varies
from ..._shapes.varying.terms import Terms
from ..._tensor.cell import Cell, Loan
from ..._tensor.staging.recording import Recorder
from .authors import Author, author_of
from .numbers import Changed, Numbers

_POLYNOMIAL: Final = frozenset(
    [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg]
)


@dataclass
class Shapes:
    """The shapes that the recordings of one function have found, by their tensors' names."""

    first: dict[tuple[str, int, int], tuple[int, ...]] = field(default_factory=dict)
    varied: set[tuple[str, int, int]] = field(default_factory=set)

    def varying(self, label: str, namesakes: int, shape: tuple[int, ...]) -> list[int]:
        """The axes that have had another size, now or before. This recording has already found
        so many other tensors of that name, as in the closures that one function has made."""
        rank = len(shape)
        first = self.first.setdefault((label, namesakes, rank), shape)
        self.varied.update((label, rank, i) for i in range(rank) if shape[i] != first[i])
        return [axis for axis in range(rank) if (label, rank, axis) in self.varied]


class Disguise(Loan):
    """What a cell holds while its axes are variables. Other threads see it as it is."""

    __slots__ = ("real", "thread", "varying")

    def __init__(self, real: Concrete, spec: Spec) -> None:
        self.real, self.varying, self.thread = real, spec, threading.get_ident()
        self.array, self.device = real.array, real.device

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        return self.varying if threading.get_ident() == self.thread else self.real.spec

    def settle(self, cell: Cell) -> Concrete:
        return self.real


class SizedNumbers(Numbers):
    """Numbers, of which some are the sizes of axes."""

    def __init__(
        self, recorder: Recorder, is_printing: Callable[[FrameType], bool], varied: Container[str]
    ) -> None:
        super().__init__(recorder, is_printing)
        recorder.sizes, self._varied = self, varied
        self.variables = Variables()
        self.sources: list[int] = []
        """The place in `values` of each of the variables' inputs."""
        self.axes: dict[Cell, dict[int, int]] = {}
        """For each cell that has some, the place in `values` of each axis that varies."""
        self._sizes: dict[int, Any] = {}
        self._shown: dict[Terms, Any] = {}
        self._axis_places: set[int] = set()

    def vary(self, cell: Cell, label: str, axes: list[int]) -> None:
        """Make these axes variables, until `restore`."""
        axes = [axis for axis in axes if Variables.suits_axis(cell.value.shape[axis])]
        if not axes or type(real := cell.read()) is not Concrete or cell.value is not real:
            return
        shape, self.axes[cell] = list(real.shape), {}
        for axis in axes:
            index = self.source(shape[axis], f"{label}.shape[{axis}]").index
            shape[axis] = self._input(index, self.variables.axis(shape[axis]))
            self.axes[cell][axis] = index
            self._axis_places.add(index)
        cell.value = Disguise(real, Spec(tuple(shape), real.dtype))

    def restore(self) -> None:
        for cell in self.axes:
            if isinstance(cell.value, Disguise):
                cell.value = cell.value.real

    def _input(self, index: int, size: Any) -> Any:
        if not isinstance(size, Size):
            return self.pin(index)
        self.sources.append(index)
        self._sizes[index], self._shown[size.terms] = size, self._stand_in(index)
        return size

    def size(self, index: int) -> int:
        if not self.is_open:
            return super().size(index)
        if index not in self._sizes:
            function, operands = self.step_of(index)
            if not self._roots[index]:
                self._sizes[index] = int(self.values[index])
            elif function in _POLYNOMIAL:
                self._sizes[index] = function(*map(self.size, operands))
            elif function is None and self.labels[index] not in self._varied:
                self._pinned.add(index)  # It may count steps, but has been the same so far.
                self._sizes[index] = self.values[index]
            else:
                self._sizes[index] = self._input(index, self.variables.integer(self.values[index]))
        return cast(int, +self._sizes[index])

    def follows_axis(self, index: int) -> bool:
        return self.is_open and not self._roots[index].isdisjoint(self._axis_places)

    def pin(self, index: int) -> Any:
        """An axis stays a variable even so, and then no other size needs other native code."""
        value, axes = super().pin(index), self._roots[index] & self._axis_places
        self.rigid.difference_update(self.labels[axis] for axis in axes)
        if axes and self.is_open and type(value) is not bool and not isinstance(value, type):
            for size in map(self.size, [index] if type(value) is int else axes):
                int(size)
        return value

    def shown_sizes(self, sizes: tuple[Any, ...], caller: FrameType) -> tuple[Any, ...]:
        if author_of(caller.f_code.co_filename) in (Author.LIBRARY, Author.LAYERS):
            return sizes
        return tuple(self._formula(n.terms) if varies(n) else int(n) for n in sizes)

    def _formula(self, terms: Terms) -> Any:
        """A stand-in that each call works out from the numbers that it is given."""
        if terms not in self._shown:
            products = (
                reduce(self._times, map(self._variable, numbers), count) for numbers, count in terms
            )
            self._shown[terms] = reduce(self._plus, products, 0)
        return self._shown[terms]

    def _variable(self, number: int) -> Any:
        if (parts := self.variables.quotients.get(number)) is None:
            return self._shown[(((number,), 1),)]
        return self.compute(operator.floordiv, *map(self._formula, parts))

    def _times(self, a: Any, b: Any) -> Any:
        return self.compute(operator.mul, a, b) if self.owns(a) or a != 1 else b

    def _plus(self, a: Any, b: Any) -> Any:
        return self.compute(operator.add, a, b) if self.owns(a) or a else b

    def admit(self, values: list[Any]) -> tuple[int, ...]:
        """The variables' values for a call's numbers. It raises `Changed` if a guard fails."""
        sizes = self.variables.admit([values[index] for index in self.sources])
        if sizes is None:
            changed = [index for index in self.sources if values[index] != self.values[index]]
            roots = sorted(set().union(*(self._roots[index] for index in changed)))
            names = ", ".join(f"`{self.labels[index]}`" for index in roots[:3])
            raise Changed(f"{names} changed, and the recording had relied on the size")
        return sizes

    def names(self) -> list[str]:
        """What each variable is, for `explain`."""
        inputs = zip(self.variables.inputs, self.sources, strict=True)
        return [f"n{n} = {self.labels.get(index, 'a number')}" for n, index in inputs]
