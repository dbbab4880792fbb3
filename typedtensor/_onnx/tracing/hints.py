"""What annotations say of the tensors in an argument."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import GenericAlias
from typing import (
    Any,
    NotRequired,
    Required,
    TypeAlias,
    TypeVar,
    TypeVarTuple,
    Union,
    get_args,
    get_origin,
    get_overloads,
)

from typing_extensions import ReadOnly, is_typeddict

from ..._checking.foreign import is_jaxtyping
from ..._checking.instances import LOCAL_NAMES, is_named_tuple, type_parameters
from ..._errors import ConfigError, ShapeError
from ..._shapes.dims import UNKNOWN, Shape
from ..._tensor.core import Core
from ..._tensor.typing.annotations import local_names, resolve
from ..._tensor.typing.hints import Hint, is_tensor_type, pattern_of
from ..._tensor.typing.patterns import (
    ANY_AXES,
    UNIONS,
    ShapePattern,
    type_name,
    unaliased,
)
from ...nn import Module, Sequential

Mark: TypeAlias = str | int | None
"""An axis's name, its size, or `None` where the annotation says nothing. An empty name stands for
any size."""


def written(function: Any) -> Any:
    """The function or bound method whose parameters a call of `function` fills."""
    function = inspect.unwrap(function, stop=lambda x: inspect.ismethod(x) or isinstance(x, Module))
    if isinstance(function, Sequential) and type(function).forward is Sequential.forward:
        return written(function[0]) if len(function) else function.forward
    if isinstance(function, Module):
        return written(function.forward)
    if isinstance(function, partial):
        return partial(written(function.func), *function.args, **function.keywords)
    return function if inspect.isroutine(function) else function.__call__


def annotation(function: Any, name: str) -> Any:
    """That of a parameter of what `written` gives."""
    while isinstance(function, partial):
        function = function.func
    plain = inspect.unwrap(getattr(function, "__func__", function))
    owner = type(function.__self__) if inspect.ismethod(function) else None
    if owner is not None:
        home = getattr(plain, "__qualname__", "").rpartition(".")[0]
        owner = next((cls for cls in owner.__mro__ if cls.__qualname__ == home), owner)
    hint = _resolved(plain, name, owner)
    if hint is Any and inspect.isfunction(plain) and (overloads := get_overloads(plain)):
        members: Any = tuple(_resolved(x, name, owner) for x in overloads)
        return Union[members]  # noqa: UP007
    return hint


def is_our_layer(function: Any) -> bool:
    """Such a layer takes any sizes that it does not refuse, whatever its annotations say."""
    return inspect.ismethod(function) and function.__module__.startswith("typedtensor.nn.")


def _resolved(target: Any, name: str, owner: type | None = None) -> Any:
    """A name that does not exist at run time can only be taken for a size variable."""
    names = {**LOCAL_NAMES.get(owner or object, {}), **local_names(target)}
    first: ConfigError | None = None
    while True:
        try:
            hint = resolve(target, names, owner, only=name).get(name, Any)
        except ConfigError as error:
            first, missing = first or error, getattr(error.__context__, "name", None)
            if missing is None or missing in names:
                raise first from None
            names[missing] = TypeVar(missing, bound=int)
        except (TypeError, AttributeError):
            if first is None:
                raise
            raise first from None
        else:
            if first is not None and not any(map(is_tensor_type, _hints_in(hint))):
                raise first
            return hint


def _hints_in(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in get_args(hint):
        yield from _hints_in(argument)


def _member(hint: Any, value: Any) -> Any:
    """`hint` without aliases, and of a union the member that is for this value."""
    hint = unaliased(hint)
    if get_origin(hint) in (Required, NotRequired, ReadOnly):
        return _member(get_args(hint)[0], value)
    if isinstance(hint, TypeVar) and not isinstance(value, int):
        return _member(hint.__bound__ or Any, value)
    if get_origin(hint) not in UNIONS:
        return hint
    members = [_member(member, value) for member in get_args(hint)]
    return next((member for member in members if _fits(member, value)), Any)


def _fits(hint: Any, value: Any) -> bool:
    if is_tensor_type(hint) or is_jaxtyping(hint):
        pattern = _pattern(hint, value) if isinstance(value, Core) else None
        return pattern is not None and pattern.misfit(value._spec.shape, {}, "") is None
    if isinstance(hint, TypeVar):
        return isinstance(value, int)
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and (dict if is_typeddict(cls) else cls) in _kinds(value, cls)


def _kinds(value: Any, cls: type) -> tuple[type, ...]:
    is_abstract = cls.__module__ == "collections.abc" and isinstance(value, cls)
    return (cls,) if is_abstract else type(value).__mro__


def of_part(hint: Any, whole: Any, key: Any) -> Any:
    """The annotation of an item or a field, given that of what holds it."""
    hint = _member(hint, whole)
    cls, args = get_origin(hint) or hint, get_args(hint)
    if is_typeddict(cls):
        return _field(cls, hint, key)
    if dataclasses.is_dataclass(whole) or is_named_tuple(type(whole)):
        return _field(type(whole), hint, key)
    if cls is tuple and args and args[-1] is not ...:
        return args[key] if key < len(args) else Any
    return args[-1 if isinstance(whole, Mapping) else 0] if args else Any


def _field(cls: type, hint: Any, name: Any) -> Any:
    """A field's annotation, with the type arguments of `hint` in place of its class's."""
    declared = type_parameters(cls) if get_origin(hint) is cls else ()
    found = _resolved(cls, name)
    if found is Any:
        bases = vars(cls).get("__orig_bases__", cls.__bases__)
        given = ((get_origin(base) or base, base) for base in bases)
        fields = (_field(*pair, name) for pair in given if isinstance(pair[0], type))
        found = next((field for field in fields if field is not Any), Any)
    if not declared:
        return found
    both: Any = GenericAlias(tuple, (*map(_starred, declared), found))
    others = both.__parameters__[len(declared) :]
    return both[(*get_args(hint), *map(_starred, others))].__args__[-1]


def _starred(variable: Any) -> Any:
    return next(iter(variable)) if isinstance(variable, TypeVarTuple) else variable


def name_of_size(hint: Any, number: int) -> str | None:
    """The size variable that an integer argument is annotated with."""
    hint = _member(hint, number)
    return hint.__name__ if isinstance(hint, TypeVar) and hint.__bound__ is int else None


def marks(hint: Any, tensor: Core, path: str) -> list[Mark]:
    """What the annotation says of each of the tensor's axes."""
    hint, shape = _member(hint, tensor), tensor._spec.shape
    pattern = _pattern(hint, tensor)
    count = len(shape) - len(pattern.head) - len(pattern.tail)
    axes = [*pattern.head, *_run(pattern.rest, count), *pattern.tail]
    if len(axes) != len(shape) or any(
        type(axis) is int and axis != size for axis, size in zip(axes, shape, strict=True)
    ):
        raise ShapeError(
            f"the example of `{path}` has shape {tensor._spec}, which does not fit its "
            f"annotation, {type_name(hint)}"
        )
    return [_mark(axis) for axis in axes]


