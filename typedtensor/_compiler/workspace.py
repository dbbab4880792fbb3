"""The memory for temporaries, which all the plans of one function share."""

from __future__ import annotations

import numpy as np

from .._devices.device import Array, Device


class Workspace:
    """A run takes a block and gives it back, so runs that overlap get different ones."""

    def __init__(self) -> None:
        self._free: dict[Device, list[Array]] = {}

    def take(self, size: int, device: Device) -> Array:
        """At least `size` bytes, with anything in them."""
        try:
            block = self._free[device].pop()
        except (KeyError, IndexError):
            block = None
        if block is None or block.size < size:
            del block  # first, so that the two never add up
            block = device.run(device.xp.empty, size, np.uint8)
        return block

    def give_back(self, block: Array, device: Device) -> None:
        self._free.setdefault(device, []).append(block)
