"""From an annotation to the function that checks a value against it.

beartype decides the hints that have no parts of interest. Containers are walked here, since
beartype samples one item, and since their items bind variables.
"""

from __future__ import annotations

import collections.abc as abc
from collections import deque
from collections.abc import Iterable
from dataclasses import InitVar
from functools import cache, lru_cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    Final,
    Never,
    NewType,
    NoReturn,
    NotRequired,
    Required,
    Self,
    TypeVar,
    get_args,
    get_origin,
)

import numpy as np
from typing_extensions import get_protocol_members, is_protocol, is_typeddict

from .._devices.dtypes import DType
from .._errors import DTypeError, ShapeError, TypedTensorError
from .._shapes.dims import UNKNOWN
from .._tensor.core import Core, as_integer
from .._tensor.typing.annotations import parts, resolve
from .._tensor.typing.hints import is_tensor_type, pattern_of
from .._tensor.typing.patterns import (
    UNIONS,
    UNPACKS,
    Bindings,
    Choice,
    ShapePattern,
    aliased,
    axis_misfit,
    is_arithmetic,
    read_axis,
    show_axis,
    unaliased,
)
from . import instances
from .foreign import Check, by_beartype, by_jaxtyping, is_jaxtyping, wrong_type
from .unions import PICKS

_WRAPPERS: Final = (ClassVar, Final, Required, NotRequired)
_COLLECTIONS: Final = (
    *(list, set, frozenset, deque),
    *(abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet, abc.Collection, abc.Iterable),
)


def accept(value: Any, bound: Bindings, where: str) -> None:
    return None


class Checks:
    """Makes the checks of annotations that share their variables, such as those of a signature."""

    def __init__(self, hints: Iterable[Any]) -> None:
        found = [part for hint in hints for part in parts(hint)]
        self.reads_elements = any(map(_has_validator, found))
        tensors = filter(is_tensor_type, found)
        self.names = {x.__name__ for hint in tensors for x in parts(hint) if isinstance(x, NewType)}
        """The NewTypes that are axes here. Any other is an ordinary int."""

    def of(self, hint: Any) -> Check:
        origin, args = get_origin(hint), get_args(hint)
        if _has_validator(hint):
            return _both(self.of(args[0]), by_beartype(hint))
        if origin is Annotated or origin in _WRAPPERS:
            return self.of(args[0])
        if (meant := aliased(hint)) is not hint:
            later = cache(lambda: self.of(meant))  # An alias may mention itself.
            return lambda value, bound, where: later()(value, bound, where)
        if hint in (Any, object, Self, Never, NoReturn, Final) or isinstance(hint, InitVar):
            return accept
        if is_tensor_type(hint):
            return pattern_of(hint).mismatch
        if is_jaxtyping(hint):
            return by_jaxtyping(hint)
        if self._is_size(hint):
            return _size(hint)
        if isinstance(hint, TypeVar):
            limits = hint.__constraints__ or (hint.__bound__ or Any,)
            return self._union(hint, limits)
        if isinstance(hint, NewType):
            return self.of(hint.__supertype__)
        if origin in UNIONS:
            return self._union(hint, args)
        if origin is type and args and (args[0] is Self or isinstance(args[0], TypeVar)):
            return _dtype(args[0]) if _is_dtype_variable(args[0]) else _isa(hint)
        if isinstance(origin, type) and not hasattr(hint, "__args__"):  # such as a bare `Tuple`
            return _isa(hint)
        if origin is tuple:
            return self._tuple(hint, args)
        if origin in _COLLECTIONS and args:
            return self._collection(hint, origin, args[0])
        cls = origin or hint
        if isinstance(cls, type):
            if len(args) == 2 and issubclass(cls, abc.Mapping) and not instances.is_generic(cls):
                return self._mapping(hint, *args)
            if args and cls.__module__ == abc.__name__:  # Callables and iterators are opaque.
                return _isa(hint)
            if is_protocol(cls):
                return _protocol(hint, cls)
            if is_typeddict(cls) or instances.is_named_tuple(cls) or instances.is_generic(cls):
                return instances.check_of(fields, hint, cls, args)
        return by_beartype(hint)

    def _is_size(self, hint: Any) -> bool:
        if isinstance(hint, NewType):
            return hint.__name__ in self.names
        return is_arithmetic(hint) or (isinstance(hint, TypeVar) and hint.__bound__ is int)

    def _union(self, hint: Any, members: tuple[Any, ...]) -> Check:
        checks = [self.of(member) for member in members]
        if len(checks) == 1:
            return checks[0]
        optional = type(None) in members

        def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
            if value is None and optional:
                return None
            errors: list[TypedTensorError] = []
            fits: list[Bindings] = []
            picks = PICKS.get()
            for member in checks:
                trial = bound.copy()
                if error := member(value, trial, where):
                    errors.append(error)
                elif trial not in fits:
                    fits.append(trial)
                if fits and picks is None:
                    break
            if fits:
                bound.update(picks.pick(fits) if picks else fits[0])
                return None
            # A member of the value's own kind has more to say than "it is none of these".
            near = [e for e, m in zip(errors, members, strict=True) if _resembles(value, m)]
            if len(near) > 1:
                return type(near[0])(f"{near[0]}; the other members of its union do not fit either")
            return near[0] if near else wrong_type(hint, value, where)

        return check

    def _tuple(self, hint: Any, items: tuple[Any, ...]) -> Check:
        if items[1:] == (...,):
            return self._collection(hint, tuple, items[0])
        starred = [get_origin(x) in UNPACKS or getattr(x, "__unpacked__", False) for x in items]
        start = starred.index(True) if any(starred) else len(items)
        head, tail = (list(map(self.of, run)) for run in (items[:start], items[start + 1 :]))
        middle = self.starred(items[start]) if any(starred) else None

        def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
            if not isinstance(value, tuple):
                return wrong_type(hint, value, where)
            stop = len(value) - len(tail)
            if stop < start or (stop > start and middle is None):
                needed = f"{start + len(tail)}{' or more' if middle else ''}"
                return DTypeError(f"{where} needs a tuple of {needed} but gets one of {len(value)}")
            for at, item in (*enumerate(head), *enumerate(tail, stop)):
                if error := item(value[at], bound, f"item {at} of {where}"):
                    return error
            return middle(value[start:stop], bound, where) if middle else None

        return check

    def starred(self, hint: Any) -> Check:
        """The check of the values that `*Sizes` or `*tuple[...]` stands for, as one tuple."""
        inner = get_args(hint)[0] if get_origin(hint) in UNPACKS else hint
        if get_origin(inner) is tuple:
            return self._tuple(inner, get_args(inner))
        pattern = ShapePattern.read(inner)

        def check(values: Any, bound: Bindings, where: str) -> TypedTensorError | None:
            if not all(type(value) is int for value in values):
                return None  # They are not sizes.
            why = pattern.misfit(tuple(UNKNOWN if n == -1 else n for n in values), bound, where)
            return ShapeError(f"{where} is {values} but {why}") if why else None

        return check

    def _collection(self, hint: Any, kind: type, item: Any) -> Check:
        each = self.each(item)

        def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
            if not isinstance(value, kind):
                return wrong_type(hint, value, where)
            if kind is abc.Iterable and not isinstance(value, _COLLECTIONS[:-2]):
                return None  # Looking at its items could use them up.
            for at, member in enumerate(value if each is not accept else ()):  # type: ignore[arg-type, var-annotated, unused-ignore]
                if error := each(member, bound, f"item {at} of {where}"):
                    return error
            return None

        return check

    def _mapping(self, hint: Any, key_hint: Any, value_hint: Any) -> Check:
        kind, keys, values = get_origin(hint), self.each(key_hint), self.each(value_hint)

        def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
            if not isinstance(value, kind):
                return wrong_type(hint, value, where)
            for key, member in value.items():
                error = keys(key, bound, f"a key of {where}")
                if error := error or values(member, bound, f"item {key!r} of {where}"):
                    return error
            return None

        return check

    def each(self, hint: Any) -> Check:
        """The check of one of many items. A named axis, such as `Batch`, may differ among them."""
        item = self.of(hint)
        names = {x.__name__ for x in parts(hint) if isinstance(x, NewType)} & self.names
        if not names:
            return item

        def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
            own = {key: known for key, known in bound.items() if key not in names}
            error = item(value, own, where)
            bound.update({k: v for k, v in own.items() if isinstance(k, str) and k not in names})
            return error

        return check


