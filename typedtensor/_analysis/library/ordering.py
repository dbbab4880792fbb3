"""The order inside a merged axis: which ops make one, which keep it, and which scramble it."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Final

from ..._errors import ShapeError
from ..._shapes import order
from ..._shapes.dims import (
    UNKNOWN,
    Dim,
    Polynomial,
    Shape,
    Unknown,
    Variable,
    exact_quotient,
    show,
    symbol,
)
from ..._shapes.patterns import rearrangement
from ..._shapes.spec import Spec
from ..syntax import written
from ..values.objects import Value, is_dim, size_of
from ..values.sequences import are_sizes
from ..values.tensors import Run, Static
from .obligations import tried
from .rules import ask

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_RESHAPE: Final = frozenset(("reshape", "unflatten", "flatten", "Flatten.forward"))
_REPEAT: Final = frozenset(("tile", "repeat_interleave", "concat"))
_MIX_THE_LAST_AXIS: Final = ("matmul", "linear")
_MARKS: Final = symbol("one", Variable("order")), symbol("another", Variable("order"))


def ordered(
    m: Interpreter,
    name: str,
    given: dict[str, Value],
    tensors: list[Static],
    result: Static,
    made: Shape,
) -> Static:
    """The result, with the order of its merged axes. `made` has the sizes that a layer makes."""
    if name in _RESHAPE:
        return _reshaped(m, name, given, result)
    if name == "rearrange":
        return _rearranged(m, given, result)
    if orders := {pair for x in tensors for pair in x.merged}:
        if len(orders) > 1:
            _need_one_order(m, name, given, tensors)
        if name != "einsum":
            made = (*made, *_fixed(result)[-1:]) if name in _MIX_THE_LAST_AXIS else made
            result = _kept(orders, result, made)
    return _repeated(name, tensors, result) if name in _REPEAT and tensors else result


def _fixed(x: Static) -> Shape:
    """Its shape, with a run of axes as one size."""
    if Run not in map(type, x.shape):
        return x.shape  # type: ignore[return-value]
    return tuple(
        (symbol(str(axis), axis) if axis.symbol else UNKNOWN) if isinstance(axis, Run) else axis
        for axis in x.shape
    )


def _kept(orders: set[tuple[Dim, Shape]], result: Static, made: Shape) -> Static:
    """An axis that passes through an op keeps its order. One that the op makes has none."""
    sizes = [size for size, _ in orders]
    kept = (
        (size, factors)
        for size, factors in orders
        if result.shape.count(size) == sizes.count(size) == 1 and size not in made
    )
    return result.with_order(tuple(kept))


def _repeated(name: str, tensors: list[Static], result: Static) -> Static:
    """Copies come one after another, but those of `repeat_interleave` lie side by side."""
    x, new = tensors[0], result.shape
    if len(x.shape) != len(new) or not are_sizes(x.shape) or not are_sizes(new):
        return result
    found = []
    for at, (old, size) in enumerate(zip(_fixed(x), _fixed(result), strict=True)):
        if isinstance(old, Unknown) or isinstance(size, Unknown):
            continue
        if old in (0, 1, size) or new.count(size) > 1:
            continue
        if name == "concat" and not _are_samples_or_steps(tensors, at):
            continue
        if (count := exact_quotient(size, old)) is not None:
            parts = order.factors_of((old,), x.merged)
            parts = (*parts, count) if name == "repeat_interleave" else (count, *parts)
            found.append((size, parts))
    return result.with_order((*result.merged, *found)) if found else result


def _are_samples_or_steps(parts: list[Static], axis: int) -> bool:
    """Features that are joined may be split anywhere, and numbers may be equal by chance."""
    size = parts[0].shape[axis]
    is_alike = all(x.shape[axis:][:1] == (size,) and x.merged == parts[0].merged for x in parts)
    return is_alike and type(size) is Polynomial and axis < len(parts[0].shape) - 1


def _reshaped(m: Interpreter, name: str, given: dict[str, Value], result: Static) -> Static:
    x, new = given["x"], _fixed(result)
    if not isinstance(x, Static):
        return result
    if "sizes" in given and name != "Flatten.forward":
        sizes = given["sizes"] if type(given["sizes"]) is tuple else (given["sizes"],)
        shown = (size if isinstance(size, Run) else size_of(size) for size in sizes)
        if not _may_split(m, name, x, new, shown if name == "reshape" else result.shape, sizes):
            return result
    old = order.factors_of(_fixed(m.under_facts(x)), x.merged)
    return result.with_order(order.merges(old, new))


def _rearranged(m: Interpreter, given: dict[str, Value], result: Static) -> Static:
    x, pattern = m.under_facts(given["x"]), given["pattern"]
    sizes = {key[2:]: m.under_facts(size) for key, size in given.items() if key.startswith("**")}
    is_known = type(x) is Static and type(pattern) is str and all(map(is_dim, sizes.values()))
    if not is_known or not are_sizes(x.shape) or "" in sizes:
        return result
    steps = tried(lambda: rearrangement(Spec(x.shape, None), pattern, **sizes)).result
    if steps is None:
        return result
    numbers = tuple(sizes.values())
    if x.merged and not _may_split(m, "rearrange", x, steps.split, steps.split, numbers):
        return result
    factors = order.factors_of(tuple(steps.split[at] for at in steps.order), x.merged)
    return result.with_order(order.merges(factors, _fixed(result)))


def _may_split(
    m: Interpreter,
    action: str,
    x: Static,
    new: Shape,
    target: Iterable[Value],
    sizes: tuple[Value, ...],
) -> bool:
    """Whether `x` can take the new shape in order. If not, that is reported."""
    shape = _fixed(m.under_facts(x))
    old = order.factors_of(shape, x.merged)
    moved: Dim | None
    if m.depth and all(type(size) is int for size in sizes):
        # The caller's sizes are not all known, and these numbers may be just those.
        moved = order.overtaken(shape, new) if action == "reshape" else None
        moved = moved if moved and _has_named_arguments(m.frame.node) else None
    else:
        moved = order.carried(shape, new) or order.carried(old, new)
    if moved is None and len(old) > 2 and m.depth == 0:
        moved = order.permuted(old, new)
        moved = moved if moved and _has_plain_arguments(m.frame.node) else None
    if moved is None or _is_in_a_skew(m):
        return True
    origin = f", which was merged from {show(old)}," if len(old) > len(shape) else ""
    m.fail(
        ShapeError(
            f"cannot {action} {x}{origin} to {show(target)}: that carries {moved} across "
            "another axis, which scrambles the elements; split or merge axes in order, "
            "then `permute`"
        )
    ).runs = True
    return False


def _is_in_a_skew(m: Interpreter) -> bool:
    """Whether the reshape is one, or gives the rows their length again just after one."""
    line = m.frame.node.lineno
    calls = (x for x in ast.walk(m.frame.scope.node) if isinstance(x, ast.Call))
    return any(0 <= line - x.lineno <= 2 and _is_a_skew(x) for x in calls)


def _is_a_skew(call: ast.Call) -> bool:
    """Attention shifts relative positions by padding each row, and cutting the rows anew."""
    if getattr(call.func, "attr", None) != "reshape" or len(call.args) < 3:
        return False
    rows, columns = call.args[-2:]
    is_padded = isinstance(rows, ast.BinOp) and written(rows).endswith(" + 1")
    return is_padded and not isinstance(columns, ast.BinOp)


def _has_plain_arguments(call: ast.AST) -> bool:
    """A size that is worked out, as `t * heads` is, may be another axis's number by chance."""
    return not any(isinstance(argument, ast.BinOp) for argument in getattr(call, "args", ()))


