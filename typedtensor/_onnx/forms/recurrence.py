"""Recurrent layers."""

from __future__ import annotations

import math
from typing import Any, Final

from ..._errors import ShapeError
from ..._graph import recurrence
from ..._graph.node import Node
from ..._ops.arithmetic import Where
from ..._ops.base import Value
from ..._ops.gathering import forbid
from ..._ops.joining import Concat
from ..._ops.layout import part
from ..._ops.products import Linear
from ..._ops.tuples import Pack
from ..._shapes.gathering import Refusal
from ..._shapes.varying import identical, varies
from ..graph import Graph, shaped
from .table import form

_CELLS: Final[dict[type, tuple[str, tuple[int, ...], dict[str, Any]]]] = {
    recurrence.LstmSweep: ("LSTM", (0, 3, 1, 2), {}),
    recurrence.GruSweep: ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    recurrence.TanhSweep: ("RNN", (0,), {}),
    recurrence.ReluSweep: ("RNN", (0,), {"activations": ("Relu",)}),
}
"""The operator, the order in which it takes our gates, and its attributes."""


@form(recurrence.Sweep)
def _sweep(
    g: Graph, op: recurrence.Sweep, out: Value, projected: Node, weight: Node, *rest: Node
) -> Value | None:
    """ONNX's operators project the input themselves. Where they cannot, the expansion loops."""
    projection, sources = g.origins.get(projected, (None, ()))
    if projected.dtype != "f32" or not isinstance(projection, Linear):
        return None
    (x, input_weight, *input_bias), (kind, order, attributes) = sources, _CELLS[type(op)]
    (length, *lead, _), hidden = projected.shape, int(weight.shape[1])
    (bias, mask, first), batch = op._sorted(rest), math.prod(lead)
    if identical(length, 0) or identical(batch, 0):
        return None
    x = g.lift(x.reshape(length, batch, x.shape[-1]))
    if varies(batch):  # On an empty one ONNX Runtime would end the process, so a check is first.
        zero = forbid(g.integers([batch]) < 1, Refusal(ShapeError, f"{kind} needs a batch"))
        x = g.emit("Reshape", x, x, g.integers(x.shape) + zero, allowzero=1)

    def in_order(gates: Value) -> Value:
        blocks = (part(gates, 0, range(at * hidden, (at + 1) * hidden)) for at in order)
        return Concat(0)(*blocks).reshape(1, *gates.shape)

    biases = Concat(1)(*map(in_order, [*input_bias, *bias])) if bias else None
    counts = None if mask is None else mask.sum((0,))  # The steps that count come first.
    state = [shaped([1, batch, hidden], x.dtype)] * len(first)
    steps, *last = g.emit_all(
        kind,
        [shaped([length, 1, batch, hidden], x.dtype), *state],
        x,
        *(in_order(input_weight), in_order(weight), biases),
        None if counts is None else counts.reshape(batch).astype("i32"),
        *(start.reshape(1, batch, hidden) for start in first),
        hidden_size=hidden,
        direction="reverse" if op.reverse else "forward",
        **attributes,
    )
    outputs = steps.reshape(length, *lead, hidden)
    ends = [end.reshape(*lead, hidden) for end in last]
    if mask is not None and counts is not None:  # ONNX gives zeros where we keep the state.
        ends = [Where()(counts > 0, *pair) for pair in zip(ends, first, strict=True)]
        outputs = Where()(mask, outputs, first[0] if op.reverse else ends[0])
    return Pack()(outputs, *ends)
