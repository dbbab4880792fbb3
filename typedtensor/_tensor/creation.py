"""The functions that make tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np

from .._devices.device import CPU, Device
from .._devices.dtypes import BY_NAME, FROM_NUMPY, TO_NUMPY, DType, f32, i64, name_of
from .._devices.naming import get_device
from .._devices.random import stream
from .._errors import ConfigError, DTypeError, TapeError
from .._graph.node import Node
from .._ops.arithmetic import Where
from .._ops.base import Concrete, LiveNumber, Value, from_host, scalar
from .._ops.counting import counted
from .._ops.joining import Stack
from .._ops.lazy import DrawLike, FillLike
from .._ops.live import LiveInt, is_live
from .._shapes import creation as rules
from .._shapes.dims import UNKNOWN
from .._shapes.dtypes import FLOATS, INTEGER_RANGES, need_finite_fit, need_scalar_fit
from .._shapes.spec import Spec
from .._shapes.varying import now, span, varies
from . import dlpack
from .cell import CONSTANT, CUT, DATA, HISTORY
from .conversion import HostArray, to_array
from .core import Core, integers, need_operand, need_tensor, new
from .distributions import Distribution
from .spellings import explains_keywords
from .staging.recording import FLOAT, RECORDER, live

Rng: TypeAlias = np.random.Generator | None


@explains_keywords
def tensor(data: Any, *, dtype: type[DType] | None = None, device: str | None = None) -> Any:
    """A copy of nested lists, an array, a data frame or a DLPack tensor.

    Python floats give f32 and Python ints give i64; arrays keep their dtype. Without a
    `device`, the copy is made where the data is.

    >>> tensor([[1.0, 2.0]])
    Tensor2D[1, 2, NoTape, f32]([[1., 2.]])
    """
    _refuse_history(data)
    name = None if dtype is None else name_of(dtype)
    source = data._cell.value.device if isinstance(data, Core) else dlpack.device_of(data)
    target = source if device is None else get_device(device)
    if RECORDER.get() is not None and (numbers := _of_live_numbers(data, name, target)):
        return new(numbers, DATA)
    if source is CPU:
        return new(from_host(to_array(data, name), target), DATA)
    if isinstance(data, Core):
        array = cast(Any, data)._concrete("`tt.tensor`").array
    else:
        array = dlpack.receive(data, source)
    found = FROM_NUMPY.get(array.dtype)
    if found is None or not (name in (None, found) or name in FLOATS):
        # Whether the numbers fit is decided in one place, on the host.
        return new(from_host(to_array(source.to_host(array), name), target), DATA)
    copy = Concrete(Spec(array.shape, found), source.run(array.copy), source)
    return new(copy.astype(name or found).to(target), DATA)


def _of_live_numbers(data: Any, dtype: str | None, device: Device) -> Value | None:
    """A number or a flat list of them, if one may differ at each call of a compiled function."""
    items = data if type(data) in (list, tuple) else [data]
    is_plain = [type(item) in (int, float) for item in items]
    pairs = zip(items, is_plain, strict=True)
    if all(is_plain) or not all(plain or isinstance(x, LiveNumber) for x, plain in pairs):
        return None
    has_floats = any(type(item) is float or is_live(item) for item in items)
    model = new(scalar(0, dtype or ("f32" if has_floats else "i64"), device), CONSTANT)
    values = [cast(Value, need_operand("tensor", item, model)) for item in items]
    return Stack(0)(*values) if items is data else values[0]


def _refuse_history(data: object) -> None:
    if isinstance(data, Core) and (data._owns_tape or data._cell.role in (HISTORY, CUT)):
        raise TapeError(
            "a new tensor made from this one would lose its gradient; use `.clone()` or "
            "`tt.stack` to keep it, or `.detach()` first if you mean to drop it"
        )
    if isinstance(data, list | tuple) and not {int, float}.issuperset(map(type, data)):
        for item in data:
            _refuse_history(item)


def _filled(spec: Spec, number: float, device: Device) -> Any:
    hollow = Value(spec, device)
    if isinstance(number, LiveInt):
        number = number.size
    if not is_live(number):
        need_finite_fit("a fill", spec.dtype, number)
    if is_live(number) or any(map(varies, (number, *spec.shape))):
        return new(hollow.full_like(number), CONSTANT)
    array = device.full(hollow.shape, number, TO_NUMPY[spec.dtype])
    return new(Concrete(spec, array, device), CONSTANT)


def _drawn(spec: Spec, draw: Callable[[tuple[int, ...]], HostArray], device: Device) -> Any:
    shape = Value(spec, device).shape
    return new(live(lambda: from_host(draw(now(shape)), device), spec, device), DATA)


@explains_keywords
def zeros(*sizes: int, dtype: type[DType] = f32, device: str | None = None) -> Any:
    """A constant of zeros."""
    spec = rules.filled("zeros", *integers("zeros", sizes), dtype=name_of(dtype))
    return _filled(spec, 0, get_device(device))


@explains_keywords
def ones(*sizes: int, dtype: type[DType] = f32, device: str | None = None) -> Any:
    """A constant of ones."""
    spec = rules.filled("ones", *integers("ones", sizes), dtype=name_of(dtype))
    return _filled(spec, 1, get_device(device))


@explains_keywords
def full(
    *sizes: int, value: float, dtype: type[DType] | None = None, device: str | None = None
) -> Any:
    """A constant of one value. Without a dtype, a float gives f32 and an int i64."""
    spec = rules.full(*integers("full", sizes), value=_kind(value), dtype=_name_or_default(dtype))
    return _filled(spec, value, get_device(device))


@explains_keywords
def rand(*sizes: int, dtype: type[DType] = f32, device: str | None = None, rng: Rng = None) -> Any:
    """Draws from the uniform distribution on [0, 1)."""
    spec, source = rules.drawn("rand", *integers("rand", sizes), dtype=name_of(dtype)), stream(rng)
    uniform = Distribution.Standard()
    return _drawn(spec, lambda shape: uniform._draw(source, shape, spec.dtype), get_device(device))


@explains_keywords
def randn(*sizes: int, dtype: type[DType] = f32, device: str | None = None, rng: Rng = None) -> Any:
    """Draws from the standard normal distribution."""
    spec = rules.drawn("randn", *integers("randn", sizes), dtype=name_of(dtype))
    source, normal = stream(rng), Distribution.Normal(0.0, 1.0)
    return _drawn(spec, lambda shape: normal._draw(source, shape, spec.dtype), get_device(device))


@explains_keywords
def randint(
    *sizes: int,
    high: int,
    low: int = 0,
    dtype: type[DType] = i64,
    device: str | None = None,
    rng: Rng = None,
) -> Any:
    """Draws from the integers `low` to `high - 1`."""
    spec = rules.randint(*integers("randint", sizes), dtype=name_of(dtype))
    low, high = integers("randint", (low, high), "bounds")
    if low >= high:
        raise ConfigError(f"randint needs low < high but gets {low} and {high}")
    source, fitting = stream(rng), INTEGER_RANGES[str(spec.dtype)]
    if low < fitting.start or high > fitting.stop:
        Distribution.Uniform(int(low), int(high))._check(spec.dtype)

    def draw(shape: tuple[int, ...]) -> HostArray:
        return Distribution.Uniform(*now((low, high)))._draw(source, shape, spec.dtype)

    return _drawn(spec, draw, get_device(device))


@explains_keywords
def randperm(
    size: int, *, dtype: type[DType] = i64, device: str | None = None, rng: Rng = None
) -> Any:
    """The integers 0 to `size - 1`, in random order.

    >>> sorted(randperm(4).tolist())
    [0, 1, 2, 3]
    """
    spec, source = rules.randperm(integers("randperm", (size,))[0], name_of(dtype)), stream(rng)
    need_scalar_fit("randperm", spec.dtype, max(Value(spec, CPU).shape[0] - 1, 0))
    kind = TO_NUMPY[spec.dtype]
    return _drawn(spec, lambda shape: source.permutation(shape[0]).astype(kind), get_device(device))


@explains_keywords
def arange(
    start: int,
    stop: int | None = None,
    step: int = 1,
    *,
    dtype: type[DType] = i64,
    device: str | None = None,
) -> Any:
    """The integers of `range(start, stop, step)`, as a constant. For fractions see `linspace`."""
    given = (0, start, step) if stop is None else (start, stop, step)
    if any(isinstance(bound, float | np.floating) for bound in given):
        raise DTypeError(
            "arange counts in integers; pass `dtype=f32` for floats and scale them, or use "
            "`tt.linspace(start, stop, steps)`"
        )
    start, stop, step = integers("arange", given, "bounds")
    spec = rules.arange(start, stop, step, name_of(dtype))
    if varies(start) or varies(stop):
        for bound in (start, stop - (1 if step > 0 else -1)) if spec.shape[0] else ():
            need_scalar_fit("arange", spec.dtype, bound)
        return new(
            counted(span(start, stop, step), get_device(device)).astype(spec.dtype), CONSTANT
        )
    array = to_array(np.arange(start, stop, step), spec.dtype)
    return new(from_host(array, get_device(device)), CONSTANT)


@explains_keywords
def linspace(
    start: float, stop: float, steps: int, *, dtype: type[DType] = f32, device: str | None = None
) -> Any:
    """`steps` evenly spaced numbers from `start` to `stop`, both included, as a constant."""
    spec = rules.linspace(integers("linspace", (steps,))[0], name_of(dtype))
    _refuse_history([start, stop])
    if varies(count := Value(spec, CPU).shape[0]):
        at, first, last = counted(span(count), get_device(device)), float(start), float(stop)
        gaps = at.like(count - 1).or_one()
        step = Value(FLOAT, at.device).like(last - first) / gaps.astype("f64")
        spaced = Where()(at < gaps, at.astype("f64") * step + first, step.like(last))
        return new(spaced.astype(spec.dtype), CONSTANT)
    array = to_array(np.linspace(float(start), float(stop), steps), spec.dtype)
    return new(from_host(array, get_device(device)), CONSTANT)


@explains_keywords
def eye(
    rows: int, columns: int | None = None, *, dtype: type[DType] = f32, device: str | None = None
) -> Any:
    """A constant with ones on the diagonal."""
    rows, columns = integers("eye", (rows, rows if columns is None else columns))
    spec = rules.eye(rows, columns, name_of(dtype))
    if varies(rows) or varies(columns):
        down, across = (counted(span(size), get_device(device)) for size in (rows, columns))
        return new(
            down.reshape(rows, 1).equals(across.reshape(1, columns)).astype(spec.dtype), CONSTANT
        )
    array = np.eye(rows, columns, dtype=TO_NUMPY[spec.dtype])
    return new(from_host(array, get_device(device)), CONSTANT)


@explains_keywords
def zeros_like(x: Core, *, dtype: type[DType] | None = None) -> Any:
    """Zeros of `x`'s shape, on its device, and by default of its dtype."""
    return full_like(need_tensor("zeros_like", x), 0, dtype=dtype)


