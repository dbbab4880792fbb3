"""Resizing images by nearest neighbours or by linear interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._devices.dtypes import TO_NUMPY
from .._shapes import resampling as rules
from .._shapes.spec import Spec
from .base import Composite, Value, from_host
from .window_sums import WindowSpread
from .windows import Axis, select


class Interpolate(Composite):
    """Sample positions are PyTorch's: a given scale factor is used as it is, not recomputed."""

    name: str
    size: Any
    scale_factor: Any
    mode: str
    align_corners: bool | None

    def infer(self, x: Spec) -> Spec:
        settings = self.size, self.scale_factor, self.mode, self.align_corners
        return rules.resampled(self.name, x, *settings)

    def expand(self, x: Value) -> Value:
        shape = self.result_shape(x)
        resize = self._nearest if self.mode == "nearest" else self._linear
        for position in range(-1, 1 - len(shape), -1):
            size, factor = shape[position], self.scale_factor
            factor = factor[position] if isinstance(factor, tuple) else factor
            if size != x.shape[position]:
                x = resize(x, position, size, 1 / factor if factor else x.shape[position] / size)
        return x

    def _nearest(self, x: Value, position: int, size: int, step: float) -> Value:
        old = x.shape[position]
        # Rounded as PyTorch rounds, or a sample that falls on an edge could go the other way.
        places = np.minimum(np.floor(np.arange(size, dtype=np.float32) * np.float32(step)), old - 1)
        repeats = size // old
        if np.array_equal(places, np.arange(old).repeat(repeats)):
            return WindowSpread(Axis(repeats, repeats), position, size)(x)
        return select(x, position, places)

    def _linear(self, x: Value, position: int, size: int, step: float) -> Value:
        last = x.shape[position] - 1
        if self.align_corners:
            places = np.linspace(0, last, size)
        else:
            places = np.clip((np.arange(size) + 0.5) * step - 0.5, 0, last)
        below = np.floor(places)
        shares = (places - below).astype(TO_NUMPY[x.dtype])
        share = from_host(shares if position == -1 else shares[:, None], x.device)
        lower, upper = select(x, position, below), select(x, position, np.ceil(places))
        return lower * (1 - share) + upper * share
