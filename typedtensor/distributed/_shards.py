"""One rank's part of each batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from .._errors import ShapeError
from .._state.variables import need_eager
from .._tensor.conversion import HostArray
from ..data import Batches
from ._group import Group, Purpose

Item = TypeVar("Item", covariant=True)

_SHUFFLE = Purpose("the start of a pass over shuffled batches")


class Shards(Batches[Item]):
    """`shares` has an entry for each pass under way: the size of its latest batch, latest last."""

    def __init__(self, whole: Batches[Item], group: Group, shares: dict[object, int]) -> None:
        vars(self).update(vars(whole))
        self._group, self._shares = group, shares
        settings = {
            "the number of samples": self._count,
            "`size`": self._size,
            "`shuffle`": bool(self._shuffle),
            "`drop_last`": bool(self._drop_last),
        }
        group.meet(
            Purpose(
                "`world.shard`",
                [(name, str(value)) for name, value in settings.items()],
                "the ranks' batches differ",
                "give every rank the whole data set and the same settings",
            )
        )
        self._stride = self._size * group.size
        if self._drop_last:
            if 0 < self._count < self._stride:
                raise ShapeError(
                    f"batches of {self._size} on each of {group.size} ranks with drop_last=True "
                    f"would drop all {self._count} samples; use a smaller size, or keep the "
                    "short batch"
                )
            self._used = self._count - self._count % self._stride
        if group.rank > 0:
            self._progress = False

    def __len__(self) -> int:
        return -(-self._used // self._stride)

    def __iter__(self) -> Iterator[Item]:
        need_eager("loop over sharded batches")
        order = np.arange(self._count)
        if self._shuffle:
            # Every rank draws, so that streams which were alike stay alike.
            order = self._stream.permutation(self._count)
            self._group.meet(_SHUFFLE)
            self._group.broadcast(order)
        return self._shown(self._pass(order))

    def _pass(self, order: HostArray) -> Iterator[Item]:
        key = object()
        try:
            for start in range(0, self._used, self._stride):
                parts = np.array_split(order[start : start + self._stride], self._group.size)
                rows = parts[self._group.rank]
                self._shares.pop(key, None)
                self._shares[key] = len(rows)
                yield self._item(rows)
        finally:
            self._shares.pop(key, None)

    def __repr__(self) -> str:
        return (
            f"<{len(self)} batches of {self._size} for rank {self._group.rank} of "
            f"{self._group.size}, from {self._count} samples>"
        )
