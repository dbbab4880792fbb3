"""Which two types one of mypy's errors found unlike.

An error has only a code and a position. The code there tells what was given and what was needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from mypy import errorcodes as codes
from mypy import nodes
from mypy.nodes import Expression
from mypy.types import (
    CallableType,
    Instance,
    PartialType,
    TupleType,
    Type,
    TypedDictType,
    get_proper_type,
)

from .._compat import (
    actuals_by_formal,
    erase_typevars,
    expand_type,
    fill_typevars,
    find_member,
    is_subtype,
    map_instance_to_supertype,
)
from ..values.reader import Reader
from ..values.types import members, unknown
from .places import Place, callable_of, method_of


class Mismatch(NamedTuple):
    """`where` names the place for a message, and `source` is the value as it is written."""

    got: Type
    needed: Type
    where: str
    source: Expression | None = None


def at(place: Place) -> list[Mismatch]:
    """The pairs at the error's place that mypy refuses. None for an error of another kind."""
    finder = _FINDERS.get(place.info.code)
    return [x for x in finder(place) if not is_subtype(x.got, x.needed)] if finder else []


def value_of(place: Place) -> tuple[Expression, Type | None] | None:
    """What the statement returns or assigns, and the type that mypy expects of it."""
    statement, reader = place.statement, place.reader
    if isinstance(statement, nodes.ReturnStmt) and statement.expr:
        return statement.expr, reader.checker.expected_result
    if not isinstance(statement, nodes.AssignmentStmt):
        return None
    target = statement.lvalues[-1]
    variable = target.node if isinstance(target, nodes.NameExpr) else None
    may_change = isinstance(variable, nodes.Var) and variable.is_inferred
    return statement.rvalue, None if may_change else _declared(reader, target)


def _given(reader: Reader, source: Expression, needed: Type, where: str) -> Mismatch:
    return Mismatch(reader.stored(source), needed, where, source)


def _returned(place: Place) -> Iterator[Mismatch]:
    statement, needed = place.statement, place.reader.checker.expected_result
    result = statement.expr if isinstance(statement, nodes.ReturnStmt) else None
    if result and needed and place.is_on(result):
        yield _given(place.reader, result, needed, f"{place.function_name}: the result")


def _assigned(place: Place) -> Iterator[Mismatch]:
    statement, reader = place.statement, place.reader
    if isinstance(statement, nodes.AssignmentStmt):
        for target in statement.lvalues:
            yield from _stored(reader, target, statement.rvalue, reader.stored(statement.rvalue))
    elif isinstance(statement, nodes.OperatorAssignmentStmt):
        result = nodes.OpExpr(statement.op, statement.lvalue, statement.rvalue)
        result.set_line(statement)
        yield from _stored(reader, statement.lvalue, None, reader.checker.infer(result))
    elif isinstance(statement, nodes.ForStmt) and statement.inferred_item_type:
        yield from _stored(reader, statement.index, None, statement.inferred_item_type)
    elif isinstance(statement, nodes.FuncDef):
        for argument in statement.arguments:
            default, parameter = argument.initializer, argument.variable
            if default and parameter.type and place.starts(default):
                yield _given(reader, default, parameter.type, f"the default of `{parameter.name}`")


def _stored(
    reader: Reader, target: Expression, source: Expression | None, got: Type
) -> Iterator[Mismatch]:
    """What goes into the target, or into each of the names that it is unpacked into."""
    if not isinstance(target, (nodes.TupleExpr, nodes.ListExpr)):
        if (needed := _declared(reader, target)) is not None:
            yield Mismatch(got, needed, _target_name(target), source)
    elif isinstance(source, (nodes.TupleExpr, nodes.ListExpr)):
        for part, item in zip(target.items, source.items, strict=False):
            yield from _stored(reader, part, item, reader.stored(item))
    else:
        for whole in members(got):
            for part, typ in zip(target.items, _unpacked(whole, len(target.items)), strict=False):
                yield from _stored(reader, part, None, typ)


def _unpacked(whole: Type, count: int) -> list[Type]:
    whole = get_proper_type(whole)
    if isinstance(whole, TupleType):
        return whole.items if len(whole.items) == count else []
    return [whole.args[0]] * count if isinstance(whole, Instance) and len(whole.args) == 1 else []


def _declared(reader: Reader, target: Expression) -> Type | None:
    """The type of a name, an attribute or an item, whatever it holds at present."""
    if isinstance(target, nodes.IndexExpr):
        setter = method_of(reader.stored(target.base), "__setitem__")
        return setter.items[0].arg_types[-1] if setter else None
    declared = reader.declared(target) if isinstance(target, nodes.RefExpr) else None
    return None if isinstance(declared, PartialType) else declared


def _target_name(target: Expression) -> str:
    if isinstance(target, nodes.IndexExpr):
        return f"an item of {_target_name(target.base)}"
    if isinstance(target, nodes.MemberExpr) and isinstance(target.expr, nodes.NameExpr):
        return f"`{target.expr.name}.{target.name}`"
    return f"`{target.name}`" if isinstance(target, nodes.NameExpr) else "the target"


