"""`tt.graph()`: placeholders, variables, gradients and evaluation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, Self, TypeAlias, overload

from ..._devices.dtypes import DType, f32, name_of
from ..._devices.naming import get_device
from ..._errors import DeviceError, DTypeError, GraphError, TapeError
from ..._graph import derivatives
from ..._graph.dot import to_dot
from ..._graph.evaluate import describe, evaluate
from ..._graph.node import Node, Placeholder
from ..._graph.pruning import pruned
from ..._ops.base import Concrete, Value, from_host
from ..._ops.lazy import FillLike
from ..._shapes import lazy as rules
from ..._shapes.dtypes import FLOATS, common, need_float
from ..._shapes.elementwise import need_same
from ..._shapes.spec import Spec
from .. import creation
from ..cell import CONSTANT, CUT, DATA, HISTORY, Cell
from ..conversion import to_array
from ..core import OBSERVERS, Core, integers, need_operand, need_tensor, wrap
from .capture import Capturing
from .recording import RECORDER


@dataclass(frozen=True, eq=False, repr=False)
class Feed:
    """A placeholder's value for one `eval`. `placeholder.given(array)` makes it."""

    _node: Node
    _value: Concrete

    def __repr__(self) -> str:
        return f"<Feed of {self._value.spec} for {describe(self._node)}>"


Feeds: TypeAlias = Feed | Iterable[Feed]


