"""What an instance's type variables are: `D` of an `Mlp[D]`, or `B` of a dataclass `Batch[B]`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar, get_args, get_origin
from weakref import WeakKeyDictionary

from typing_extensions import is_typeddict

from .._devices.dtypes import DType
from .._errors import ConfigError, DTypeError, ShapeError, TapeError, TypedTensorError
from .._shapes.dims import Polynomial
from .._tensor.core import Tape
from .._tensor.typing.patterns import (
    Axis,
    Bindings,
    Choice,
    axis_misfit,
    evaluate_axis,
    read_axis,
    settle,
    show_axis,
    type_name,
)
from .foreign import Check, wrong_type

LOCAL_NAMES: Final[WeakKeyDictionary[type, Mapping[str, Any]]] = WeakKeyDictionary()
"""For a checked class, what its annotations take from the function that defines it."""

_REMEMBERED: Final = "_checked_variables"
_ABSENT: Final = object()


def is_generic(cls: type) -> bool:
    return bool(getattr(cls, "__parameters__", ())) and cls.__module__ != "numpy"


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _is_record(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or is_named_tuple(cls) or is_typeddict(cls)


def type_parameters(cls: type) -> tuple[Any, ...]:
    return tuple(vars(cls).get("__parameters__", ()))


def _key(parameter: Any) -> str:
    return f"{'' if isinstance(parameter, TypeVar) else '*'}{parameter.__name__}"


class Field(NamedTuple):
    name: str
    check: Check
    binds: bool


Fields: TypeAlias = Callable[[type], list[Field]]
"""Gives a class's annotated attributes. Their checks may be of classes again."""


def _read(instance: Any, name: str) -> Any:
    if type(instance) is dict:
        return instance.get(name, _ABSENT)
    try:
        return object.__getattribute__(instance, name)  # `__getattr__` may itself be checked.
    except AttributeError:
        return _ABSENT


def remember(instance: Any, cls: type, bound: Bindings) -> None:
    """Keep what `__init__`'s arguments say of the class's variables, so that copies have it too."""
    found = {key: bound[key][0] for key in map(_key, type_parameters(cls)) if key in bound}
    if found and (attributes := _read(instance, "__dict__")) is not _ABSENT:
        attributes[_REMEMBERED] = {**attributes.get(_REMEMBERED, {}), cls.__qualname__: found}


def variables(fields: Fields, instance: Any, owner: type) -> Bindings:
    """The variables of `owner`, one of the instance's classes, as far as they can be told."""
    if not type_parameters(owner):
        return {}
    return next((bound for cls, bound in _lineage(fields, instance) if cls is owner), {})


def _lineage(fields: Fields, instance: Any) -> Iterator[tuple[type, Bindings]]:
    """Each class of the instance with its variables, which a subclass hands down to its bases."""
    handed: dict[Any, Bindings] = {}
    if (alias := _read(instance, "__orig_class__")) is not _ABSENT:
        handed[get_origin(alias)] = _given(alias, {})
    for cls in type(instance).__mro__:
        bound = handed.get(cls, {})
        if parameters := type_parameters(cls):
            where = f"this {cls.__name__}"
            bound |= {key: (known, where) for key, known in _recorded(instance, cls).items()}
            if any(_key(parameter) not in bound for parameter in parameters):
                bound = _from_attributes(fields, instance, cls, bound)
        yield cls, bound
        for base in vars(cls).get("__orig_bases__", ()):
            handed[get_origin(base)] = _given(base, bound)


def _recorded(instance: Any, cls: type) -> Mapping[str, Any]:
    remembered = _read(instance, _REMEMBERED)
    if remembered is not _ABSENT and cls.__qualname__ in remembered:
        found: Mapping[str, Any] = remembered[cls.__qualname__]
        return found
    if cls.__module__.startswith("typedtensor.") and isinstance(
        sizes := _read(instance, "_sizes"), tuple
    ):  # The library's layers keep their type arguments.
        pairs = zip(type_parameters(cls), sizes, strict=False)
        return {_key(parameter): size for parameter, size in pairs if isinstance(size, int)}
    return {}


