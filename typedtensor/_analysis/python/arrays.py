"""NumPy's arrays, as far as they tell the shape and dtype of a tensor that is made from one."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Final

from ..._errors import ShapeError
from ..._shapes import dtypes
from ..._shapes.dims import UNKNOWN
from ..library import data, indexing, ops
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    MISSING,
    SOME_FLOAT,
    Arguments,
    Foreign,
    ListValue,
    Native,
    Value,
    foreign,
    is_dim,
    is_float,
    size_of,
)
from ..values.tensors import ANY_AXES, NO_TAPE, Array, Axes, Marker, Static
from .natives import native

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_DTYPES: Final = {
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "float": "f64",
    "int32": "i32",
    "int64": "i64",
    "int": "i64",
    "uint8": "u8",
    "bool": dtypes.BOOL,
    "bool_": dtypes.BOOL,
}


def _dtype(given: Value, default: Marker) -> Marker:
    if given is None:
        return default
    return _DTYPES.get(given.name.rpartition(".")[2] if type(given) is Foreign else str(given))


def _shape(m: Interpreter, given: Value) -> Axes:
    sizes = m.items(given) if isinstance(given, tuple | ListValue) else (given,)
    is_known = is_fixed(sizes) and (isinstance(given, tuple | ListValue) or is_dim(given))
    return tuple(map(size_of, sizes)) if is_known else (ANY_AXES,)


@native("numpy.zeros", "numpy.ones", "numpy.empty")
def filled(m: Interpreter, given: Arguments) -> Value:
    return Array(_shape(m, given.get(0, "shape")), NO_TAPE, _dtype(given.get(1, "dtype"), "f64"))


@native("numpy.full")
def full(m: Interpreter, given: Arguments) -> Value:
    return Array(_shape(m, given.get(0, "shape")), NO_TAPE, _dtype(given.get(2, "dtype"), None))


@native("numpy.random.rand", "numpy.random.randn")
def drawn(m: Interpreter, given: Arguments) -> Value:
    return Array(_shape(m, given.positional), NO_TAPE, "f64") if given.positional else SOME_FLOAT


def _sampled(at: int, dtype: str, m: Interpreter, given: Arguments) -> Value:
    if (size := given.get(at, "size")) is None:
        return ANYTHING
    return Array(_shape(m, size), NO_TAPE, _dtype(given.named.get("dtype"), dtype))


native("numpy.random.default_rng")(lambda m, given: foreign("numpy.random"))
native("numpy.random.random", "numpy.random.standard_normal")(partial(_sampled, 0, "f64"))
native("numpy.random.normal", "numpy.random.uniform")(partial(_sampled, 2, "f64"))
native("numpy.random.integers", "numpy.random.randint")(partial(_sampled, 2, "i64"))


@native("numpy.array", "numpy.asarray")
def from_data(m: Interpreter, given: Arguments) -> Value:
    try:
        shape, kinds = data.layout(ops.frozen(m, given.get(0)))
    except ShapeError:
        return ANYTHING
    own: Marker = (
        "f64" if float in kinds and kinds <= {float, int} else "i64" if kinds == {int} else None
    )
    dtype = _dtype(given.get(1, "dtype"), own)
    return Array((ANY_AXES,) if "ndmin" in given.named else shape, NO_TAPE, dtype)


@native("numpy.float32", "numpy.float64")
def scalar(m: Interpreter, given: Arguments) -> Value:
    return SOME_FLOAT if is_dim(given.get(0)) or is_float(given.get(0)) else ANYTHING


def _like(x: Array, result: Value) -> Value:
    is_array = type(result) is Static and result.shape != ()
    return Array(result.shape, NO_TAPE, x.dtype) if is_array else ANYTHING


def _reshape(x: Array, m: Interpreter, given: Arguments) -> Value:
    sizes = given.positional
    sizes = _shape(m, sizes[0]) if len(sizes) == 1 else _shape(m, sizes)
    with m.quietly():
        return _like(x, ops.apply_named(m, "reshape", {"x": x, "sizes": sizes}))


def attribute(m: Interpreter, x: Array, name: str) -> Value:
    if name in ("shape", "ndim"):
        return x.shape if name == "shape" else len(x.shape) if is_fixed(x.shape) else UNKNOWN
    if name == "T":
        return replace(x, shape=x.shape[::-1]) if is_fixed(x.shape) else ANYTHING
    if name == "astype":
        return Native(lambda m, given: replace(x, dtype=_dtype(given.get(0, "dtype"), None)))
    if name == "copy":
        return Native(lambda m, given: x)
    return Native(partial(_reshape, x)) if name == "reshape" else MISSING


def item(m: Interpreter, x: Array, key: Value) -> Value:
    with m.quietly():
        return _like(x, indexing.index(m, Static(x.shape, NO_TAPE, x.dtype), key))


def arithmetic(op: type, a: Value, b: Value) -> Value:
    """Only that with a number is followed. A NumPy scalar may widen the dtype."""
    x, other = (a, b) if type(a) is Array else (b, a)
    if not is_dim(other) and not is_float(other):
        return ANYTHING
    if issubclass(op, ast.cmpop):
        return replace(x, dtype=dtypes.BOOL)
    return replace(x, dtype=x.dtype if x.dtype == "f64" else None)
