"""Finding the code that one of mypy's errors is about, from its line and column."""

from __future__ import annotations

from functools import cached_property
from typing import TypeVar

from mypy import nodes
from mypy.nodes import Context, Expression, Statement
from mypy.types import FunctionLike, Instance, Type, TypeVarType, get_proper_type

from ._compat import Checker, ErrorInfo, find_member, get_subexpressions

E = TypeVar("E", bound=Expression)


class Place:
    """An error, and the code at its position."""

    def __init__(self, checker: Checker, info: ErrorInfo) -> None:
        self.checker, self.info = checker, info

    def starts(self, node: Context) -> bool:
        return (node.line, node.column) == (self.info.line, self.info.column)

    def is_on(self, node: Context) -> bool:
        """Whether the error marks just this node. `x` and `x.sum()` start alike."""
        end = node.end_line, node.end_column
        return self.starts(node) and (
            None in end or end == (self.info.end_line, self.info.end_column)
        )

    def is_inside(self, node: Context) -> bool:
        here = self.info.line, self.info.column
        if self.info.column < 0 or node.end_line is None or node.end_column is None:
            return node.line <= self.info.line <= (node.end_line or node.line)
        return (node.line, node.column) <= here <= (node.end_line, node.end_column)

    @cached_property
    def path(self) -> list[Statement]:
        """The statements around the error, from the top of the file inwards."""
        found: list[Statement] = []
        block = self.checker.tree.defs
        while (inner := next((x for x in block if self._holds(x)), None)) is not None:
            found.append(inner)
            block = statements_in(inner)
        return found

    def _holds(self, statement: Statement) -> bool:
        """A decorated or overloaded function does not always span its own parts."""
        is_wrapper = isinstance(statement, (nodes.Decorator, nodes.OverloadedFuncDef))
        return self.is_inside(statement) or (
            is_wrapper and any(map(self._holds, statements_in(statement)))
        )

    @property
    def statement(self) -> Statement | None:
        return self.path[-1] if self.path else None

    @cached_property
    def expressions(self) -> list[Expression]:
        """Those of the statement, the outer before the inner."""
        return get_subexpressions(self.statement) if self.statement else []

    def all(self, kind: type[E]) -> list[E]:
        return [expr for expr in self.expressions if isinstance(expr, kind)]

    def marked(self, kind: type[E]) -> E | None:
        """The expression of this kind that the error marks."""
        return next(filter(self.is_on, self.all(kind)), None)


def statements_in(statement: Statement) -> list[Statement]:
    if isinstance(statement, nodes.Block):
        return statement.body
    if isinstance(statement, nodes.OverloadedFuncDef):
        return [*statement.items, *filter(None, [statement.impl])]
    names = "func", "defs", "body", "bodies", "handlers", "else_body", "finally_body"
    parts = [getattr(statement, name, None) for name in names]
    blocks = [x for part in parts for x in (part if isinstance(part, list) else [part]) if x]
    return [
        x for block in blocks for x in (block.body if isinstance(block, nodes.Block) else [block])
    ]


def callable_of(checker: Checker, callee: Expression) -> FunctionLike | None:
    """The signatures of what is called. Once a call is checked, its variables are solved."""
    typ = checker.type_of(callee)
    return typ if isinstance(typ, FunctionLike) else method_of(typ, "__call__")


def method_of(holder: Type, name: str) -> FunctionLike | None:
    holder = get_proper_type(holder)
    if isinstance(holder, TypeVarType):
        holder = get_proper_type(holder.upper_bound)
    if not isinstance(holder, Instance):
        return None
    method = get_proper_type(find_member(name, holder, holder, is_operator=True))
    return method if isinstance(method, FunctionLike) else None