def feed(placeholder: Node, data: Any) -> Feed:
    name, spec = describe(placeholder), placeholder.spec
    if isinstance(data, Core):
        if data._owns_tape:
            raise TapeError(f"a feed would lose this tensor's tape; `.detach()` it for {name}")
        value = data._cell.concrete(f"a feed for {name}")
        common(name, spec, value.spec)
        if value.device is not placeholder.device:
            raise DeviceError(f'{name} needs its value on "{placeholder.device.name}"; use `.to`')
    else:
        try:
            value = from_host(to_array(data, spec.dtype), placeholder.device)
        except (DTypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
    need_same(name, "a value", value.spec.shape, spec.shape)
    return Feed(placeholder, value)


class GraphScope(Capturing):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph


class Graph:
    """Tensors whose ops only add nodes, until `eval` runs those that are needed."""

    def __init__(self) -> None:
        self._scope = GraphScope(self)
        self._numbers = count(1)
        self._plan = lru_cache(maxsize=32)(_plan)

    def __enter__(self) -> Self:
        OBSERVERS.append(self._scope.shadow)
        return self

    def __exit__(self, *exception: object) -> None:
        """The graph and its tensors stay usable."""
        OBSERVERS.remove(self._scope.shadow)

    def placeholder(
        self,
        *sizes: int,
        dtype: type[DType] = f32,
        device: str | None = None,
        name: str | None = None,
    ) -> Any:
        """A lazy tensor whose value is given at each `eval`. An axis of -1 takes any size."""
        spec = rules.placeholder(*integers("placeholder", sizes), dtype=name_of(dtype))
        number = next(self._numbers)
        kind = Placeholder(f"placeholder {number}" if name is None else f"placeholder `{name}`")
        return wrap(Cell(self._scope.source(kind, spec, get_device(device)), DATA))

    def variable(
        self,
        data: Any,
        *,
        dtype: type[DType] | None = None,
        device: str | None = None,
        name: str | None = None,
    ) -> Any:
        """A lazy tensor that holds a copy of `data`, and that `assign` changes between runs.

        A module's parameter is not copied: the result is that parameter as a lazy tensor.
        """
        _need_no_recording("variable")
        if isinstance(data, Core) and data._cell.is_parameter and dtype is None and device is None:
            cell, role = data._cell, CUT if data._cell.role == HISTORY else DATA
        else:
            cell, role = creation.tensor(data, dtype=dtype, device=device)._cell, DATA
            name = "a variable" if name is None else f"variable `{name}`"
        node = self._scope.watch(cell, name)
        self._scope.variables[node] = cell
        return wrap(Cell(node, role, cell.origin if role == CUT else None))

    def grad(
        self,
        ys: Core | Sequence[Core],
        xs: Sequence[Core],
        output_grads: Any = None,
    ) -> list[Any]:
        """For each x, the gradient of the sum of all elements of the ys, as a lazy tensor.

        An x is a lazy tensor, a trainable parameter or a traced tensor. `output_grads` weights
        the elements: it has one tensor, array or number for each y.
        """
        if isinstance(xs, Core):
            raise GraphError("grad takes a list of tensors; write `[dx] = g.grad(y, [x])`")
        if isinstance(ys, Core):
            ys, output_grads = [ys], None if output_grads is None else _only(output_grads)
        ys, xs = list(ys), [need_tensor("grad", x) for x in xs]
        weights = [1] * len(ys) if output_grads is None else list(output_grads)
        if not ys or len(weights) != len(ys):
            raise GraphError(
                f"grad needs one or more outputs, and a gradient for each if any is given, "
                f"but gets {len(ys)} and {len(weights)}"
            )
        outputs, targets = self._nodes("grad", ys), self._nodes("grad", xs)
        for node in (*outputs, *targets):
            need_float("grad", node.dtype)
        self._need_whole_gradients(outputs, xs, targets)
        seeds = list(map(self._seed, ys, outputs, weights))
        found = derivatives.gradients(outputs, seeds, targets)
        return [_result(node, *ys) for node in found]

    def _seed(self, y: Core, output: Node, weight: Any) -> Node:
        given = need_operand("grad", weight, y)
        if isinstance(given, Value):
            return self._scope.lift(FillLike()(output, given))
        common("grad", output.spec, given._spec)
        return self._scope.capture(given._cell)

    def _need_whole_gradients(self, ys: list[Node], xs: list[Core], targets: list[Node]) -> None:
        reached = derivatives.differentiable_ancestors(ys)
        for at, (x, target) in enumerate(zip(xs, targets, strict=True)):
            if not isinstance(x._cell.value, Node) and x._cell.role != HISTORY:
                raise TapeError(
                    f"grad: xs[{at}] is not lazy, a trainable parameter or traced, so the graph "
                    "cannot see all its uses; make it with `g.variable` or `g.placeholder`"
                )
            if target not in reached:
                raise GraphError(
                    f"grad: the outputs do not depend on xs[{at}], of shape {target.spec}, "
                    "or only through `detach` or integers; compute them from this very tensor"
                )

    @overload
    def eval(self, tensors: Core, feeds: Feeds = ()) -> Any: ...
    @overload
    def eval(self, tensors: Iterable[Core], feeds: Feeds = ()) -> list[Any]: ...
    def eval(self, tensors: Core | Iterable[Core], feeds: Feeds = ()) -> Any:
        """The values, as eager tensors without a tape.

        Only the nodes that they need run, each once. No value is kept for the next call.
        """
        if isinstance(tensors, Core):
            return self.eval([tensors], feeds)[0]
        _need_no_recording("eval")
        tensors, values = list(tensors), self._fed(feeds)
        specs = frozenset((node, value.spec) for node, value in values.items())
        outputs, copies = self._plan(tuple(self._nodes("eval", tensors)), specs)
        values = {copies.get(node, node): value for node, value in values.items()}
        return list(map(_result, evaluate(outputs, values), tensors))

    def _fed(self, feeds: Feeds) -> dict[Node, Concrete]:
        values: dict[Node, Concrete] = {}
        listed = isinstance(feeds, Iterable) and not isinstance(feeds, Core)
        for given in feeds if listed else [feeds]:  # type: ignore[union-attr]
            if not isinstance(given, Feed):
                raise GraphError(
                    f"eval needs feeds, as in `[x.given(array)]`, but gets {type(given).__name__}"
                )
            if given._node.scope is not self._scope:
                raise GraphError(f"{describe(given._node)} belongs to another graph")
            if given._node in values:
                raise GraphError(f"{describe(given._node)} is given two values; give it one")
            values[given._node] = given._value
        return values

    def to_dot(self, tensors: Core | Iterable[Core]) -> str:
        """The tensors and all that they depend on, in Graphviz's DOT language."""
        return to_dot(self._nodes("to_dot", [tensors] if isinstance(tensors, Core) else tensors))

    def _nodes(self, op: str, tensors: Iterable[Core]) -> list[Node]:
        return [self._scope.capture(need_tensor(op, tensor)._cell) for tensor in tensors]


def _plan(
    outputs: tuple[Node, ...], specs: frozenset[tuple[Node, Spec]]
) -> tuple[Sequence[Node], dict[Node, Node]]:
    if derivatives.needs_specialising(outputs):
        results, placeholders = derivatives.specialise(outputs, dict(specs))
        return pruned(results), placeholders
    return pruned(outputs), {}


def _only(weights: Any) -> Sequence[Any]:
    return weights if isinstance(weights, list | tuple) else [weights]


def _result(value: Value, *sources: Core) -> Any:
    """A tensor without history. It is cut if it depends on a parameter, as in eager code."""
    leaves = [x._cell.origin.source for x in sources if x._cell.role != CONSTANT and x._cell.origin]
    lost = next((leaf for leaf in leaves if leaf.is_parameter), None)
    return wrap(Cell(value, CUT, lost) if lost and value.dtype in FLOATS else Cell(value, DATA))


def _need_no_recording(action: str) -> None:
    if RECORDER.get() is not None:
        raise GraphError(
            f"a graph's `{action}` cannot be part of a compiled function; call it outside, "
            "or write the ops in the function itself"
        )


def graph() -> Graph:
    """A new lazy graph.

    >>> with graph() as g:
    ...     x = g.placeholder(-1)
    ...     y = (x * x).sum()
    ...     [dx] = g.grad(y, [x])
    ...     [value.tolist() for value in g.eval([y, dx], [x.given([1.0, 2.0])])]
    [5.0, [2.0, 4.0]]
    """
    return Graph()
