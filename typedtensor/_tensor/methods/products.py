"""Products beyond `@`, and distances between points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._errors import ConfigError
from ..._ops import products as ops
from ..._ops.distances import Cdist
from ..._shapes.dtypes import need_scalar_fit
from ..core import Core, apply, axes_of, need_tensor
from ..spellings import explains_keywords
from .numbers import norm_order, setting


def outer(a: Core, b: Core) -> Any:
    """The matrix of the products of each element of one vector with each of another."""
    return apply(ops.Outer(), need_tensor("outer", a), need_tensor("outer", b))


@explains_keywords
def tensordot(a: Core, b: Core, axes: int | Sequence[int | Sequence[int]] = 2) -> Any:
    """Products summed over the last `axes` of `a` and the first of `b`, or over two lists of axes.

    >>> import typedtensor as tt
    >>> tt.tensordot(tt.ones(2, 3, 4), tt.ones(4, 5, 3), axes=([1, 2], [2, 0])).shape
    (2, 5)
    """
    read = partial(axes_of, "tensordot")
    summed = tuple(map(read, axes)) if isinstance(axes, Sequence) else read(axes)
    return apply(ops.TensorDot(summed), need_tensor("tensordot", a), need_tensor("tensordot", b))


@explains_keywords
def addmm(input: Core, a: Core, b: Core, *, beta: float = 1, alpha: float = 1) -> Any:
    """`beta * input + alpha * (a @ b)` for two matrices. If `beta` is 0, `input` is not read."""
    return _added_product("addmm", (input, a, b), beta=beta, alpha=alpha)


@explains_keywords
def baddbmm(input: Core, a: Core, b: Core, *, beta: float = 1, alpha: float = 1) -> Any:
    """`addmm` for two batches of matrices."""
    return _added_product("baddbmm", (input, a, b), beta=beta, alpha=alpha)


def _added_product(op: str, given: Sequence[Core], **factors: float) -> Any:
    x, *matrices = (need_tensor(op, tensor) for tensor in given)
    for factor in factors.values():
        need_scalar_fit(op, x._spec.dtype, factor)
    settings = (setting(op, name, factor, x) for name, factor in factors.items())
    return apply(ops.AddedProduct(op), x, *matrices, *settings)


@explains_keywords
def cdist(a: Core, b: Core, p: float = 2.0) -> Any:
    """The distance from each row of `a` to each row of `b`, in the norm of order `p`.

    >>> import typedtensor as tt
    >>> tt.cdist(tt.tensor([[0.0, 0.0]]), tt.tensor([[3.0, 4.0], [0.0, 1.0]])).tolist()
    [[5.0, 1.0]]
    """
    if (order := norm_order("cdist", "p", p)) < 0:
        raise ConfigError(f"cdist needs a `p` of zero or more but gets {p}")
    return apply(Cdist(order), need_tensor("cdist", a), need_tensor("cdist", b))
