"""`vmap`: a function of one sample, applied to a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeAlias

from ..._devices.dtypes import TO_NUMPY
from ..._errors import ConfigError, DTypeError, GraphError
from ..._graph.batching import Vmap
from ..._graph.node import Node
from ..._graph.subgraph import row_spec, stacked_spec
from ..._ops.base import Concrete, Value
from ..._ops.lazy import Draw
from ..._shapes import control as rules
from ..._shapes.axes import resolve_axis
from ..._shapes.dims import UNKNOWN
from ..cell import DATA, Cell
from ..core import Core, wrap
from ..staging.recording import live
from .bodies import Body, Mark, lazy_among
from .trees import Tree

Axes: TypeAlias = int | Sequence["Axes"] | None


def vmap(function: Callable[..., Any], in_axes: Axes = 0, out_axes: Axes = 0) -> Callable[..., Any]:
    """`function`, applied to each slice of its arguments, with its results stacked.

    It runs once, and each of its ops is then done for all the slices together. It may call
    `backward`. `in_axes` is the axis to slice, or a tuple with one for each positional argument;
    an argument with `None`, or a keyword argument, is passed whole. `out_axes` is where the new
    axis goes, or a tuple with one for each result.

    >>> import typedtensor as tt
    >>> tt.vmap(lambda a, b: a @ b, in_axes=(0, None))(tt.eye(2), tt.tensor([3.0, 4.0])).tolist()
    [3.0, 4.0]
    """
    if not callable(function):
        raise DTypeError(f"vmap needs a function but gets {type(function).__name__}")

    @wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given = Tree(args, "args")
        axes = list(zip(given.paths, given.tensors, _axes("in_axes", in_axes, args), strict=True))
        size = rules.mapped((path, x._spec, axis) for path, x, axis in axes if axis is not None)
        batches = {path: _moved(x, axis, 0) for path, x, axis in axes if axis is not None}
        body = Body("vmap")
        with body.active():
            samples = [
                _sample(body, batches[path]) if path in batches else x for path, x, _ in axes
            ]
            structure = function(*given.rebuilt(samples), **kwargs)
            result = Tree(structure, "the result").need_tensors("vmap")
            outputs = [body.read(y._cell) for y in result.tensors]
        stacks = for_each(body, list(batches.values()), outputs, result.tensors, size)
        places = _axes("out_axes", out_axes, structure)
        if None in places:
            raise ConfigError("vmap needs an integer in `out_axes` for each result")
        return result.rebuilt(map(_moved, stacks, [0] * len(stacks), places))

    return mapped


def _sample(body: Body, batch: Core) -> Any:
    sample = body.argument(batch, row_spec(batch._spec))
    if batch._cell.history is not None and batch._cell.own_leaf is not None:
        return wrap(Cell.leaf(sample._cell.value, is_parameter=False), batch._owns_tape)
    return sample


def for_each(
    body: Body, batches: Sequence[Core], outputs: Sequence[Node], results: Sequence[Core], size: Any
) -> list[Any]:
    """The stacked results of a body whose arguments are the rows of the batches."""
    if body.written:
        changed = next(iter(body.written)).own_leaf or "a tensor from outside"
        raise GraphError(
            f"vmap's function assigns to {changed}, which all the samples share; return the new "
            "value instead. Batch norm does this in training: call `.eval()` on the model, or use "
            "a group norm"
        )
    cells = [x._cell for x in batches]
    draws = [] if size is UNKNOWN else [x for x in body.results if isinstance(x.op, Draw)]
    graph = body.graph([*body.arguments, *draws], outputs, body.results)
    cells += [Cell(x, DATA) for x in _drawn(draws, size, lazy_among([*cells, *body.shared()]))]
    op = Vmap(graph, len(cells))
    return body.apply(op, [*cells, *body.shared()], list(map(Mark.of, results)))


def _drawn(draws: Sequence[Node], size: int, lazy: Node | None) -> list[Value]:
    """Each draw for all the samples. They are made sample by sample, as a loop makes them."""
    made: dict[Node, Concrete] = {}

    def take(wanted: Node) -> Concrete:
        if wanted not in made:
            for x in draws:
                array = x.device.run(x.device.xp.empty, (size, *x.shape), TO_NUMPY[x.dtype])
                made[x] = Concrete(stacked_spec(x.spec, size), array, x.device)
            for at in range(size):
                for x in draws:
                    assert isinstance(x.op, Draw)
                    x.device.run(made[x].array.__setitem__, (at, ...), x.op.produce().array)
        return made.pop(wanted)

    return [live(partial(take, x), stacked_spec(x.spec, size), x.device, lazy) for x in draws]


def _axes(name: str, axes: Any, structure: Any) -> list[Any]:
    """The axis for each tensor in `structure`."""
    if axes is None or (isinstance(axes, int) and not isinstance(axes, bool)):
        return [axes] * len(Tree(structure, "").tensors)
    if not isinstance(axes, tuple | list):
        raise ConfigError(
            f"vmap needs integers, `None` or tuples of them in `{name}`, not {axes!r}"
        )
    count = len(structure) if isinstance(structure, tuple | list) else 1
    if count != len(axes) or not isinstance(structure, tuple | list):
        what = "argument" if name == "in_axes" else "result"
        raise ConfigError(
            f"vmap needs one axis or a tuple with one for each {what}, but `{name}` has "
            f"{axes!r} for {count if count != len(axes) else 'what is not a tuple'}"
        )
    return [axis for pair in zip(axes, structure, strict=True) for axis in _axes(name, *pair)]


def _moved(x: Any, axis: int, to: int) -> Any:
    shape = x._spec.shape
    order = list(range(len(shape)))
    order.insert(resolve_axis("vmap", shape, to), order.pop(resolve_axis("vmap", shape, axis)))
    return x if order == sorted(order) else x.permute(*order)
