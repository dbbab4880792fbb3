"""The results of the functions that make tensors from Python's or NumPy's data."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from ..._errors import ShapeError
from ..._shapes import dtypes
from ..._shapes.dims import (
    UNKNOWN,
    Dim,
    Integer,
    Polynomial,
    as_symbol,
    better_known,
    differ,
    symbol,
)
from ..._shapes.elementwise import need_same
from ..hints.matching import Matcher
from ..python import containers
from ..running.records import MISTAKES
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    ITEMS,
    Applied,
    Arguments,
    Choice,
    DTypeValue,
    Instance,
    ListValue,
    Opaque,
    Repeat,
    Value,
    is_dim,
    is_float,
    options,
    size_of,
)
from ..values.sequences import length, repeated
from ..values.tensors import (
    ANY_AXES,
    DATA,
    NO_TAPE,
    Array,
    Axes,
    Marker,
    Run,
    Static,
    merged_shapes,
    refined,
)
from .calls import LibraryCall, by_rule, handles
from .datasets import batch_of
from .operands import frozen
from .ranges import Drawn, largest_of, need_in_range
from .tensors import declared_tensor, named_axes, require

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Kinds: TypeAlias = set[type | Marker]
"""The Python classes or the dtypes of some elements."""


def layout(data: Value) -> tuple[Axes, Kinds]:
    """The shape of frozen, nested data, and the kinds of its elements."""
    if isinstance(data, Static):
        return data.shape, {data.dtype}
    if is_dim(data) or is_float(data):
        return (), {int if is_dim(data) else float}
    if isinstance(data, bool) or (isinstance(data, Opaque) and data.kind == "bool"):
        return (), {bool}
    if not isinstance(data, tuple | Choice):
        return (ANY_AXES,), {None}
    parts = _parts(tuple(options(data)) if isinstance(data, Choice) else data)
    shapes, kinds = [shape for shape, _ in parts], {kind for _, found in parts for kind in found}
    if isinstance(data, Choice):
        return merged_shapes(shapes), kinds
    lengths = [shape[0] for shape in shapes if shape and not isinstance(shape[0], Run)]
    if any(differ(size, lengths[0]) for size in lengths):
        raise ShapeError("the rows of this data differ in length; pad them")
    return (length(data), *merged_shapes(shapes or [()])), kinds


def _parts(items: tuple[Value, ...]) -> list[tuple[Axes, Kinds]]:
    flat = [x for item in items for x in (item.items if isinstance(item, Repeat) else [item])]
    return [layout(UNKNOWN if isinstance(item, Run) else item) for item in flat]


def _dtype(m: Interpreter, call: LibraryCall, kinds: Kinds) -> Marker:
    if (given := frozen(m, call.given.get("dtype"))) is not None:
        return given.marker if isinstance(given, DTypeValue) else None
    if kinds <= {float, int, bool}:
        return "f32" if float in kinds or not kinds else "i64" if int in kinds else dtypes.BOOL
    only = kinds.pop()
    return None if kinds or isinstance(only, type) else only


def _layout_of(m: Interpreter, data: Value) -> tuple[Axes, Kinds]:
    try:
        return layout(frozen(m, data))
    except ShapeError as error:
        m.fail(error)
        return (ANY_AXES,), {None}


@handles("tensor", "Graph.variable")
def from_data(m: Interpreter, call: LibraryCall) -> Value:
    shape, kinds = _layout_of(m, call[0])
    is_new = call.function.name == "tensor" and type(call[0]) in (ListValue, Array, float)
    largest = largest_of(frozen(m, call[0])) if is_new and kinds == {int} else None
    return Static(shape, NO_TAPE, _dtype(m, call, kinds), (), largest, DATA if is_new else None)


@handles("randint")
def drawn(m: Interpreter, call: LibraryCall) -> Value:
    x, high = by_rule(m, "randint", call), call.given.get("high")
    if type(x) is not Static or type(high) is not int or 0 in x.shape:
        return x
    return replace(x, largest=Drawn(high - 1))


@handles("cross_entropy", "nll_loss")
def of_labels(m: Interpreter, call: LibraryCall) -> Value:
    name, count = call.function.name, len(m.records.faults)
    result, scores = by_rule(m, name, call), call[0]
    ignored = call.given.get("ignore_index", -1)
    is_counted = type(ignored) is int and ignored != getattr(call[1], "largest", None)
    if is_counted and len(m.records.faults) == count and type(scores) is Static and scores.shape:
        need_in_range(m, f"{name}: label", call[1], scores.shape[-1])
    return result


def typed_tensor(m: Interpreter, cls: Value, arguments: Arguments) -> Static:
    """`Tensor2D[...](data)`. A variable in the type takes whatever size the data has."""
    declared, (shape, _) = declared_tensor(m, cls), _layout_of(m, arguments.get(0, "data"))
    m.records.declared.update(getattr(m.frame.node, "args", ()))
    shapes = declared.shape, shape
    if any(isinstance(axis, Run) and axis.symbol for shape in shapes for axis in shape):
        return declared
    needed, given = (
        Static(tuple(axis if isinstance(axis, int | Run) else UNKNOWN for axis in shape))
        for shape in shapes
    )
    try:
        Matcher().tensor(needed, given, (cls.origin if isinstance(cls, Applied) else cls).name)
    except MISTAKES as error:
        m.fail(error)
        return declared
    return named_axes(m, refined(declared, _where_unknown(m, declared, given)))


def _where_unknown(m: Interpreter, declared: Static, data: Static) -> Static:
    """A size that the type names keeps that name, whatever number the data has."""
    if not is_fixed(declared.shape) or len(declared.shape) != len(data.shape):
        return data
    for size, number in zip(declared.shape, data.shape, strict=True):
        if (name := as_symbol(size)) in m.program.numbers and name is not None:
            m.program.numbers[name].append(size_of(number))
    sizes = zip(declared.shape, data.shape, strict=True)
    return Static(tuple(number if size is UNKNOWN else UNKNOWN for size, number in sizes))


@handles("Tensor.given")
def feed(m: Interpreter, call: LibraryCall) -> Value:
    if is_fixed(shape := _layout_of(m, call[0])[0]):
        require(
            m,
            lambda x, value: need_same("placeholder", "a value", value.shape, x.shape),
            call.receiver,
            Static(shape),
        )
    return ANYTHING


@handles("Graph.placeholder")
def placeholder(m: Interpreter, call: LibraryCall) -> Value:
    return by_rule(m, "placeholder", call)


@handles("pad_sequences")
def padded(m: Interpreter, call: LibraryCall) -> Value:
    """The batch and the lengths. The data decides their sizes, so none is lost here."""
    m.records.declared.add(m.frame.node)
    sequences = frozen(m, m.items(call[0]))
    count = length(sequences)
    count = m.fresh("len(sequences)") if count is UNKNOWN else count
    try:
        parts = _parts(sequences)
    except ShapeError:
        parts = []
    # An empty list says nothing of the dtype, or of the shape of a step.
    parts = [part for part in parts if part[0] != (0,)] or [((ANY_AXES,), {None})]
    steps = [shape[0] if shape else UNKNOWN for shape, _ in parts]
    numbers = [size for size in steps if isinstance(size, int)]
    longest = max(numbers) if numbers == steps else m.fresh("longest")
    if (asked := call.given.get("length")) is not None:
        longest = size_of(asked)
    step = merged_shapes([_after_first(shape) for shape, _ in parts])
    dtype = _dtype(m, call, {kind for _, kinds in parts for kind in kinds})
    return Static((count, longest, *step), NO_TAPE, dtype), Static((count,), NO_TAPE, "i64")


@handles("batches")
def batches(m: Interpreter, call: LibraryCall) -> Value:
    m.records.declared.update(getattr(m.frame.node, "args", ()))
    sources = frozen(m, call.given.get("*", ()))
    is_plain = call.given.get("collate") is None and is_fixed(sources)
    if not is_plain or not sources or not all(isinstance(x, Static) for x in sources):
        return _of_dataset(m, call)
    counted = tuple(x if x.shape != (ANY_AXES,) else Static((UNKNOWN,)) for x in sources)
    by_rule(m, "batches", replace(call, given={**call.given, "*": counted}))
    count: Dim = UNKNOWN
    for x in counted:
        count = better_known(count, size_of(x.shape[0] if x.shape else None))
    first = _batch_size(m, count, call)
    items = tuple(
        x if x.shape == (ANY_AXES,) else replace(x, shape=(first, *_after_first(x.shape)))
        for x in sources
    )
    return _loader(m, call, items[0] if len(items) == 1 else items)


def _of_dataset(m: Interpreter, call: LibraryCall) -> Value:
    sources = call.given.get("*", ())
    if len(sources) != 1 or type(dataset := sources[0]) not in (Instance, ListValue):
        return ANYTHING
    node, size = m.frame.node, _batch_size(m, containers.count_of(m, dataset), call)
    batch = batch_of(m, dataset, size, call.given.get("collate"))
    m.frame.node = node
    return _loader(m, call, batch)


def _loader(m: Interpreter, call: LibraryCall, batch: Value) -> Instance:
    result = Instance(m.program.library_name(call.function.scope.source.module, "Batches"))
    result.cells[ITEMS] = repeated((batch,), UNKNOWN)
    return result


def _batch_size(m: Interpreter, count: Dim, call: LibraryCall) -> Dim:
    """`Batch` fits no number if the last batch is surely short. Otherwise it may be `size`."""
    size, drop_last = size_of(call.given.get("size")), call.given.get("drop_last", False)
    named: Polynomial = m.program.library_name("typedtensor", "Batch").size
    if drop_last is True:
        return size
    if not isinstance(size, int) or size < 1:
        return symbol("Batch", Integer("Batch"))
    if isinstance(count, int) and count > size and count % size and drop_last is False:
        return named
    full = min(size, count) if isinstance(count, int) else size
    return symbol("Batch", Integer("Batch", (full, named)))


def _after_first(shape: Axes) -> Axes:
    return shape[1:] if shape and not isinstance(shape[0], Run) else (ANY_AXES,)
