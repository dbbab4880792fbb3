"""The steps that a plan is made of."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple, TypeAlias

from ..._ops.base import Op
from ..._ops.gathering import InRange
from ..._shapes.dims import show
from ..._shapes.varying import varies
from .expressions import Expression, Term, parts
from .views import Buffer, Sizes, View

Combination: TypeAlias = Literal["sum", "max", "min"]

_EXACT_F32_SUM: Final = 4096


class Store(NamedTuple):
    buffer: Buffer
    view: View
    value: Expression


class Kernel:
    def reads(self) -> list[Buffer]:
        raise NotImplementedError

    def writes(self) -> list[Buffer]:
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    @property
    def can_fail(self) -> bool:
        return False


@dataclass(eq=False)
class Nest(Kernel):
    """Loops over `shape`, which every view in the stores has."""

    shape: Sizes
    stores: list[Store]

    def expressions(self) -> list[Expression]:
        return parts(store.value for store in self.stores)

    def reads(self) -> list[Buffer]:
        return [part.buffer for part in self.expressions() if part.buffer]

    def writes(self) -> list[Buffer]:
        return [store.buffer for store in self.stores]

    def describe(self) -> str:
        names = dict.fromkeys(part.name for part in self.expressions() if part.name)
        kind = getattr(self, "combination", type(self).__name__.lower())
        return f"{kind} {show(self.shape)} {' '.join(names)}".rstrip()


@dataclass(eq=False)
class Map(Nest):
    """Each element of each store on its own. A `whole` map is its buffers' only writer."""

    whole: bool = False


@dataclass(eq=False)
class Reduce(Nest):
    """Each store's value combined over `axes`, where its view has stride 0.

    It has one store, until the host's sums are fused.
    """

    axes: tuple[int, ...]
    combination: Combination

    @property
    def order(self) -> list[int]:
        """The axes that need a loop, as the value lies in memory."""
        term = Term(self.shape, self.stores[0].value)
        return [axis for axis in term.order if self.shape[axis] != 1]

    @property
    def count(self) -> int:
        """How many elements go into one result."""
        return math.prod(self.shape[axis] for axis in self.axes)

    def accumulator(self, lanes: int = 1) -> str:
        """The dtype of a running total, when so many share the elements of each result."""
        dtype = self.stores[0].value.dtype
        long = self.combination == "sum" and (
            varies(self.count) or self.count > _EXACT_F32_SUM * lanes
        )
        return "f64" if long and dtype == "f32" else dtype


@dataclass(eq=False)
class Scan(Nest):
    """The running sum of the one store's value along the last axis."""


@dataclass(eq=False)
class Scatter(Nest):
    """Adds the one store's value to its place moved on by `shift` elements, or puts it there."""

    shift: Expression
    first_axis_apart: bool = False
    """Whether different indices on the first axis never reach the same place."""
    adds: bool = True
    """If not, of several values for one place the last stays on the host, and any one on a card."""

    def expressions(self) -> list[Expression]:
        return parts([self.stores[0].value, self.shift])

    def reads(self) -> list[Buffer]:
        return [*super().reads(), *self.writes()]


@dataclass(eq=False)
class Check(Nest):
    """Stores indices, or stops the plan at the first that is out of range, left in `culprit`."""

    op: InRange
    culprit: Buffer = field(default_factory=lambda: Buffer(1, "i64"))

    def writes(self) -> list[Buffer]:
        return [*super().writes(), self.culprit]

    @property
    def can_fail(self) -> bool:
        return True


@dataclass(eq=False)
class Rows(Kernel):
    """Maps and reductions whose first axes are the same `count` rows, and that run row by row."""

    count: int
    members: list[Nest]

    def lead(self, nest: Nest) -> int | None:
        """How many of a nest's axes the rows are, if they are some that it does not reduce."""
        kept = min(nest.axes) if isinstance(nest, Reduce) else len(nest.shape)
        return next((n for n in range(kept + 1) if math.prod(nest.shape[:n]) == self.count), None)

    def reads(self) -> list[Buffer]:
        return [buffer for member in self.members for buffer in member.reads()]

    def writes(self) -> list[Buffer]:
        return [buffer for member in self.members for buffer in member.writes()]

    def describe(self) -> str:
        return f"by rows: {'; '.join(member.describe() for member in self.members)}"


class Axes(NamedTuple):
    """A group of a product's axes, with their strides in each operand; 0 where it lacks them."""

    shape: Sizes
    a: Sizes
    b: Sizes
    c: Sizes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, operand: str) -> View:
        return View(self.shape, getattr(self, operand))


@dataclass(eq=False)
class Product(Kernel):
    """`c[batch, rows, columns]` is the sum over `depth` of `a * b`. Each place is a buffer and
    the offset of its first element."""

    a: tuple[Buffer, int]
    b: tuple[Buffer, int]
    c: tuple[Buffer, int]
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes
    name: str

    def reads(self) -> list[Buffer]:
        return [self.a[0], self.b[0]]

    def writes(self) -> list[Buffer]:
        return [self.c[0]]

    def describe(self) -> str:
        rows, columns, depth = self.rows.size, self.columns.size, self.depth.size
        times = f"{self.batch.size} x " if self.batch.size > 1 else ""
        return f"{self.name} {times}[{rows}, {depth}] @ [{depth}, {columns}]"


@dataclass(eq=False)
class Definition(Kernel):
    """An op that has no kernel, run through its definition."""

    op: Op
    inputs: list[Term]
    results: list[Term]

    def reads(self) -> list[Buffer]:
        return [term.place[0] for term in self.inputs]

    def writes(self) -> list[Buffer]:
        return [term.place[0] for term in self.results]

    def describe(self) -> str:
        shapes = " ".join(show(term.shape) for term in self.results)
        return f"{self.op.name} {shapes}: no kernel, so it runs through its definition"

    @property
    def can_fail(self) -> bool:
        return True
