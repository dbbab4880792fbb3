"""The value of each form of expression."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from ..._errors import ShapeError
from ..._shapes.dims import UNKNOWN, Integer, symbol, symbols_in
from ..._shapes.indexing import WHOLE, Span
from ..library.indexing import ANY_START
from ..python import containers, dicts, operators, truths
from ..syntax import nodes_under, parts_of, written
from ..values.conditions import Truth, all_of, any_of, negated
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    SOME_STR,
    Arguments,
    Choice,
    DictValue,
    Instance,
    ListValue,
    Scope,
    Value,
    foreign,
    inside,
    is_dim,
    is_layer,
    is_vague,
    options,
    size_of,
)
from ..values.sequences import Items
from ..values.tensors import Static
from . import assigning, attributes, functions, loops, names
from .machine import EITHER, NEITHER, Frame, Spared

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Form: TypeAlias = Callable[["Interpreter", Any], Value]
_Comprehension = ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp


def _unfollowed(m: Interpreter, node: ast.expr) -> Value:
    """Its parts are still checked."""
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.expr):
            m.evaluate(part)
    return ANYTHING


def _listed(m: Interpreter, parts: list[ast.expr]) -> Items:
    items: list[Value] = []
    for part in parts:
        if type(part) is ast.Starred:
            items += m.items(m.evaluate(part.value))
        else:
            items.append(m.evaluate(part))
    return tuple(items)


def _dict(m: Interpreter, node: ast.Dict) -> Value:
    result = DictValue(())
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            dicts.update(m, result, m.evaluate(value))
        else:
            dicts.store(m, result, m.evaluate(key), m.evaluate(value))
    return result


def _text(m: Interpreter, node: ast.JoinedStr) -> Value:
    pieces = []
    for part in node.values:
        value = m.evaluate(part.value if isinstance(part, ast.FormattedValue) else part)
        form = m.evaluate(spec) if (spec := getattr(part, "format_spec", None)) else ""
        is_plain = type(value) in (str, int) and getattr(part, "conversion", -1) == -1
        is_padded = type(value) is int and type(form) is str and re.fullmatch(r"0?\d?d", form)
        pieces.append(format(value, form) if is_plain and (form == "" or is_padded) else None)
    return SOME_STR if None in pieces else "".join(filter(None, pieces))


def _slice(m: Interpreter, node: ast.Slice) -> Value:
    if not (node.lower or node.upper or node.step):
        return WHOLE
    parts = [part and m.evaluate(part) for part in (node.lower, node.upper, node.step)]
    if node.lower and node.upper and size_of(parts[0]) is size_of(parts[1]) is UNKNOWN:
        parts[:2] = _related(m, node.lower, node.upper) or parts[:2]
    return m.each(parts, span_of)


def _related(m: Interpreter, start: ast.expr, stop: ast.expr) -> list[Value] | None:
    """The bounds of `i : i + n`, with a symbol for an `i` that has none, as in a long loop."""
    used = [{x.id for x in nodes_under(part) if type(x) is ast.Name} for part in (start, stop)]
    if any(isinstance(x, ast.Call) and x.args for x in nodes_under(start, stop)):
        return None
    scope = Scope(m.frame.scope.source, ast.Pass(), m.frame.scope)
    for name in used[0] & used[1]:
        value = names.look_up(m, name)
        if value is UNKNOWN or is_vague(value) or (type(value) is Static and not value.shape):
            scope.cells[name] = symbol(name, Integer(ANY_START))
    with m.quietly(), m.in_place_of(replace(m.frame, scope=scope, picks=0)):
        bounds = [size_of(m.evaluate(part)) for part in (start, stop)]
    gap = symbols_in(bounds[1] - bounds[0])
    return None if any(name.key == Integer(ANY_START) for name in gap) else bounds


def span_of(*bounds: Value) -> Span:
    return Span(*(None if bound is None else size_of(bound) for bound in bounds))


def holds_ours(m: Interpreter, value: Value, depth: int = 0) -> bool:
    """Whether it is a tensor or a layer, or a container with some."""
    if type(value) is Static:
        return True
    if isinstance(value, (ListValue, DictValue)):
        value = m.contents(value)
    if (parts := inside(value)) is not None:
        return depth < 6 and any(holds_ours(m, part, depth + 1) for part in parts)
    return is_layer(value)


def _attribute(m: Interpreter, node: ast.Attribute) -> Value:
    holder = m.evaluate(node.value)
    m.frame.node = node
    if not m.depth and m.frame.scope.source is m.records.source:
        if attributes.is_there(m, holder, node.attr):
            m.records.found.add(node)
        elif attributes.may_be_there(m, holder, node.attr):
            m.records.maybe_found.add(node)
    return attributes.attribute(m, holder, node.attr)


def _subscript(m: Interpreter, node: ast.Subscript) -> Value:
    holder, key = m.evaluate(node.value), m.evaluate(node.slice)
    m.frame.node = node
    is_shape = getattr(node.value, "attr", None) == "shape" and is_fixed(holder)
    if is_shape and type(key) is int and not -len(holder) <= key < len(holder):
        m.fail(ShapeError(f"`.shape` has no axis {key} in {Static(holder)}"))
    elif not is_shape:
        containers.need_item(m, holder, key, written(node.value))
    value = containers.item(m, holder, key)
    if not m.depth and holds_ours(m, value) and all(x is not None for x in options(holder)):
        m.records.found.add(node)
    return value


def _binary(m: Interpreter, node: ast.BinOp) -> Value:
    left, right = m.evaluate(node.left), m.evaluate(node.right)
    m.frame.node = node
    value = operators.binary(m, type(node.op), left, right)
    if not m.depth and holds_ours(m, value) and operators.are_known(m, left, right):
        m.records.found.add(node)
        m.vouch(*parts_of(node.left), *parts_of(node.right))
    return value


def _unary(m: Interpreter, node: ast.UnaryOp) -> Value:
    if type(node.op) is ast.Not:
        return truths.as_value(condition(m, node))
    operand = m.evaluate(node.operand)
    m.frame.node = node
    if type(operand) is int and type(node.op) is ast.USub:
        return -operand
    return operators.unary(m, type(node.op), operand)


def _compare(m: Interpreter, node: ast.Compare) -> Value:
    left, results = m.evaluate(node.left), []
    for operator, part in zip(node.ops, node.comparators, strict=True):
        right = _listed(m, part.elts) if isinstance(part, ast.Set) else m.evaluate(part)
        m.frame.node = node
        results.append(truths.compare(m, type(operator), left, right))
        left = right
    if len(results) == 1:
        return results[0]
    return truths.as_value(all_of(truths.truth(m, result) for result in results))


def condition(m: Interpreter, node: ast.expr) -> Truth:
    """Whether the expression is true."""
    if isinstance(node, ast.UnaryOp) and type(node.op) is ast.Not:
        return negated(condition(m, node.operand))
    if not isinstance(node, ast.BoolOp):
        value = m.evaluate(node)
        m.frame.node = node
        return m.facts.decide(truths.truth(m, value))
    goes_on = type(node.op) is ast.And
    facts, forks, found = m.facts, len(m.path), []
    try:
        for part in node.values:
            truth = m.identified(condition(m, part))
            found.append(truth)
            if truth is (not goes_on):
                break
            if truth is not goes_on:
                m.path.append(truth if goes_on else negated(truth))
                m.facts = m.facts.assuming(m.path[-1])
    finally:
        m.facts, m.path[forks:] = facts, []
    return all_of(found) if goes_on else any_of(found)


def _either(m: Interpreter, node: ast.BoolOp, at: int = 0) -> Value:
    value = m.evaluate(node.values[at])
    if at == len(node.values) - 1:
        return value
    truth, is_and = truths.truth(m, value), type(node.op) is ast.And
    return m.fork(
        truth if is_and else negated(truth),
        lambda: _either(m, node, at + 1),
        lambda: m.resolved(value) if is_and else m.present(value),
    )


def _conditional(m: Interpreter, node: ast.IfExp) -> Value:
    truth = condition(m, node.test)
    yes, no = partial(m.evaluate, node.body), partial(m.evaluate, node.orelse)
    return m.fork(truth, yes, no, spared_by(m, node.test) if truth is None else NEITHER)


def spared_by(m: Interpreter, test: ast.expr) -> Spared:
    """Of trips that are taken together, a flag no longer says which sizes it compared, and the
    loop's counter no longer says whether the trip is an early one."""
    match test:
        case ast.Attribute():
            return EITHER
        case ast.UnaryOp(op=ast.Not(), operand=ast.Name() | ast.Call() as inner):
            return spared_by(m, inner)[::-1]
        case ast.Compare(left, [op], [ast.Constant(value=int(number))]) if _is_a_count(m, left):
            is_early = m.may_be_first or number > isinstance(op, ast.Lt | ast.GtE)
            is_for_early_trips = isinstance(op, ast.Eq | ast.Lt | ast.LtE)
            return (True, is_early) if is_for_early_trips else (is_early, True)
    return (m.may_be_first, True) if _is_a_count(m, test) else NEITHER


