"""Reading an attribute."""

from __future__ import annotations

import ast
from collections import OrderedDict
from typing import TYPE_CHECKING, Final

from ..._shapes.dims import UNKNOWN
from ..hints.examples import example
from ..hints.reading import is_tensor_class
from ..library import tensors
from ..library.kinds import refuses
from ..python import arrays, dicts, methods
from ..python.natives import foreign_value
from ..syntax import written
from ..values.objects import (
    ANYTHING,
    IS_OPEN,
    MISSING,
    Applied,
    Arguments,
    Bound,
    Choice,
    Class,
    DictValue,
    Field,
    Foreign,
    Function,
    Instance,
    Native,
    Opaque,
    Scope,
    Super,
    Value,
    is_layer,
    is_number,
    is_vague,
    options,
)
from ..values.tensors import Array, Static
from . import assigning, classes, functions, names
from .names import member_of

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_OF_NAMED_TUPLES: Final = {"_replace": "dataclasses.replace", "_asdict": "dataclasses.asdict"}


def attribute(m: Interpreter, holder: Value, name: str) -> Value:
    if type(holder) is Instance:
        value = _of_instance(m, holder, name)
    elif type(holder) is Static:
        value = _of_tensor(m, holder, name)
    elif type(holder) is Choice:
        tensors_too = any(type(x) is Static for x in (holder.yes, holder.no))
        return m.each([m.present(holder, numbers=not tensors_too)], lambda x: attribute(m, x, name))
    else:
        value = _of_another(m, holder, name)
    if type(value) is int and type(holder) in (Instance, Scope, Class) and not is_layer(holder):
        m.has_learnt = True
    if value is not MISSING:
        return value
    if _is_record(holder) and member_of(m, tensors.tensor_class(m).mro, name)[0] is not None:
        refuses(m, holder, f"`.{name}`")
    return _unknown(m, holder, name)


def _is_record(value: Value) -> bool:
    return type(value) is tuple or (type(value) is Instance and value.cls.is_named_tuple)


def is_there(m: Interpreter, holder: Value, name: str) -> bool:
    """Whether it is a tensor or a layer that surely has the attribute. A sum may start as 0."""
    if type(holder) is Choice:
        ours = [x for x in options(m.resolved(holder)) if not is_number(x)]
        return bool(ours) and all(is_there(m, x, name) for x in ours)
    if type(holder) is Static:
        return _is_a_tensors(m, name)
    if not is_layer(holder):
        return False
    return name in holder.cells or IS_OPEN in holder.cells or _defines(holder.cls, name)


def _is_a_tensors(m: Interpreter, name: str) -> bool:
    is_a_member = tensors.member(m.program.interpreter, name) is not MISSING
    return is_a_member or _defines(tensors.tensor_class(m), name)


def _defines(cls: Class, name: str) -> bool:
    """The text of a class is searched last, since that takes longest."""
    for base in cls.mro:
        if name in base.scope.cells and (
            base.is_library or type(base.scope.cells[name]) is Function
        ):
            return True
    return any(name in base.attributes for base in cls.mro)


def may_be_there(m: Interpreter, holder: Value, name: str) -> bool:
    """Whether it may be a tensor, and tensors have the attribute."""
    return any(map(is_vague, options(holder))) and _is_a_tensors(m, name)


def bound_attribute(m: Interpreter, holder: Instance, name: str) -> Value:
    value = _of_instance(m, holder, name)
    return ANYTHING if value is MISSING else value


def _unknown(m: Interpreter, holder: Value, name: str) -> Value:
    """It has an identity if its holder has one, so that `args.width` is one size throughout."""
    identity = holder.size if is_vague(holder) else holder if type(holder) is Instance else UNKNOWN
    if identity is UNKNOWN or not isinstance(m.frame.node, ast.Attribute):
        return ANYTHING
    if any(
        name in scope.source.changing_attributes for scope in m.program.modules.values() if scope
    ):
        return ANYTHING
    return Opaque("anything", m.derived(written(m.frame.node), identity, name))


def _of_tensor(m: Interpreter, x: Static, name: str) -> Value:
    if name in tensors.ATTRIBUTES:
        return tensors.ATTRIBUTES[name](x)
    return _bound(m, tensors.member(m.program.interpreter, name), x)


def _of_another(m: Interpreter, holder: Value, name: str) -> Value:
    kind = type(holder)
    if kind is Scope:
        return names.from_module(m, holder.source.module, name)
    if kind is Function and name == "__name__":
        return holder.name
    if kind is Function and holder.role == "property" and name in ("fget", "fset"):
        return holder if name == "fget" else holder.setter
    if kind is Foreign:
        return foreign_value(f"{holder.name}.{name}")
    if kind is Array:
        return arrays.attribute(m, holder, name)
    if kind is DictValue and not hasattr(OrderedDict, name):  # Only a config's dict has others.
        is_stale = m.program.is_at_any_time and name in m.frame.scope.source.changing_attributes
        return ANYTHING if is_stale else dicts.look_up(m, holder, name)
    if kind is Super:
        return _of_base(m, holder, name)
    if kind is Class or (kind is Applied and type(holder.origin) is Class):
        return _of_class(m, holder, name)
    return methods.method_of(holder, name)


