"""Running nodes through their ops' definitions."""

from collections.abc import Mapping, Sequence

from .._errors import GraphError
from .._ops.base import Concrete, Value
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
            case op:
                values[node] = (now(op) if varying else op)(
                    *(values[source] for source in node.inputs)
                )
        for source in node.inputs:
            if last_use.get(source) is node:
                values.pop(source, None)
    return [_concrete(values[node]) for node in outputs]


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
