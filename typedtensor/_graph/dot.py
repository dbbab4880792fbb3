"""A graph in Graphviz's DOT language."""

from collections.abc import Sequence

from .._ops.base import Op
from .._ops.lazy import Opaque
from .node import Constant, Live, Node, Placeholder, ancestors


def to_dot(outputs: Sequence[Node]) -> str:
    """The outputs and their ancestors."""
    order, marked = ancestors(outputs), set(outputs)
    numbers = {node: number for number, node in enumerate(order)}
    lines = ["digraph {"]
    for node, number in numbers.items():
        label = f"{_escaped(_title(node))}\\n{node.dtype}{node.spec}"
        shape = "box" if isinstance(node.op, Op) else "ellipse"
        border = ", peripheries=2" if node in marked else ""
        lines.append(f'  n{number} [label="{label}", shape={shape}{border}];')
        lines += [f"  n{numbers[source]} -> n{number};" for source in node.inputs]
    return "\n".join([*lines, "}", ""])


def _title(node: Node) -> str:
    match node.op:
        case Placeholder(name=name) | Live(name=name):
            return name
        case Constant(value):
            return "constant" if value.shape else str(value.device.to_host(value.array))
        case Opaque():
            return node.op.name
        case op:
            return repr(op).removesuffix("()")


def _escaped(text: str) -> str:
    """`text` inside a quoted label, where backslashes and entities have a meaning too."""
    text = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return "".join(char if char.isprintable() else " " for char in text)