def _run(rest: str | None, count: int) -> list[Any]:
    if rest is None or rest == ANY_AXES:
        return [None] * count * (rest is not None)
    name = rest.lstrip("*")
    return [name] if count == 1 else [f"{name}_{at}" for at in range(count)]


def _mark(axis: Any) -> Mark:
    if axis is None or type(axis) is int:
        return axis
    return "" if axis is UNKNOWN or isinstance(axis, frozenset) else str(axis)


def _pattern(hint: Any, tensor: Core) -> ShapePattern:
    if isinstance(hint, Hint):
        return pattern_of(hint).shape
    if not is_jaxtyping(hint):
        return ShapePattern((), ANY_AXES)
    dims, at, shape = hint.dims, hint.index_variadic, tensor._spec.shape
    if at is None:
        return ShapePattern(_jaxtyping_axes(dims, shape))
    rest = f"*{dims[at].name}" if hasattr(dims[at], "name") else ANY_AXES
    tail = _jaxtyping_axes(dims[:at:-1], shape[::-1])[::-1]
    return ShapePattern(_jaxtyping_axes(dims[:at], shape), rest, tail)


def _jaxtyping_axes(dims: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
    """An axis that may be broadcast, and is so in the example, stays at size 1."""
    return tuple(
        1
        if getattr(dim, "broadcastable", False) and shape[at : at + 1] == (1,)
        else next((getattr(dim, x) for x in ("name", "size", "elem") if hasattr(dim, x)), UNKNOWN)
        for at, dim in enumerate(dims)
    )
