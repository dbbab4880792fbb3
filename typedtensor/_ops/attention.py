"""Embedding and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from .._devices.device import CPU, Array, Backend
from .._shapes import attention as rules
from .._shapes.dtypes import HALVES
from .._shapes.spec import Spec
from .._shapes.varying import span, varies
from .arithmetic import StopGradient, Where
from .base import LARGE, Composite, Value
from .counting import counted
from .gathering import InRange, Take
from .joining import Concat, positions
from .noise import Dropout
from .normalisation import Inner
from .statistics import Softmax, softmax_terms
from .tuples import MultiComposite, Pack, tuple_spec

_IN_BLOCKS_FROM: Final = 1 << 15  # multiplications


class Embed(Composite):
    """Rows of a table. The one at `padding` gets no gradient."""

    padding: int | None
    widens = False

    def infer(self, ids: Spec, table: Spec) -> Spec:
        return rules.embedding(ids, table)

    def expand(self, ids: Value, table: Value) -> Value:
        ids = InRange(table.shape[0], "embedding: id")(ids)
        rows = Take()(table, ids)
        if self.padding is None:
            return rows
        return Where()(ids.reshape(*ids.shape, 1).equals(self.padding), StopGradient()(rows), rows)


class Hide(Composite):
    """The scores, with -inf where the mask is false."""

    def infer(self, scores: Spec, mask: Spec) -> Spec:
        return scores

    def expand(self, scores: Value, mask: Value) -> Value:
        return Where()(mask, scores, scores.like(-math.inf))

    def forward(self, xp: Backend, scores: Array, mask: Array) -> Array:
        # `fmin` passes over a NaN, and is several times as fast as `where`.
        number = scores.dtype.type
        return xp.fmin(scores, xp.where(mask, number(math.nan), number(-math.inf)))


class MaskedSoftmax(Composite):
    """Hidden scores have weight zero, so the softmax's own slope is already zero at them."""

    reads_inputs, reads_output = False, True

    def infer(self, scores: Spec, mask: Spec) -> Spec:
        return scores

    def expand(self, scores: Value, mask: Value) -> Value:
        return Softmax(-1)(Hide()(scores, mask))

    def backward(self, which: int, grad: Value, out: Value, scores: Value, mask: Value) -> Value:
        return out * (grad - Inner((len(out.shape) - 1,))(grad, out))


class AttentionWeights(Composite):
    """How much each query takes from each key. The `options` name the inputs after those two."""

    causal: bool
    options: tuple[str, ...]  # out of "mask", "bias", "scale", and dropout's "rate" and "key"

    def named(self, given: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.options, given, strict=True))

    def infer(self, q: Spec, k: Spec, *given: Spec) -> Spec:
        options = self.named(given)
        return rules.attention_weights(q, k, options.get("mask"), options.get("bias"))

    def expand(self, q: Value, k: Value, *given: Value) -> Value:
        return self.dropped(self.undropped(q, k, given), given)

    def scaled(self, x: Value, given: Sequence[Value]) -> Value:
        """`x`, which is as wide as the queries, times the scale."""
        scale: Value | None = self.named(given).get("scale")
        return x * x.like(max(x.shape[-1], 1) ** -0.5 if scale is None else scale.astype(x.dtype))

    def scores(self, q: Value, k: Value, given: Sequence[Value]) -> tuple[Value, Value | None]:
        """The scores, and which of them count."""
        options = self.named(given)
        scores = self.scaled(q, given) @ k.mT
        if "bias" in options:
            scores = scores + options["bias"]
        mask, (queries, keys) = options.get("mask"), scores.shape[-2:]
        if self.causal and queries > 1:
            last_seen = counted(span(keys - queries, keys), q.device).reshape(queries, 1)
            earlier = positions(keys, q).reshape(1, keys) <= last_seen
            mask = earlier if mask is None else both(mask, earlier)
        return scores, mask

    def undropped(self, q: Value, k: Value, given: Sequence[Value]) -> Value:
        scores, mask = self.scores(q, k, given)
        return Softmax(-1)(scores) if mask is None else MaskedSoftmax()(scores, mask)

    def dropped(self, x: Value, given: Sequence[Value]) -> Value:
        options = self.named(given)
        return Dropout()(x, options["rate"], options["key"]) if "key" in options else x


def both(a: Value, b: Value) -> Value:
    """Where two masks hold, each of which may enlarge the other."""
    rank = max(len(a.shape), len(b.shape))
    a, b = (x.reshape(*[1] * (rank - len(x.shape)), *x.shape) for x in (a, b))
    return a & b


class Attention(Composite):
    weights: AttentionWeights
    native_from = LARGE // 4

    def infer(self, q: Spec, k: Spec, v: Spec, *given: Spec) -> Spec:
        options = self.weights.named(given)
        return rules.attention(q, k, v, options.get("mask"), options.get("bias"))

    def expand(self, q: Value, k: Value, v: Value, *given: Value) -> Value:
        shape = self.result_shape(q, k, v, *given)
        work = math.prod(shape) * k.shape[-2] if q.shape[-1] else 0
        if q.device is CPU and (varies(work) or work >= _IN_BLOCKS_FROM):
            return Attend(self.weights).first_result(q, k, v, *given)
        return self.weights(q, k, *given) @ v


