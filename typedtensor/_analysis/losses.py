"""The places where a size that was known becomes unknown."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from .problems import Problem
from .running.records import Records
from .showing import unknown_in
from .values.objects import Foreign, Opaque, Value, is_vague
from .values.tensors import Static


def losses(
    tree: ast.Module, records: Records, values: Callable[[ast.AST], list[Value]]
) -> Iterator[Problem]:
    def lost(node: ast.AST) -> str | None:
        found = [unknown_in(value) for value in values(node)]
        return next(filter(None, found), None)

    meant = set(records.declared)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr):
            meant.add(node.value)
        elif isinstance(node, ast.Call) and not lost(node):
            meant.add(getattr(node.func, "value", node.func))  # Its unknown size is gone at once.
            meant.update(x for x in node.args if _name(x) == "`tensor`")
        if node in meant or (node in records.returned and _name(node) == "`tensor`"):
            continue
        if (operands := _operands(node)) is None or any(map(lost, operands)):
            continue
        what, cure = lost(node), "annotate it, or narrow it with `Tensor2D[...].check(x)`"
        if what is not None and not what.startswith("["):
            cure = "give its sizes as integers that the checker can follow"
        if what is None and values(node) and all(map(is_vague, values(node))):
            has_tensor = any(type(x) is Static for part in operands for x in values(part))
            is_foreign = any(
                type(x) in (Foreign, Opaque) for x in values(operands[0] if operands else node)
            )
            what = (
                "Any" if has_tensor and not is_foreign and not isinstance(node, ast.Call) else None
            )
        if what is not None:
            assert isinstance(node, ast.expr)
            yield Problem(
                node, "unknown-size", f"a size becomes unknown: {_name(node)} gives {what}; {cure}"
            )


def _operands(node: ast.AST) -> list[ast.expr] | None:
    """What an expression computes from. `None` if it computes nothing."""
    if isinstance(node, ast.Call):
        holder = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        return _flattened([node.func, *holder, *node.args, *(x.value for x in node.keywords)])
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        return _flattened([node.value, node.slice])
    return None


def _flattened(nodes: list[ast.expr]) -> list[ast.expr]:
    return [
        x
        for node in nodes
        for x in (_flattened(node.elts) if isinstance(node, ast.List | ast.Tuple) else [node])
    ]


def _name(node: ast.AST) -> str:
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        return f"`{name}`" if name else "this call"
    if isinstance(node, ast.BinOp):
        return f"`{ast.unparse(ast.BinOp(ast.Name(''), node.op, ast.Name(''))).strip()}`"
    return "this index" if isinstance(node, ast.Subscript) else "this comparison"
