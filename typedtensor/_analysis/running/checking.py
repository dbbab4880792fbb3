"""Checking each function and class by itself, on symbols, whether or not anything calls it."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..hints.examples import bind_freely, example
from ..sources import MAKERS
from ..values.objects import ANYTHING, Class, Function, Instance, Repeat, Scope, Value
from ..values.objects import options as options_of
from ..values.tensors import Static
from . import classes, functions, unsettling
from .machine import Frame, Settings
from .parameters import parameters_of
from .remembering import Memory

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def schedule(m: Interpreter, defined: Function | Class) -> None:
    """One inside a function is checked where it stands. The others wait for the module's end."""
    records, scope = m.records, m.frame.scope
    if isinstance(defined, Function) and defined.owner is not None:
        defined.owner.methods.append(defined)
    elif not m.depth and scope.source is records.source and defined.node not in records.defined:
        records.defined.add(defined.node)
        if m.frame.function is None and not isinstance(defined.node, ast.Lambda):
            records.definitions.append(defined)
        else:
            check(m, defined)


def check_apart(
    m: Interpreter, defined: Function | Class, memories: dict[Hashable, Memory]
) -> None:
    """It leaves no symbol behind, so the next check uses the same ones. The rules then know their
    answers for a base that several models share. Only what it imports has to stay."""
    program = m.program
    symbols, modules = len(program.integers), len(program.modules)
    program.provisional.clear()
    m.records.memories = memories
    check(m, defined)
    if any(list(program.modules.values())[modules:]):
        program.integers.begin_a_part()
        return
    program.integers.repeat_the_part(symbols)
    for table, key in program.provisional:
        table.pop(key, None)


def check(m: Interpreter, defined: Function | Class) -> None:
    steps, loops, settings, m.summarising = m.steps, m.summarising, m.settings, 0
    m.has_learnt &= m.frame.function is not None
    with m.on_trial(), m.at_any_time(), m.from_the_start():
        scope: Scope | None = defined.scope
        while scope is not None and not isinstance(defined.node, ast.Lambda):
            if scope.parent is not None and not isinstance(scope.node, ast.ClassDef):
                unsettling.unsettle_names(m, scope, scope.node)
            scope = scope.parent
        if isinstance(defined, Class):
            _check_class(m, defined)
        else:
            _check_function(m, defined, None)
    m.steps, m.summarising, m.settings = steps, loops, settings


def any_call(
    m: Interpreter, function: Function, receiver: Value, prefix: str, rigid: bool
) -> functions.Entry:
    """A call with whatever the annotations allow."""
    declared = [(p, functions.hint_of(m, function, p.annotation)) for p in parameters_of(function)]
    variables = functions.outer_variables(m, function, receiver)
    bind_freely(m, (hint for _, hint in declared), variables, rigid)
    bound: dict[str, Value] = {}
    for at, (p, hint) in enumerate(declared):
        if p.kind in ("*", "**"):
            m.summarising += 1
            item = example(m, hint, variables, p.name)
            m.summarising -= 1
            bound[p.name] = {} if p.kind == "**" else (Repeat((item,), m.fresh(f"len({p.name})")),)
        elif at == 0 and function.owner is not None and function.role != "static":
            bound[p.name] = ANYTHING if function.role == "class" else receiver
        else:
            bound[p.name] = example(m, hint, variables, prefix + p.name)
    return functions.Entry(function, bound, variables)


@contextmanager
def _with_inputs(m: Interpreter, entry: functions.Entry) -> Iterator[None]:
    tensors = (x for value in entry.bound.values() for x in options_of(value) if type(x) is Static)
    outer, m.inputs = m.inputs, [*m.inputs, *tensors]
    try:
        yield
    finally:
        m.inputs = outer


def _check_function(m: Interpreter, function: Function, receiver: Value) -> None:
    if function.role == "overload":
        return
    has_learnt = m.has_learnt
    with m.on_trial(), m.from_the_start():
        entry = any_call(m, function, receiver, "", rigid=True)
        with _with_inputs(m, entry):
            functions.run_body(m, entry, 0, is_open=True)
    m.has_learnt = has_learnt


def _check_class(m: Interpreter, cls: Class) -> None:
    instance, outer = Instance(cls, is_exact=False), m.settings
    m.settings = Settings(outer.variables | {variable.symbol for variable in cls.parameters})
    count, first = len(m.records.faults), len(m.program.integers)
    with m.in_place_of(Frame(cls.scope, cls.node)):
        classes.initialise_freely(m, instance, "", rigid=True)
        m.settings = Settings(m.settings.variables, m.program.integers.since(first))
        if not any(method.name == "__init__" for method in cls.methods):
            del m.records.faults[count:]  # They are those of a base, or of `__post_init__`.
        for method in cls.methods:
            if method.name == "__init__":
                continue
            with m.on_trial():
                is_making = method.name in MAKERS or cls.scope.source.is_a_maker(method.name)
                unsettling.unsettle(m, instance, "self.", is_making)
                _check_function(m, method, instance)
