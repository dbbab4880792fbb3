"""Elementwise composites, evaluated in blocks so that their temporaries stay in cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Final

from .._devices.device import CPU, Array, Backend
from .._shapes.spec import Spec
from .base import Composite, Concrete
from .recipes import Recipe

BLOCK: Final = 16384


class Blockwise(Composite):
    """A composite whose expansion works element by element and does not look at sizes.

    On the host it is expanded once for each dtype, into a recipe.
    """

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        if inputs[0].device is not CPU or any(x.spec.shape not in ((), spec.shape) for x in inputs):
            return super().compute(spec, inputs)
        function = _function(self, tuple([x.spec.dtype for x in inputs]))
        array = CPU.run(in_blocks, CPU.xp, function, *[x.array for x in inputs])
        return Concrete(spec, array if spec.shape else CPU.xp.asarray(array), CPU)


def in_blocks(xp: Backend, function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(xp, *arrays)`, for arrays that have one shape or rank 0."""
    first = max(arrays, key=lambda array: array.ndim)
    if first.size < 2 * BLOCK or xp is not CPU.xp:
        return function(xp, *arrays)
    flat = [array.reshape(-1) if array.ndim else array for array in arrays]
    result = None
    for start in range(0, first.size, BLOCK):
        block = function(xp, *[x[start : start + BLOCK] if x.ndim else x for x in flat])
        if result is None:
            result = xp.empty(first.shape, block.dtype)
        result.reshape(-1)[start : start + BLOCK] = block
    return result


@lru_cache(maxsize=256)
def _function(op: Blockwise, dtypes: tuple[str, ...]) -> Callable[..., Array]:
    recipe = Recipe(lambda values: [op.expand(*values)], [Spec((), dtype) for dtype in dtypes])
    [(_, place)] = filter(None, recipe.results)
    return lambda *given: recipe.run(*given)[place]
