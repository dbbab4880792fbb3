"""Products, normalisation and attention."""

from __future__ import annotations

import math

from ..._graph.node import Node
from ..._ops import attention, distances, normalisation, products, solving
from ..._ops.base import Op, Value
from ..._shapes.varying import varies
from ..graph import Graph, number_in, shaped
from .table import form


@form(products.MatMul, products.Product)
def _product(g: Graph, op: Op, out: Value, a: Node, b: Node) -> Value | None:
    return g.emit("MatMul", out, a, b) if min(len(a.shape), len(b.shape)) > 1 else None


@form(products.Linear)
def _linear(g: Graph, op: Op, out: Value, x: Node, weight: Node, *bias: Node) -> Value | None:
    if len(x.shape) == 2 and x.dtype in ("f32", "f64"):
        return g.emit("Gemm", out, x, weight, *bias, transB=1)
    product = products.Product()(x, weight.mT)
    return product + bias[0] if bias else product


@form(distances.Cdist)
def _cdist(g: Graph, op: distances.Cdist, out: Value, a: Node, b: Node) -> Value | None:
    """Its expansion chooses a method by the sizes."""
    is_dynamic = any(map(varies, [*a.shape[-2:], b.shape[-2]]))
    return op.distances(a, b, by_product=op.order == 2) if is_dynamic else None


@form(solving.Determinant)
def _determinant(g: Graph, op: Op, out: Value, x: Node) -> Value:
    return g.emit("Det", out, x)


@form(attention.Attention)
def _attention(g: Graph, op: attention.Attention, out: Value, *inputs: Node) -> Value:
    q, k, v, *given = inputs
    return op.weights(q, k, *given) @ v


def _affine(op: normalisation.Normalisation, like: Value, given: tuple[Node, ...]) -> list[Value]:
    """The weight and the bias, which ONNX needs even where a layer has none."""
    pairs = zip(op.variables(given), (1, 0), strict=True)
    return [variable or like.full_like(default) for variable, default in pairs]


@form(normalisation.LayerNormalisation)
def _layer_norm(
    g: Graph, op: normalisation.LayerNormalisation, out: Value, x: Node, eps: Node, *given: Node
) -> Value | None:
    if op.name != "layer_norm" or x.dtype != "f32" or number_in(eps) is None:
        return None
    axis = -len(op.shape) if isinstance(op.shape, tuple) else -1
    weight, bias = _affine(op, shaped(x.shape[axis:], x.dtype), given)
    inputs = x, weight, *[bias] * op.biased
    return g.emit("LayerNormalization", out, *inputs, axis=axis, epsilon=float(number_in(eps)))


@form(normalisation.GroupNormalisation)
def _group_norm(
    g: Graph, op: normalisation.GroupNormalisation, out: Value, x: Node, eps: Node, *given: Node
) -> Value | None:
    """Each group is normalised as an instance. ONNX's own operator for groups is newer."""
    if x.dtype != "f32" or number_in(eps) is None or varies(op.groups):
        return None
    batch, channels, *rest = x.shape
    groups = x.reshape(batch, op.groups, channels // op.groups * math.prod(rest))
    units = (x.like(number).broadcast_to(op.groups) for number in (1, 0))
    epsilon = float(number_in(eps))
    found = g.emit("InstanceNormalization", groups, groups, *units, epsilon=epsilon)
    variables = [variable.reshape(1, channels, *[1] * len(rest)) for variable in given]
    weight, bias = op.variables(variables)
    result = found.reshape(*x.shape) * weight if weight else found.reshape(*x.shape)
    return result + bias if bias else result


@form(normalisation.FixedNormalisation)
def _batch_norm(
    g: Graph, op: normalisation.FixedNormalisation, out: Value, x: Node, *others: Node
) -> Value | None:
    mean, variance, eps, *given = others
    if number_in(eps) is None:
        return None
    inputs = x, *_affine(op, mean, tuple(given)), mean, variance
    return g.emit("BatchNormalization", out, *inputs, epsilon=float(number_in(eps)))
