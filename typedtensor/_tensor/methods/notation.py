"""The functions that name axes in a pattern."""

from __future__ import annotations

from typing import Any

from ..._errors import DTypeError, ShapeError
from ..._ops.patterns import Einsum, Rearrange
from ..core import Core, apply, integers, need_tensor


def einsum(pattern: str, *operands: Core) -> Any:
    """Products summed over the letters that the result lacks, in NumPy's notation.

    A letter has one size wherever it stands; only the axes of `...` broadcast.

    >>> import typedtensor as tt
    >>> tt.einsum("bqd,bkd->bqk", tt.ones(2, 5, 8), tt.ones(2, 7, 8)).shape
    (2, 5, 7)
    """
    if not isinstance(pattern, str):
        raise DTypeError("einsum takes the pattern first, as in `tt.einsum('ij,jk->ik', a, b)`")
    if not operands:
        raise ShapeError(f"einsum {pattern!r} needs at least one operand")
    return apply(Einsum(pattern), *(need_tensor("einsum", x) for x in operands))


def rearrange(x: Core, pattern: str, /, **sizes: int) -> Any:
    """Axes split, reordered and merged, in the notation of einops.

    >>> import typedtensor as tt
    >>> tt.rearrange(tt.ones(2, 5, 64), "b t (h d) -> b h t d", h=8).shape
    (2, 8, 5, 8)
    """
    if not isinstance(pattern, str):
        raise DTypeError("rearrange takes the tensor first, as in `tt.rearrange(x, 'a b -> b a')`")
    named = zip(sizes, integers("rearrange", tuple(sizes.values())), strict=True)
    return apply(Rearrange(pattern, tuple(named)), need_tensor("rearrange", x))
