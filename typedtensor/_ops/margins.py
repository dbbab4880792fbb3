"""Losses that want one thing to beat another by a margin, which is a setting of rank 0."""

from __future__ import annotations

from .._shapes import losses as rules
from .._shapes.spec import Spec
from .arithmetic import Extremum
from .base import Value
from .distances import PairwiseDistance
from .losses import Loss
from .pointwise import Limit


def _shortfall(lead: Value, margin: Value) -> Value:
    return Limit("maximum")(margin.astype(lead.dtype) - lead, lead.like(0))


class MarginRanking(Loss):
    def infer(self, a: Spec, b: Spec, target: Spec, margin: Spec) -> Spec:
        return rules.margin_ranking_loss(a, b, target, self.reduction)

    def expand(self, a: Value, b: Value, target: Value, margin: Value) -> Value:
        return self.reduced(_shortfall(target * (a - b), margin))


class TripletMargin(Loss):
    order: float
    swap: bool

    def infer(self, anchor: Spec, near: Spec, far: Spec, margin: Spec, eps: Spec) -> Spec:
        return rules.triplet_margin_loss(anchor, near, far, self.reduction)

    def expand(self, anchor: Value, near: Value, far: Value, margin: Value, eps: Value) -> Value:
        distance = PairwiseDistance(self.order)
        away = distance(anchor, far, eps)
        if self.swap:
            away = Extremum("minimum")(away, distance(near, far, eps))
        return self.reduced(_shortfall(away - distance(anchor, near, eps), margin))
