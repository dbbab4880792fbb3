"""From samples to a batch: one tensor for each place in the samples' structure."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, Final

import numpy as np

from .._devices.dtypes import FROM_NUMPY, WIDENED
from .._errors import DTypeError, ShapeError
from .._shapes.dims import show
from .._tensor.conversion import HostArray, to_array
from .._tensor.core import Core
from .._tensor.methods.joining import stack

_TEXT: Final = "a list of text"
_ARRAY_PROTOCOLS: Final = ("__array__", "__array_interface__", "__dlpack__")


def is_array_like(value: object) -> bool:
    """A tensor or an array of any library, or an image."""
    return any(hasattr(type(value), name) for name in _ARRAY_PROTOCOLS)


def is_numbers(value: object) -> bool:
    """A number, or lists of them. An empty list counts."""
    while isinstance(value, list) and value:
        if not is_numbers(value[-1]):
            return False
        value = value[0]
    return isinstance(value, int | float | list | np.number | np.bool_)


def parts_of(value: Any) -> dict[Any, Any] | None:
    """What a dict, a tuple, a dataclass or a list of other things than numbers holds."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) or (isinstance(value, list) and not is_numbers(value)):
        return dict(enumerate(value))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None


def _rebuilt(like: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(like, Mapping):
        return parts
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)(parts.values())
    if isinstance(like, list):
        return list(parts.values())
    twin = copy.copy(like)
    for name, part in parts.items():
        object.__setattr__(twin, name, part)
    return twin


def mapped(change: Callable[[Any], Any], batch: Any) -> Any:
    """`batch` with each tensor or array in it changed. What holds none stays the same object."""
    if is_array_like(batch):
        return change(batch)
    parts = parts_of(batch) or {}
    changed = {key: mapped(change, part) for key, part in parts.items()}
    return batch if all(changed[key] is parts[key] for key in parts) else _rebuilt(batch, changed)


def emptied(batch: Any) -> Any:
    """A batch of no samples that is otherwise like `batch`."""
    if isinstance(batch, Core | np.ndarray):
        rows: Any = batch
        return rows[:0] if rows.shape else rows
    if isinstance(batch, list) and mapped(lambda _: None, batch) is batch:
        return []
    parts = parts_of(batch)
    return batch if parts is None else _rebuilt(batch, {k: emptied(x) for k, x in parts.items()})


def owned(value: Any) -> Any:
    """One of a `collate` function's arrays, as a copy that a tensor can take over."""
    return value if isinstance(value, Core) else _copied(_array(value))


def _array(value: Any) -> HostArray:
    try:
        return np.asarray(value)
    except TypeError:
        return to_array(value, None)  # PyTorch gives NumPy no bf16.


def _copied(array: HostArray) -> HostArray:
    if array.dtype.kind in "OUSMm":  # Text and dates stay as they are.
        return array
    return to_array(array, FROM_NUMPY[WIDENED[array.dtype]] if array.dtype in WIDENED else None)


def collated(samples: Sequence[Any], indices: Sequence[int], path: str = "") -> Any:
    """Numbers and arrays are stacked into new arrays, and anything else is listed."""

    def need_alike(said: Sequence[object], error: type[Exception], cure: str) -> None:
        for index, own in zip(indices, said, strict=True):
            if own != said[0]:
                raise error(
                    f"cannot batch samples {indices[0]} and {index}: `dataset[{indices[0]}]{path}` "
                    f"is {said[0]} but `dataset[{index}]{path}` is {own}; {cure}"
                )

    kinds = list(map(_kind, samples))
    # An empty list may be one of text too.
    if _TEXT in kinds or set(kinds) <= {"an object", "None"}:
        return list(samples)
    need_alike(kinds, ShapeError, "make the samples alike, or pass `collate=`")
    if kinds[0] != "numbers":
        parts = [parts_of(sample) or {} for sample in samples]
        columns = {
            key: collated([own[key] for own in parts], indices, path + _step(samples[0], key))
            for key in parts[0]
        }
        return _rebuilt(samples[0], columns)

    are_ours = all(isinstance(sample, Core) for sample in samples)
    arrays: list[Any] = list(samples) if are_ours else list(map(_numbers, samples))
    cure = "crop or resize them, or pad in a `collate=` function with `tt.data.pad_sequences`"
    need_alike([show(array.shape) for array in arrays], ShapeError, cure)
    if not any(map(is_array_like, samples)):
        return to_array(list(samples), None)
    if not are_ours and arrays[0].dtype.kind in "OUSMm":
        return list(samples)
    need_alike([str(array.dtype) for array in arrays], DTypeError, "give them one dtype")
    if are_ours:
        return stack(arrays)
    whole = np.stack(arrays)
    return whole if whole.dtype in FROM_NUMPY and whole.flags.c_contiguous else _copied(whole)


def _numbers(sample: Any) -> HostArray:
    return _array(sample) if is_array_like(sample) else to_array(sample, None)


def _kind(sample: Any) -> str:
    if isinstance(sample, str | bytes):
        return "an object"
    if is_array_like(sample) or is_numbers(sample):
        return "numbers"
    if isinstance(sample, list) and all(isinstance(item, str) for item in sample):
        return _TEXT
    if (parts := parts_of(sample)) is None:
        return "None" if sample is None else "an object"
    if isinstance(sample, tuple | list):
        return f"a sequence of {len(parts)}"
    return f"a record of {', '.join(sorted(map(repr, parts)))}"


def _step(sample: Any, key: object) -> str:
    return f".{key}" if is_dataclass(sample) else f"[{key!r}]"
