"""The axes of an input that the checker makes up, and what a model may sensibly need of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from ..._shapes.dims import Dim, Integer, Symbol, symbol, symbols_in
from ..values.conditions import with_sizes
from ..values.objects import Value, is_dim
from ..values.tensors import Static

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_AXIS: Final = Integer("an axis of an input")
_LARGE: Final = 2**20 * 3**4 * 5 * 7
_LEAST_STRIDE: Final = 1.4
_LEAST_POOL: Final = 3.5
"""An axis that has shrunk so many times may have been pooled to a size of 1."""


def made_up(name: str, rank: int) -> Static:
    return Static(tuple(symbol(f"{name}.shape[{axis}]", _AXIS) for axis in range(rank)))


def axes_in(*sizes: Value) -> set[Symbol]:
    return {x for size in filter(is_dim, sizes) for x in symbols_in(size) if x.key == _AXIS}


def is_senseless(m: Interpreter, a: Dim, b: Dim, operands: tuple[Value, ...]) -> bool:
    """Whether an op that needs `a = b` would fit only an input of some freak size.

    A weight may fix an axis of the input. Two tensors that both have that axis may not tie it to
    another of their own, as `q @ k` does, unless a weight has asked for that size before.
    """
    if (axes := axes_in(a)) == axes_in(b):
        x, y = (with_sizes(size, dict.fromkeys(axes, _LARGE)) for size in (a, b))
        if not axes or not isinstance(x, int) or not isinstance(y, int) or min(x, y) < 1:
            return False
        return _LEAST_STRIDE < max(x, y) / min(x, y) < _LEAST_POOL
    free, fixed = (a, b) if axes else (b, a)
    if not all(name in m.settings for name in symbols_in(fixed)) or fixed in m.records.asked:
        return False
    parts = [x for item in operands for x in (item if type(item) is tuple else (item,))]
    tensors = [x for x in parts if type(x) is Static and axes_in(free) <= axes_in(*x.shape)]
    is_their_own = fixed not in parts and any(fixed in x.shape for x in tensors)
    if len(tensors) > 1 and is_their_own and not _is_a_mix_of_rows(free, fixed, *tensors[:2]):
        return True
    m.records.asked.add(fixed)
    return False


def _is_a_mix_of_rows(free: Dim, fixed: Dim, weights: Static, rows: Static) -> bool:
    """`[T, 16] @ [T, D]`, where a layer gives each of a fixed number of rows a weight."""
    is_by_a_layer = weights.shape[-2:] == (free, fixed) and rows.shape[-2:-1] == (free,)
    return is_by_a_layer and rows.shape[-1] != fixed and not axes_in(rows.shape[-1])
