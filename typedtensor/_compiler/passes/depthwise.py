"""Convolutions with one filter for each channel, on the host."""

from __future__ import annotations

from collections.abc import Sequence

from ..._ops.base import Op
from ..._ops.convolution import Conv, ConvInputGrad, ConvWeightGrad
from ..ir.depthwise import IMAGE, LEAST_CHANNELS, RESULT, WEIGHT, Depthwise
from ..ir.expressions import Term
from ..ir.views import Sizes
from .builder import Builder
from .contraction import CHANNELS_LAST


def lowered(builder: Builder, op: Op, inputs: Sequence[Term], shape: Sizes) -> Term | None:
    """The op's result, if it is such a convolution or one of its gradients."""
    match op:
        case Conv(geometry):
            roles = IMAGE, WEIGHT, RESULT
        case ConvInputGrad(geometry):
            roles = RESULT, WEIGHT, IMAGE
        case ConvWeightGrad(geometry):
            roles = IMAGE, RESULT, WEIGHT
        case _:
            return None
    shapes = dict(zip(roles, [*(x.shape for x in inputs), shape], strict=True))
    if geometry.groups < LEAST_CHANNELS or shapes[WEIGHT][:2] != (geometry.groups, 1):
        return None

    def operand(role: int, term: Term) -> Term:
        if role == WEIGHT or (term.expression.is_load and term.place[1].strides[1] == 1):
            return builder.store(term)
        return builder.copy(term, CHANNELS_LAST)

    terms = {role: operand(role, term) for role, term in zip(roles, inputs, strict=False)}
    target = roles[-1]
    terms[target] = builder.allocate(
        shape, inputs[0].dtype, None if target == WEIGHT else CHANNELS_LAST
    )
    builder.kernels.append(
        Depthwise(geometry, tuple(terms[role] for role in sorted(terms)), target)
    )
    return terms[target]
