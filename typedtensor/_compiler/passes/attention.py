"""Attention and its gradients as one kernel each, which never stores the scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._devices.device import CPU
from ..._ops.attention import Attend, AttendGradients, AttentionWeights
from ..._ops.base import Value
from ..._shapes.attention import attention_weights
from ..._shapes.spec import Spec
from ..ir.attention import BlockAttention
from ..ir.expressions import Term, stored
from ..ir.views import Sizes, View
from .builder import Builder


def on_host(op: object, inputs: Sequence[Value]) -> bool:
    return inputs[0].device is CPU


def attend(
    builder: Builder, op: Attend, inputs: Sequence[Term], specs: Sequence[Any]
) -> list[Term]:
    lead = specs[0].shape[:-2]
    terms = _operands(op.weights, inputs, lead)
    out = _result(builder, specs[0].shape, terms["q"])
    statistics = builder.allocate(specs[1].shape, out.dtype)
    terms |= {"out": out, "statistics": statistics}
    causal, q, k, v = op.weights.causal, *(terms[name] for name in "qkv")
    if lead and q.shape[-2] == 1 and not any(x.place[1].strides[-3] for x in (k, v)):
        # The heads that share a cache are the queries of one item, which reads it once.
        causal, rank = False, len(lead)
        for name, term in terms.items():
            if name in ("k", "v"):
                shape = (*lead[:-1], 1, *term.shape[-2:])
                terms[name] = stored(term.place[0], term.place[1]._replace(shape=shape))
            else:
                terms[name] = term.moved(
                    lambda x: x.permute([*range(rank - 1), rank, rank - 1, rank + 1])
                )
    builder.kernels.append(BlockAttention(tuple(terms), tuple(terms.values()), 2, causal))
    return [out, statistics]


def differentiate(
    builder: Builder, op: AttendGradients, inputs: Sequence[Term], specs: Sequence[Any]
) -> list[Term]:
    grad, out, statistics, *given = inputs
    terms = _operands(op.weights, given, out.shape[:-2])
    terms |= {"grad": grad, "out": out, "statistics": statistics}
    results = {
        f"d_{name}": _result(builder, spec.shape, terms[name])
        for name, spec in zip(("q", "k", "v", "bias"), specs, strict=False)
    }
    terms |= results
    kernel = BlockAttention(tuple(terms), tuple(terms.values()), len(results), op.weights.causal)
    builder.kernels.append(kernel)
    return list(results.values())


def _operands(weights: AttentionWeights, inputs: Sequence[Term], lead: Sizes) -> dict[str, Term]:
    q, k, v, *given = inputs
    scores = (*lead, q.shape[-2], k.shape[-2])
    terms = {
        name: x.broadcast(lead + x.shape[-2:]) for name, x in zip("qkv", (q, k, v), strict=True)
    }
    terms |= {name: x.broadcast(scores) for name, x in weights.named(given).items()}
    if "key" in terms:
        buffer, view = terms["key"].place
        shape: Any = attention_weights(Spec(q.shape, q.dtype), Spec(k.shape, k.dtype)).shape
        terms["key"] = stored(
            buffer, View.dense(shape).broadcast(scores)._replace(offset=view.offset)
        )
    return terms


def _result(builder: Builder, shape: Sizes, like: Term) -> Term:
    """Laid out as its input is, so that heads which were split without a copy merge without one."""
    last = len(shape) - 1
    return builder.allocate(shape, like.dtype, [*(x for x in like.order if x != last), last])