def _has_named_arguments(call: ast.AST) -> bool:
    """Whether the first two sizes are written as names, as `b, t` are."""
    first = getattr(call, "args", [])[:2]
    return len(first) == 2 and all(isinstance(x, ast.Name | ast.Attribute) for x in first)


def _need_one_order(
    m: Interpreter, name: str, given: dict[str, Value], tensors: list[Static]
) -> None:
    """Two axes that the op lines up must not be merged from the same ones in different orders."""
    for a, b in combinations(tensors, 2):
        for size, ours in a.merged:
            theirs = dict(b.merged).get(size, ours)
            if order.permuted(ours, theirs) is None or (m.depth and type(size) is int):
                continue
            if _lines_up(name, given, size, a, b):
                m.fail(
                    ShapeError(
                        f"{a} and {b} hold their elements in different orders: {size} was merged "
                        f"from {show(ours)} in one, and from {show(theirs)} in the other"
                    )
                ).runs = True
                return


def _lines_up(name: str, given: dict[str, Value], size: Dim, a: Static, b: Static) -> bool:
    """Whether the rule refuses the two once that size is not the same in both."""

    def marked(value: Value) -> Value:
        if type(value) is not Static:
            return tuple(map(marked, value)) if type(value) is tuple else value
        mark = _MARKS[0] if value is a else _MARKS[1] if value is b else UNKNOWN
        return value.with_shape(tuple(mark if axis == size else axis for axis in value.shape))

    clashes = tried(partial(ask, name, {key: marked(x) for key, x in given.items()})).clashes
    return _MARKS in clashes or _MARKS[::-1] in clashes