@lru_cache(maxsize=1024)
def fields(cls: type) -> list[instances.Field]:
    """The attributes that the class's own body annotates."""
    hints = resolve(cls, instances.LOCAL_NAMES.get(cls, {}))
    hints = {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}
    make, own = Checks(hints.values()), instances.type_parameters(cls)
    return [
        instances.Field(name, make.of(hint), any(part is p for part in parts(hint) for p in own))
        for name, hint in hints.items()
    ]


def _has_validator(hint: Any) -> bool:
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    return any(type(note).__module__.startswith("beartype") for note in notes)


def _resembles(value: object, hint: Any) -> bool:
    hint = unaliased(hint)
    if is_tensor_type(hint):
        return isinstance(value, Core)
    if is_jaxtyping(hint):
        return hasattr(value, "shape")
    if isinstance(hint, TypeVar | NewType):
        return isinstance(value, int)
    origin = get_origin(hint)
    return isinstance(origin, type) and origin in type(value).__mro__


def _both(first: Check, second: Check) -> Check:
    return lambda value, bound, where: first(value, bound, where) or second(value, bound, where)


def _isa(hint: Any) -> Check:
    kind = get_origin(hint)
    return lambda x, bound, where: None if isinstance(x, kind) else wrong_type(hint, x, where)


def _protocol(hint: Any, protocol: type) -> Check:
    members = get_protocol_members(protocol)

    def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
        fits = all(hasattr(value, member) for member in members)
        return None if fits else wrong_type(hint, value, where)

    return check


def _size(hint: Any) -> Check:
    axis = read_axis(hint)

    def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
        if not isinstance(value, int | np.integer):
            return wrong_type(int, value, where)
        why = axis_misfit(axis, UNKNOWN if value == -1 else as_integer(value), bound, where)
        return (
            ShapeError(f"{where} needs {show_axis(axis)} but gets {value}: {why}") if why else None
        )

    return check


def _is_dtype_variable(hint: Any) -> bool:
    limits = hint.__constraints__ or (hint.__bound__,) if isinstance(hint, TypeVar) else (None,)
    return all(isinstance(x, type) and issubclass(x, DType) for x in limits)


def _dtype(variable: Any) -> Check:
    choice = Choice.read(variable, DType)

    def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
        if not (isinstance(value, type) and issubclass(value, DType)):
            return wrong_type(DType, value, where)
        needed = choice.misfit(value.__name__, bound, where)
        return DTypeError(f"{where} needs {needed} but gets {value}") if needed else None

    return check
