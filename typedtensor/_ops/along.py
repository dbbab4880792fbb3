"""Sums and extremes of host arrays, where NumPy's own are slow or inexact.

NumPy pays for each row, which dominates when rows are short, and it adds along any axis but the
innermost in sequence, so that an f32 total stalls once it dwarfs its terms.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from typing import Any, Final

import numpy as np

from .._devices.device import Array

SMALL: Final = 512
"""Up to this many elements, NumPy's own reduction is as good as any."""

_RUN: Final = 256
"""The most terms that are added in sequence."""

_SHORT: Final = 16


@lru_cache(maxsize=32)
def ones(count: int, dtype: np.dtype[Any]) -> Array:
    """A vector that nobody may change. A product with it is the quickest sum."""
    return np.ones(count, dtype)


def total(x: Array, axes: tuple[int, ...]) -> Array:
    """The sum of floats over `axes`, which stay at size 1."""
    return _reduced(x, axes, _sum_middle)


def column_sums(x: Array) -> Array:
    """The sum along the first axis of a matrix or a vector."""
    return ones(len(x), x.dtype).dot(x) if len(x) <= _RUN else total(x, (0,))[0]


def row_sums(x: Array) -> Array:
    """The sum of each row of a matrix. NumPy adds a long one in pairs, which is exact enough."""
    return x.dot(ones(x.shape[1], x.dtype)) if x.shape[1] <= _RUN else np.add.reduce(x, 1)


def extreme(function: np.ufunc, x: Array, axes: tuple[int, ...]) -> Array:
    """`np.maximum` or `np.minimum` over `axes`, which stay at size 1."""

    def middle(block: Array) -> Array:
        _, count, inner = block.shape
        if inner <= _SHORT and count <= _SHORT:
            return function.reduce(block.transpose(1, 0, 2).copy(), 0)
        if 1 < inner <= _SHORT:
            return function.reduce(block.transpose(0, 2, 1).copy(), 2)
        return function.reduce(block, 1)

    return _reduced(x, axes, middle)


def _reduced(x: Array, axes: tuple[int, ...], middle: Callable[[Array], Array]) -> Array:
    """Reduce each run of axes that are neighbours in memory as the middle one of three."""
    if not x.flags.c_contiguous:
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        stored = np.ascontiguousarray(x.transpose(order))
        result = _reduced(stored, tuple(map(order.index, axes)), middle)
        return result.transpose([order.index(axis) for axis in range(x.ndim)])
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    outer = 1
    for goes, run in groupby(enumerate(x.shape), lambda pair: pair[0] in axes):
        size = math.prod([size for _, size in run])
        if not goes:
            outer *= size
        elif size > 1:
            x = middle(x.reshape(outer, size, -1))
    return x.reshape(shape)


def _sum_middle(block: Array) -> Array:
    outer, count, inner = block.shape
    if inner == 1:
        return row_sums(block.reshape(outer, count))
    if count <= _RUN:
        return ones(count, block.dtype) @ block
    runs, rest = divmod(count, _RUN)
    partial = ones(_RUN, block.dtype) @ block[:, rest:].reshape(outer, runs, _RUN, inner)
    if rest:
        partial[:, 0] += _sum_middle(block[:, :rest])
    return _sum_middle(partial)