def _bound(m: Interpreter, member: Value, receiver: Value) -> Value:
    if type(member) is not Function:
        return member
    if member.role == "plain":
        return Bound(member, receiver)
    if member.role == "static":
        return member
    if member.role == "property":
        return m.call(member, Arguments((receiver,)))
    return Bound(member, getattr(receiver, "cls", ANYTHING) if member.role == "class" else receiver)


def _of_instance(m: Interpreter, holder: Instance, name: str) -> Value:
    own = m.read(holder, name, MISSING)
    if own is not MISSING and type(own) is not Choice:
        return own
    mro = holder.cls.mro
    if name in holder.cls.private_twins:
        mro = tuple(cls for cls in mro if m.frame.function and cls is m.frame.function.owner)
    owner, member = member_of(m, mro, name)
    if type(member) is Function:
        inherited = _bound(m, member, holder)
    elif type(member) is Field or owner is None or owner.is_library:
        inherited = MISSING
    elif _may_be_overridden(m, holder, name, member):
        inherited = MISSING if name in owner.scope.declared else ANYTHING
    else:
        inherited = member
    if own is not MISSING:
        return names.filled(own, inherited)
    return (
        _undefined(m, holder, name) if inherited is MISSING or inherited is ANYTHING else inherited
    )


def _may_be_overridden(m: Interpreter, holder: Instance, name: str, member: Value) -> bool:
    """Whether a class's constant says nothing of this instance."""
    if IS_OPEN in holder.cells:
        return not isinstance(member, Class)
    source = holder.cls.scope.source
    if (m.program.is_at_any_time or not holder.is_exact) and name in source.changing_attributes:
        return True
    is_placeholder = member is None or (type(member) is int and member < 1)
    return not holder.is_exact and (is_placeholder or name in source.overridden(holder.cls.name))


def _undefined(m: Interpreter, holder: Instance, name: str) -> Value:
    """An attribute that no assignment has been seen for."""
    if name == "__class__":
        return holder.cls if holder.is_exact else MISSING
    if name == "__dict__":
        return methods.namespace_of(m, holder)
    if name in _OF_NAMED_TUPLES and holder.cls.is_named_tuple:
        return Bound(foreign_value(_OF_NAMED_TUPLES[name]), holder)
    if (declared := assigning.declaration(m, holder, name)) is not None:
        shown = written(m.frame.node) if isinstance(m.frame.node, ast.Attribute) else name
        value = example(m, *declared, shown)
        if not m.summarising and not isinstance(value, Static):
            m.keep(holder.cells, name, value)  # So that it keeps its identity.
        return value
    owner, fallback = member_of(m, holder.cls.mro, "__getattr__")
    if owner is not None and not owner.is_library and not name.startswith("__"):
        return m.call(fallback, Arguments((holder, name)))
    return MISSING


def _of_class(m: Interpreter, holder: Class | Applied, name: str) -> Value:
    cls = holder.origin if isinstance(holder, Applied) else holder
    if name == "__name__":
        return cls.name
    if name == "_fields" and cls.is_named_tuple:
        return tuple(p.name for p, _, _ in classes.fields_of(m, cls))
    if name == "__dataclass_fields__" and cls.is_dataclass:
        return DictValue(tuple((p.name, ANYTHING) for p, _, _ in classes.fields_of(m, cls)))
    if name == "__annotations__" and not cls.is_library:
        return DictValue(tuple((field, ANYTHING) for field in cls.scope.declared))
    mro = tensors.tensor_class(m).mro if is_tensor_class(cls) else cls.mro
    owner, member = member_of(m, mro, name)
    if type(member) is Function:
        return Bound(member, holder) if member.role == "class" else member
    return MISSING if type(member) is Field or owner is None or owner.is_library else member


def _of_base(m: Interpreter, holder: Super, name: str) -> Value:
    receiver = holder.receiver
    cls = receiver.cls if isinstance(receiver, Instance) else receiver
    mro = cls.mro if isinstance(cls, Class) else ()
    mro = mro if holder.after in mro else holder.after.mro
    mro = mro[mro.index(holder.after) + 1 :]
    if name == "__init__" and type(receiver) is Instance:
        return Native(lambda m, given: classes.initialise(m, receiver, mro, given))
    owner, member = member_of(m, mro, name)
    if name == "__setattr__" and (owner is None or owner.is_library):
        return Bound(foreign_value("builtins.object.__setattr__"), receiver)
    if type(member) is not Function:
        return member
    if name == "__call__" and is_layer(receiver) and owner and owner.is_library:
        return bound_attribute(m, receiver, "forward")
    if member.role == "plain" and not member.scope.source.is_library:
        return Native(lambda m, given: functions.call(m, member, given.after(receiver), True))
    return _bound(m, member, receiver)
