"""An op, or its gradients, as one plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._devices.device import CPU
from ...._graph.derivatives import backpropagate
from ...._ops.base import Concrete, Op, Value
from ...._ops.tuples import TUPLE, Cotangents, Pack, unpack
from ...._shapes.spec import Spec
from .plans import call


def run(op: Op, spec: Spec, inputs: Sequence[Value]) -> Concrete | None:
    """`op(*inputs)`."""
    arrays = call(op, lambda values: unpack(op(*values)), inputs, lambda: op.fixed_sizes(inputs))
    if arrays is None:
        return None
    return Concrete(spec, tuple(arrays) if spec.dtype == TUPLE else arrays[0], CPU)


def gradients(
    op: Op, wanted: Sequence[int], grad: Value, out: Value, inputs: Sequence[Value]
) -> list[Concrete | None] | None:
    """`op.input_gradients(wanted, grad, out, inputs)`, for concrete or hollow values."""
    parts = grad.by_position if isinstance(grad, Cotangents) else {0: grad}
    given = [*inputs, *parts.values(), *(unpack(out) if type(out) is Concrete else ())]
    count, positions = len(inputs), tuple(parts)

    def function(values: list[Value]) -> Sequence[Value | None]:
        operands, grads, outs = values[:count], values[count:], values[count + len(positions) :]
        if op.transparent:
            results: Any = unpack(op(*operands))
            nodes: Any = [operands[which] for which in wanted]
            found = backpropagate([results[at] for at in positions], grads[: len(positions)], nodes)
            return [found[x] if x in found else x.full_like(0) for x in nodes]
        if out.spec.dtype != TUPLE:
            result = outs[0] if outs else Value(grads[0].spec, CPU)
            return op.input_gradients(wanted, grads[0], result, operands)
        result = Pack()(*outs) if outs else Value(op.infer(*(x.spec for x in operands)), CPU)
        several = Cotangents(result.spec, CPU, dict(zip(positions, grads, strict=False)))
        return op.input_gradients(wanted, several, result, operands)

    arrays = call((op, tuple(wanted), positions), function, given, lambda: op.fixed_sizes(inputs))
    if arrays is None:
        return None
    pairs = zip(wanted, arrays, strict=True)
    return [None if x is None else Concrete(inputs[which].spec, x, CPU) for which, x in pairs]
