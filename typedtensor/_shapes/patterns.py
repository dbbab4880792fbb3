"""Rules of `einsum` and `rearrange`, and the reading of their patterns."""

import re
from collections import Counter
from typing import NamedTuple, TypeAlias

from .._errors import ShapeError
from . import dtypes
from .dims import UNKNOWN, Dim, Shape, assume_exact, better_known, differ, product
from .elementwise import broadcast
from .spec import Spec, cached, rule

Names: TypeAlias = tuple[str, ...]
"""A name for each axis. The axes of `...` are `...0` for the last, `...1` before it, and so on."""


def _dots(count: int) -> Names:
    return tuple(f"...{i}" for i in reversed(range(count)))


class Contraction(NamedTuple):
    inputs: tuple[Names, ...]
    output: Names


@cached
def contraction(pattern: str, *operands: Spec) -> Contraction:
    """The names that an einsum pattern gives to the axes of these operands and of the result."""
    op = f"einsum {pattern!r}"
    left, arrow, right = "".join(pattern.split()).partition("->")
    terms = left.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, right)):
        raise ShapeError(f"{op} is malformed; write a letter for each axis, as in 'ij,jk->ik'")
    if len(terms) != len(operands):
        raise ShapeError(f"{op} names {len(terms)} operands but gets {len(operands)}")
    inputs, widest = [], 0
    for term, operand in zip(terms, operands, strict=True):
        head, dots, tail = term.partition("...")
        spare = len(operand.shape) - len(head + tail)
        if spare < 0 or (spare and not dots):
            raise ShapeError(f"{op}: '{term}' names {len(head + tail)} axes but gets {operand}")
        inputs.append((*head, *_dots(spare), *tail))
        widest = max(widest, spare)
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(name for name in counts if counts[name] == 1))
    head, dots, tail = right.partition("...")
    for name in head + tail:
        if name not in counts:
            raise ShapeError(f"{op}: the result's axis {name} is in no operand")
        if right.count(name) > 1:
            raise ShapeError(f"{op}: the result names axis {name} twice")
    return Contraction(tuple(inputs), (*head, *_dots(widest if dots else 0), *tail))


@rule()
def einsum(pattern: str, *operands: Spec) -> Spec:
    """A letter has one size wherever it stands. Only the axes of `...` broadcast."""
    inputs, output = contraction(pattern, *operands)
    sizes: dict[str, Dim] = {}
    owners: dict[str, Spec] = {}
    batches: list[Shape] = []
    for names, operand in zip(inputs, operands, strict=True):
        axes = list(zip(names, operand.shape, strict=True))
        batches.append(tuple(dim for name, dim in axes if not name.isalpha()))
        for name, dim in axes:
            if name.isalpha():
                owner = owners.setdefault(name, operand)
                if differ(sizes.setdefault(name, dim), dim):
                    raise ShapeError(
                        f"einsum {pattern!r}: {name} is {sizes[name]} in {owner} "
                        f"but {dim} in {operand}"
                    )
                sizes[name] = better_known(sizes[name], dim)
    batch, *others = sorted(batches, key=len, reverse=True)
    for other in others:
        batch = broadcast("combine (in einsum) the `...` axes", batch, other)
    sizes.update(zip(_dots(len(batch)), batch, strict=True))
    dtype = dtypes.common("einsum", *operands)
    dtypes.need_number("einsum", dtype)
    return Spec(tuple(sizes[name] for name in output), dtype)


class Rearrangement(NamedTuple):
    """Reshape to `split`, permute by `order`, reshape to `merged`."""

    split: Shape
    order: tuple[int, ...]
    merged: Shape


@cached
def rearrangement(x: Spec, pattern: str, /, **given: Dim) -> Rearrangement:
    op = f"rearrange {pattern!r}"
    left, right = _groups(op, pattern, x)
    before, after = ([name for group in side for name in group] for side in (left, right))
    if lone := [name for name in (*before, *after) if (name in before) != (name in after)]:
        raise ShapeError(f"{op}: {lone[0]} is on one side only; it cannot add or drop an axis")
    for name, size in given.items():
        if name not in before:
            raise ShapeError(f"{op} has no axis named {name}")
        if isinstance(size, int) and size < 0:
            raise ShapeError(f"{op} needs sizes of zero or more but gets {name}={size}")
    sizes = dict(given)
    for axis, group in enumerate(left):
        sizes.update(_factors(op, x, axis, group, given))
    return Rearrangement(
        tuple(sizes[name] for name in before),
        tuple(map(before.index, after)),
        tuple(assume_exact(product(sizes[name] for name in group)) for group in right),
    )


@rule()
def rearrange(x: Spec, pattern: str, /, **sizes: Dim) -> Spec:
    return Spec(rearrangement(x, pattern, **sizes).merged, x.dtype)


def _factors(op: str, x: Spec, axis: int, group: Names, given: dict[str, Dim]) -> dict[str, Dim]:
    """What the size of an axis tells about the names that it is split into."""
    size = x.shape[axis]
    known = product(given[name] for name in group if name in given)
    missing = [name for name in group if name not in given]
    place = f"axis {axis} of {x}"
    if len(missing) > 1:
        raise ShapeError(
            f"{op} cannot tell {' from '.join(missing)}; give a size, as in `{missing[0]}=`"
        )
    if not missing:
        if differ(size, known):
            raise ShapeError(f"{op} needs {place} to be {known}, but it is {size}")
        return {group[0]: size} if len(group) == 1 and known is UNKNOWN else {}
    if known == 0 or (isinstance(size, int) and isinstance(known, int) and size % known):
        raise ShapeError(f"{op} cannot split {place}: {size} is not a multiple of {known}")
    return {missing[0]: size // known}


def _groups(op: str, pattern: str, x: Spec) -> tuple[list[Names], list[Names]]:
    """For each side, the names that each axis is made of."""
    from einops import EinopsError
    from einops.parsing import ParsedExpression

    if pattern.count("->") != 1:
        raise ShapeError(f"{op} needs one `->`, as in 'b h w -> b (h w)'")
    try:
        left, right = (ParsedExpression(side) for side in pattern.split("->"))
    except EinopsError as error:
        raise ShapeError(f"{op} is malformed: {error}") from None
    if left.has_non_unitary_anonymous_axes or right.has_non_unitary_anonymous_axes:
        raise ShapeError(f"{op} takes no number but 1; name the axis and pass its size by keyword")
    if left.has_ellipsis_parenthesized or left.has_ellipsis != right.has_ellipsis:
        raise ShapeError(f"{op} needs `...` on both sides or neither, and ungrouped on the left")
    named = len(left.composition) - left.has_ellipsis
    spare = len(x.shape) - named
    if spare < 0 or (spare and not left.has_ellipsis):
        raise ShapeError(f"{op} names {named} axes but gets {x}")

    def spelt_out(side: ParsedExpression) -> list[Names]:
        groups: list[Names] = []
        for group in side.composition:
            if isinstance(group, str):  # A bare `...`; einops writes it as one character.
                groups += [(name,) for name in _dots(spare)]
            else:
                parts = [(name,) if name.isidentifier() else _dots(spare) for name in group]
                groups.append(tuple(name for part in parts for name in part))
        return groups

    return spelt_out(left), spelt_out(right)
