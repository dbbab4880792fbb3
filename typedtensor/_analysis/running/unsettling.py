"""Forgetting what code that is not followed, or that may have run before, could have changed."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from ..._shapes.dims import UNKNOWN
from ..._shapes.spec import RULES
from ..hints.examples import example
from ..hints.matching import Matcher
from ..hints.reading import annotation
from ..library.rules import parameters
from ..syntax import Changes, changes_in, nodes_under
from ..values.joining import same
from ..values.objects import (
    ANYTHING,
    IS_OPEN,
    ITEMS,
    MISSING,
    SIZES,
    Arguments,
    Bound,
    Class,
    DictValue,
    Function,
    Instance,
    ListValue,
    Mutable,
    Opaque,
    Scope,
    Value,
    inside,
    is_dim,
    is_float,
    is_layer,
    options,
)
from ..values.sequences import ANY_ITEMS, ANY_PAIRS
from ..values.tensors import ANY_TENSOR, Static
from ..values.trees import HOLDERS

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def _another(m: Interpreter, value: Value, name: str) -> Value:
    """What may have been assigned in its place. A tensor with several axes keeps their number."""
    if type(value) is Static:
        return Static((UNKNOWN,) * len(value.shape)) if len(value.shape) > 1 else ANY_TENSOR
    if is_dim(value) and value != 0:
        return m.fresh(name)
    return Opaque("bool" if type(value) is bool else "anything", m.fresh(name))


def empty(m: Interpreter, value: Value) -> None:
    """Forget the items of a list or a dict, but for what its annotation says."""
    for option in options(value):
        if isinstance(option, ListValue | DictValue):
            items = ANY_PAIRS if isinstance(option, DictValue) else ANY_ITEMS
            if option.declared is not None:
                items = getattr(example(m, *option.declared, "a list"), "cells", {}).get(
                    ITEMS, items
                )
            m.write(option, ITEMS, items)


def _changed(m: Interpreter, target: Mutable, name: str, is_assigned: bool, shown: str) -> None:
    if (value := target.cells.get(name, MISSING)) is MISSING:
        return
    if not is_assigned:
        empty(m, value)
        if type(value) is Static:
            m.write(target, name, Static(value.shape, None, value.dtype))
    elif isinstance(target, Instance) and (declared := m.declaration(target, name)):
        if not is_layer(value):
            m.write(target, name, example(m, *declared, shown))
    elif isinstance(target, Scope) and name in target.declared:
        hint = annotation(m, target.declared[name], target)
        m.write(target, name, example(m, hint, target.variables or Matcher(), shown))
    elif isinstance(target, Scope) or not is_layer(value):
        m.write(target, name, _another(m, value, shown))


def unsettle(m: Interpreter, instance: Instance, prefix: str, is_making: bool = False) -> None:
    """The instance as any method may find it. While it is being made, more may be yet to change."""
    sources = {cls.scope.source for cls in instance.cls.mro if not cls.is_library}
    for source in sources | {m.frames[0].scope.source}:
        changes = source.attributes_while_making if is_making else source.attributes_later
        for name in [x for x in instance.cells if isinstance(x, str) and x in changes.all]:
            _changed(m, instance, name, name in changes.assigned, prefix + name)


def unsettle_names(m: Interpreter, scope: Scope, code: ast.AST) -> None:
    """The scope at any point of this code. A name that the code assigns just once is left."""
    changes = changes_in(code)
    for name in sorted(changes.all):
        _changed(m, scope, name, name in changes.assigned, name)


def unsettle_module(m: Interpreter, scope: Scope) -> None:
    """The module, and each object in it, as a function that is called at any time may find them."""
    unsettle_names(m, scope, scope.node)
    for name in (
        scope.source.attributes_later.assigned | m.frames[0].scope.source.attributes_later.assigned
    ):
        if scope is not m.frames[0].scope and (
            is_dim(scope.cells.get(name)) or is_float(scope.cells.get(name))
        ):
            _changed(m, scope, name, True, name)
    unsettle_all(m, [(str(name), value) for name, value in scope.cells.items()])


def forget_settings(m: Interpreter, module: Scope) -> None:
    """Names are set that are not known, as from a file. Only numbers and flags are taken to be."""
    for name, value in list(module.cells.items()):
        if type(value) in (int, float, bool):
            m.write(module, name, Opaque("anything", m.fresh(str(name))))


def unsettle_all(m: Interpreter, pending: list[tuple[str, Value]]) -> None:
    """Each object in these values, which come with their names."""
    seen = set()
    while pending:
        name, value = pending.pop()
        if isinstance(value, Instance | ListValue | DictValue) and value not in seen:
            seen.add(value)
            held = [pair for pair in value.cells.items() if type(pair[1]) in HOLDERS]
            pending += [(f"{name}.{key}" if type(key) is str else name, x) for key, x in held]
            if isinstance(value, Instance) and not value.cls.is_library:
                unsettle(m, value, f"{name}.")
        else:
            pending += [(name, item) for item in inside(value) or () if type(item) in HOLDERS]


def give_up(m: Interpreter, mark: int) -> None:
    """Work was broken off, so what it has begun to change may hold anything."""
    for target, key in dict.fromkeys((x, key) for x, key, _ in m.trail[mark:]):
        if (key == ITEMS or type(key) is str) and not target.is_over:
            m.trail.append((target, key, target.cells.get(key, MISSING)))
            target.cells[key] = ANY_ITEMS if key == ITEMS else ANYTHING


def give_up_names(m: Interpreter, statement: ast.stmt) -> None:
    """Those that the rest of a statement at the top level may have assigned to or changed."""
    for node in nodes_under(statement):
        if isinstance(node, ast.Name):
            empty(m, m.frame.scope.cells.get(node.id))
            if isinstance(node.ctx, ast.Store):
                m.write(m.frame.scope, node.id, ANYTHING)


def open_up(m: Interpreter, instance: Instance) -> None:
    """Attributes are set whose names are not known. Layers and tensors are taken to stay."""
    m.write(instance, IS_OPEN, True)
    for name, value in list(instance.cells.items()):
        if isinstance(name, str) and not isinstance(value, Instance | Static):
            m.write(instance, name, Opaque("anything", m.fresh(name)))


def after_replacing(m: Interpreter, layer: Instance, name: str, value: Value) -> None:
    """A layer of the library's whose weight is replaced by one of another shape has other sizes."""
    declared = m.declaration(layer, name)
    if declared is None or value is None or SIZES not in layer.cells:
        return
    old = example(m, *declared, name)
    if type(old) is not Static or (type(value) is Static and same(old.shape, value.shape)):
        return
    forget_sizes(m, layer, 2)