def _from_attributes(fields: Fields, instance: Any, cls: type, bound: Bindings) -> Bindings:
    # A fault in an attribute is not this call's, and `half()` changes parameters' dtypes.
    with suppress(ConfigError):
        for field in fields(cls):
            if field.binds and (value := _read(instance, field.name)) is not _ABSENT:
                field.check(value, bound, f"`self.{field.name}`")
    settle(bound)
    return {key: bound[key] for key in map(_key, type_parameters(cls)) if key in bound}


@lru_cache(maxsize=1024)
def _arguments(cls: Any, args: tuple[Any, ...]) -> list[tuple[str, Axis | Choice]]:
    """The type arguments that are sizes, tapes or dtypes, by their parameter's name."""
    found: list[tuple[str, Axis | Choice]] = []
    for parameter, argument in zip(type_parameters(cls), args, strict=False):
        if not isinstance(parameter, TypeVar):
            break
        if parameter.__bound__ is int:
            found.append((parameter.__name__, read_axis(argument)))
        elif parameter.__bound__ in (Tape, DType):
            found.append((parameter.__name__, Choice.read(argument, parameter.__bound__)))
    return found


def _given(alias: Any, bound: Bindings) -> Bindings:
    """What `alias`, such as `Mlp[L[32]]`, says of its class's variables."""
    cls = get_origin(alias)
    given: Bindings = {}
    for name, argument in _arguments(cls, get_args(alias)) if isinstance(cls, type) else ():
        known: object
        if not isinstance(argument, Choice):
            known = evaluate_axis(argument, bound)
        elif argument.variable in bound:
            known = bound[argument.variable][0]
        else:
            known = argument.allowed[0] if len(argument.allowed) == 1 else None
        if isinstance(known, int | str):
            given[name] = (known, f"this {cls.__name__}")
    return given


def check_attributes(fields: Fields, instance: Any) -> TypedTensorError | None:
    """Check the annotated attributes that are set. A record's bases are checked with it."""
    for cls, bound in _lineage(fields, instance):
        wanted = cls in LOCAL_NAMES or _is_record(cls)
        if wanted and (error := _check_fields(fields, instance, cls, dict(bound), "")):
            return error
    return None


def _check_fields(
    fields: Fields, instance: Any, cls: type, bound: Bindings, of: str
) -> TypedTensorError | None:
    for field in fields(cls):
        value, where = _read(instance, field.name), f"field `{field.name}`{of}"
        if value is not _ABSENT and (error := field.check(value, bound, where)):
            return error
        if value is _ABSENT and field.name in getattr(cls, "__required_keys__", ()):
            return DTypeError(f"{where} is missing")
    return ShapeError(why) if (why := settle(bound)) else None


def check_of(fields: Fields, hint: Any, cls: type, args: tuple[Any, ...]) -> Check:
    """The check for a generic class or a record, whose variables must agree with `args`."""
    kind = dict if is_typeddict(cls) else cls
    arguments = _arguments(cls, args) if args else []

    def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
        if not isinstance(value, kind):
            return wrong_type(hint, value, where)
        own = variables(fields, value, cls) if arguments and kind is cls else {}
        if _is_record(cls) and (error := _check_fields(fields, value, cls, own, f" of {where}")):
            return error
        for name, argument in arguments:
            if name in own and (error := _mismatch(name, argument, own[name][0], bound, where)):
                return type(error)(f"{where} needs {type_name(hint)} but {error}")
        return None

    return check


def _mismatch(
    name: str, argument: Axis | Choice, found: Any, bound: Bindings, where: str
) -> TypedTensorError | None:
    if isinstance(argument, Choice):
        needed = argument.misfit(found, bound, where)
        error = TapeError if found.endswith("Tape") else DTypeError
        return error(f"its {name} is {found}, not {needed.rstrip(',')}") if needed else None
    why = axis_misfit(argument, found, bound, where)
    if why and not isinstance(argument, str | Polynomial):
        return ShapeError(f"its {name} is {found}, not {show_axis(argument)}")
    return ShapeError(f"its {name} is {found}, while {why}") if why else None