@explains_keywords
def ones_like(x: Core, *, dtype: type[DType] | None = None) -> Any:
    """Ones of `x`'s shape, on its device, and by default of its dtype."""
    return full_like(need_tensor("ones_like", x), 1, dtype=dtype)


@explains_keywords
def full_like(x: Core, value: float, *, dtype: type[DType] | None = None) -> Any:
    """One value in `x`'s shape, on its device, and by default of its dtype."""
    spec = rules.full_like(need_tensor("full_like", x)._spec, _kind(value), _name_or_default(dtype))
    held = x._cell.value
    if _is_lazy(held):
        return new(FillLike()(held, Value(spec, held.device).like(value)), CONSTANT)
    return _filled(spec, value, held.device)


@explains_keywords
def rand_like(x: Core, *, dtype: type[DType] | None = None, rng: Rng = None) -> Any:
    """`rand` of `x`'s shape, on its device, and by default of its dtype."""
    return _drawn_like("rand_like", rand, x, dtype, rng)


@explains_keywords
def randn_like(x: Core, *, dtype: type[DType] | None = None, rng: Rng = None) -> Any:
    """`randn` of `x`'s shape, on its device, and by default of its dtype."""
    return _drawn_like("randn_like", randn, x, dtype, rng)


def _drawn_like(op: str, draw: Callable[..., Any], x: Core, dtype: object, rng: Rng) -> Any:
    held = need_tensor(op, x)._cell.value
    spec = rules.drawn_like(op, held.spec, _name_or_default(dtype))

    def drawn(shape: tuple[int, ...]) -> Any:
        return draw(*shape, dtype=BY_NAME[spec.dtype], device=held.device.name, rng=rng)

    if _is_lazy(held):
        return new(DrawLike(lambda shape: drawn(shape)._cell.value.array, spec.dtype)(held), DATA)
    return drawn(held.shape)


def _is_lazy(value: Value) -> bool:
    """Whether it belongs to a graph, in which sizes may be unknown until `eval`."""
    return isinstance(value, Node) and (RECORDER.get() is None or UNKNOWN in value.spec.shape)


def _name_or_default(dtype: object) -> str:
    return rules.DEFAULT if dtype is None else name_of(dtype)


def _kind(value: Any) -> float:
    """A fill as the rules see it: a Python number."""
    if isinstance(value, LiveInt):
        return value.size
    number = 0.0 if is_live(value) else value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, int | float):
        raise DTypeError(f"a fill must be a number, not {type(value).__name__}")
    return number
