"""Defining a function, and calling one: its annotations are checked, and then its body is run."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from ..._shapes.dims import UNKNOWN, Symbol, Variable
from ..hints.conforming import accepts, need, need_result, refine, settle
from ..hints.examples import bind_freely, example
from ..hints.generics import remember, variables_of
from ..hints.matching import Matcher
from ..hints.reading import ANY, Hint, annotation
from ..syntax import is_generator, is_stub, parts_of, written
from ..values.effort import EFFORT, Exhausted
from ..values.joining import any_one
from ..values.objects import (
    ANYTHING,
    MISSING,
    Arguments,
    Bound,
    DictValue,
    Function,
    Instance,
    ListValue,
    Repeat,
    Scope,
    TypeVariable,
    Value,
    is_vague,
)
from ..values.sequences import ANY_ITEMS
from . import remembering, unsettling
from .machine import MOST_STEPS, Frame, Junction, PathEnds
from .parameters import Parameter, bind, parameters_of, refuse_call

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

DEEPEST_CALL: Final = 32
_ROLES: Final[dict[str, Any]] = {
    "staticmethod": "static",
    "classmethod": "class",
    "property": "property",
    "cached_property": "property",
    "overload": "overload",
}


def with_type_parameters(m: Interpreter, node: Any) -> tuple[Scope, tuple[TypeVariable, ...]]:
    """The scope in which `def f[B: int]` is defined, and those variables."""
    outer, found = m.frame.scope, []
    if not getattr(node, "type_params", None):
        return outer, ()
    scope, around = Scope(outer.source, ast.Pass(), outer), outer.source.blocks_at(node.lineno)
    # A name stays the same where an edit moves the line.
    owner = [getattr(x, "name", "") for x in around] if node in around else node.lineno
    with m.quietly(), m.entering(Frame(scope, node), m.depth):
        for given in node.type_params:
            bound, default = (getattr(given, x, None) for x in ("bound", "default_value"))
            variable = TypeVariable(
                Symbol(given.name, Variable(f"{outer.source.module}:{owner}")),
                bound and m.evaluate(bound),
                m.evaluate(default) if default else MISSING,
                is_variadic=type(given).__name__ == "TypeVarTuple",
            )
            scope.cells[given.name] = variable
            found.append(variable)
    return scope, tuple(found)


def define(m: Interpreter, node: Definition) -> Value:
    home = m.frame.scope
    owner = None if isinstance(node, ast.Lambda) else home.owner
    function = Function(node, with_type_parameters(m, node)[0], owner=owner)
    scope: Scope | None = home
    while scope is not None:
        scope.is_captured, scope = True, scope.parent
    for p in () if home.source.is_library else parameters_of(function):
        if p.default is not None:
            value = function.defaults[p.name] = m.evaluate(p.default)
            need_default(
                m, value, p.annotation, p.default, f"the default of `{p.name}`", function.scope
            )
    earlier = home.cells.get(function.name)
    if isinstance(earlier, Function) and earlier.role == "overload":
        function.overloads = (*earlier.overloads, earlier)
    result: Value = function
    for decorator in reversed(getattr(node, "decorator_list", ())):
        name = getattr(decorator, "attr", None) or getattr(decorator, "id", None)
        if name in _ROLES and isinstance(result, Function):
            result.role, result.is_cached = _ROLES[name], name == "cached_property"
        elif name in ("setter", "deleter") and isinstance(earlier, Function):
            earlier.setter = function if name == "setter" else earlier.setter
            result = earlier
        elif not home.source.is_library:
            callee = m.evaluate(decorator)
            m.frame.node = decorator
            result = m.call(callee, Arguments((result,)))
    m.schedule(function)
    return result


def need_default(
    m: Interpreter,
    value: Value,
    declared: ast.expr | None,
    node: ast.expr,
    where: str,
    scope: Scope | None = None,
) -> None:
    """A default may give a size variable its size, as in `width: D = 8`."""
    if declared is not None and not m.depth:
        m.frame.node, m.frame.accepted = node, []
        hint = annotation(m, declared, scope or m.frame.scope)
        need(m, getattr(value, "default", value), hint, Matcher(), where)
        if m.frame.accepted:
            m.vouch(*parts_of(node))


def hint_of(m: Interpreter, function: Function, node: ast.expr | None) -> Hint:
    return annotation(m, node, function.scope)


def result_hint(m: Interpreter, function: Function) -> Hint:
    return hint_of(m, function, getattr(function.node, "returns", None))


def receiver_of(function: Function, bound: dict[str, Value]) -> Value:
    declared = parameters_of(function)
    is_method = function.owner is not None and function.role != "static" and declared
    return bound.get(declared[0].name) if is_method else None


def outer_variables(m: Interpreter, function: Function, receiver: Value) -> Matcher:
    """Those that have their values before the arguments are seen."""
    if function.owner is not None:
        return variables_of(m, receiver, function.owner)
    outer = function.scope.variables
    return Matcher(bound=dict(outer.bound) if outer else {})


def admit(
    m: Interpreter,
    title: str,
    declared: list[tuple[Parameter, Hint]],
    bound: dict[str, Value],
    variables: Matcher,
) -> bool:
    """Whether the arguments fit their annotations. Each then gains what its annotation adds."""
    given = [(p, hint) for p, hint in declared if hint.kind != "any" and p.name in bound]
    for p, hint in given:
        value = bound[p.name]
        values = value.values() if p.kind == "**" else value if p.kind == "*" else [value]
        for item in values:
            item = any_one([item]) if isinstance(item, Repeat) else item
            if not need(m, item, hint, variables, f"argument `{p.name}`"):
                for fault in m.records.faults[-1:]:
                    fault.error = type(fault.error)(f"{title}: {fault.error}")
                return False
    return settle(m, variables, title)


def refine_all(
    m: Interpreter,
    declared: list[tuple[Parameter, Hint]],
    bound: dict[str, Value],
    variables: Matcher,
) -> None:
    given = [(p, hint) for p, hint in declared if p.name in bound and p.kind not in ("*", "**")]
    bind_freely(m, (hint for p, hint in given if bound[p.name] is not None), variables, rigid=False)
    for p, hint in given:
        bound[p.name] = refine(m, bound[p.name], hint, variables, p.name)


class Entry(NamedTuple):
    """A call whose arguments fit."""

    function: Function
    bound: dict[str, Value]
    variables: Matcher


def _entry(m: Interpreter, function: Function, arguments: Arguments, follows: bool) -> Entry | None:
    if (bound := bind(parameters_of(function), arguments)) is None:
        return None
    bound = function.defaults | bound
    receiver = receiver_of(function, bound)
    variables = outer_variables(m, function, receiver)
    variables.mixes_tapes = (follows or not function.is_followed) and not function.is_checked
    declared = [
        (p, hint_of(m, function, p.annotation)) for p in parameters_of(function) if p.annotation
    ]
    if declared and not admit(m, function.title, declared, bound, variables):
        return None
    if declared and follows:
        refine_all(m, declared, bound, variables)
    if function.name == "__init__" and function.owner is not None:
        remember(m, receiver, function.owner, variables)
    return Entry(function, bound, variables)


def _declared_result(m: Interpreter, entry: Entry) -> Value:
    hint = result_hint(m, entry.function)
    if hint.kind == "self":
        receiver = receiver_of(entry.function, entry.bound)
        return ANYTHING if receiver is None else receiver
    name = written(m.frame.node) if isinstance(m.frame.node, ast.expr) else "the result"
    return example(m, hint, entry.variables, name)


def call_declared(m: Interpreter, function: Function, arguments: Arguments) -> Value:
    """What its signature alone says. Of overloads, the first that surely fits counts."""
    unsettling.escape(m, arguments, lists=not function.scope.source.is_library)
    for overload in function.overloads:
        bound = bind(parameters_of(overload), arguments) or {}
        hints = {p.name: hint_of(m, overload, p.annotation) for p in parameters_of(overload)}
        if bound and all(accepts(value, hints[name]) for name, value in bound.items()):
            with m.quietly():
                entry = _entry(m, overload, arguments, follows=False)
            if entry is not None:
                return _declared_result(m, entry)
    if function.role == "overload":
        return ANYTHING
    entry = _entry(m, function, arguments, follows=False)
    return _after_a_refusal(m, function) if entry is None else _declared_result(m, entry)


def _after_a_refusal(m: Interpreter, function: Function) -> Value:
    """Nothing that could cause another error."""
    return None if function.name == "__init__" else ANYTHING


def _is_followed(m: Interpreter, function: Function, receiver: Value) -> bool:
    if not function.is_followed or function.role == "overload" or is_stub(function.node):
        return False
    if m.steps > MOST_STEPS or len(m.frames) > DEEPEST_CALL:
        return False
    if function.node in m.program.too_costly:
        return False
    for frame in m.frames:
        if frame.function is function and frame.forks < len(m.path) + m.summarising:
            return False  # It calls itself, and when it stops cannot be told.
    may_be_another = isinstance(receiver, Instance) and not receiver.is_exact
    owner = function.owner
    if may_be_another and owner and function.name not in ("__init__", "__post_init__"):
        return function.name not in owner.scope.source.overridden(receiver.cls.name)
    return True


def call(m: Interpreter, function: Function, arguments: Arguments, is_super: bool = False) -> Value:
    receiver = arguments.get(0) if function.owner and not is_super else None
    if not _is_followed(m, function, receiver):
        if not is_stub(function.node):
            callee = Bound(function, receiver) if isinstance(receiver, Instance) else function
            unsettling.escape(m, Arguments((callee,)), lists=False)
        return call_declared(m, function, arguments)
    if not m.depth and _leaves_sizes_open(result_hint(m, function)):
        m.has_learnt = True
    start, mark, facts, summarising = EFFORT.spent, len(m.trail), m.facts, m.summarising
    try:
        if function.name == "__init__":
            return _follow(m, function, arguments)
        return remembering.recalled(m, function, arguments, lambda: _follow(m, function, arguments))
    except Exhausted:
        if not EFFORT.is_to_blame(start):
            raise
    EFFORT.renew()
    m.facts, m.summarising = facts, summarising
    m.program.too_costly.add(function.node)
    m.program.failures += 1
    unsettling.give_up(m, mark)
    return call(m, function, arguments, is_super)


def _leaves_sizes_open(hint: Hint) -> bool:
    if hint.kind == "tensor":
        return bool(hint.detail.has_unknown_size)
    is_open = hint.kind in ("any", "instance") or (hint.kind == "size" and hint.detail is UNKNOWN)
    return is_open or any(map(_leaves_sizes_open, hint.parts))


def _follow(m: Interpreter, function: Function, arguments: Arguments) -> Value:
    count = len(m.records.faults)
    if (entry := _entry(m, function, arguments, follows=True)) is None:
        if len(m.records.faults) == count:
            refuse_call(m, function, arguments)
        return _after_a_refusal(m, function)
    try:
        result = run_body(m, entry, m.depth + 1, arguments.is_open)
    except PathEnds:
        never = "NoReturn", "Never"
        if m.path or written(getattr(function.node, "returns", None) or function.node).endswith(
            never
        ):
            raise
        result = _declared_result(m, entry)  # What follows the call is still worth checking.
    if len(m.records.faults) > count:
        return _after_a_refusal(m, function)
    return (
        _declared_result(m, entry)
        if is_vague(result) and result_hint(m, function).kind in ("self", "instance")
        else result
    )


def run_body(m: Interpreter, entry: Entry, depth: int, is_open: bool = False) -> Value:
    function, bound, variables = entry
    node = function.node
    scope = Scope(function.scope.source, node, function.scope)
    scope.variables = variables
    frame = Frame(scope, node, function, receiver_of(function, bound), len(m.path) + m.summarising)
    frame.exit = end = Junction(m)
    if is_generator(node):
        frame.yielded = ListValue((), is_iterator=True)
    with m.entering(frame, depth), suppress(PathEnds):
        for p in parameters_of(function):
            value = bound.get(p.name, ANYTHING)
            if type(value) is dict:
                value = DictValue((*value.items(), *[Repeat(((ANYTHING, ANYTHING),))] * is_open))
            scope.cells[p.name] = ANY_ITEMS if p.kind == "*" and is_vague(value) else value
            m.note(p.node, value)
        if isinstance(node, ast.Lambda):
            give_back(m, node.body, node)
        else:
            m.run(node.body)
            end.arrive()
    scope.is_over = not scope.is_captured
    result = end.close()
    return result if frame.yielded is None else frame.yielded


def give_back(m: Interpreter, source: ast.expr | None, statement: ast.stmt | ast.expr) -> None:
    frame, value = m.frame, source and m.evaluate(source)
    if frame.function is not None and source is not None and frame.yielded is None:
        hint = result_hint(m, frame.function)
        if not m.depth and hint.kind != "any":
            m.records.returned.update(parts_of(source))
        value = _as_promised(m, value, hint, source, "the result", statement)
    if frame.exit is not None:
        if frame.cleanups:
            m.clean_up()
        frame.exit.arrive(value)
    raise PathEnds


def as_yielded(m: Interpreter, value: Value, node: ast.Yield) -> Value:
    hint = result_hint(m, m.frame.function) if m.frame.function else ANY
    if hint.kind != "list" or node.value is None:
        return value
    return _as_promised(m, value, hint.parts[0], node.value, "what is yielded", node)


def _as_promised(
    m: Interpreter, value: Value, hint: Hint, source: ast.expr, what: str, whole: ast.AST
) -> Value:
    frame = m.frame
    if hint.kind == "any" or frame.function is None:
        return value
    variables = frame.scope.variables or Matcher()
    frame.node, frame.accepted = source, []
    if not need_result(m, value, hint, variables, f"{frame.function.title}: {what}"):
        return ANYTHING
    if any(x is value for x in frame.accepted):
        m.vouch(whole, *parts_of(source))
    return refine(m, value, hint, variables, written(source))
