"""Rows of the op table for `x[key] = value`."""

import numpy as np

from support.op_case import Case
from typedtensor._ops.indexing import TENSOR
from typedtensor._ops.writing import InShape, Placed, WithIndex, WithMask
from typedtensor._tensor.core import apply

CUBE = (2, 3, 4)
MASK = np.array([[1, 0, 0, 1], [0, 0, 1, 0], [1, 1, 0, 1]], bool)


def writing(name, key, *inputs, in_torch=True):
    def call(x, value, *indices):
        x = x.clone()
        x[key(*indices)] = value
        return x

    return Case(f"write {name}", call, inputs, (lambda _, *xs: call(*xs)) if in_torch else None)


def filled_row_by_row(x, w):
    x = x.clone()
    for i in range(1, 3):
        x[i] += (x[i - 1] * w).sin()
        x[0, i] = 0.5
    return x


def through_a_mask(x, value, mask, count):
    """The op that a graph uses, where the mask's elements are not known."""
    write = WithMask((..., *[TENSOR] * count))
    return apply(InShape(write, (1, *x.shape)), x, value, mask)


CASES = [
    writing("a slice", lambda: (0, slice(1, None), slice(None, None, 2)), CUBE, (1, 2)),
    writing("rows", lambda i: (slice(None), i), CUBE, (2, 2, 4), np.array([2, -3])),
    writing(
        "at two indices",
        lambda i, j: (i, slice(1, None), j),
        *(CUBE, (2, 2, 1), np.array([[1], [0]]), np.array([3, 0])),
    ),
    writing(
        "twice to a place", lambda i: i, (3, 2), (4, 2), np.array([2, 0, 2, 2]), in_torch=False
    ),
    Case(
        "write at checked indices",
        lambda *xs: apply(Placed(WithIndex((TENSOR,))), *xs),
        [(3, 2), (2, 2), np.array([2, 0])],
        None,
    ),
    Case("write in a loop", filled_row_by_row, [(3, 4), (4,)], None),
    Case("write through a mask", lambda *xs: through_a_mask(*xs, 2), [CUBE, (2, 6), MASK], None),
    Case("write one to a mask", lambda *xs: through_a_mask(*xs, 1), [CUBE, (3, 1), MASK[0]], None),
]
