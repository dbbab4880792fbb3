"""Calling a value of any kind."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from ..._shapes.dims import as_symbol
from ..library import calls as library
from ..library import hooks
from ..python.natives import NATIVES
from ..values.effort import EFFORT
from ..values.objects import (
    ANYTHING,
    HOOKS,
    MISSING,
    Applied,
    Arguments,
    Bound,
    Choice,
    Class,
    Foreign,
    Function,
    Instance,
    NamedSize,
    Native,
    Value,
    is_layer,
    size_of,
)
from . import attributes, classes, functions, unsettling
from .names import member_of

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_CHANGE_LISTS: Final = ("shuffle", "heapq.heap", "bisect.insort")
"""Other functions of other libraries are taken to leave lists alone."""


def call(m: Interpreter, callee: Value, arguments: Arguments) -> Value:
    kind = type(callee)
    while kind is Bound:
        callee, arguments = callee.function, arguments.after(callee.receiver)
        kind = type(callee)
    if kind is Function:
        if callee.scope.source.is_library:
            return library.call(m, callee, arguments)
        return functions.call(m, callee, arguments)
    if kind is Instance:
        return _call_instance(m, callee, arguments)
    if kind is Choice:
        return m.each([m.present(callee)], lambda option: call(m, option, arguments))
    if kind is Native:
        return callee.run(m, arguments)
    if kind is Class or (kind is Applied and isinstance(callee.origin, Class)):
        return classes.construct(m, callee, arguments)
    if kind is Applied:
        return call(m, callee.origin, arguments)
    if kind is NamedSize:
        if (name := as_symbol(callee.size)) is not None:
            m.program.numbers.setdefault(name, []).append(size_of(arguments.get(0)))
        return callee.size
    if kind is Foreign and (native := NATIVES.get(callee.name)) is not None:
        return ANYTHING if arguments.is_open and not native.takes_open else native.run(m, arguments)
    may_change = kind is not Foreign or any(word in callee.name for word in _CHANGE_LISTS)
    unsettling.escape(m, arguments, lists=may_change)
    return ANYTHING


def _call_instance(m: Interpreter, callee: Instance, arguments: Arguments) -> Value:
    owner, method = member_of(m, callee.cls.mro, "__call__")
    if is_layer(callee) and (owner is None or owner.is_library):
        EFFORT.renew()
        m.records.layers.pop(callee, None)
        forward = attributes.bound_attribute(m, callee, "forward")
        if (added := m.read(callee, HOOKS, ())) == ():
            return call(m, forward, arguments)
        return m.each([added], lambda x: hooks.call(m, callee, forward, arguments, x))
    if method is MISSING:
        return call(m, ANYTHING, arguments)
    return call(m, attributes.bound_attribute(m, callee, "__call__"), arguments)
