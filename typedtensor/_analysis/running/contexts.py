"""`try` and `with`: blocks that an error may end, and that clean up however they end."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

from ..syntax import own_statements
from ..values.objects import ANYTHING, Arguments, Function, Instance, Value
from . import assigning, attributes, unsettling
from .machine import PathEnds

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_CATCHERS: Final = ("raises", "suppress", "assertRaises", "assertRaisesRegex")


def _cleaning_up(m: Interpreter, work: Callable[[], object], clean: Callable[[], object]) -> None:
    """A `return`, a `break` or a `continue` finds `clean` in the frame, and runs it itself."""
    cleanups = m.frame.cleanups
    cleanups.append((len(m.frame.loops), clean))
    try:
        try:
            work()
        finally:
            cleanups.pop()
    except PathEnds:
        with m.on_trial():
            clean()
        raise
    clean()


def run_try(m: Interpreter, statement: ast.Try) -> None:
    def body() -> None:
        with m.catching_errors(bool(statement.handlers)):
            m.run(statement.body)
        m.run(statement.orelse)

    def handle(handlers: list[ast.ExceptHandler]) -> None:
        def first() -> None:
            if handlers[0].name:
                m.write(m.frame.scope, handlers[0].name, ANYTHING)
            m.run(handlers[0].body)

        m.fork(None if handlers[1:] else True, first, lambda: handle(handlers[1:]))

    def after_an_error() -> None:
        """It need not fit a caller whose arguments give no such error."""
        unsettling.unsettle_names(m, m.frame.scope, statement)
        with m.catching_errors(True):
            handle(statement.handlers)

    whole = partial(m.fork, None if statement.handlers else True, body, after_an_error)
    _cleaning_up(m, whole, partial(m.run, statement.finalbody))


def run_with(m: Interpreter, statement: ast.With) -> None:
    catches, exits = False, []
    for item in statement.items:
        context, callee = m.evaluate(item.context_expr), getattr(item.context_expr, "func", None)
        catches |= getattr(callee, "attr", getattr(callee, "id", None)) in _CATCHERS
        if isinstance(context, Instance):
            exits.append(attributes.attribute(m, context, "__exit__"))
            catches |= _may_swallow(exits[-1])
            context = m.call(attributes.attribute(m, context, "__enter__"), Arguments())
        else:
            context = ANYTHING
        if item.optional_vars is not None:
            assigning.assign(m, item.optional_vars, context)

    def body() -> None:
        with m.catching_errors(catches):
            m.fork(None if catches else True, partial(m.run, statement.body), lambda: None)

    def leave() -> None:
        for method in reversed(exits):
            m.frame.node = statement
            m.call(method, Arguments((None, None, None)))

    _cleaning_up(m, body, leave)


def _may_swallow(leave: Value) -> bool:
    """Whether this `__exit__` may return something true."""
    function = getattr(leave, "function", None)
    if not isinstance(function, Function) or function.scope.source.is_library:
        return False
    results = (x.value for x in own_statements(function.node) if isinstance(x, ast.Return))
    return any(x is not None and getattr(x, "value", True) for x in results)
