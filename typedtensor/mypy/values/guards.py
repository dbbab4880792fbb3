"""Sizes that a program has itself compared, as in `assert n == h * w`.

Two variables differ unless the code says otherwise. Where it does, an error about them is dropped,
and the op's result is unknown.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from mypy import nodes
from mypy.nodes import Expression, Statement

from ..._shapes.dims import differ, symbols_in
from .definitions import spans
from .reader import Reader
from .value import is_dim, is_fixed

_Pair = tuple[Expression, Expression]


def is_guarded(reader: Reader, line: int, message: str) -> bool:
    """Whether the error on this line is about sizes that are known by then to be equal."""
    function = reader.checker.outermost_function
    pairs = list(_known_at(function.body.body if function else reader.checker.tree.defs, line))
    maker = function.info.get_method("__init__") if function and function.info else None
    if isinstance(maker, nodes.FuncDef) and maker is not function:
        pairs += _known_at(maker.body.body, None)
    clash = re.search(r"[^:;]+ (is|are) not [^:;]+", message)
    words = set(re.findall(r"\w+", clash[0] if clash else message))
    for left, right in ((reader.value(a), reader.value(b)) for a, b in pairs):
        are_shapes = is_fixed(left) and is_fixed(right)
        for a, b in zip(left, right, strict=False) if are_shapes else [(left, right)]:
            if is_dim(a) and is_dim(b) and differ(a, b):
                names = {name.name for name in symbols_in(a - b)}
                if names and names <= words:
                    return True
    return False


def _known_at(block: list[Statement], line: int | None) -> Iterator[_Pair]:
    """What is equal on the line, or else at the end of the block."""
    for statement in block:
        if line is not None and spans(statement, line):
            yield from _known_inside(statement, line)
            return
        if isinstance(statement, nodes.AssertStmt):
            yield from _equal_if(statement.expr, True)
        elif isinstance(statement, nodes.IfStmt) and _leaves(statement.body[0]):
            yield from _equal_if(statement.expr[0], False)


def _leaves(block: nodes.Block) -> bool:
    return any(isinstance(last, (nodes.RaiseStmt, nodes.ReturnStmt)) for last in block.body[-1:])


def _known_inside(statement: Statement, line: int) -> Iterator[_Pair]:
    if isinstance(statement, nodes.IfStmt):
        is_taken = spans(statement.body[0], line)
        branch = statement.body[0] if is_taken else statement.else_body
        if branch is not None and line >= branch.line:
            yield from _equal_if(statement.expr[0], is_taken)
            yield from _known_at(branch.body, line)
    elif isinstance(body := getattr(statement, "body", None), nodes.Block):
        yield from _known_at(body.body, line)


def _equal_if(condition: Expression, outcome: bool) -> Iterator[_Pair]:
    if isinstance(condition, nodes.ComparisonExpr):
        for operator, left, right in condition.pairwise():
            if operator == "==" if outcome else condition.operators == ["!="]:
                yield left, right
    elif isinstance(condition, nodes.UnaryExpr) and condition.op == "not":
        yield from _equal_if(condition.expr, not outcome)
    elif isinstance(condition, nodes.OpExpr) and condition.op == ("and" if outcome else "or"):
        yield from _equal_if(condition.left, outcome)
        yield from _equal_if(condition.right, outcome)
