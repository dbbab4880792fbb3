"""Which names carry a value from one trip of a loop to the next."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..syntax import nodes_under, per_node


class Carried(NamedTuple):
    read: frozenset[str]  # before the trip assigns them
    appended: frozenset[str]  # lists that it only adds to
    uses_item: bool
    indexes: bool  # with its item, or with what it works out from that


@per_node
def carried_by(loop: ast.For) -> Carried:
    appends = [
        call.func.value
        for call in nodes_under(loop)
        if isinstance(call, ast.Call)
        and isinstance(call.func, ast.Attribute)
        and call.func.attr == "append"
        and isinstance(call.func.value, ast.Name)
    ]
    uses = _read_first(loop.body, _stored(loop.target))
    read = frozenset(name.id for name in uses if name not in appends)
    is_used = not _stored(loop.target).isdisjoint(x.id for x in _read_first(loop.body, set()))
    appended = frozenset(name.id for name in appends) - read - _stored(loop)
    return Carried(read, appended, is_used, is_used and _indexes(loop))


def _indexes(loop: ast.For) -> bool:
    def uses(node: ast.AST) -> bool:
        return any(type(x) is ast.Name and x.id in names for x in nodes_under(node))

    names = _stored(loop.target)
    for statement in loop.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.BinOp | ast.Tuple):
            names |= _stored(statement) if uses(statement.value) else set()
    return any(isinstance(x, ast.Subscript) and uses(x.slice) for x in nodes_under(loop))


def _stored(node: ast.AST) -> set[str]:
    return {x.id for x in nodes_under(node) if type(x) is ast.Name and type(x.ctx) is ast.Store}


def _read_first(block: Sequence[ast.stmt], assigned: set[str]) -> Iterator[ast.Name]:
    def read_in(node: ast.AST) -> list[ast.Name]:
        changed = [x.target for x in nodes_under(node) if isinstance(x, ast.AugAssign)]
        names = (x for x in nodes_under(node) if type(x) is ast.Name and x.id not in assigned)
        return [x for x in names if type(x.ctx) is not ast.Store or x in changed]

    for statement in block:
        if isinstance(statement, ast.For):
            yield from read_in(statement.iter)
            yield from _read_first(statement.body, assigned | _stored(statement.target))
            yield from _read_first(statement.orelse, assigned)
        elif isinstance(statement, ast.If | ast.While):
            yield from read_in(statement.test)
            yield from _read_first(statement.body, assigned)
            yield from _read_first(statement.orelse, assigned)
        else:
            yield from read_in(statement)
            if isinstance(statement, ast.Assign):
                assigned = assigned.union(*map(_stored, statement.targets))