def _passed(place: Place) -> Iterator[Mismatch]:
    statement, reader = place.statement, place.reader
    for call in place.all(nodes.CallExpr):
        for index, argument in enumerate(call.args):
            if place.is_on(argument) and not call.arg_kinds[index].is_star():
                yield from _argument(reader, call, index)
    if isinstance(statement, nodes.OperatorAssignmentStmt) and place.is_on(statement.rvalue):
        method = method_of(reader.stored(statement.lvalue), "__iadd__")
        if statement.op == "+" and isinstance(method, CallableType):
            yield _given(reader, statement.rvalue, method.arg_types[0], "what is added")


def _argument(reader: Reader, call: nodes.CallExpr, index: int) -> Iterator[Mismatch]:
    signature = callable_of(reader, call.callee)
    if not isinstance(signature, CallableType):
        return
    name = (signature.name or "this call").partition(" of ")[0]
    where = f"{name}: argument {call.arg_names[index] or index + 1}"
    unsolved = {variable.id for variable in signature.variables}
    for formal, actuals in enumerate(actuals_by_formal(call, signature)):
        if index in actuals:
            needed = erase_typevars(signature.arg_types[formal], unsolved)
            yield _given(reader, call.args[index], needed, where)


def _item_type(reader: Reader, display: Expression) -> Type:
    """What a list's items must be. mypy may report an item before it stores the list's type."""
    options = members(reader.checker.type_of(display) or reader.checker.expected or unknown())
    return next((x.args[-1] for x in options if isinstance(x, Instance) and x.args), unknown())


def _listed(place: Place) -> Iterator[Mismatch]:
    reader = place.reader
    for display in place.all(nodes.ListExpr):
        for index, item in enumerate(display.items):
            if not isinstance(item, nodes.StarExpr) and place.is_on(item):
                yield _given(reader, item, _item_type(reader, display), f"list item {index}")


def _entered(place: Place) -> Iterator[Mismatch]:
    reader = place.reader
    for display in place.all(nodes.DictExpr):
        whole = reader.stored(display)
        for index, (key, value) in enumerate(display.items):
            if key and place.starts(key) and isinstance(whole, Instance):
                yield _given(reader, key, whole.args[0], f"the key of dict entry {index}")
                yield _given(reader, value, whole.args[1], f"dict entry {index}")


def _keyed(place: Place) -> Iterator[Mismatch]:
    """The items of a `TypedDict`, in a display, in a call or assigned to."""
    statement, reader = place.statement, place.reader
    entries: list[tuple[Expression, object, Expression]] = []
    for display in place.all(nodes.DictExpr):
        entries += [(display, key and reader.value(key), value) for key, value in display.items]
    for call in place.all(nodes.CallExpr):
        entries += [(call, *pair) for pair in zip(call.arg_names, call.args, strict=True)]
    if isinstance(statement, nodes.AssignmentStmt):
        targets = [x for x in statement.lvalues if isinstance(x, nodes.IndexExpr)]
        entries += [(x.base, reader.value(x.index), statement.rvalue) for x in targets]
    for holder, key, value in entries:
        whole = reader.stored(holder)
        items = whole.items if isinstance(whole, TypedDictType) else {}
        if isinstance(key, str) and key in items and place.is_on(value):
            yield _given(reader, value, items[key], f'item "{key}"')


def _yielded_or_collected(place: Place) -> Iterator[Mismatch]:
    """These have no code of their own."""
    reader, checker = place.reader, place.reader.checker
    if (given := place.marked(nodes.YieldExpr)) and given.expr:
        where = f"{place.function_name}: what is yielded"
        yield _given(reader, given.expr, checker.expected_yield, where)
    for whole in place.all(nodes.ListComprehension):
        if place.is_on(item := whole.generator.left_expr):
            yield _given(reader, item, _item_type(reader, whole), "each item of the list")


def _overridden(place: Place) -> Iterator[Mismatch]:
    """A method's result against that of each method it overrides, whose arguments it takes."""
    method = place.statement
    if not isinstance(method, nodes.FuncDef) or not method.info or place.info.line != method.line:
        return
    own = fill_typevars(method.info)
    if not isinstance(own, Instance):
        return
    ours = get_proper_type(find_member(method.name, own, own))
    for base in method.info.mro[1:]:
        if method.name not in base.names or not isinstance(ours, CallableType):
            continue
        theirs = get_proper_type(
            find_member(method.name, map_instance_to_supertype(own, base), own)
        )
        if not isinstance(theirs, CallableType):
            continue
        # Each method has variables of its own, and those of one name stand for each other.
        named = {variable.name: variable for variable in ours.variables}
        alike = {x.id: named[x.name] for x in theirs.variables if x.name in named}
        theirs = expand_type(theirs.copy_modified(variables=[]), alike)
        arguments = ours.copy_modified(variables=[], ret_type=unknown())
        if is_subtype(arguments, theirs):
            where = f"{method.name}, to override that of {base.name}: the result"
            yield Mismatch(ours.ret_type, theirs.ret_type, where)


_FINDERS: Final[dict[codes.ErrorCode | None, Callable[[Place], Iterator[Mismatch]]]] = {
    codes.RETURN_VALUE: _returned,
    codes.ASSIGNMENT: _assigned,
    codes.ARG_TYPE: _passed,
    codes.LIST_ITEM: _listed,
    codes.DICT_ITEM: _entered,
    codes.TYPEDDICT_ITEM: _keyed,
    codes.MISC: _yielded_or_collected,
    codes.OVERRIDE: _overridden,
}
