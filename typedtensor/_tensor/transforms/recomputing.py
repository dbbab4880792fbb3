"""`recompute`: a function that keeps nothing for the backward pass but its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from threading import get_ident
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from ..._errors import DTypeError
from ..._graph.node import Node, ancestors
from ..._graph.recomputing import Recompute
from ..._graph.subgraph import Enclosed, Subgraph
from ..._ops.base import Concrete, Op, Value
from ..._ops.transfer import Transfer
from ..._ops.tuples import TUPLE, Pack
from ..._shapes.dtypes import FLOATS
from ..autodiff.history import History, Record, Step
from ..cell import DATA, HISTORY, Cell
from ..core import OBSERVERS, Core
from ..staging.recording import RECORDER
from .bodies import Mark, applied, unpacked
from .trees import Tree

Function = TypeVar("Function", bound=Callable[..., Any])


def recompute(function: Function) -> Function:
    """`function`, whose activations are computed again in the backward pass instead of being kept.

    Results, gradients and random draws are those of `function`. Its Python runs once, so what it
    changes, such as running statistics, changes once.

    >>> import typedtensor as tt
    >>> x = tt.tensor([1.0, 2.0]).trace()
    >>> tt.recompute(lambda x: (x * x).square())(x).sum().backward()[x].tolist()
    [4.0, 32.0]
    """
    if not callable(function):
        raise DTypeError(f"recompute needs a function but gets {type(function).__name__}")

    @wraps(function, updated=())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        follower = _Follower()
        OBSERVERS.append(follower.see)
        try:
            result = function(*args, **kwargs)
        finally:
            OBSERVERS.remove(follower.see)
        tree = Tree(result, "the result")
        new = follower.replaced(tree.tensors)
        return tree.rebuilt(new.get(id(x), x) for x in tree.tensors) if new else result

    return cast(Function, recomputed)


class _Follower:
    """Builds a graph of the ops that run. What it cannot run again is an input of that graph."""

    def __init__(self) -> None:
        self._place = get_ident(), RECORDER.get()
        self._scope = Enclosed()
        self._nodes: WeakKeyDictionary[Cell, tuple[Value, Node]] = WeakKeyDictionary()
        self._inputs: dict[tuple[Value, History | None], Node] = {}

    def see(
        self, result: Cell, op: Op, operands: Sequence[Cell | Value], values: Sequence[Value]
    ) -> None:
        if (get_ident(), RECORDER.get()) != self._place or not op.pure or isinstance(op, Transfer):
            return
        if values[0].dtype == TUPLE and self._known(operands[0], values[0]) is None:
            return
        if type(out := result.value) is Concrete and out.spec != op.infer(
            *(x.spec for x in values)
        ):
            return  # Its size depends on values, so a graph cannot hold it.
        inputs = tuple(map(self._node, operands, values))
        self._nodes[result] = result.value, self._scope.add(op, result.value.spec, inputs)

    def _known(self, operand: Cell | Value, value: Value) -> Node | None:
        if isinstance(operand, Value):
            return None
        seen, node = self._nodes.get(operand, (None, None))
        return node if seen is value else None

    def _node(self, operand: Cell | Value, value: Value) -> Node:
        if isinstance(operand, Value) and isinstance(value, Concrete):
            return self._scope.lift(value)
        if (known := self._known(operand, value)) is not None:
            return known
        key = value, operand.history if isinstance(operand, Cell) else None
        if key not in self._inputs:
            self._inputs[key] = self._scope.input(value.spec, value.device)
        return self._inputs[key]

    def replaced(self, tensors: Sequence[Core]) -> dict[int, Any]:
        """By `id`, equal tensors whose history is one op, for those that a gradient can reach."""
        distinct = {id(x): x for x in tensors if _may_get_gradient(x)}.values()
        pairs = [(x, node) for x in distinct if (node := self._known(x._cell, x._cell.value))]
        if not pairs or len({node.device for _, node in pairs}) > 1:
            return {}
        outputs, marks = [node for _, node in pairs], [Mark.of(x) for x, _ in pairs]
        used = set(ancestors(outputs))
        inputs = {key: node for key, node in self._inputs.items() if node in used}
        op = Recompute(Subgraph(list(inputs.values()), outputs))
        cells = [Cell(value, HISTORY if parent else DATA, parent) for value, parent in inputs]
        if any(isinstance(cell.value, Node) for cell in cells):
            new = applied(op, cells, marks)
        else:
            values, parents = zip(*inputs, strict=True)
            results = Pack()(*(x._cell.read() for x, _ in pairs))
            source = max(marks, key=lambda mark: mark.rank).source
            assert source is not None
            step = Step(Record(op, values, Value(results.spec, results.device), parents), source)
            new = unpacked(op, cells, values, Cell(results, HISTORY, step), marks)
        return {id(x): tensor for (x, _), tensor in zip(pairs, new, strict=True)}


def _may_get_gradient(x: Core) -> bool:
    """In a lazy graph any float may, with a history or without."""
    lazy = isinstance(x._cell.value, Node) and RECORDER.get() is None
    return x._cell.role == HISTORY or (lazy and x._spec.dtype in FLOATS)
