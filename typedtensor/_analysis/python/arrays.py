"""NumPy's arrays, as far as they tell the shape and dtype of a tensor that is made from one."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Final

from ..._errors import ShapeError
from ..._shapes import dtypes
from ..._shapes.dims import UNKNOWN
from ..library import indexing, ops
from ..library.operands import frozen
from ..library.rules import by_rule_names, parameters
from ..values.joining import any_one, is_fixed
from ..values.objects import (
    ANYTHING,
    MISSING,
    SOME_FLOAT,
    Arguments,
    Foreign,
    ListValue,
    Native,
    Repeat,
    Value,
    foreign,
    inside,
    is_dim,
    is_float,
    is_number,
    size_of,
)
from ..values.sequences import repeated
from ..values.tensors import ANY_AXES, NO_TAPE, Array, Axes, Marker, Static, merged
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
    return Array(_shape(m, size), NO_TAPE, _dtype(given.get(at + 1, "dtype"), dtype))


native("numpy.random.default_rng")(lambda m, given: foreign("numpy.random"))
native("numpy.random.random", "numpy.random.standard_normal")(partial(_sampled, 0, "f64"))
native("numpy.random.normal", "numpy.random.uniform")(partial(_sampled, 2, "f64"))
native("numpy.random.integers", "numpy.random.randint")(partial(_sampled, 2, "i64"))


@native("numpy.array", "numpy.asarray")
def from_data(m: Interpreter, given: Arguments) -> Value:
    try:
        shape, kinds = m.layout(frozen(m, given.get(0)))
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


def _like(x: Static, result: Value) -> Value:
    is_array = type(result) is Static and result.shape != ()
    return Array(result.shape, NO_TAPE, x.dtype) if is_array else ANYTHING


def _by_rule(m: Interpreter, name: str, *operands: Value) -> Value:
    """What the tensors' rule gives. NumPy allows more, so a refusal is no error."""
    operands = frozen(m, operands)
    arrays = [x for part in operands for x in inside(part) or (part,) if isinstance(x, Static)]
    if not arrays:
        return ANYTHING
    leading = _of_one_dtype(operands)
    places = [p.kind is not inspect.Parameter.VAR_POSITIONAL for p in parameters(name)]
    count = places.index(False) if False in places else len(leading)
    given = by_rule_names(name, leading[:count], {"*": leading[count:]})
    with m.quietly():
        return _like(merged(arrays), ops.apply_named(m, name, given))


def _of_one_dtype(value: Value) -> Value:
    if type(value) is Repeat:
        return replace(value, items=_of_one_dtype(value.items))
    if type(value) is tuple:
        return tuple(map(_of_one_dtype, value))
    return Static(value.shape, NO_TAPE, "f64") if isinstance(value, Static) else value


def _as_float(x: Value) -> Value:
    return replace(x, dtype=None) if type(x) is Array and x.dtype not in dtypes.FLOATS else x


@native("numpy.arange")
def numbers(m: Interpreter, given: Arguments) -> Value:
    if set(given.named) - {"dtype"} or not all(map(is_dim, given.positional)):
        return Array((UNKNOWN,), NO_TAPE, _dtype(given.named.get("dtype"), None))
    with m.quietly():
        shape = ops.apply(m, "arange", *given.positional).shape
    return Array(shape, NO_TAPE, _dtype(given.named.get("dtype"), "i64"))


@native("numpy.linspace")
def spaced(m: Interpreter, given: Arguments) -> Value:
    if "retstep" in given.named or not (is_number(given.get(0)) and is_number(given.get(1))):
        return ANYTHING
    dtype = _dtype(given.named.get("dtype"), "f64")
    return Array((size_of(given.get(2, "num", 50)),), NO_TAPE, dtype)


@native("numpy.eye")
def identity(m: Interpreter, given: Arguments) -> Value:
    rows, columns = given.get(0, "N"), given.get(1, "M")
    shape = size_of(rows), size_of(rows if columns is None else columns)
    return Array(shape, NO_TAPE, _dtype(given.get(3, "dtype"), "f64"))


@native("numpy.random.permutation")
def shuffled(m: Interpreter, given: Arguments) -> Value:
    x = given.get(0)
    return Array((x,), NO_TAPE, "i64") if is_dim(x) else x if type(x) is Array else ANYTHING


