"""Distances and angles between vectors. An input named `eps` is a setting of rank 0."""

from __future__ import annotations

from typing import Final

from .._shapes import distances as rules
from .._shapes.axes import Axes
from .._shapes.spec import Spec
from .base import Composite, Value
from .functions import Relu
from .pointwise import Limit, Square
from .statistics import PNorm, root

_FEW_POINTS: Final = 25
_NARROW: Final = 4


class Cdist(Composite):
    order: float

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.cdist(a, b)

    def expand(self, a: Value, b: Value) -> Value:
        is_wide = self.order == 2 and a.shape[-1] > _NARROW
        return self.distances(a, b, is_wide and max(a.shape[-2], b.shape[-2]) > _FEW_POINTS)

    def distances(self, a: Value, b: Value, by_product: bool) -> Value:
        width, columns = a.shape[-1], b.shape[-2]
        rank = max(len(a.shape), len(b.shape))
        a, b = (x.reshape(*[1] * (rank - len(x.shape)), *x.shape) for x in (a, b))
        if not by_product:
            gaps = a.reshape(*a.shape[:-1], 1, width) - b.reshape(*b.shape[:-2], 1, columns, width)
            return PNorm(-1, False, self.order)(gaps)
        # A product needs no memory for each pair's difference. In f64 it cancels little.
        dtype, a, b = a.dtype, a.astype("f64"), b.astype("f64")
        lengths = Square()(a).sum((-1,), True) + Square()(b).sum((-1,), True).mT
        return root(Relu()(lengths - 2 * (a @ b.mT)).astype(dtype))


class Normalize(Composite):
    order: float
    axis: Axes

    def infer(self, x: Spec, eps: Spec) -> Spec:
        return rules.normalize(x, self.axis)

    def expand(self, x: Value, eps: Value) -> Value:
        return x / Limit("maximum")(PNorm(self.axis, True, self.order)(x), eps.astype(x.dtype))


class CosineSimilarity(Composite):
    axis: int

    def infer(self, a: Spec, b: Spec, eps: Spec) -> Spec:
        return rules.cosine_similarity(a, b, self.axis)

    def expand(self, a: Value, b: Value, eps: Value) -> Value:
        shape = (a - b).shape
        a, b = (Normalize(2, self.axis)(x.broadcast_to(*shape), eps) for x in (a, b))
        return (a * b).sum((self.axis,))


class PairwiseDistance(Composite):
    order: float
    keepdims: bool = False

    def infer(self, a: Spec, b: Spec, eps: Spec) -> Spec:
        return rules.pairwise_distance(a, b, self.keepdims)

    def expand(self, a: Value, b: Value, eps: Value) -> Value:
        return PNorm(-1, self.keepdims, self.order)(a - b + eps.astype(a.dtype))
