"""The order of the elements in a reshape: whether it only splits and merges axes, or scrambles.

Only the checker asks. At run time any reshape with the right number of elements is legal.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from math import gcd
from typing import TypeAlias, cast

from .dims import (
    UNKNOWN,
    Dim,
    Floor,
    Polynomial,
    Shape,
    Symbol,
    as_symbol,
    assume_exact,
    exact_quotient,
    product,
    symbol,
)

Merged: TypeAlias = tuple[tuple[Dim, Shape], ...]
"""For each axis that was merged from others: its size, and theirs in order."""


def factors_of(shape: Shape, merged: Merged) -> Shape:
    """The shape with each merged axis taken apart again."""
    parts = dict(merged)
    return tuple(factor for size in shape for factor in parts.get(size, (size,)) if factor != 1)


@lru_cache(maxsize=1024)
def merges(old: Shape, new: Shape) -> Merged:
    """Which axes of `new` are runs of the axes of `old`."""
    edges = [assume_exact(product(old[:at])) for at in range(len(old) + 1)]
    found = []
    for at, size in enumerate(new):
        ends = [assume_exact(product(new[:count])) for count in (at, at + 1)]
        if UNKNOWN not in ends and all(end in edges for end in ends) and new.count(size) == 1:
            run = old[edges.index(ends[0]) : edges.index(ends[1])]
            found += [(size, run)] * (len(run) > 1)
    return tuple(found)


@lru_cache(maxsize=1024)
def carried(old: Shape, new: Shape) -> Dim | None:
    """A symbolic size that the reshape moves across another, if it does."""
    old, new = (tuple(size for size in shape if size != 1) for shape in (old, new))
    split = _as_products(old + new)
    before, after = split[: len(old)], split[len(old) :]
    is_same_count = product(before) == product(after) is not UNKNOWN
    for step in (1, -1):
        if (at := _misaligned(before[::step], after[::step], is_same_count)) is not None:
            ours, theirs = old[::step][at[0]], new[::step][at[1]]
            is_kept = isinstance(ours, Polynomial) and ours in new
            return ours if is_kept or not isinstance(theirs, Polynomial) else theirs
    return None


def permuted(old: Shape, new: Shape) -> Dim | None:
    """A number that the reshape moves, if it gives the same sizes in another order."""
    old, new = (tuple(size for size in shape if size != 1) for shape in (old, new))
    if Counter(old) != Counter(new) or 0 in old or UNKNOWN in old:
        return None
    return next((size for size, was in zip(new, old, strict=True) if size != was), None)


def overtaken(old: Shape, new: Shape) -> int | None:
    """A number that the reshape moves to or from the place after the axes that it keeps.

    Numbers may be equal by chance. So it counts only if neither of the two in that place divides
    the other, as then no split or merge can be meant.
    """
    if not all(type(size) is int and size > 0 for size in old + new) or old[:1] != new[:1]:
        return None
    ours, theirs = ([cast(int, size) for size in shape if size != 1] for shape in (old, new))
    for at, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        if a != b:
            moved = b if b in ours[at:] else a if a in theirs[at:] else None
            return moved if a % b and b % a else None
    return None


def _misaligned(old: Shape, new: Shape, is_same_count: bool) -> tuple[int, int] | None:
    """The first axes of the two of which neither is a part of the other, if that shows a scramble.

    Where the counts of elements are equal only by convention, one must also turn up elsewhere.
    """
    left, right = list(old), list(new)
    while left and right:
        a, b = left[0], right[0]
        if not isinstance(a, int | Polynomial) or not isinstance(b, int | Polynomial):
            return None
        if (rest := exact_quotient(a, b)) is not None:
            left[:1], right[:1] = [rest] * (rest != 1), []
        elif (rest := exact_quotient(b, a)) is not None:
            left[:1], right[:1] = [], [rest] * (rest != 1)
        else:
            is_moved = any(
                isinstance(size, Polynomial) and there[1:].count(size) >= here.count(size)
                for size, here, there in ((a, left, right), (b, right, left))
            )
            if (is_same_count or is_moved) and _share_nothing(a, b):
                return len(old) - len(left), len(new) - len(right)
            return None
    return None


def _share_nothing(a: int | Polynomial, b: int | Polynomial) -> bool:
    """Cutting a run of numbers in other places, as from [4, 6] to [3, 8], moves no axis."""
    if isinstance(a, int) and isinstance(b, int):
        return False
    if _may_be(a, b) or _may_be(b, a):
        return False
    return gcd(*(x if isinstance(x, int) else x.terms[0][1] for x in (a, b))) == 1


def _may_be(size: Dim, other: Dim) -> bool:
    """As `min(T, 50)` may be `T`."""
    name = as_symbol(size)
    return name is not None and other in getattr(name.key, "options", ())


def _as_products(sizes: Shape) -> Shape:
    """The sizes as products of independent symbols: beside `H // m`, `H` is `(H // m) * m`."""
    divisions: dict[Symbol | None, set[Floor]] = {}
    for division in _floors(sizes):
        divisions.setdefault(as_symbol(division.numerator), set()).add(division)
    sums = [size for size in sizes if isinstance(size, Polynomial) and len(size.terms) > 1]

    def part(atom: Symbol | Floor) -> Dim:
        whole = as_symbol(atom.numerator) if isinstance(atom, Floor) else atom
        if whole is None or len(found := divisions.get(whole, set())) > 1:
            return UNKNOWN
        if isinstance(atom, Floor):
            return symbol(str(atom), atom)
        return product(part(x) * x.divisor for x in found) if found else symbol(atom.name, atom.key)

    def whole(size: Dim) -> Dim:
        if not isinstance(size, Polynomial):
            return size
        if size in sums:
            # From [T, T + 1] to [T + 1, T] is how attention shifts its relative positions.
            is_shifted = any(isinstance(size - other, int) and size != other for other in sizes)
            return UNKNOWN if is_shifted else symbol(str(size), size)
        ((atoms, count),) = size.terms
        return count * product(map(part, atoms))

    return tuple(map(whole, sizes))


def _floors(sizes: Shape) -> Iterator[Floor]:
    for size in sizes:
        for atoms, _ in size.terms if isinstance(size, Polynomial) else ():
            yield from (atom for atom in atoms if isinstance(atom, Floor))
