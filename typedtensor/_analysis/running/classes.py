"""Defining a class, and making its instances."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from ..hints.examples import bind_freely, example
from ..hints.generics import remember, values_of, variables_of
from ..hints.matching import Matcher
from ..hints.reading import Hint, Reader, annotation, is_tensor_class, type_variables
from ..syntax import written
from ..values.effort import EFFORT
from ..values.joining import same
from ..values.objects import (
    ANYTHING,
    IS_OPEN,
    MISSING,
    Applied,
    Arguments,
    Class,
    DictValue,
    Field,
    Function,
    Instance,
    Opaque,
    Scope,
    Value,
    foreign,
    is_dim,
    is_layer,
    is_vague,
)
from . import functions, names, remembering, unsettling
from .machine import Frame, PathEnds
from .names import member_of
from .parameters import Parameter, bind

if TYPE_CHECKING:
    from ..interpreter import Interpreter

ENUMS: Final = frozenset(("enum.Enum", "enum.IntEnum", "enum.StrEnum"))
AUTO: Final = Opaque()
"""`enum.auto()`"""
_OF_ATTRIBUTE_DICTS: Final = {"__init__", "__getattr__", "__setattr__", "__delattr__"}
_OF_A_DICT: Final = (foreign("builtins.dict"),)
_RECORDS: Final = frozenset(("typing.NamedTuple", "pydantic.BaseModel"))


def define(m: Interpreter, node: ast.ClassDef) -> Value:
    outer, parameters = functions.with_type_parameters(m, node)
    with m.entering(Frame(outer, node), m.depth):
        bases = tuple(m.evaluate(base) for base in node.bases)
    cls = Class(node, Scope(outer.source, node, outer), bases)
    cls.scope.owner = cls
    lists = [x for x in bases if getattr(getattr(x, "origin", 0), "name", "").startswith("typing.")]
    cls.parameters = parameters or tuple(type_variables(tuple(lists or bases)))
    parents = [getattr(base, "origin", base) for base in bases]
    line = [x for parent in parents if isinstance(parent, Class) for x in parent.mro]
    cls.mro = (cls, *reversed(dict.fromkeys(reversed(line))))
    cls.is_dataclass = not _RECORDS.isdisjoint(cls.ancestors)
    if cls.is_library:
        names.postponing(cls.scope)
        cls.is_dataclass |= any("dataclass" in written(x) for x in node.decorator_list)
        return cls
    with m.in_place_of(Frame(cls.scope, node)), suppress(PathEnds):
        m.run(node.body)
    if not ENUMS.isdisjoint(cls.ancestors):
        _make_members(m, cls)
    owner, hook = member_of(m, cls.mro[1:], "__init_subclass__")
    if owner is not None and not owner.is_library:
        given = (x for x in node.keywords if x.arg != "metaclass")
        m.call(hook, Arguments((cls,), {x.arg: m.evaluate(x.value) for x in given if x.arg}))
    result: Value = cls
    for decorator in reversed(node.decorator_list):
        result = m.call(m.evaluate(decorator), Arguments((result,)))
    m.schedule(cls)
    return result


def _make_members(m: Interpreter, cls: Class) -> None:
    """Those of an enum that is also a number or a text are just their values."""
    is_plain, members, last = {"enum.Enum"} == cls.ancestors, {}, 0
    for name, value in list(cls.scope.cells.items()):
        if isinstance(value, Function) or str(name).startswith("_"):
            continue
        if value is AUTO:
            value = str(name).lower() if "enum.StrEnum" in cls.ancestors else last + 1
        last = value if type(value) is int else last
        member: Value = Instance(cls) if is_plain else value
        members[name] = member
        if is_plain:
            member.cells.update(name=name, value=value)
        m.write(cls.scope, name, member)
    cls.members = members


def _member_with(cls: Class, value: Value) -> Value:
    """`Mode("sum")`"""
    for member in cls.members.values():
        if value is member or same(value, getattr(member, "cells", {}).get("value", member)):
            return member
    return ANYTHING


def construct(m: Interpreter, made: Class | Applied, arguments: Arguments) -> Value:
    cls: Class = made.origin if isinstance(made, Applied) else made
    if is_tensor_class(cls):
        return m.typed_tensor(made, arguments)
    if "typing.TypedDict" in cls.ancestors:
        return DictValue(tuple(arguments.named.items())) if not arguments.positional else ANYTHING
    if _is_dict_with_attributes(cls):
        return m.call(foreign("builtins.dict"), arguments)
    if (not cls.is_library and _is_made_specially(m, cls)) or not ENUMS.isdisjoint(cls.ancestors):
        return _member_with(cls, arguments.get(0))
    is_own_layer = "Module" in cls.ancestors and not cls.is_library
    if not is_own_layer or made is not cls or not m.depth or _is_top(m, cls):
        return _instance(m, made, cls, arguments)
    EFFORT.renew()
    layer = remembering.recalled(m, made, arguments, lambda: _instance(m, made, cls, arguments))
    if type(layer) is Instance:
        layer.made = m.place
    return layer


def _is_made_specially(m: Interpreter, cls: Class) -> bool:
    keywords = (x for base in cls.mro if not base.is_library for x in base.node.keywords)
    if any(x.arg == "metaclass" and "ABCMeta" not in written(x.value) for x in keywords):
        return True
    return member_of(m, cls.mro, "__new__")[0] is not None


def _is_dict_with_attributes(cls: Class) -> bool:
    """The usual `AttrDict`, which adds only a way to write `cfg.width` for `cfg["width"]`."""
    if cls.bases != _OF_A_DICT or not set(cls.scope.cells) <= _OF_ATTRIBUTE_DICTS:
        return False
    maker = cls.scope.cells.get("__init__")
    if maker is None:
        return True
    body = getattr(getattr(maker, "node", None), "body", [])
    return [written(statement) for statement in body[1:]] == ["self.__dict__ = self"]


def _instance(m: Interpreter, made: Class | Applied, cls: Class, arguments: Arguments) -> Value:
    instance = Instance(cls, m.place)
    if isinstance(made, Applied) and not any(x.is_variadic for x in cls.parameters):
        hint = Reader(m, m.frame.scope).read(made)
        instance.cells[cls] = values_of(hint, m.frame.scope.variables or Matcher())
    m.layers_made += is_layer(instance)
    if not cls.is_library and is_layer(instance):
        m.program.built.update(cls.mro)
        m.program.made.update(cls.mro if _has_numbers(arguments) else ())
        if _is_top(m, cls):
            m.records.layers[instance] = m.place
    count = len(m.records.faults)
    initialise(m, instance, cls.mro, arguments)
    if len(m.records.faults) > count and not cls.is_library:
        m.records.layers.pop(instance, None)
        return ANYTHING
    return instance


def _has_numbers(arguments: Arguments) -> bool:
    """Whether none of its sizes is a symbol, as those from a file are."""
    given = [*arguments.positional, *arguments.named.values()]
    configs = (x for x in given if isinstance(x, Instance) and x.cls.is_dataclass)
    given += [field for config in configs for field in config.cells.values()]
    return not any(is_vague(x) or (is_dim(x) and type(x) is not int) for x in given)


def _is_top(m: Interpreter, cls: Class) -> bool:
    """Whether it is a model that this file makes, and no part of another."""
    if cls.is_library or m.path or m.catching or m.frames[-1 - m.depth].function is not None:
        return False
    return not any(is_layer(frame.receiver) for frame in m.frames)


def _initialiser(m: Interpreter, mro: Sequence[Class]) -> Class | Function | None:
    """An `__init__`, or a class whose fields make one."""
    for cls in mro:
        if isinstance(found := names.in_scope(m, cls.scope, "__init__"), Function):
            return found
        if found is not MISSING:
            return None
        if cls.is_dataclass:
            return cls
    return None


def initialise(m: Interpreter, instance: Instance, mro: Sequence[Class], given: Arguments) -> None:
    found = _initialiser(m, mro)
    if isinstance(found, Function):
        m.call(found, given.after(instance))
    elif found is not None:
        _fill(m, instance, found, given)
    elif given.named or given.is_open or "?" in instance.cls.ancestors:
        unsettling.open_up(m, instance)


def fields_of(m: Interpreter, cls: Class) -> list[tuple[Parameter, Hint, Value]]:
    """Each with its default, which may be a `Field`."""
    found: dict[str, tuple[Parameter, Hint, Value]] = {}
    for owner in (x for x in reversed(cls.mro) if x.is_dataclass):
        is_named = any("kw_only=True" in written(x) for x in owner.node.decorator_list)
        for name, node in owner.scope.declared.items():
            is_named |= written(node).endswith("KW_ONLY")
            if "ClassVar" in written(node) or written(node).endswith("KW_ONLY"):
                continue
            default = member_of(m, owner.mro, name)[1]
            field = default if type(default) is Field else Field(default)
            has_default = field.default is not MISSING or field.factory is not MISSING
            kind = "named" if is_named or field.is_named else "either"
            p = Parameter(name, kind, node, node, node if has_default else None)  # type: ignore[arg-type]
            found[name] = p, annotation(m, node, owner.scope), field
    return list(found.values())


def _fill(m: Interpreter, instance: Instance, cls: Class, given: Arguments) -> None:
    fields = fields_of(m, cls)
    taken = [(p, hint) for p, hint, field in fields if field.is_given]
    if (bound := bind(tuple(p for p, _ in taken), given)) is None:
        return unsettling.open_up(m, instance)
    for p, _, field in fields:
        if p.name not in bound and p.default is not None:
            is_made = field.factory is not MISSING
            bound[p.name] = m.call(field.factory, Arguments()) if is_made else field.default
    variables = variables_of(m, instance, cls)
    variables.mixes_tapes = True
    if functions.admit(m, cls.name, taken, bound, variables):
        functions.refine_all(m, taken, bound, variables)
        remember(m, instance, cls, variables)
        _finish(m, instance, [p for p, _, _ in fields], bound)


def _finish(
    m: Interpreter, instance: Instance, fields: list[Parameter], bound: dict[str, Value]
) -> None:
    for name, value in bound.items():
        m.write(instance, name, value)
    owner, method = member_of(m, instance.cls.mro, "__post_init__")
    if owner is not None and not owner.is_library:
        passed = [bound.get(p.name, ANYTHING) for p in fields if "InitVar" in written(p.node)]
        m.call(method, Arguments((instance, *passed)))


def initialise_freely(m: Interpreter, instance: Instance, prefix: str, rigid: bool) -> None:
    """Run `__init__` on whatever its annotations allow. `prefix` goes before each symbol's name."""
    cls, found = instance.cls, _initialiser(m, instance.cls.mro)
    if cls in m.imagined or len(m.imagined) > 4:
        instance.cells[IS_OPEN] = True
        return
    m.imagined.append(cls)
    try:
        variables = variables_of(m, instance, cls)
        own = Reader(m, cls.scope).read(Applied(cls, cls.parameters))
        bind_freely(m, [own], variables, rigid)
        remember(m, instance, cls, variables)
        if isinstance(found, Class):
            fields = fields_of(m, found)
            variables = variables_of(m, instance, found)
            bound = {p.name: example(m, hint, variables, prefix + p.name) for p, hint, _ in fields}
            _finish(m, instance, [p for p, _, _ in fields], bound)
        elif found is not None and not found.scope.source.is_library:
            entry = m.any_call(found, instance, prefix, rigid)
            is_own = rigid and found.owner is cls
            with suppress(PathEnds):
                functions.run_body(m, entry, 0 if is_own else m.depth + 1, is_open=True)
        if not rigid:
            unsettling.unsettle(m, instance, prefix)  # It may make up another, as a node's parent.
    finally:
        m.imagined.pop()
