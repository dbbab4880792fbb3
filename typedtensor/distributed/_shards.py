"""One rank's part of each batch."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from .._errors import ConfigError
from .._state.variables import need_eager
from .._tensor.conversion import HostArray
from ..data import Batches
from ._group import Group, Purpose
from ._shares import Shares

Item = TypeVar("Item", covariant=True)


class Shards(Batches[Item]):
    def __init__(self, whole: Batches[Item], group: Group, shares: Shares) -> None:
        vars(self).update(vars(whole))
        self._group, self._shares = group, shares
        self._rank, self._ranks = group.rank, group.size
        self._meet("`world.shard`")
        if self._resumes and self._ranks > 1:
            raise ConfigError("load the state into what `world.shard` returns, not the batches")
        len(self)
        if group.rank > 0:
            self._progress = False

    def _meet(self, action: str) -> None:
        settings = {f"`{name}`": str(value) for name, value in self._settings().items()}
        settings["the number of samples"] = settings.pop("`samples`")
        cure = "give every rank the whole data set and the same settings"
        self._group.meet(Purpose(action, settings.items(), "the ranks' batches differ", cure))

    def _draw(self, source: np.random.Generator) -> tuple[HostArray, int]:
        need_eager("loop over sharded batches")
        # Every rank draws, so that streams which were alike stay alike.
        order, seed = super()._draw(source)
        if self._shuffle or self._by_sample:
            self._meet("the start of a pass over batches")
            self._group.broadcast(order)
            seed = self._group.gather(seed)[0]
        return order, seed

    def _rows(self, order: HostArray, step: int) -> HostArray:
        stride = self._size * self._ranks
        return np.array_split(order[step * stride : (step + 1) * stride], self._ranks)[self._rank]

    def _pass(self, current: Any, order: HostArray, seed: int) -> Generator[Item]:
        last = len(self) - 1 if len(order) % self._ranks and not self._drop_last else None
        with self._shares.loop() as loop, closing(super()._pass(current, order, seed)) as items:
            for step, item in enumerate(items, current.done):
                loop.give(item, len(self._rows(order, step)), is_uneven=step == last)
                yield item

    def __repr__(self) -> str:
        return (
            f"<{len(self)} batches of {self._size} for rank {self._rank} of {self._ranks}, "
            f"from {self._count()} samples>"
        )
