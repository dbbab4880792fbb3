"""Lengths, angles and distances of vectors, and the losses that are built on them."""

from __future__ import annotations

from typing import Any

from .._ops import distances, margins
from .._shapes.axes import Axes
from .._tensor.core import apply, axes_of, integers, need_tensor
from .._tensor.methods.numbers import norm_order, setting
from .._tensor.spellings import explains_keywords
from .._tensor.tensor import AnyTensor
from ._losses import Reduction


@explains_keywords
def normalize(input: AnyTensor, p: float = 2.0, axis: Axes = 1, eps: float = 1e-12) -> Any:
    """The input divided by its norm of order `p` along `axis`, or by `eps` if that is larger.

    >>> import typedtensor as tt
    >>> tt.nn.normalize(tt.tensor([[0.0, 2.0]])).tolist()
    [[0.0, 1.0]]
    """
    op = distances.Normalize(norm_order("normalize", "p", p), axes_of("normalize", axis))
    return apply(op, need_tensor("normalize", input), setting("normalize", "eps", eps, input))


@explains_keywords
def cosine_similarity(x1: AnyTensor, x2: AnyTensor, axis: int = 1, eps: float = 1e-8) -> Any:
    """The cosine of the angle between the vectors along `axis`. A norm is at least `eps`."""
    name = "cosine_similarity"
    op = distances.CosineSimilarity(*integers(name, (axis,), "axes"))
    return apply(op, need_tensor(name, x1), need_tensor(name, x2), setting(name, "eps", eps, x1))


@explains_keywords
def pairwise_distance(
    x1: AnyTensor, x2: AnyTensor, p: float = 2.0, eps: float = 1e-6, keepdims: bool = False
) -> Any:
    """The norm of order `p` of `x1 - x2 + eps`, along the last axis."""
    name = "pairwise_distance"
    op = distances.PairwiseDistance(norm_order(name, "p", p), bool(keepdims))
    return apply(op, need_tensor(name, x1), need_tensor(name, x2), setting(name, "eps", eps, x1))


def margin_ranking_loss(
    input1: AnyTensor,
    input2: AnyTensor,
    target: AnyTensor,
    margin: float = 0.0,
    *,
    reduction: Reduction = "mean",
) -> Any:
    """`max(margin - target * (input1 - input2), 0)`. A target of 1 wants the first to be larger."""
    name = "margin_ranking_loss"
    given = [need_tensor(name, x) for x in (input1, input2, target)]
    return apply(margins.MarginRanking(reduction), *given, setting(name, "margin", margin, input1))


def triplet_margin_loss(
    anchor: AnyTensor,
    positive: AnyTensor,
    negative: AnyTensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: Reduction = "mean",
) -> Any:
    """`max(margin + d(anchor, positive) - d(anchor, negative), 0)`, with `pairwise_distance`.

    With `swap`, the negative's distance is that from the nearer of the other two.
    """
    name = "triplet_margin_loss"
    given = [need_tensor(name, x) for x in (anchor, positive, negative)]
    settings = setting(name, "margin", margin, anchor), setting(name, "eps", eps, anchor)
    op = margins.TripletMargin(reduction, norm_order(name, "p", p), bool(swap))
    return apply(op, *given, *settings)