class Attend(MultiComposite):
    """Attention that keeps no weights, which native code computes a block at a time.

    Its second result has two numbers for each query, with which the gradients' kernel finds the
    weights again: the highest score, and one over the sum of the exponentials.
    """

    weights: AttentionWeights
    reads_output = True
    native_from = 1

    def infer(self, *inputs: Spec) -> Spec:
        out = Attention(self.weights).infer(*inputs)
        wide = "f32" if out.dtype in HALVES else out.dtype
        return tuple_spec([out, Spec((*out.shape[:-1], 2), wide)])

    def expand(self, q: Value, k: Value, v: Value, *given: Value) -> Value:
        scores, mask = self.weights.scores(q, k, given)
        visible = scores if mask is None else Hide()(scores, mask)
        peak, terms, share = softmax_terms(visible, (len(scores.shape) - 1,))
        out = self.weights.dropped(terms * share, given) @ v
        return Pack()(out, Concat(-1)(peak, share).broadcast_to(*out.shape[:-1], 2))

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        names = [("q", "k", "v", *self.weights.options)[which] for which in wanted]
        op = AttendGradients(self.weights, "bias" in names)
        residuals = map(StopGradient(), out)
        found = dict(
            zip(("q", "k", "v", "bias"), op.results(grad[0], *residuals, *inputs), strict=False)
        )
        return list(map(found.get, names))


class AttendGradients(MultiComposite):
    """The gradients of the queries, keys and values, and perhaps of the bias, under the result's
    leading axes. The inputs are the result's gradient, the results of `Attend`, and its inputs."""

    weights: AttentionWeights
    of_bias: bool
    native_from = 1

    def infer(self, grad: Spec, out: Spec, statistics: Spec, *inputs: Spec) -> Spec:
        shapes = [x.shape[-2:] for x in inputs[:3]]
        shapes += [(shapes[0][0], shapes[1][0])] * self.of_bias
        return tuple_spec(Spec((*grad.shape[:-2], *shape), grad.dtype) for shape in shapes)

    def expand(self, grad: Value, out: Value, statistics: Value, *inputs: Value) -> Value:
        (q, k, v, *given), weigh = inputs, self.weights
        weights = weigh.undropped(q, k, given)
        slopes = grad @ v.mT
        if "key" in weigh.options:
            slopes = slopes * weigh.dropped(weights.full_like(1), given)
        slopes = weights * (slopes - (weights * slopes).sum((-1,), keepdims=True))
        of_q, of_k = weigh.scaled(slopes @ k, given), slopes.mT @ weigh.scaled(q, given)
        return Pack()(of_q, of_k, weigh.dropped(weights, given).mT @ grad, *[slopes] * self.of_bias)


class GroupedAttention(Composite):
    """Attention in which each head of the keys and values serves a run of the queries' heads."""

    weights: AttentionWeights
    native_from = LARGE // 4

    def infer(self, q: Spec, k: Spec, v: Spec, *given: Spec) -> Spec:
        options = self.weights.named(given)
        return rules.attention(q, k, v, options.get("mask"), options.get("bias"), enable_gqa=True)

    def expand(self, q: Value, k: Value, v: Value, *given: Value) -> Value:
        heads, groups = q.shape[-3], k.shape[-3]

        def grouped(x: Value) -> Value:
            if len(x.shape) < 3:
                return x
            count = x.shape[-3]
            split = (groups, heads // groups) if count == heads and groups else (count, 1)
            return x.reshape(*x.shape[:-3], *split, *x.shape[-2:])

        shape = self.result_shape(q, k, v, *given)
        q = q.broadcast_to(*shape[:-1], q.shape[-1])
        return Attention(self.weights)(*map(grouped, (q, k, v, *given))).reshape(*shape)


class SplitHeads(Composite):
    """From `[..., length, heads * width]` to `[..., heads, length, width]`."""

    heads: int
    widens = False

    def infer(self, x: Spec) -> Spec:
        *lead, length, width = x.shape
        return Spec((*lead, self.heads, length, width // self.heads), x.dtype)

    def expand(self, x: Value) -> Value:
        return _swap_heads(x.reshape(*x.shape[:-1], self.heads, x.shape[-1] // self.heads))


class MergeHeads(Composite):
    widens = False

    def infer(self, x: Spec) -> Spec:
        *lead, heads, length, width = x.shape
        return Spec((*lead, length, heads * width), x.dtype)

    def expand(self, x: Value) -> Value:
        *lead, heads, length, width = x.shape
        return _swap_heads(x).reshape(*lead, length, heads * width)


def _swap_heads(x: Value) -> Value:
    lead = len(x.shape) - 3
    return x.permute(*range(lead), lead + 1, lead, lead + 2)
