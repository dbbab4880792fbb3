"""What the variables of a generic class are in one of its instances."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._shapes.dims import UNKNOWN, Symbol
from ..values.joining import any_one
from ..values.objects import (
    Applied,
    Choice,
    Class,
    Instance,
    Opaque,
    Repeat,
    Value,
    is_dim,
    options,
)
from ..values.tensors import ANY_AXES, Static
from .matching import Matcher
from .reading import Hint, Reader

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def variables_of(m: Interpreter, instance: Value, cls: Class) -> Matcher:
    """Those of `cls`, which is the instance's class or one of its bases."""
    outer = cls.scope.variables
    matcher = Matcher(bound=dict(outer.bound) if outer else {})
    if isinstance(instance, Instance) and cls.parameters:
        where = f"this {instance.cls.name}"
        for variable, value in zip(cls.parameters, arguments_of(m, instance, cls), strict=False):
            if value is not None and value is not UNKNOWN:
                matcher.bound[variable.symbol] = m.under_facts(value), where
    return matcher


def arguments_of(m: Interpreter, instance: Instance, cls: Class) -> tuple[Value, ...]:
    """A value for each of the class's parameters, or `None` where it is not known."""
    if type(own := m.resolved(instance.cells.get(cls))) is tuple:
        return tuple(_settled(m, value) for value in own)
    for child in instance.cls.mro:
        for base in child.bases:
            if isinstance(base, Applied) and base.origin is cls:
                hint = Reader(m, child.scope).read(base)
                return values_of(hint, variables_of(m, instance, child))
    return (None,) * len(cls.parameters)


def _settled(m: Interpreter, value: Value) -> Value:
    """What holds on all the paths that may have made the instance."""
    if type(value := m.resolved(value)) is Choice:
        value = None if None in options(value) else any_one(options(value))
    if type(value) is tuple and any(type(x) is Repeat and is_dim(any_one([x])) for x in value):
        return (ANY_AXES,)
    if type(value) is tuple:
        return tuple(any_one(options(x)) if type(x) is Choice else x for x in value)
    return None if isinstance(value, Opaque) else value


def values_of(hint: Hint, variables: Matcher) -> tuple[Value, ...]:
    """The type arguments of an annotation such as `Cache[B, L[4], Tp]`."""
    return tuple(_value(part, variables) for part in hint.parts)


def _value(hint: Hint, variables: Matcher) -> Value:
    if hint.kind == "size":
        return variables.evaluated(hint.detail)
    if hint.kind in ("marker", "variable"):
        return variables.value(hint.detail) if isinstance(hint.detail, Symbol) else hint.detail
    if hint.kind == "run":
        return variables.applied(Static((hint.detail,))).shape
    if hint.kind == "tuple" and hint.detail is None:
        parts = [(part, _value(part, variables)) for part in hint.parts]
        return tuple(
            axis
            for part, value in parts
            for axis in (value if part.kind == "run" else [UNKNOWN if value is None else value])
        )
    return None


def remember(m: Interpreter, instance: Value, cls: Class, variables: Matcher) -> None:
    """Keep what a constructor's arguments have made of the class's variables."""
    if isinstance(instance, Instance) and cls.parameters:
        m.write(instance, cls, tuple(variables.value(x.symbol) for x in cls.parameters))
