"""Asking about integers that may vary, without a guard."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from typing import Any, TypeVar, cast

from . import terms as algebra
from .ranges import Range
from .size import Integer, Size, Variables
from .variables import Stage

T = TypeVar("T")


def varies(number: object) -> bool:
    return isinstance(number, Size) and algebra.as_constant(number.terms) is None


def typical(number: Integer) -> int:
    """A plain number to choose by, where every choice is right and only the speed differs.

    It is a magnitude, so that strides can be ranked by it.
    """
    if not isinstance(size := cast(object, number), Size):
        return abs(number)
    return size.variables.typical(size.terms) if varies(size) else abs(int(size))


def at_most(number: Integer) -> Integer:
    """A plain number that it never exceeds, if one is known, as for `n % 2`; else itself."""
    if not isinstance(size := cast(object, -number), Size):
        return +number
    lowest = size.variables.lowest(size.terms)
    return -int(lowest) if lowest > -math.inf else number


def factor(number: Integer) -> int:
    """The largest plain number that is known to divide it."""
    return algebra.content(size.terms) if isinstance(size := cast(object, number), Size) else number


def divided(number: Integer, divisor: Integer) -> Integer | None:
    """The quotient, if the division always comes out even."""
    if type(number) is type(divisor) is int:
        return None if number % divisor else number // divisor
    size = cast(Size, number if isinstance(cast(object, number), Size) else divisor)
    terms = algebra.exact_quotient(size._terms_of(number) or (), size._terms_of(divisor) or ())
    return None if terms is None else cast(int, size._of(terms))


def identical(a: object, b: object) -> bool:
    """`a == b` for a shortcut: shapes that merely happen to agree in this call do not count."""
    return a is b or (hash(a) == hash(b) and a == b)


class Table:
    """Many integers at once, as they are in the current call. Each formula is worked out once."""

    def __init__(self, numbers: Iterable[Integer]) -> None:
        found: dict[algebra.Terms, int] = {}
        variables = Variables()
        self.choices: list[int] = []
        """For each of the numbers, its place among the distinct ones."""
        for number in cast(Iterable[object], numbers):
            if isinstance(number, Size):
                variables, terms = number.variables, number.terms
            else:
                terms = algebra.constant(cast(int, number))
            self.choices.append(found.setdefault(terms, len(found)))
        self.distinct = variables.table(found)

    def __call__(self) -> list[int]:
        values = self.distinct()
        return [values[choice] for choice in self.choices]


def sizes_in(item: object) -> list[Size]:
    """Those in a spec, an op, or tuples, lists and dataclasses of such."""
    found: list[Size] = []

    def note(size: Size) -> Any:
        found.append(size)
        return size

    _mapped(item, note)
    return found


def now(item: T) -> T:
    """`item` with the number that each size in it has in the current call."""
    return cast(T, _mapped(item, _current))


def _current(size: Size) -> int:
    is_read = size.variables.stage is Stage.RECORDING  # What comes of it may stay in the graph.
    return int(size) if is_read else size.variables.value(size.terms)


def _mapped(item: Any, change: Callable[[Size], Any]) -> Any:
    """What has no size in it stays the same object."""
    if isinstance(item, Size):
        return change(item)
    if isinstance(item, Range):
        parts = item.start, item.count, item.step
        return item if (changed := _mapped(parts, change)) is parts else Range.of(*changed)
    if isinstance(item, tuple | list):
        items = [_mapped(part, change) for part in item]
        if all(new is old for new, old in zip(items, item, strict=True)):
            return item
        return getattr(item, "_make", type(item))(items)
    if is_dataclass(item) and not isinstance(item, type) and hasattr(item, "__dict__"):
        fields = list(vars(item).values())
        if (changed := _mapped(fields, change)) is not fields:
            item = copy.copy(item)
            vars(item).update(zip(list(vars(item)), changed, strict=True))
    return item
