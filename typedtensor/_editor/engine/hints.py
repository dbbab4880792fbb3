"""Where shapes are shown: after a statement, beside an axis's number, and under the mouse."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, Final

from ..._analysis import Survey
from ..._analysis.showing import shown, sizes_of
from ..._analysis.syntax import own_expressions, statements_under
from ..._analysis.values.joining import is_fixed
from ..._analysis.values.objects import ITEMS, Choice, ListValue, Repeat, Value, is_layer, options
from ..._analysis.values.tensors import ANY_AXES, OWNS_TAPE, Static, merged, parts_of
from ..._shapes.dims import UNKNOWN
from ..records import Hint, Hover, Place
from ..text import Text

_AXIS_OF_RESULT: Final = ("concat", "stack", "unsqueeze")
_MOST_LAYERS: Final = 24
_MOST_SIZES: Final = 3


def hints(survey: Survey) -> tuple[Hint, ...]:
    text, found = Text(survey.source.text), []
    for node in statements_under(survey.source.tree):
        if "axis" in "".join(text.lines[node.lineno - 1 : node.end_lineno]):
            for call in (x for x in own_expressions(node) if type(x) is ast.Call):
                found += [Hint(text.end(at), name, "axis") for at, name in _axes(survey, call)]
        if isinstance(node, ast.For):
            parts = _unpacked(node.target)
            found += [Hint(text.end(x), said, "shape") for x in parts if (said := label(survey, x))]
        elif said := _after(survey, node):
            found.append(Hint(text.end(node), said, "shape"))
    return tuple(sorted(found))


def label(survey: Survey, node: ast.AST) -> str:
    """Nothing where there is no tensor, or nothing is known of its shape."""
    values = survey.values(node)
    if {*map(type, values)} == {Static}:
        return _of_tensors(*values)
    return _as_one([x for value in values for x in options(_briefly(value))])


@lru_cache(maxsize=4096)
def _of_tensors(*tensors: Static) -> str:
    return _as_one([x for x in map(_briefly, tensors) if x is not None])


def _as_one(values: list[Value]) -> str:
    """Of several calls' results, such as `[8, 7|5, 64]`. The mouse shows them one by one."""
    values = [x for x in values if x is not None]
    if len(values) > 1 and all(map(is_fixed, values)) and len(set(map(len, values))) == 1:
        parts = [_as_one([y for x in xs for y in options(x)]) for xs in zip(*values, strict=True)]
        return f"({', '.join(part or '_' for part in parts)})" if any(parts) else ""
    if len(values) < 2 or any(type(x) is not Static for x in values):
        return shown(values)
    if len({(len(x.shape), x.dtype) for x in values}) > 1:
        return shown(values)
    axes = [
        list(dict.fromkeys(map(str, xs))) for xs in zip(*(x.shape for x in values), strict=True)
    ]
    sizes: Any = tuple("|".join(xs[:_MOST_SIZES] + ["…"] * bool(xs[_MOST_SIZES:])) for xs in axes)
    return shown([replace(merged(values), shape=sizes)])


def _briefly(value: Value, depth: int = 0) -> Value:
    """Without layers, and without a tape that only repeats the signature's variable."""
    if type(value) is Static and value.shape != (ANY_AXES,):
        return value if value.tape == OWNS_TAPE else Static(value.shape, None, value.dtype)
    if depth > _MOST_LAYERS:
        return None
    if type(value) is tuple:
        return tuple(_briefly(item, depth + 1) for item in value)
    if type(value) is Choice:
        return Choice(value.condition, *_briefly((value.yes, value.no), depth))
    if type(value) is Repeat:
        return Repeat(_briefly(value.items, depth), value.count)
    return ListValue(_briefly(value.cells[ITEMS], depth + 8)) if type(value) is ListValue else None


def _after(survey: Survey, statement: ast.stmt) -> str:
    if isinstance(statement, ast.Return | ast.Expr):
        return label(survey, statement.value) if statement.value else ""
    if isinstance(statement, ast.Assign):
        target = statement.targets[0]
    elif isinstance(statement, ast.AugAssign | ast.AnnAssign) and statement.value:
        target = statement.target
    else:
        return ""
    parts = list(_unpacked(target))
    labels = [label(survey, part) for part in parts]
    if len(set(labels)) == 1 and labels[0]:
        return labels[0] + " each" * (len(parts) > 1)
    return ", ".join(
        f"{ast.unparse(x)}: {said}" for x, said in zip(parts, labels, strict=True) if said
    )


def _unpacked(target: ast.expr) -> Iterator[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        for item in target.elts:
            yield from _unpacked(item)
    elif not isinstance(target, ast.Subscript):
        yield target.value if isinstance(target, ast.Starred) else target


def _axes(survey: Survey, call: ast.Call) -> Iterator[tuple[ast.expr, str]]:
    """Each number in the call's `axis=`, with the size that it picks."""
    given = next((keyword.value for keyword in call.keywords if keyword.arg == "axis"), None)
    if given is None:
        return
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    holders = (
        [call] if name in _AXIS_OF_RESULT else [getattr(call.func, "value", call.func), *call.args]
    )
    values = ([x for value in survey.values(at) for x in options(value)] for at in holders)
    tensors = next(
        (found for found in values if found and all(type(x) is Static for x in found)), []
    )
    for item in given.elts if isinstance(given, ast.Tuple) else [given]:
        if (number := ast.unparse(item)).removeprefix("-").isdecimal():
            sizes = {_size(x, int(number)) for x in tensors}
            if len(sizes) == 1 and (size := sizes.pop()) is not UNKNOWN:
                yield item, f"size {size}" if isinstance(size, int) else str(size)


def _size(x: Static, axis: int) -> Value:
    head, run, tail = parts_of(x.shape)
    sizes = tail if run and axis < 0 else head
    return sizes[axis] if -len(sizes) <= axis < len(sizes) else UNKNOWN


def hover(survey: Survey, place: Place) -> Hover | None:
    """Of the innermost expression there. The name of a function stands for its result."""
    text = Text(survey.source.text)
    around = [
        node
        for node in ast.walk(survey.source.tree)
        if isinstance(node, ast.expr | ast.arg)
        and node.lineno <= place.line + 1 <= (node.end_lineno or 0)
        and text.span(node).start <= place < text.span(node).end
    ]
    inner = None
    for node in reversed(around):
        if inner is not None and getattr(node, "func", None) is not inner:
            break
        every = (_in_full(x) for value in survey.values(node) for x in options(value))
        if said := " or ".join(dict.fromkeys(filter(None, every))):
            name = node.arg if isinstance(node, ast.arg) else _name(node)
            return Hover(text.span(node), f"{name}: {said}" if name else said)
        inner = node
    return None


def _in_full(value: Value) -> str:
    if type(value) is Static:
        return " ".join(map(str, filter(None, [value, value.dtype, value.tape])))
    if not is_layer(value):
        return shown([value])
    inner = value.cells.get(ITEMS)
    if not is_fixed(inner) or len(inner) > _MOST_LAYERS:
        return _layer(value)
    return f"{value.cls.name}({', '.join(_layer(x) if is_layer(x) else '...' for x in inner)})"


def _layer(layer: Value) -> str:
    """Past two sizes, the call that made it says more than they do."""
    call = layer.made and layer.made.node
    if not 0 < len(sizes_of(layer)) <= 2 and isinstance(call, ast.Call):
        return f"{layer.cls.name}({', '.join(map(ast.unparse, [*call.args, *call.keywords]))})"
    return shown([layer]) or str(layer.cls.name)


def _name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute) and (holder := _name(node.value)):
        return f"{holder}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None