def is_setting(layer: Instance, name: str) -> bool:
    """Whether a library layer's sizes come from it, as from a convolution's `stride`."""
    makers = (f"{cls.name}.__init__" for cls in layer.cls.mro if cls.is_library)
    return any(p.name == name for rule in makers if rule in RULES for p in parameters(rule))


def forget_sizes(m: Interpreter, layer: Instance, count: int | None = None) -> None:
    """The first so many of a layer's, or all."""
    for key, sizes in list(layer.cells.items()):
        if (key == SIZES or isinstance(key, Class)) and type(sizes) is tuple:
            lost = len(sizes[:count])
            m.write(layer, key, (UNKNOWN,) * lost + sizes[lost:])


def escape(m: Interpreter, arguments: Arguments, lists: bool) -> None:
    """The arguments go to code that is not followed, which may call the functions among them."""
    for value in (*arguments.positional, *arguments.named.values()):
        if lists:
            empty(m, value)
        function = value.function if type(value) is Bound else value
        if type(function) is not Function or function.scope.source.is_library:
            continue
        if type(value) is Bound and isinstance(value.receiver, Instance):
            unsettle(m, value.receiver, "self.", is_making=function.name == "__init__")
        _after_a_call(m, function, changes_in(function.node))


def _after_a_call(m: Interpreter, function: Function, changes: Changes) -> None:
    for name in sorted(changes.mutated | changes.shared):
        scope: Scope | None = function.scope
        while scope is not None and name not in scope.cells:
            scope = scope.parent
        if scope is not None and not scope.source.is_library:
            _changed(m, scope, name, name in changes.shared, name)