@native("numpy.zeros_like", "numpy.ones_like", "numpy.empty_like")
def filled_like(m: Interpreter, given: Arguments) -> Value:
    if type(x := given.get(0)) is not Array or "shape" in given.named:
        return ANYTHING
    return replace(x, dtype=_dtype(given.get(1, "dtype"), x.dtype))


def elementwise(m: Interpreter, given: Arguments) -> Value:
    is_plain = type(x := given.get(0)) is Array and len(given.positional) == 1 and not given.named
    return _as_float(x) if is_plain else ANYTHING


native("numpy.abs", "numpy.square", "numpy.sign")(elementwise)


def _paired(op: type, m: Interpreter, given: Arguments) -> Value:
    values = given.positional
    if len(values) != 2 or given.named or Array not in map(type, values):
        return ANYTHING
    return arithmetic(m, op, *values)


native("numpy.maximum", "numpy.minimum", "numpy.power")(partial(_paired, ast.Add))
native("numpy.hypot", "numpy.arctan2")(partial(_paired, ast.Div))


@native("numpy.digitize")
def bins_of(m: Interpreter, given: Arguments) -> Value:
    return replace(x, dtype="i64") if type(x := given.get(0)) is Array else ANYTHING


def _joined(name: str, m: Interpreter, given: Arguments) -> Value:
    parts, axis = frozen(m, given.get(0)), given.get(1, "axis", 0)
    if type(parts) is not tuple or not isinstance(any_one(parts), Static) or type(axis) is not int:
        return ANYTHING
    return ANYTHING if "dtype" in given.named else _by_rule(m, name, parts, axis)


native("numpy.concatenate")(partial(_joined, "concat"))
native("numpy.stack")(partial(_joined, "stack"))


def _product(name: str, m: Interpreter, given: Arguments) -> Value:
    is_plain = not given.named and all(isinstance(x, Array | str) for x in given.positional)
    return _by_rule(m, name, *given.positional) if is_plain else ANYTHING


for _name in "einsum", "outer", "matmul":
    native(f"numpy.{_name}")(partial(_product, _name))


@native("numpy.meshgrid")
def grids(m: Interpreter, given: Arguments) -> Value:
    vectors, indexing = given.positional, given.named.get("indexing", "xy")
    are_vectors = all(type(x) is Array and len(x.shape) == 1 and is_dim(*x.shape) for x in vectors)
    if not are_vectors or given.named.get("sparse", False) or indexing not in ("xy", "ij"):
        return ANYTHING
    shape = [x.shape[0] for x in vectors]
    shape[:2] = shape[1::-1] if indexing == "xy" else shape[:2]
    return tuple(replace(x, shape=tuple(shape)) for x in vectors)


def _reshape(x: Array, m: Interpreter, given: Arguments) -> Value:
    sizes = given.positional
    sizes = _shape(m, sizes[0]) if len(sizes) == 1 else _shape(m, sizes)
    with m.quietly():
        return _like(x, ops.apply_named(m, "reshape", {"x": x, "sizes": sizes}))


def _transpose(x: Array, m: Interpreter, given: Arguments) -> Value:
    axes = given.positional
    axes = m.items(axes[0]) if len(axes) == 1 and not is_dim(axes[0]) else axes
    if given.named or not all(type(axis) is int for axis in axes):
        return ANYTHING
    return _by_rule(m, "permute", x, *axes) if axes else attribute(m, x, "T")


def _reduced(x: Array, m: Interpreter, given: Arguments) -> Value:
    if len(given.positional) > 1 or set(given.named) - {"axis", "keepdims"}:
        return ANYTHING
    keepdims = given.named.get("keepdims", False)
    return _as_float(_by_rule(m, "sum", x, given.get(0, "axis"), keepdims))


def _as_list(x: Array, m: Interpreter, given: Arguments) -> Value:
    result: Value = UNKNOWN if x.dtype in dtypes.INTEGERS else ANYTHING
    result = SOME_FLOAT if x.dtype in dtypes.FLOATS else result
    for size in reversed(x.shape):
        result = ListValue(repeated((result,), size_of(size)))
    return result if is_fixed(x.shape) else ANYTHING


