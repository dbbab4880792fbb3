"""The rule of `x[key]`, which is NumPy's."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from types import EllipsisType
from typing import Final, TypeAlias

from .._errors import AxisError, DTypeError, ShapeError, brief
from . import dtypes, varying
from .dims import (
    UNKNOWN,
    Dim,
    Polynomial,
    Shape,
    Unknown,
    better_known,
    differ,
    replaced,
    show,
    symbols_in,
)
from .spec import Spec, rule

_TRIAL_SIZES: Final = (1, 1009), (2, 1000)
"""A symbol at its least and very large, odd and even."""
_MOST_SYMBOLS: Final = 5


@dataclass(frozen=True)
class Span:
    """A `slice` that can be hashed, and whose bounds may be symbolic."""

    start: Dim | None = None
    stop: Dim | None = None
    step: Dim | None = None

    @property
    def slice(self) -> slice:
        return slice(self.start, self.stop, self.step)


WHOLE: Final = Span()

Item: TypeAlias = Dim | Span | Spec | EllipsisType | None
Key: TypeAlias = tuple[Item, ...]


@rule()
def index(x: Spec, key: Key) -> Spec:
    plain: list[Dim] = []
    picked: list[Shape] = []
    for axis, item in spelt_out(x, key):
        if item is None:
            plain.append(1)
        elif isinstance(item, Span):
            plain.append(length(item, x.shape[axis]))
        elif isinstance(item, Spec):
            picked.append(_picked(x, axis, item))
        else:
            _need_position(x, axis, item)
    at = picked_position(x, key)
    return Spec((*plain[:at], *_together(picked), *plain[at:]), x.dtype)


class NotIterableError(ShapeError, TypeError):
    """NumPy, matplotlib and pandas tell a scalar from a sequence by `iter`'s `TypeError`."""


@rule("__iter__")
def row(x: Spec) -> Spec:
    if not x.shape:
        raise NotIterableError("cannot iterate over a scalar; `.item()` gives its number")
    return Spec(x.shape[1:], x.dtype)


def spelt_out(x: Spec, key: Key) -> list[tuple[int, Dim | Span | Spec | None]]:
    """Each item with the first axis that it applies to, and a whole span for each other axis."""
    if sum(item is ... for item in key) > 1:
        raise AxisError("an index can hold only one `...`")
    spare = _spare_axes(x, key)
    items: list[tuple[int, Dim | Span | Spec | None]] = []
    axis = 0
    for item in key if ... in key else (*key, ...):
        if isinstance(item, EllipsisType):
            items += [(axis + i, WHOLE) for i in range(spare)]
            axis += spare
        else:
            items.append((axis, item))
            axis += _axes_used(item)
    return items


def picked_position(x: Spec, key: Key) -> int:
    """Where the axes of the index tensors go: in their place, or first if the key parts them.

    Beside a tensor, an integer counts as one of them.
    """
    places = [i for i, item in enumerate(key) if not isinstance(item, Span | EllipsisType | None)]
    if not places or places[-1] - places[0] >= len(places):
        return 0
    return sum(_spare_axes(x, key) if item is ... else 1 for item in key[: places[0]])


def length(span: Span, size: Dim) -> Dim:
    """How many positions a slice takes. Symbolic bounds are taken to lie within the axis."""
    step = 1 if span.step is None else span.step
    if step == 0:
        raise ShapeError("a slice needs a step other than 0")
    if all(isinstance(part, int | None) for part in (size, span.start, span.stop, step)):
        assert isinstance(size, int)
        return varying.extent(varying.sliced(varying.span(size), span.slice))
    if UNKNOWN in (size, span.start, span.stop, step):
        return UNKNOWN
    if _is_negative(step):
        first, last = _bound(span.start, size, size - 1, -1), _bound(span.stop, size, -1, -1)
        distance, step = first - last, -step
    else:
        distance = _bound(span.stop, size, size, 0) - _bound(span.start, size, 0, 0)
    return 0 if _is_negative(distance) else (distance + step - 1) // step


def _bound(given: Dim | None, size: Dim, default: Dim, lowest: int) -> Dim:
    if given is None:
        return default
    # Whoever writes `x[: -(k - 1)]` means a `k` above 1.
    from_end = _is_negative(given - 1 if isinstance(given, Polynomial) else given)
    position = given + size if from_end else given
    if _is_negative(position):
        return lowest
    return size + lowest if _is_negative(size + lowest - position) else position


def _is_negative(dim: Dim) -> bool:
    return is_never_negative(-1 - dim)


def is_never_negative(dim: Dim) -> bool:
    """Whether it is zero or more whenever its symbols are sizes of one or more."""
    if isinstance(dim, Polynomial):
        return _is_never_negative_on_trial(dim)
    return not isinstance(dim, Unknown) and dim >= 0


@lru_cache(maxsize=1024)
def _is_never_negative_on_trial(dim: Polynomial) -> bool:
    """The signs of its terms do not tell, as those of `t % k` or `-k // 2` show."""
    names = symbols_in(dim)
    if len(names) > _MOST_SYMBOLS:
        rises = all(count > 0 for atoms, count in dim.terms if atoms)
        return rises and sum(count for _, count in dim.terms) >= 0
    for sizes in _TRIAL_SIZES:
        for trial in product(sizes, repeat=len(names)):
            with suppress(ShapeError, ZeroDivisionError):  # A divisor is zero.
                value = replaced(dim, dict(zip(names, trial, strict=True)))
                if not isinstance(value, int) or value < 0:
                    return False
    return True


def _axes_used(item: Item) -> int:
    if isinstance(item, Spec) and item.dtype == dtypes.BOOL:
        return len(item.shape)
    return 0 if item is None or item is ... else 1


def _spare_axes(x: Spec, key: Key) -> int:
    used = sum(map(_axes_used, key))
    if used > len(x.shape):
        raise AxisError(f"too many indices for {x}: it has {len(x.shape)} axes but gets {used}")
    return len(x.shape) - used


def _need_position(x: Spec, axis: int, position: Dim) -> None:
    size = x.shape[axis]
    if size == 0 or _is_negative(size - 1 - position) or _is_negative(size + position):
        valid = "the axis is empty" if size == 0 else f"use {-size} to {size - 1}"
        place = f"axis {axis} of {x}"
        raise brief(IndexError, f"index {position} is out of range for {place}; {valid}")


def _picked(x: Spec, axis: int, given: Spec) -> Shape:
    if given.dtype in dtypes.FLOATS:
        raise DTypeError(
            f"indexing needs integer indices or a bool_ mask but gets {given.dtype}; "
            "convert with `.astype(i64)`"
        )
    if given.dtype != dtypes.BOOL:
        return given.shape
    covered = x.shape[axis : axis + len(given.shape)]
    if any(map(differ, given.shape, covered)):
        raise AxisError(
            f"indexing {x} from axis {axis} needs a mask of shape {show(covered)} but gets {given}"
        )
    return (UNKNOWN,)


def _together(shapes: list[Shape]) -> Shape:
    """Index tensors broadcast as in NumPy, so that `x[rows[:, None], columns]` takes a block."""
    rank = max(map(len, shapes), default=0)
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for i, dim in enumerate(shape, rank - len(shape)):
            if result[i] == 1:
                result[i] = dim
            elif dim != 1:
                if differ(result[i], dim):
                    raise AxisError(
                        f"index tensors of shapes {' and '.join(map(show, shapes))} do not "
                        f"broadcast: {result[i]} is not {dim}; `rows[:, None], columns` takes "
                        "every pair"
                    )
                result[i] = better_known(result[i], dim)
    return tuple(result)
