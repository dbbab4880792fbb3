"""The nodes of a lazy computation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import Any, Final

from .._devices.device import Device
from .._errors import GraphError
from .._ops.base import BASIC, Concrete, Op, Value
from .._ops.transfer import Transfer
from .._shapes.spec import Spec

_SERIALS: Final = count()


@dataclass(eq=False)
class Constant:
    """A source that never changes."""

    value: Concrete


@dataclass(eq=False)
class Live:
    """A source that is read anew, once, at each run: a variable or a random draw."""

    read: Callable[[], Concrete]
    name: str = "a random draw"


@dataclass(eq=False)
class Placeholder:
    """A source that whoever runs the graph must supply."""

    name: str


class Scope:
    """What a set of nodes belongs to. Nodes of two scopes do not mix."""

    depth = 0
    """An op on nodes of several scopes goes to the deepest, which may take the others in."""

    def __init__(self) -> None:
        self.refusal: str | None = None
        """Why no more nodes can be added, once that is so."""

    def source(self, kind: Constant | Live | Placeholder, spec: Spec, device: Device) -> Node:
        return Node(self, kind, (), spec, device)

    def add(self, op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Node:
        """The node for an op on nodes of this scope."""
        return Node(self, op, inputs, spec, inputs[0].device)

    def capture(self, cell: Any) -> Node:
        """The node for the cell of a tensor that an op uses beside this scope's nodes."""
        return self.lift(cell.read())

    def lift(self, value: Value) -> Node:
        """`value` as a node of this scope."""
        if isinstance(value, Concrete):
            return self.source(Constant(value), value.spec, value.device)
        assert isinstance(value, Node)
        if value.scope is _UNBOUND and self is not _UNBOUND:
            if isinstance(value.op, Constant):
                return self.lift(value.op.value)
            assert isinstance(value.op, Op)
            return self.add(value.op, value.spec, tuple(map(self.lift, value.inputs)))
        if value.scope is not self:
            raise GraphError(
                value.scope.refusal
                or "these lazy tensors belong to different graphs; `eval` one and use its value"
            )
        return value


_UNBOUND: Final = Scope()
"""For values that depend only on constants and on sizes that vary. Any other scope copies them."""

_UNBOUND.depth = -1
BASIC.unbound = _UNBOUND.lift


class Node(Value):
    """An op applied to other nodes, or a source. Its serial number is above its inputs'."""

    __slots__ = ("inputs", "op", "scope", "serial")

    level = 1

    def __init__(
        self,
        scope: Scope,
        op: Op | Constant | Live | Placeholder,
        inputs: tuple[Node, ...],
        spec: Spec,
        device: Device,
    ) -> None:
        if scope.refusal:
            raise GraphError(scope.refusal)
        super().__init__(spec, op.target if isinstance(op, Transfer) else device)
        self.scope = scope
        self.op = op
        self.inputs = inputs
        self.serial = next(_SERIALS)

    def interpret(self, op: Op, spec: Spec, inputs: Sequence[Value]) -> Node:
        scope = self.scope
        for x in inputs:
            if isinstance(x, Node) and x.scope.depth > scope.depth:
                scope = x.scope
        return scope.add(op, spec, tuple(map(scope.lift, inputs)))

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.spec.dtype}{self.spec}>"


def ancestors(outputs: Iterable[Node]) -> list[Node]:
    """The outputs and all that they depend on, inputs first."""
    seen = set(outputs)
    pending = list(seen)
    while pending:
        for node in pending.pop().inputs:
            if node not in seen:
                seen.add(node)
                pending.append(node)
    return sorted(seen, key=attrgetter("serial"))
