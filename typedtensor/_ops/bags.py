"""Reducing the embeddings of each bag of ids."""

from __future__ import annotations

import math
from typing import Final

from .._errors import ConfigError
from .._shapes import sequences as rules
from .._shapes.gathering import Refusal
from .._shapes.spec import Spec
from .._shapes.varying import span
from .arithmetic import Where
from .attention import Embed
from .base import Composite, Value
from .gathering import InRange, Pick, Take, Untake, forbid
from .joining import Concat, positions
from .layout import part
from .ordering import ArgSort
from .reductions import Cumsum

_DISORDER: Final = Refusal(
    ConfigError, "embedding_bag needs offsets that start at 0, never fall, and stay within the ids"
)


class EmbeddingBag(Composite):
    """Its inputs are the ids and the table, and then the offsets and the weights if it has them."""

    mode: str
    padding: int | None
    has_offsets: bool
    has_last_offset: bool

    def infer(self, ids: Spec, table: Spec, *others: Spec) -> Spec:
        offsets, *weights = others if self.has_offsets else (None, *others)
        scales = weights[0] if weights else None
        return rules.embedding_bag(ids, table, offsets, scales, self.has_last_offset)

    def expand(self, ids: Value, table: Value, *others: Value) -> Value:
        bags = self.result_shape(ids, table, *others)[0]
        count = math.prod(ids.shape)
        if self.has_offsets:
            bag = self._bag_of_each(others[0].astype("i64"), count)
        else:
            bag = positions(bags, ids).reshape(bags, 1).broadcast_to(*ids.shape).reshape(count)
        ids = ids.reshape(count)
        if self.padding is not None:  # These go to one more bag, as do those past the last offset.
            bag = Where()(ids.astype("i64").equals(self.padding), bag.like(bags), bag)
        rows = Embed(None)(ids, table)
        if weights := others[self.has_offsets :]:
            rows = rows * weights[0].reshape(count, 1)
        sizes = Untake(bags + 1)(bag.full_like(1), bag).reshape(bags + 1, 1)
        if self.mode == "max" and count:
            result = _largest(rows, bag, sizes)
        else:
            result = Untake(bags + 1)(rows, bag)
        if self.mode == "mean":
            result = result / sizes.astype(rows.dtype).or_one()
        return part(result, 0, span(bags))

    def _bag_of_each(self, offsets: Value, count: int) -> Value:
        if not offsets.shape[0]:
            return offsets.like(0).broadcast_to(count)
        first = part(offsets, 0, range(1))
        earlier = Concat(0)(first, part(offsets, 0, span(offsets.shape[0] - 1)))
        forbid((offsets < earlier) | first.differs(0), _DISORDER)
        starts = Untake(count + 1)(offsets.full_like(1), InRange(count + 1, _DISORDER)(offsets))
        return part(Cumsum(0)(starts), 0, span(count)) - 1


def _largest(rows: Value, bag: Value, sizes: Value) -> Value:
    """In order of bag and then of value, each bag's largest is its last."""
    order = ArgSort()(rows.mT)
    order = Pick(-1)(order, ArgSort()(Take()(bag, order)))
    ends = Cumsum(0)(sizes)
    last = Take()(order.mT, (ends - 1).where(ends > 0).reshape(sizes.shape[0]))
    return Pick(0)(rows, last).where(sizes > 0)
