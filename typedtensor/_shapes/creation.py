"""Rules of the functions that make tensors."""

from .._errors import DTypeError, ShapeError
from . import dtypes
from .dims import UNKNOWN, Dim, Polynomial
from .elementwise import scalar_dtype
from .layout import need_sizes
from .spec import Spec, rule, rule_family

DEFAULT = "default"
"""Stands for a `dtype=` that was not given, where `None` would mean one that is not known."""


@rule_family("zeros", "ones")
def filled(op: str, *sizes: Dim, dtype: str | None = "f32") -> Spec:
    need_sizes(op, sizes)
    return Spec(sizes, dtype)


@rule_family("rand", "randn")
def drawn(op: str, *sizes: Dim, dtype: str | None = "f32") -> Spec:
    if dtype is not None and dtype not in dtypes.FLOATS:
        raise DTypeError(f"{op} draws floats, not {dtype}; `randint` draws integers")
    return filled(op, *sizes, dtype=dtype)


@rule()
def randint(*sizes: Dim, dtype: str | None = "i64") -> Spec:
    if dtype is not None and dtype not in dtypes.INTEGERS:
        raise DTypeError(f"randint draws integers, not {dtype}; convert them with `.astype`")
    return filled("randint", *sizes, dtype=dtype)


@rule()
def randperm(size: Dim, dtype: str | None = "i64") -> Spec:
    dtypes.need_integer("randperm", dtype, "an integer dtype")
    return filled("randperm", size, dtype=dtype)


@rule()
def full(*sizes: Dim, value: float, dtype: str | None = DEFAULT) -> Spec:
    dtype = scalar_dtype(value) if dtype == DEFAULT else dtype
    dtypes.need_scalar_fit("full", dtype, value)
    return filled("full", *sizes, dtype=dtype)


@rule_family("zeros_like", "ones_like")
def filled_like(op: str, x: Spec, dtype: str | None = DEFAULT) -> Spec:
    return filled(op, *x.shape, dtype=x.dtype if dtype == DEFAULT else dtype)


@rule_family("rand_like", "randn_like")
def drawn_like(op: str, x: Spec, dtype: str | None = DEFAULT) -> Spec:
    return drawn(op, *x.shape, dtype=x.dtype if dtype == DEFAULT else dtype)


@rule()
def full_like(x: Spec, value: float, dtype: str | None = DEFAULT) -> Spec:
    return full(*x.shape, value=value, dtype=x.dtype if dtype == DEFAULT else dtype)


@rule()
def arange(start: Dim, stop: Dim | None = None, step: Dim = 1, dtype: str | None = "i64") -> Spec:
    dtypes.need_number("arange", dtype)
    if step == 0:
        raise ShapeError("arange needs a step other than 0")
    span = start if stop is None else stop - start
    if isinstance(step, int) and step < 0:
        span, step = -span, -step
    count = UNKNOWN if isinstance(step, Polynomial) else (span + step - 1) // step
    return Spec((max(count, 0) if isinstance(count, int) else count,), dtype)


@rule()
def linspace(steps: Dim, dtype: str | None = "f32") -> Spec:
    dtypes.need_float("linspace", dtype, "a float dtype")
    return filled("linspace", steps, dtype=dtype)


@rule()
def eye(rows: Dim, columns: Dim | None = None, dtype: str | None = "f32") -> Spec:
    return filled("eye", rows, rows if columns is None else columns, dtype=dtype)
