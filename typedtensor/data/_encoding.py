"""From ragged sequences and class labels to regular tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from .._devices.dtypes import FROM_NUMPY, TO_NUMPY, DType, f32, name_of
from .._errors import ConfigError, ShapeError
from .._ops.gathering import InRange
from .._shapes import data as rules
from .._shapes.dtypes import need_scalar_fit
from .._shapes.spec import Spec
from .._tensor.conversion import HostArray
from .._tensor.core import Core, apply, integers, need_tensor
from .._tensor.creation import arange, tensor


def one_hot(labels: Core, classes: int, *, dtype: type[DType] = f32) -> Any:
    """A new last axis of size `classes`, with a one at each label and zeros elsewhere.

    >>> one_hot(tensor([2, 0]), 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    [classes] = integers("one_hot", (classes,))
    rules.one_hot(need_tensor("one_hot", labels)._spec, classes, name_of(dtype))
    checked = apply(InRange(classes, "one_hot: label"), labels)
    every = arange(classes, device=checked.device).reshape(*[1] * checked.ndim, classes)
    return (checked.unsqueeze(-1) == every).astype(dtype)


def pad_sequences(
    sequences: Iterable[Any],
    *,
    value: float = 0,
    length: int | None = None,
    side: Literal["left", "right"] = "right",
    dtype: type[DType] | None = None,
    device: str | None = None,
) -> tuple[Any, Any]:
    """Lists, arrays or tensors of different lengths as one batch, and their lengths.

    Each is filled up with `value` on `side`, to `length` or else to the longest. Like `tt.tensor`
    it makes new data, and refuses a tensor whose gradient would be lost.

    >>> batch, lengths = pad_sequences([[7, 8, 9], [5]], value=-1)
    >>> batch.tolist(), lengths.tolist()
    ([[7, 8, 9], [5, -1, -1]], [3, 1])
    """
    if side not in ("left", "right"):
        raise ConfigError(f'pad_sequences: side is "left" or "right", not {side!r}')
    given = list(sequences)
    if device is None:
        device = next((x._cell.value.device.name for x in given if isinstance(x, Core)), None)
    rows: list[HostArray] = [tensor(x, dtype=dtype).data() for x in given]
    # An empty list says nothing of the dtype, or of the shape of a step.
    telling = [row for row in rows if row.shape != (0,)] or rows
    step = rules.common_step(*(Spec(row.shape, FROM_NUMPY[row.dtype]) for row in telling))
    need_scalar_fit("pad_sequences", step.dtype, np.asarray(value).item())
    lengths = [len(row) for row in rows]
    [length] = integers("pad_sequences", (max(lengths) if length is None else length,))
    if length < max(lengths):
        raise ShapeError(
            f"pad_sequences: sequence {lengths.index(max(lengths))} has {max(lengths)} steps, "
            f"more than length={length}; cut it first, or leave `length` out"
        )
    batch = np.full((len(rows), length, *telling[0].shape[1:]), value, TO_NUMPY[step.dtype])
    for target, row in zip(batch, rows, strict=True):
        if len(row):
            start = length - len(row) if side == "left" else 0
            target[start : start + len(row)] = row
    return tensor(batch, device=device), tensor(lengths, device=device)
