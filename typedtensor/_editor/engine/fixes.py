"""Edits that apply the cure that a message names. The caller keeps those that work."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Final

from ..._analysis import Survey
from ..records import Edit, Fix, Place, Problem, Span
from ..text import Text
from .hints import label

_SUFFIX: Final = re.compile(
    r"`(?P<suffix>(?:\.\w+(?:\([^`]*?\))?)+)`(?: on (?P<operand>the left|the right|\[[^]]*\]))?"
)
_CONVERSION: Final = re.compile(r"\.astype\((?:tt\.)?(\w+)\)")
_AXIS: Final = re.compile(r"\baxis=(-?\d+)`? would fit")
_KEEPDIMS: Final = "keepdims=True"
_NEED_ARGUMENTS: Final = (".astype", ".unsqueeze", ".reshape", ".permute", ".squeeze")
_PRIMARY: Final = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)
_REDUCTIONS: Final = ("sum", "mean", "max", "min", "var", "std", "prod", "norm", "logsumexp")
_LIBRARY: Final = "typedtensor"


def proposals(survey: Survey, problem: Problem) -> Iterator[Fix]:
    text, tree = Text(survey.source.text), survey.source.tree
    operation = _operation(tree, text, problem.span)
    if operation is None:
        return
    operands = [x for x in _operands(operation) if label(survey, x)]
    if _KEEPDIMS in problem.message:
        for call in filter(None, (_reduction(tree, operand) for operand in operands)):
            edit = _with_keyword(text, call, "keepdims", "True")
            yield Fix(f"Pass `{_KEEPDIMS}` to `{_brief(call.func)}`", problem, (edit,))
    if (axis := _AXIS.search(problem.message)) and isinstance(operation, ast.Call):
        edit = _with_keyword(text, operation, "axis", axis[1])
        yield Fix(f"Pass `axis={axis[1]}`", problem, (edit,))
    for cure in _SUFFIX.finditer(problem.message):
        suffix, imports = _spelled(cure["suffix"], tree)
        if suffix and suffix not in _NEED_ARGUMENTS:
            for operand in _meant(operands, cure, survey):
                edits = (*imports, *_appended(text, operand, suffix, operation))
                yield Fix(f"Add `{suffix}` to `{_brief(operand)}`", problem, edits)


def _operation(tree: ast.Module, text: Text, span: Span) -> ast.AST | None:
    """The operation at the span, or the innermost one around it."""
    kinds = (ast.BinOp, ast.Compare, ast.Call, ast.Subscript, ast.AugAssign)
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, kinds)
        and node.lineno <= span.start.line + 1 <= (node.end_lineno or 0)
        and text.span(node).start <= span.start
        and span.end <= text.span(node).end
    ]
    return around[-1] if around else None


def _operands(operation: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(operation):
        if isinstance(child, ast.List | ast.Tuple | ast.keyword):
            yield from _operands(child)
        elif child is getattr(operation, "func", None):
            if isinstance(child, ast.Attribute):
                yield child.value
        elif isinstance(child, ast.expr) and child is not getattr(operation, "target", None):
            yield child


def _meant(operands: list[ast.expr], cure: re.Match[str], survey: Survey) -> list[ast.expr]:
    side = cure["operand"] or ""
    if side.startswith("["):
        return [x for x in operands if label(survey, x).startswith(side)]
    return {"the left": operands[:1], "the right": operands[-1:]}.get(side, operands)


def _reduction(tree: ast.Module, operand: ast.expr) -> ast.Call | None:
    """The reduction that gave the operand, here or where its name was last assigned."""
    value = operand
    if isinstance(operand, ast.Name):
        earlier = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign)
            and node.lineno < operand.lineno
            and any(getattr(target, "id", None) == operand.id for target in node.targets)
        ]
        value = max(earlier, key=lambda node: node.lineno).value if earlier else operand
    calls = [
        node
        for node in ast.walk(value)
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _REDUCTIONS
    ]
    return calls[0] if calls else None


def _with_keyword(text: Text, call: ast.Call, name: str, value: str) -> Edit:
    for keyword in call.keywords:
        if keyword.arg == name:
            return Edit(text.span(keyword.value), value)
    closing = text.span(call).end
    place = Place(closing.line, closing.column - 1)
    if call.keywords:
        last = text.span(call.keywords[-1]).end
        return Edit(Span(last, last), f", {name}={value}")
    before = "\n".join([*text.lines[: place.line], text.lines[place.line][: place.column]])
    comma = ", " if call.args and not before.rstrip().endswith(",") else ""
    return Edit(Span(place, place), f"{comma}{name}={value}")


def _appended(text: Text, operand: ast.expr, suffix: str, operation: ast.AST) -> list[Edit]:
    start, end = text.span(operand)
    around = text.lines[start.line][: start.column][-1:] + text.lines[end.line][end.column :][:1]
    if around == "()" and isinstance(operation, ast.BinOp | ast.Compare | ast.AugAssign):
        after = Place(end.line, end.column + 1)
        return [Edit(Span(after, after), suffix)]
    if isinstance(operand, _PRIMARY):
        return [Edit(Span(end, end), suffix)]
    return [Edit(Span(start, start), "("), Edit(Span(end, end), f"){suffix}")]


def _spelled(suffix: str, tree: ast.Module) -> tuple[str, tuple[Edit, ...]]:
    """With a dtype under the name that the file has for it, or else with an import of it."""
    if (conversion := _CONVERSION.fullmatch(suffix)) is None:
        return suffix, ()
    dtype, imports = conversion[1], []
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            imports += [node] * (module != "__future__")
            for alias in node.names:
                if (module, alias.name) == (None, _LIBRARY):
                    return f".astype({alias.asname or _LIBRARY}.{dtype})", ()
                if (module, alias.name) == (_LIBRARY, dtype):
                    return f".astype({alias.asname or dtype})", ()
    if not imports:
        return "", ()
    top = Place(imports[-1].lineno - 1, 0)
    return f".astype({dtype})", (Edit(Span(top, top), f"from {_LIBRARY} import {dtype}\n"),)


def _brief(node: ast.expr) -> str:
    code = ast.unparse(node)
    return code if len(code) <= 40 else f"...{code[-37:]}"
