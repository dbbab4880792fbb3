"""Ops that their rules allow, but that are hardly meant, or fit only by chance."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final, TypeAlias

from ..._errors import ShapeError
from ..._shapes import dtypes
from ..._shapes.dims import UNKNOWN, Polynomial, Variable, as_symbol, symbol, symbols_in
from ..values.objects import Instance, Value
from ..values.tensors import Run, Static
from .obligations import under
from .ranges import need_in_range

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Check: TypeAlias = Callable[["Interpreter", dict[str, Value], Instance | None], bool | None]
"""It takes an op's operands and its layer. If it gives true, the op's result is not to be used."""

_BATCH: Final = symbol("B", Variable("typedtensor.sizes"))


def _lacks_a_transpose(m: Interpreter, given: dict[str, Value], _: object) -> bool:
    """`q @ k` would fit only for the one length that happens to be the size of a head."""
    a, b = given.values()
    if m.depth or type(a) is not Static or type(b) is not Static or len(a.shape) < 3:
        return False
    a, b = (under(m.facts.needed)(m.under_facts(x)) for x in (a, b))
    (rows, width), length = a.shape[-2:], as_symbol(a.shape[-2])
    if a.shape[-2:] != b.shape[-2:] or length is None or length in m.settings:
        return False
    if type(length.key) is not Variable or not isinstance(width, Polynomial):
        return False
    if length in symbols_in(width) or not any(name in m.settings for name in symbols_in(width)):
        return False
    m.fail(
        ShapeError(
            f"cannot matmul {a} with {b}: {width} is not {rows}; `.mT` on the right would fit"
        )
    )
    return True


def _picks_a_sample(m: Interpreter, given: dict[str, Value], _: object) -> bool:
    """`logits.argmax(axis=0) == labels` would fit only as many samples as there are classes."""
    node, operands = m.frame.node, tuple(given.values())
    if m.depth or not isinstance(node, ast.Compare):
        return False
    for side, (picks, labels) in (node.left, operands), (node.comparators[-1], operands[::-1]):
        method = getattr(side, "func", None)
        if isinstance(method, ast.Attribute) and method.attr in ("argmax", "argmin"):
            shapes: list[Value] = [getattr(x, "shape", ()) for x in (picks, labels)]
            scores = m.records.seen.get(method.value, [None])[-1]
            if set(map(len, shapes)) != {1} or getattr(scores, "shape", 0) != shapes[1] + shapes[0]:
                continue
            classes, samples = shapes[0] + shapes[1]
            if type(classes) is int and classes > 1 and type(samples) is Polynomial:
                cure = f"take the {method.attr} of {scores} along axis 1"
                m.fail(ShapeError(f"cannot compare {picks} with {labels}; {cure}"))
                return True
    return False


def _lacks_an_axis(name: str, m: Interpreter, given: dict[str, Value], _: object) -> bool:
    """`[n] * [n, 4]` would fit only for data that happens to select four rows."""
    a, b = given.values()
    if type(a) is not Static or type(b) is not Static or len(a.shape) == len(b.shape):
        return False
    short, long = sorted((a.shape, b.shape), key=len)
    if not short or long[: len(short)] != short or short[-1] == long[-1]:
        return False
    count = as_symbol(short[-1])
    if count is None or not count.name.startswith("count(") or long[-1] in (1, UNKNOWN):
        return False
    message = f"cannot {name} {a} with {b}: {count} is not {long[-1]}"
    m.fail(ShapeError(f"{message}; give {Static(short)} a last axis, with `.unsqueeze(-1)`"))
    return True


def _need_rows(m: Interpreter, given: dict[str, Value], layer: Instance | None) -> None:
    first, second = [*given.values()][:2]
    ids, sizes = (second, first) if layer else (first, getattr(second, "shape", ()))
    need_in_range(m, "embedding: id", ids, sizes[0] if sizes else None, layer)


def _need_no_mixing(name: str, m: Interpreter, given: dict[str, Value], _: object) -> None:
    x, axis = given["x"], given.get("axis", (*given.get("sizes", ()), -1)[0])
    if not isinstance(x, Static) or x.shape.count(_BATCH) != 1:
        return
    if name == "cumsum" and x.dtype not in dtypes.FLOATS:
        return
    at = x.shape.index(_BATCH)
    places = [at] * (not any(isinstance(a, Run) for a in x.shape[:at]))
    places += [at - len(x.shape)] * (not any(isinstance(a, Run) for a in x.shape[at:]))
    if any(place in places for place in (axis if type(axis) is tuple else [axis])):
        m.fail(
            ShapeError(
                f"{name} along axis {axis} of {x} mixes the samples of the batch "
                "B; use another axis, or another variable if they are meant to mix"
            )
        ).runs = True


CHECKS: Final[dict[str, Check]] = {
    "matmul": _lacks_a_transpose,
    "compare": _picks_a_sample,
    **{x: partial(_lacks_an_axis, x) for x in ("add", "subtract", "multiply", "divide")},
    **dict.fromkeys(("embedding", "Embedding.forward"), _need_rows),
    **dict.fromkeys(("softmax", "Softmax.forward"), partial(_need_no_mixing, "softmax")),
    **dict.fromkeys(("log_softmax", "LogSoftmax.forward"), partial(_need_no_mixing, "log_softmax")),
    "cumsum": partial(_need_no_mixing, "cumsum"),
}
"""By the name of the rule."""
