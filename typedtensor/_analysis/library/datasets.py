"""The batches of a dataset: one sample stands for all, and is stacked as the loader does it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._shapes import dtypes
from ..._shapes.dims import Dim, Integer, as_symbol
from ..python import containers
from ..values.joining import any_one, is_fixed
from ..values.objects import (
    ANYTHING,
    Arguments,
    DictValue,
    Instance,
    ListValue,
    Value,
    is_dim,
    is_float,
    is_number,
    options,
)
from ..values.sequences import repeated
from ..values.tensors import NO_TAPE, Array, Static
from .ops import WINDOW

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def batch_of(m: Interpreter, dataset: Value, size: Dim, collate: Value) -> Value:
    if collate is None:
        return _stacked(m, containers.item(m, dataset, m.fresh("index")), size)
    m.summarising += 1  # What has no number is another size in each sample.
    try:
        sample = containers.item(m, dataset, m.fresh("index"))
    finally:
        m.summarising -= 1
    return _with_tensors(m, m.call(collate, Arguments((ListValue(repeated((sample,), size)),))))


def _stacked(m: Interpreter, sample: Value, size: Dim) -> Value:
    sample = any_one(options(sample))
    if isinstance(sample, Static):
        return Static((size, *map(_unclamped, sample.shape)), sample.tape, sample.dtype)
    if is_number(sample):
        # A NumPy scalar keeps its own dtype.
        dtype = None if is_dim(sample) or is_float(sample) else dtypes.BOOL
        return Static((size,), NO_TAPE, dtype)
    if is_fixed(sample) and not all(map(is_number, sample)):
        return tuple(_stacked(m, part, size) for part in sample)
    if type(sample) is DictValue and is_fixed(pairs := m.contents(sample)):
        return DictValue(tuple((key, _stacked(m, part, size)) for key, part in pairs))
    if type(sample) is Instance and sample.cls.is_dataclass:
        twin = Instance(sample.cls)
        fields = (name for name in sample.cells if isinstance(name, str))
        twin.cells = {name: _stacked(m, sample.cells[name], size) for name in fields}
        return twin
    return ANYTHING


def _unclamped(size: Value) -> Value:
    """A window such as `data[index : index + n]` is whole, or the samples could not be stacked."""
    key = getattr(as_symbol(size), "key", None)
    return key.options[0] if isinstance(key, Integer) and key.identity == WINDOW else size


def _with_tensors(m: Interpreter, batch: Value) -> Value:
    """The arrays that `collate` gives become tensors."""
    if type(batch) is Array:
        return Static(batch.shape, NO_TAPE, batch.dtype)
    if is_fixed(batch):
        return tuple(_with_tensors(m, part) for part in batch)
    if type(batch) is DictValue and is_fixed(pairs := m.contents(batch)):
        return DictValue(tuple((key, _with_tensors(m, part)) for key, part in pairs))
    return batch if type(batch) is Static or is_number(batch) else ANYTHING
