"""What is known of a tensor before the program runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Final, Literal, NamedTuple, TypeAlias

from ..._shapes.dims import UNKNOWN, Dim, Symbol, better_known
from ..._shapes.interning import Interned
from ..._shapes.order import Merged

NO_TAPE: Final = "NoTape"
OWNS_TAPE: Final = "OwnsTape"

Role: TypeAlias = Literal["constant", "data", "history", "cut"]
"""What a tensor without a tape means for gradients."""
CONSTANT: Final = "constant"
DATA: Final = "data"
HISTORY: Final = "history"
CUT: Final = "cut"

Marker: TypeAlias = str | Symbol | None
"""A tape or a dtype: its name, a type variable, or `None` where it is unknown."""


@dataclass(frozen=True, eq=False)
class Run(Interned):
    """Any number of axes: those of a variable such as `*Lead`, or ones that are not known."""

    symbol: Symbol | None = None

    def __str__(self) -> str:
        return "..." if self.symbol is None else f"*{self.symbol}"


ANY_AXES: Final = Run()

Axes: TypeAlias = tuple[Dim | Run, ...]


@dataclass(slots=True, unsafe_hash=True)
class Static:
    """A tensor's type. Its shape has at most one run.

    It never changes, but is not `frozen`, which would make it five times slower to make.
    """

    shape: Axes = (ANY_AXES,)
    tape: Marker = None
    dtype: Marker = None
    merged: Merged = field(default=(), compare=False)
    largest: int | None = field(default=None, compare=False)  # a number that it holds
    role: Role | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.shape))}]"

    def with_shape(self, shape: Axes) -> Static:
        return type(self)(shape, self.tape, self.dtype, self.merged, self.largest, self.role)

    def with_order(self, merged: Merged) -> Static:
        return type(self)(self.shape, self.tape, self.dtype, merged, self.largest, self.role)

    def with_role(self, role: Role | None) -> Static:
        return type(self)(self.shape, self.tape, self.dtype, self.merged, self.largest, role)

    @property
    def has_unknown_size(self) -> bool:
        return UNKNOWN in self.shape or ANY_AXES in self.shape


class Array(Static):
    """A NumPy array. Beside a tensor it acts as one."""

    __slots__ = ()


ANY_TENSOR: Final = Static()

in_full: Final = attrgetter(*(x.name for x in fields(Static)), "largest.__class__")
"""All that is known of a tensor. `==` compares only its type."""


class Parts(NamedTuple):
    """A shape, cut at its run. Without one, every axis is in the head."""

    head: tuple[Dim, ...]
    run: Run | None
    tail: tuple[Dim, ...]


def parts_of(shape: Axes) -> Parts:
    sizes = tuple([axis for axis in shape if not isinstance(axis, Run)])
    for at, axis in enumerate(shape) if len(sizes) < len(shape) else ():
        if isinstance(axis, Run):
            return Parts(sizes[:at], axis, sizes[at:])
    return Parts(sizes, None, ())


def joint_tape(tapes: Iterable[Marker]) -> Marker:
    """The tape of an op's result: it owns one when any operand does."""
    found = set(tapes) - {NO_TAPE}
    if OWNS_TAPE in found:
        return OWNS_TAPE
    return NO_TAPE if not found else found.pop() if len(found) == 1 else None


def merged(tensors: Sequence[Static]) -> Static:
    """What holds of a tensor that may be any one of these."""
    first = tensors[0]
    return Static(
        merged_shapes([x.shape for x in tensors]),
        first.tape if all(x.tape == first.tape for x in tensors) else None,
        first.dtype if all(x.dtype == first.dtype for x in tensors) else None,
    )


def merged_shapes(shapes: Sequence[Axes]) -> Axes:
    if len(set(shapes)) == 1:
        return shapes[0]
    cut = [parts_of(shape) for shape in shapes]
    heads, tails = [p.head for p in cut], [p.tail if p.run else p.head for p in cut]
    if len({(len(p.head), p.run, len(p.tail)) for p in cut}) == 1:
        run = cut[0].run
        return (*_agreed(heads), run, *_agreed(tails)) if run else tuple(_agreed(heads))
    tail = _known_start(_agreed([sizes[::-1] for sizes in tails]))[::-1]
    room = min(len(p.head) + len(p.tail) for p in cut) - len(tail)
    return (*_known_start(_agreed(heads)[:room]), ANY_AXES, *tail)


def _agreed(rows: Sequence[Sequence[Dim]]) -> list[Dim]:
    return [sizes[0] if len(set(sizes)) == 1 else UNKNOWN for sizes in zip(*rows, strict=False)]


def _known_start(sizes: list[Dim]) -> list[Dim]:
    while sizes and sizes[-1] is UNKNOWN:
        sizes.pop()
    return sizes


def refined(x: Static, declared: Static) -> Static:
    """`x`, with what it leaves open taken from an annotation that it fits."""
    shape = _refined_shape(x.shape, declared.shape)
    tape, dtype = x.tape or declared.tape, x.dtype or declared.dtype
    return Static(shape, tape, dtype, x.merged, x.largest, x.role)


def _refined_shape(shape: Axes, declared: Axes) -> Axes:
    if shape == declared:
        return shape
    if ANY_AXES in shape and declared != (ANY_AXES,):
        shape, declared = declared, shape
    ours, theirs, found = parts_of(shape), parts_of(declared), list(shape)
    back = theirs.tail if theirs.run else theirs.head
    places = [
        *zip(range(len(ours.head)), theirs.head, strict=False),
        *zip(
            range(-1, -1 - len(ours.tail if ours.run else ours.head), -1), back[::-1], strict=False
        ),
    ]
    for at, size in places:
        if not isinstance(own := found[at], Run):
            found[at] = better_known(size, own)
    return tuple(found)