def _running(x: Array, m: Interpreter, given: Arguments) -> Value:
    if len(given.positional) > 1 or "dtype" in given.named:
        return ANYTHING
    return _as_float(_reshape(x, m, Arguments((-1,))) if given.get(0, "axis") is None else x)


def _clipped(x: Array, m: Interpreter, given: Arguments) -> Value:
    bounds = (*given.positional, *given.named.values())
    return _as_float(x) if all(b is None or is_number(b) for b in bounds) else ANYTHING


def _tiled(x: Array, m: Interpreter, given: Arguments) -> Value:
    counts = _shape(m, given.get(0, "reps"))
    return _by_rule(m, "tile", x, *counts) if is_fixed(counts) else ANYTHING


def _repeated(x: Array, m: Interpreter, given: Arguments) -> Value:
    count, axis = given.get(0, "repeats"), given.get(1, "axis")
    return _by_rule(m, "repeat_interleave", x, count, axis) if is_dim(count) else ANYTHING


def _squeezed(x: Array, m: Interpreter, given: Arguments) -> Value:
    if (axis := given.get(0, "axis")) is not None:
        return _by_rule(m, "squeeze", x, axis)
    are_numbers = all(type(size) is int for size in x.shape)
    return _like(x, Static(tuple(n for n in x.shape if n != 1))) if are_numbers else ANYTHING


_METHODS: Final[dict[str, Callable[[Array, Interpreter, Arguments], Value]]] = {
    "astype": lambda x, m, given: replace(x, dtype=_dtype(given.get(0, "dtype"), None)),
    "copy": lambda x, m, given: x,
    "reshape": _reshape,
    "transpose": _transpose,
    "tolist": _as_list,
    "clip": _clipped,
    "tile": _tiled,
    "repeat": _repeated,
    "squeeze": _squeezed,
    **dict.fromkeys(("cumsum", "cumprod"), _running),
    "swapaxes": lambda x, m, given: _by_rule(m, "swapaxes", x, *given.positional),
    "expand_dims": lambda x, m, given: _by_rule(m, "unsqueeze", x, given.get(0, "axis")),
    **dict.fromkeys(("flatten", "ravel"), lambda x, m, given: _reshape(x, m, Arguments((-1,)))),
    **dict.fromkeys(("sum", "mean", "std", "var", "max", "min"), _reduced),
}


def _as_function(name: str, m: Interpreter, given: Arguments) -> Value:
    if type(x := given.get(0)) is not Array:
        return ANYTHING
    return _METHODS[name](x, m, Arguments(given.positional[1:], given.named))


for _name in _METHODS:
    native(f"numpy.{_name}")(partial(_as_function, _name))


def attribute(m: Interpreter, x: Array, name: str) -> Value:
    if name in ("shape", "ndim"):
        return x.shape if name == "shape" else len(x.shape) if is_fixed(x.shape) else UNKNOWN
    if name == "T":
        return replace(x, shape=x.shape[::-1]) if is_fixed(x.shape) else ANYTHING
    return Native(partial(_METHODS[name], x)) if name in _METHODS else MISSING


def item(m: Interpreter, x: Array, key: Value) -> Value:
    with m.quietly():
        return _like(x, indexing.index(m, Static(x.shape, NO_TAPE, x.dtype), key))


def arithmetic(m: Interpreter, op: type, a: Value, b: Value) -> Value:
    """A NumPy scalar may widen the dtype."""
    x, other = (a, b) if type(a) is Array else (b, a)
    if type(other) is Array and op is ast.MatMult:
        return _by_rule(m, "matmul", a, b)
    if type(other) is Array and is_fixed(x.shape + other.shape):
        pairs = zip_longest(reversed(x.shape), reversed(other.shape), fillvalue=1)
        x = replace(x, shape=tuple(_broadcast(*pair) for pair in pairs)[::-1])
    elif not is_dim(other) and not is_float(other):
        return ANYTHING
    if issubclass(op, ast.cmpop):
        return replace(x, dtype=dtypes.BOOL)
    return replace(x, dtype=x.dtype if x.dtype == "f64" else None)


def _broadcast(a: Value, b: Value) -> Value:
    return b if a == 1 else a if b in (1, a) else UNKNOWN
