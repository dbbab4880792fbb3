"""The standard library's functions that make a method or a context out of a function."""

from __future__ import annotations

import ast
import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from ..running import unsettling
from ..syntax import is_generator, per_node
from ..values.objects import (
    ANYTHING,
    Arguments,
    Bound,
    Function,
    Instance,
    Native,
    Value,
    empty_class,
)
from .natives import native

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_CONTEXT: Final = empty_class("context")


def _in_role(role: Any, m: Interpreter, given: Arguments) -> Value:
    function, setter = given.get(0), given.get(1, "fset")
    if type(function) is not Function:
        return function if role == "static" else ANYTHING
    return replace(function, role=role, setter=setter if type(setter) is Function else None)


native("staticmethod")(partial(_in_role, "static"))
native("classmethod")(partial(_in_role, "class"))
native("property")(partial(_in_role, "property"))
native("types.MethodType")(lambda m, given: Bound(given.get(0), given.get(1)))


@native("contextlib.nullcontext")
def context(m: Interpreter, given: Arguments) -> Value:
    """It takes what `with` gives, and perhaps a function for the end of the block."""
    result = Instance(_CONTEXT)
    result.cells["__enter__"] = Native(lambda m, _: given.get(0))
    result.cells["__exit__"] = Bound(given.get(1, default=Native(lambda m, _: None)), None)
    return result


@native("contextlib.contextmanager")
def manager(m: Interpreter, given: Arguments) -> Value:
    function = given.get(0)
    if type(function) is Function and (node := _as_context(function.node)) is not None:
        return replace(function, node=node)
    unsettling.escape(m, given, lists=False)
    return ANYTHING


@per_node
def _as_context(node: ast.AST) -> ast.FunctionDef | None:
    """The generator as a function that returns a context, which runs what follows its `yield`."""
    if not isinstance(node, ast.FunctionDef) or (parts := _around_yield(node.body)) is None:
        return None
    before, value, after = parts
    leave, last = ast.parse("def leave(*_): pass\nreturn make(value, leave)").body
    assert isinstance(leave, ast.FunctionDef) and isinstance(last, ast.Return)
    for made in (*ast.walk(leave), *ast.walk(last)):
        ast.copy_location(made, node)
    leave.body = [x for x in before if isinstance(x, ast.Global | ast.Nonlocal)] + after
    call: Any = last.value
    call.func = ast.copy_location(ast.Constant(Native(context)), node)  # type: ignore[arg-type]
    call.args[0] = value or ast.copy_location(ast.Constant(None), node)
    whole = ast.FunctionDef(**{name: copy.copy(getattr(node, name)) for name in node._fields})
    whole.body, whole.returns = [*before, leave, last], None
    return None if is_generator(whole) or is_generator(leave) else ast.copy_location(whole, node)


def _around_yield(
    block: list[ast.stmt],
) -> tuple[list[ast.stmt], ast.expr | None, list[ast.stmt]] | None:
    for at, statement in enumerate(block):
        match statement:
            case ast.Expr(value=ast.Yield(value=value)):
                return block[:at], value, block[at + 1 :]
            case ast.Try() | ast.With() if inner := _around_yield(statement.body):
                ends = getattr(statement, "orelse", []) + getattr(statement, "finalbody", [])
                if any(item.optional_vars for item in getattr(statement, "items", ())):
                    return None
                if getattr(statement, "handlers", None):  # It may swallow an error.
                    ends += [ast.copy_location(ast.Return(ast.Constant(True)), statement)]
                return block[:at] + inner[0], inner[1], inner[2] + ends + block[at + 1 :]
    return None
