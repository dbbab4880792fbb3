"""`jacobian`, `hessian` and `jvp`, which are all made of backward passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from ..._errors import DTypeError, GraphError
from ..._graph.subgraph import row_spec
from ..._ops.arithmetic import Anchor, Identity
from ..._ops.base import Value
from ..._ops.joining import positions
from ..._shapes import control as rules
from ..._shapes.dims import UNKNOWN
from ..._shapes.dtypes import need_float
from ..._shapes.tape import cut_error
from ..autodiff.backward import differentiate, starts
from ..autodiff.history import History, Tracked, track, untrack
from ..cell import CUT, DATA, HISTORY, Cell
from ..core import Core, apply, need_tensor, new, wrap
from ..staging.recording import fresh, read
from .bodies import Body, Mark
from .mapping import for_each
from .trees import Tree


def jacobian(function: Callable[..., Any]) -> Callable[..., Any]:
    """The derivative of each element of `function`'s result by each element of its first argument.

    Its shape is the result's and then the argument's. It owns a tape if the argument does.

    >>> import typedtensor as tt
    >>> tt.jacobian(lambda x: x * x)(tt.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    return _jacobian("jacobian", function, function)


def hessian(function: Callable[..., Any]) -> Callable[..., Any]:
    """The second derivatives of a function that gives a scalar, by its first argument.

    Its shape is the argument's, twice. It owns a tape if the argument does.

    >>> import typedtensor as tt
    >>> tt.hessian(lambda x: x[0] * x[1] ** 2)(tt.tensor([3.0, 1.0])).tolist()
    [[0.0, 2.0], [2.0, 6.0]]
    """

    def gradient(x: Core, *args: Any, **kwargs: Any) -> Any:
        y = need_tensor("hessian's result", function(x, *args, **kwargs))
        if y._spec.shape:
            raise rules.not_a_scalar(y._spec)
        _need_sized_floats("hessian", y)
        return _gradient(y, y._cell.value.like(1), x)

    return _jacobian("hessian", function, gradient)


def _jacobian(op: str, named: object, function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(named):
        raise DTypeError(f"{op} needs a function but gets {type(named).__name__}")

    @wraps(named, updated=())
    def derivative(x: Core, /, *args: Any, **kwargs: Any) -> Any:
        variable = _variable(op, need_tensor(op, x))
        result = Tree(function(variable, *args, **kwargs), "the result").need_tensors(op)
        rows = [_rows(op, y, variable) for y in result.tensors]
        return result.rebuilt(_marked(rows, [x], result.tensors, [variable]))

    return derivative


def _rows(op: str, y: Core, x: Core) -> Any:
    """One backward pass, mapped over the elements of `y`."""
    _need_sized_floats(op, y)
    held = y._cell.value
    count = math.prod(held.shape)
    places = fresh(positions(count, held))
    ones = places.reshape(count, 1).equals(places.reshape(1, count)).astype(held.dtype)
    seeds = new(ones.reshape(count, *held.shape), DATA)
    body = Body(op)
    with body.active():
        row = _gradient(y, body.argument(seeds, row_spec(seeds._spec))._cell.value, x)
        outputs = [body.read(row._cell)]
    [rows] = for_each(body, [seeds], outputs, [row], count)
    return rows.reshape(*held.shape, *x._cell.value.shape)


def _gradient(y: Core, seed: Value, x: Core) -> Any:
    target = _history(x._cell)
    found = differentiate([(y._cell.history, seed)], [target]).get(target)
    return _anchored(found, x, x)


def jvp(function: Callable[..., Any], x: Any, dx: Any) -> tuple[Any, Any]:
    """`y = function(x)`, and the Jacobian's product with `dx`: how `y` moves as `x` moves by `dx`.

    `x` is a tensor, or a tuple, list, dict or dataclass of them, and `dx` is like it. The results
    own a tape if one of those does.

    >>> import typedtensor as tt
    >>> y, dy = tt.jvp(lambda x: x * x, tt.tensor([1.0, 2.0]), tt.tensor([1.0, 10.0]))
    >>> y.tolist(), dy.tolist()
    ([1.0, 4.0], [2.0, 40.0])
    """
    if not callable(function):
        raise DTypeError(f"jvp needs a function but gets {type(function).__name__}")
    point = Tree(x, "x").need_tensors("jvp")
    moves = point.matched(dx, "jvp needs a `dx` with the structure of `x`")
    if not moves:
        raise DTypeError("jvp needs a tensor in `x`")
    for (path, given), move in zip(point.named(), moves, strict=True):
        rules.moved(path, given._spec, move._spec)
    variables = [_variable("jvp", given) for given in point.tensors]
    result = Tree(function(point.rebuilt(variables)), "the result").need_tensors("jvp")
    ys = result.tensors
    for y in ys:
        _need_sized_floats("jvp", y)

    # A backward pass is linear in its seeds, so its own derivative by them is the Jacobian.
    seeds = [Cell.leaf(fresh(y._cell.value.full_like(1)), is_parameter=False) for y in ys]
    roots = [(y._cell.history, track(x.value, x.history)) for y, x in zip(ys, seeds, strict=True)]
    pulled = differentiate(roots, [_history(x._cell) for x in variables])
    ends = [
        (untrack(pulled[x._cell.history])[1], track(read(move._cell), move._cell.history))
        for x, move in zip(variables, moves, strict=True)
        if x._cell.history in pulled
    ]
    pushed = differentiate(ends, list(map(_history, seeds)))
    dys = [
        _anchored(pushed.get(_history(seed)), y, variables[0])
        for y, seed in zip(ys, seeds, strict=True)
    ]
    marked = _marked([*ys, *dys], [*point.tensors, *moves], ys, variables)
    return result.rebuilt(marked[: len(ys)]), result.rebuilt(marked[len(ys) :])


def _history(cell: Cell) -> History:
    assert cell.history is not None
    return cell.history


def _variable(op: str, x: Core) -> Any:
    """An equal tensor with a tape and a history of its own, so that only uses of it count."""
    _need_sized_floats(op, x)
    if x._cell.role == HISTORY:
        return apply(Identity(), wrap(x._cell, True))
    return wrap(Cell.leaf(read(x._cell), is_parameter=False), True)


def _need_sized_floats(op: str, x: Core) -> None:
    need_float(op, x._spec.dtype)
    if UNKNOWN in x._spec.shape:
        raise GraphError(f"{op} needs every size, so its tensors cannot have a `-1` axis")


def _anchored(slope: Value | None, like: Core, x: Core) -> Any:
    """A derivative as a tensor with a history that leads to `x`. `None` stands for zeros."""
    slope = like._cell.value.full_like(0) if slope is None else slope
    value, history = untrack(Anchor()(slope, Tracked(read(x._cell), _history(x._cell))))
    return wrap(Cell(value, HISTORY, history), True)


def _marked(
    results: Sequence[Core], given: Sequence[Core], ys: Sequence[Core], variables: Sequence[Core]
) -> list[Any]:
    """The results with a tape if a `given` tensor has one, and else as any op leaves them."""
    if any(x._owns_tape for x in given):
        for x in (*given, *results):
            if x._cell.role == CUT:
                raise cut_error(x._cell.origin)
        return [wrap(y._cell, True) for y in results]
    ours = {_history(x._cell) for x in variables}
    sources = [x.source for x in starts([y._cell.history for y in ys], ours) if x not in ours]
    sources += filter(None, (Mark.of(x).source for x in (*given, *ys) if x._cell.role == CUT))
    sources += filter(None, (Mark.of(x).source for x in given))
    lost = max(sources, key=lambda leaf: leaf.is_parameter, default=None)
    return [wrap(Cell(read(y._cell), CUT if lost else DATA, lost)) for y in results]
