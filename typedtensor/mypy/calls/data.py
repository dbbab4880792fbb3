"""The results of the functions that make tensors from Python's or NumPy's data."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from mypy.types import Type

from ..._errors import ShapeError
from ..._shapes import dtypes
from ..._shapes.dims import UNKNOWN, Dim, differ, symbol
from ..._shapes.elementwise import need_same
from ..values.static import ANY_AXES, NO_TAPE, Axes, Marker, Run, Static, merged_shapes
from ..values.value import (
    SOME_FLOAT,
    DTypeValue,
    Either,
    Many,
    Value,
    is_dim,
    is_fixed,
    is_float,
    length,
    tensor_of,
)
from .answers import Mistake, by_rule
from .call import Call
from .matching import Matcher
from .probing import probe
from .rules import bind

_BATCH: Final = "typedtensor._tensor.typing.algebra.Batch"


def from_data(call: Call) -> Type:
    try:
        shape, kinds = _layout(call.first.value)
    except ShapeError as error:
        raise Mistake(error, call.codec.tensor_type(Static(tape=NO_TAPE))) from None
    return call.codec.tensor_type(Static(shape, NO_TAPE, _dtype(call, kinds)))


def padded(call: Call) -> Type:
    """`pad_sequences` gives the batch and the lengths."""
    sequences, asked = call.first.value, call.argument("length")
    count = length(sequences)
    try:
        parts = _parts(sequences) if isinstance(sequences, tuple) else []
    except ShapeError:
        parts = []
    # An empty list says nothing of the dtype, or of the shape of a step.
    parts = [part for part in parts if part[0] != (0,)] or [((ANY_AXES,), {None})]
    steps = [shape[0] if shape else UNKNOWN for shape, _ in parts]
    numbers = [size for size in steps if isinstance(size, int)]
    longest = max(numbers) if numbers == steps else UNKNOWN
    if asked is not None and asked.value is not None:
        longest = asked.value if is_dim(asked.value) else UNKNOWN
    step = merged_shapes([_after_first(shape) for shape, _ in parts])
    dtype = _dtype(call, {kind for _, kinds in parts for kind in kinds})
    batch, lengths = (
        Static((count, longest, *step), NO_TAPE, dtype),
        Static((count,), NO_TAPE, "i64"),
    )
    return call.codec.tuple_type(list(map(call.codec.tensor_type, (batch, lengths))))


def need_layout(name: str, needed: Static, data: Value) -> None:
    """`Tensor2D[...](data)`. A variable in the type takes whatever size the data has."""
    shapes = (needed.shape, _layout(data)[0])
    if not any(isinstance(axis, Run) and axis.symbol for shape in shapes for axis in shape):
        needed, given = (
            Static(tuple(axis if isinstance(axis, (int, Run)) else UNKNOWN for axis in shape))
            for shape in shapes
        )
        Matcher().tensor(needed, given, name)


def feed(call: Call, placeholder: Value) -> Type:
    try:
        data = Static(_layout(call.first.value)[0])
        if not any(isinstance(axis, Run) for axis in data.shape):
            probe(
                lambda x, value: need_same("placeholder", "a value", value.shape, x.shape),
                (placeholder, data),
            )
    except ShapeError as error:
        raise Mistake(error, call.signature.ret_type) from None
    return call.signature.ret_type


def _dtype(call: Call, kinds: set[type | Marker]) -> Marker:
    given = call.argument("dtype")
    if given is not None and given.value is not None:
        return given.value.marker if isinstance(given.value, DTypeValue) else None
    if kinds <= {float, int, bool}:
        return "f32" if float in kinds or not kinds else "i64" if int in kinds else dtypes.BOOL
    only = kinds.pop()
    return None if kinds or isinstance(only, type) else only


def _parts(items: tuple[Value, ...]) -> list[tuple[Axes, set[type | Marker]]]:
    return [_layout(item.item if isinstance(item, Many) else item) for item in items]


def _layout(data: Value) -> tuple[Axes, set[type | Marker]]:
    """The shape of nested data, and the Python classes or the dtypes of its elements."""
    if isinstance(data, Static):
        return data.shape, {data.dtype}
    if isinstance(data, bool | float) or is_dim(data) or data is SOME_FLOAT:
        return (), {int if is_dim(data) else bool if isinstance(data, bool) else float}
    if not isinstance(data, tuple | Either):
        return ((), {None}) if is_float(data) else ((ANY_AXES,), {None})
    parts = _parts(data.options if isinstance(data, Either) else data)
    shapes, kinds = [shape for shape, _ in parts], {kind for _, found in parts for kind in found}
    if isinstance(data, Either):
        return merged_shapes(shapes), kinds
    lengths = [shape[0] for shape in shapes if shape and not isinstance(shape[0], Run)]
    if any(differ(size, lengths[0]) for size in lengths):
        raise ShapeError("the rows of this data differ in length; pad them")
    return (length(data), *merged_shapes(shapes or [()])), kinds


def batches(call: Call) -> Type | None:
    codec, given = call.codec, bind("batches", call)
    if not is_fixed(given["sources"]) or given.get("collate") is not None:
        return None
    sources = [tensor_of(source) for source in given["sources"]]
    drop_last = given.get("drop_last", False)
    batch = codec.symbol(codec.instance(_BATCH))
    first: Dim = symbol(batch.name, batch.key) if drop_last is False else UNKNOWN
    if drop_last is True and is_dim(given["size"]):
        first = given["size"]

    def items(sources: list[Static]) -> Type:
        found: list[Type] = [
            codec.tensor_type(replace(x, shape=(first, *_after_first(x.shape))))
            if x.shape != (ANY_AXES,)
            else codec.tensor_type(x)
            for x in sources
        ]
        item = found[0] if len(found) == 1 else codec.tuple_type(found)
        return codec.instance("typedtensor.data._batches.Batches", item)

    counted = [x if x.shape != (ANY_AXES,) else Static((UNKNOWN,)) for x in sources]
    return by_rule(
        "batches", call, given={**given, "sources": tuple(counted)}, finish=lambda _: items(sources)
    )


def _after_first(shape: Axes) -> Axes:
    return shape[1:] if shape and not isinstance(shape[0], Run) else (ANY_AXES,)
