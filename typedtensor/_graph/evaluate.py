"""Running nodes through their ops' definitions."""

from collections.abc import Mapping, Sequence
from sys import getrefcount
from typing import Any

from .._devices.device import CPU
from .._errors import GraphError
from .._ops.base import Concrete, Value
from .._ops.monitoring import MONITORS
from .._ops.writing import WithIndex
from .._shapes.varying import now
from .node import Constant, Live, Node, Placeholder, ancestors


def evaluate(
    outputs: Sequence[Node], feeds: Mapping[Node, Concrete], varying: bool = False
) -> list[Concrete]:
    """The outputs' values. Each ancestor runs once, and is dropped after its last use.

    If `varying`, ops may hold sizes that vary.
    """
    order = ancestors(outputs)
    for node in order:
        if isinstance(node.op, Placeholder) and node not in feeds:
            raise unfed(node)
    last_use = {source: node for node in order for source in node.inputs}
    for node in outputs:
        last_use.pop(node, None)
    values: dict[Node, Value] = {}
    for node in order:
        match node.op:
            case Constant(value):
                values[node] = value
            case Live(read):
                values[node] = read()
            case Placeholder():
                values[node] = feeds[node]
            case WithIndex() as op if not varying and _may_overwrite(node, values, last_use):
                values[node] = _written(op, *(values[source] for source in node.inputs))
            case op:
                values[node] = (now(op) if varying else op)(
                    *(values[source] for source in node.inputs)
                )
        for source in node.inputs:
            if last_use.get(source) is node:
                values.pop(source, None)
    return [_concrete(values[node]) for node in outputs]


def _may_overwrite(node: Node, values: Mapping[Node, Value], last_use: Mapping[Node, Node]) -> bool:
    """Whether nothing but this write holds the elements that it changes."""
    target, *others = node.inputs
    if last_use.get(target) is not node or target in others or MONITORS:
        return False
    if any(type(values[source]) is not Concrete for source in node.inputs):
        return False
    # Each count includes the reference that `getrefcount` is handed.
    if getrefcount(values[target]) > 2 or getrefcount(_concrete(values[target]).array) > 2:
        return False
    flags = _concrete(values[target]).array.flags
    return target.device is CPU and bool(flags.owndata and flags.writeable)


def _written(op: WithIndex, *inputs: Any) -> Value:
    op.infer(*(x.spec for x in inputs))
    CPU.run(op.write, CPU.xp, *(x.array for x in inputs))
    return _concrete(inputs[0])


def describe(placeholder: Node) -> str:
    """A placeholder as messages name it."""
    assert isinstance(placeholder.op, Placeholder)
    return placeholder.op.name


def unfed(placeholder: Node) -> GraphError:
    return GraphError(
        f"{describe(placeholder)} of shape {placeholder.spec} has no value; "
        "pass its `.given(array)` to `eval`"
    )


def _concrete(value: Value) -> Concrete:
    assert isinstance(value, Concrete)
    return value
