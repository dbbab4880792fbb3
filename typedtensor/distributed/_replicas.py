"""Averaged gradients keep the ranks' models alike only if they start alike."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from weakref import WeakSet

from .._errors import ConfigError
from .._tensor.autodiff.history import Leaf
from .._tensor.cell import Cell
from ._group import Group, Purpose


class Replicas:
    """It compares each parameter across the ranks when its gradient is first averaged."""

    def __init__(self) -> None:
        self._compared: WeakSet[Cell] = WeakSet()

    def checksum(self, leaves: Sequence[Leaf]) -> int:
        """Of the parameters that no earlier checksum has covered."""
        total = 0
        for cell in (leaf.cell() for leaf in leaves):
            if cell is not None and cell not in self._compared:
                value = cell.concrete("comparing the ranks' models")
                total = zlib.crc32(value.device.to_host(value.array).tobytes(), total)
                self._compared.add(cell)
        return total

    def meet(self, group: Group, purpose: Purpose, weight: float, checksum: float) -> list[float]:
        """Each rank's weight, if their checksums agree."""
        try:
            everyone = group.meet(purpose, (weight, checksum))
            for rank, (_, theirs) in enumerate(everyone):
                if theirs != everyone[0][1]:
                    raise ConfigError(
                        f"rank 0 and rank {rank} have different parameters, so they would train "
                        "different models; call `world.broadcast(model)` before the first step"
                    )
        except ConfigError:
            self._compared.clear()
            raise
        return [theirs for theirs, _ in everyone]
