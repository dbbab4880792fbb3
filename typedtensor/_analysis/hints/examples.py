"""A value that stands for all that an annotation allows, with a symbol for each integer in it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from ..._shapes.dims import UNKNOWN, Polynomial, Symbol
from ..values.conditions import Test
from ..values.joining import MOST_OPTIONS, chosen
from ..values.objects import (
    ANYTHING,
    SIZES,
    Arguments,
    Class,
    DictValue,
    DTypeValue,
    Instance,
    ListValue,
    Native,
    Opaque,
    Repeat,
    Value,
    size_of,
)
from ..values.tensors import Static
from .generics import values_of
from .matching import Matcher
from .reading import Hint, annotation, variables_in

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def bind_freely(m: Interpreter, hints: Iterable[Hint], variables: Matcher, rigid: bool) -> None:
    """Let each variable that has no value stand for itself, or unless `rigid` for any integer."""
    for hint in hints:
        for name, itself in variables_in(hint):
            if name not in variables.bound:
                value = (
                    itself if rigid else m.fresh(name.name) if type(itself) is Polynomial else None
                )
                if value is not None and value is not UNKNOWN:
                    variables.bound[name] = value, "the signature"


def example(m: Interpreter, hint: Hint, variables: Matcher, name: str) -> Value:
    """`name` is how the program writes the value, and so how its integers are shown."""
    match hint.kind:
        case "tensor":
            return variables.applied(hint.detail)
        case "size":
            size = variables.evaluated(hint.detail)
            return m.fresh(name) if size is UNKNOWN else size
        case "float" | "bool" | "str":
            return Opaque(hint.kind, m.fresh(name))
        case "literal":
            return hint.detail
        case "dtype":
            is_variable = isinstance(hint.detail, Symbol)
            return DTypeValue(variables.value(hint.detail) if is_variable else hint.detail)
        case "tuple" | "list" | "dict":
            return _container(m, hint, variables, name)
        case "union":
            return _either(m, hint, variables, name)
        case "instance":
            return _instance(m, hint, variables, name)
        case "callable":
            return Native(partial(_call, hint, variables))
        case "variable":
            return _whole(m, hint, variables, name)
    return Opaque("anything", m.fresh(name))


def _whole(m: Interpreter, hint: Hint, variables: Matcher, name: str) -> Value:
    if hint.detail in variables.bound:
        return variables.value(hint.detail)
    return example(m, hint.parts[0], variables, name)


def _some(m: Interpreter, hint: Hint, variables: Matcher, name: str) -> Value:
    """An item of a container. It has no identity, since it stands for each of them."""
    m.summarising += 1
    try:
        return example(m, hint, variables, name)
    finally:
        m.summarising -= 1


def _container(m: Interpreter, hint: Hint, variables: Matcher, name: str) -> Value:
    if isinstance(cls := hint.detail, Class):  # A `TypedDict`.
        fields = {key: annotation(m, node, cls.scope) for key, node in cls.scope.declared.items()}
        pairs = [(key, _some(m, field, variables, key)) for key, field in fields.items()]
        return DictValue((*pairs, Repeat(((ANYTHING, ANYTHING),))))
    if hint.kind == "tuple" and hint.detail is None:
        items: list[Value] = []
        for index, part in enumerate(hint.parts):
            if part.kind == "run":
                items += variables.applied(Static((part.detail,))).shape
            else:
                items.append(example(m, part, variables, f"{name}[{index}]"))
        return tuple(items)
    parts = tuple(_some(m, part, variables, name) for part in hint.parts)
    run = (Repeat((parts,) if hint.kind == "dict" else parts, m.fresh(f"len({name})")),)
    return (
        run if hint.kind == "tuple" else DictValue(run) if hint.kind == "dict" else ListValue(run)
    )


def _either(m: Interpreter, hint: Hint, variables: Matcher, name: str) -> Value:
    identity = m.fresh(name)
    constants = [part.detail for part in hint.parts if part.kind == "literal"]
    others = [part for part in hint.parts if part.kind != "literal"]
    if len(others) == 2 and others[1].kind == "any" and others[0].kind == "tensor":
        return example(m, others[0], variables, name)  # How a layer's optional bias is declared.
    if len(others) > 1 or len(constants) > MOST_OPTIONS or any(x.kind == "any" for x in others):
        return Opaque(
            "float" if {x.kind for x in hint.parts} == {"size", "float"} else "anything", identity
        )
    value = example(m, others[0], variables, name) if others else constants.pop()
    for constant in constants:
        test = Test("is", identity, constant) if isinstance(identity, Polynomial) else None
        value = chosen(test, constant, value)
    return value


def _instance(m: Interpreter, hint: Hint, variables: Matcher, name: str) -> Value:
    cls: Class = hint.detail
    if not cls.ancestors.isdisjoint(("enum.Enum", "enum.IntEnum", "enum.StrEnum")):
        return Opaque("anything", m.fresh(name))
    instance = Instance(cls, is_exact=False)
    if cls.parameters and not any(variable.is_variadic for variable in cls.parameters):
        instance.cells[cls] = values_of(hint, variables)
        instance.cells[SIZES] = tuple(map(size_of, instance.cells[cls]))
    if cls.is_library:
        return instance
    instance.cells.pop(SIZES, None)
    with m.quietly():
        m.initialise_freely(instance, f"{name}.", rigid=False)
    return instance


def _call(hint: Hint, variables: Matcher, m: Interpreter, arguments: Arguments) -> Value:
    """A function of which only its `Callable[...]` is known."""
    *needed, result = hint.parts
    own = variables.copy()
    for index, (part, value) in enumerate(zip(needed, arguments.positional, strict=False), 1):
        m.need(value, part, own, f"argument {index}")
    return example(m, result, own, "the result")