def _is_a_count(m: Interpreter, node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", None) == "len"
    return isinstance(node, ast.Name) and names.look_up(m, node.id) is UNKNOWN


def _call(m: Interpreter, node: ast.Call) -> Value:
    callee, frame = m.evaluate(node.func), m.frame
    values, has_stars = [], False
    for part in node.args:
        if type(part) is ast.Starred:
            part, has_stars = part.value, True
        values.append(m.evaluate(part))
    arguments = Arguments(_spread(m, node.args, values) if has_stars else tuple(values), {})
    for keyword in node.keywords:
        values.append(value := m.evaluate(keyword.value))
        if keyword.arg:
            arguments.named[keyword.arg] = value
        else:
            named, is_open = dicts.as_named(m, value)
            arguments.named.update(named)
            arguments.is_open |= is_open
    frame.node, frame.accepted = node, []
    result = m.call(callee, arguments)
    if not m.depth:
        _vouch_for_call(m, node, callee, values)
    return result


def _spread(m: Interpreter, parts: list[ast.expr], values: list[Value]) -> Items:
    items: Items = ()
    for part, value in zip(parts, values, strict=True):
        items += m.items(value) if type(part) is ast.Starred else (value,)
    return items


def _vouch_for_call(m: Interpreter, node: ast.Call, callee: Value, values: list[Value]) -> None:
    if type(callee) in (Instance, Choice) and all(map(is_layer, options(m.present(callee)))):
        m.records.layer_calls.add(node)
    if not m.frame.accepted:
        return
    accepted = set(map(id, m.frame.accepted))
    passed: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
    for given, value in zip(passed, values, strict=True):
        parts = [value]
        if type(value) is DictValue and isinstance(given, ast.keyword) and not given.arg:
            parts = list(dicts.as_named(m, value)[0].values()) or parts
        if accepted.issuperset(map(id, parts)):
            m.vouch(*parts_of(given.value if isinstance(given, ast.keyword) else given))


def _comprehension(m: Interpreter, node: _Comprehension) -> Value:
    outer = m.frame
    first = m.evaluate(node.generators[0].iter)
    result = DictValue(()) if isinstance(node, ast.DictComp) else ListValue(())

    def add(at: int, tests: list[ast.expr]) -> None:
        if tests:
            m.fork(condition(m, tests[0]), lambda: add(at, tests[1:]), lambda: None)
        elif at + 1 < len(node.generators):
            loop(at + 1, m.evaluate(node.generators[at + 1].iter))
        elif isinstance(node, ast.DictComp):
            assert isinstance(result, DictValue)
            dicts.store(m, result, m.evaluate(node.key), m.evaluate(node.value))
        else:
            containers.extend(m, result, (m.evaluate(node.elt),))

    def loop(at: int, source: Value) -> None:
        clause = node.generators[at]

        def step(item: Value) -> None:
            assigning.assign(m, clause.target, item)
            add(at, clause.ifs)

        m.frame.node = clause.iter
        loops.run_through(m, source, step, lambda target, _: target in (scope, result))

    scope = Scope(outer.scope.source, node, outer.scope)
    frame = Frame(scope, node, outer.function, outer.receiver)
    with m.in_place_of(frame):
        loop(0, first)
    scope.is_over = not scope.is_captured
    if isinstance(result, ListValue):
        result.is_iterator = isinstance(node, ast.GeneratorExp)
    return ANYTHING if isinstance(node, ast.SetComp) else result


def _named(m: Interpreter, node: ast.NamedExpr) -> Value:
    value = assigning.identified(m, m.evaluate(node.value), node.target)
    scope = m.frame.scope
    while isinstance(scope.node, _Comprehension) and scope.parent:
        scope = scope.parent
    m.write(scope, node.target.id, value)
    m.note(node.target, value)
    return value


def _yield(m: Interpreter, node: ast.Yield | ast.YieldFrom) -> Value:
    value = node.value and m.evaluate(node.value)
    m.frame.node = node
    if isinstance(node, ast.Yield):
        value = (functions.as_yielded(m, value, node),)
    if m.frame.yielded is not None:
        containers.extend(m, m.frame.yielded, m.items(value))
    return ANYTHING


def _starred(m: Interpreter, node: ast.Starred) -> Value:
    return m.evaluate(node.value)


def is_about_sizes(m: Interpreter, test: ast.expr) -> list[Value] | None:
    """The two sides, if the test compares sizes or shapes."""
    if not isinstance(test, ast.Compare) or len(test.ops) != 1:
        return None
    with m.on_trial(), m.quietly():
        sides = [m.evaluate(test.left), m.evaluate(test.comparators[0])]
        sizes = [x for side in sides for x in (side if type(side) is tuple else [side])]
        return sides if all(map(is_dim, sizes)) else None
    return None


FORMS: Final[dict[type, Form]] = {
    **dict.fromkeys(ast.expr.__subclasses__(), _unfollowed),
    ast.Tuple: lambda m, node: _listed(m, node.elts),
    ast.List: lambda m, node: ListValue(_listed(m, node.elts)),
    ast.Set: lambda m, node: m.call(foreign("builtins.set"), Arguments((_listed(m, node.elts),))),
    ast.Dict: _dict,
    ast.JoinedStr: _text,
    ast.Slice: _slice,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _either,
    ast.IfExp: _conditional,
    ast.Call: _call,
    ast.Lambda: lambda m, node: functions.define(m, node),
    ast.NamedExpr: _named,
    ast.Starred: _starred,
    ast.Await: lambda m, node: m.evaluate(node.value),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _yield),
    **dict.fromkeys((ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp), _comprehension),
}
