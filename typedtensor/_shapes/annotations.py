"""What mypy's plugin and `@checked` both need to match a tensor against an annotation.

That is the arithmetic on an annotation's variables, and the words for a misfit.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from .._errors import DTypeError, ShapeError, TapeError
from .dims import Dim, Symbol, Unknown, differ, substitute, symbol, symbols_in

Known: TypeAlias = Mapping[Symbol, tuple[Any, str]]
"""What each variable has turned out to be, and where."""


def evaluated(dim: Dim, known: Known, others: Mapping[Symbol, Dim] | None = None) -> Dim:
    """`dim` with the known sizes put in, and then `others`. The rest stand for themselves."""

    def size(name: Symbol) -> Dim:
        found: Dim = known[name][0] if name in known else symbol(name.name, name.key)
        return others.get(name, found) if others else found

    return substitute(dim, size)


def reasons(dim: Dim, known: Known) -> str:
    """Where the variables of `dim` got their sizes."""
    return " and ".join(bound_to(name, *known[name]) for name in symbols_in(dim) if name in known)


def solve(
    dim: Dim, size: Dim, where: str, known: Known, unbound: Collection[Symbol]
) -> Known | None:
    """What follows from `dim` being `size`, or `None` if that cannot be told yet.

    What is linear in its one unbound variable is solved for it. Raises if it cannot hold.
    """
    problem = f"{where} has size {size} for {dim}"
    if not unbound:
        if differ(value := evaluated(dim, known), size):
            raise ShapeError(f"{problem}, which is {value}, since {reasons(dim, known)}")
        return {}
    name, *more = unbound
    if more or (solution := _linear_solution(dim, size, known, name)) is None:
        return None
    is_negative = isinstance(solution, int) and solution < 0
    if is_negative or differ(evaluated(dim, known, {name: solution}), size):
        why = reasons(dim, known)
        raise ShapeError(f"{problem}, which no size {name} gives{why and f', since {why}'}")
    return {name: (solution, where)}


def _linear_solution(dim: Dim, size: Dim, known: Known, name: Symbol) -> Dim | None:
    variable = symbol("", "the variable that is solved for")
    try:
        offset, at_one, anywhere = (evaluated(dim, known, {name: x}) for x in (0, 1, variable))
    except ShapeError:  # It is a divisor.
        return None
    slope = at_one - offset
    if slope == 0 or isinstance(slope, Unknown) or anywhere != slope * variable + offset:
        return None
    return (size - offset) // slope


def bound_to(variable: object, value: object, source: str) -> str:
    return f"{variable} is {value} in {source}"


def comes_to(dim: Dim, value: Dim, known: Known) -> str:
    return f"{dim} is {value}, since {reasons(dim, known)}"


def wrong_rank(found: int, needed: int, *, has_more: bool = False, takes_more: bool = False) -> str:
    axes = "1 axis" if found == 1 else f"{found} axes"
    return f"it has {axes}{' or more' * has_more}, not {needed}{' or more' * takes_more}"


def wrong_shape(where: str, needed: object, given: object, why: str) -> ShapeError:
    return ShapeError(f"{where} needs shape {needed} but gets {given}: {why}")


def marker_bound_to(variable: object, marker: object, source: str) -> str:
    """What is needed of a tape or a dtype whose variable is bound already."""
    return f"{marker}, which {variable} is in {source},"


def wrong_dtype(where: str, needed: str, given: object) -> DTypeError:
    return DTypeError(
        f"{where} needs {needed} but gets {given}; convert it with `.astype`, "
        "or change the dtype in the type, which is f32 unless it is given"
    )


def wrong_tape(where: str, needed: str, given: object, *, trace: bool, variable: bool) -> TapeError:
    """`trace` says whether a tape is missing, and `variable` whether the type has a variable."""
    cure = "`.trace()` the input" if trace else "`.detach()` it"
    if not variable:
        cure += ", or write a tape variable in the type to take both"
    return TapeError(f"{where} needs {needed} but gets {given}; {cure}")
