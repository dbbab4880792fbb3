"""Resizing images by nearest neighbours or by linear interpolation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._shapes import resampling as rules
from .._shapes.spec import Spec
from .._shapes.varying import divided, varies
from .arithmetic import Extremum
from .base import LARGE, Composite, Value
from .functions import Ceil, Floor
from .gathering import take_along
from .joining import positions
from .window_sums import WindowSpread
from .windows import Axis


class Interpolate(Composite):
    """Sample positions are PyTorch's: a given scale factor is used as it is, not recomputed."""

    name: str
    size: Any
    scale_factor: Any
    mode: str
    align_corners: bool | None
    native_from, native_whole = LARGE, True

    def infer(self, x: Spec) -> Spec:
        settings = self.size, self.scale_factor, self.mode, self.align_corners
        return rules.resampled(self.name, x, *settings)

    def is_large(self, inputs: Sequence[Any]) -> bool:
        """Each `size` would need a plan of its own."""
        return self.size is None and super().is_large(inputs)

    def expand(self, x: Value) -> Value:
        shape = self.result_shape(x)
        resize = self._nearest if self.mode == "nearest" else self._linear
        for position in range(-1, 1 - len(shape), -1):
            size, factor = shape[position], self.scale_factor
            factor = factor[position] if isinstance(factor, tuple) else factor
            gap = size - x.shape[position]
            # Without a factor, resampling to the same size changes nothing, and needs no guard.
            if (varies(gap) and not factor) or gap:
                x = resize(x, position, size, factor)
        return x

    def _nearest(self, x: Value, position: int, size: int, factor: float | None) -> Value:
        old = x.shape[position]
        repeats = divided(size, old)
        if repeats is not None and repeats in (2, 4, 8, 16) and factor in (None, repeats):
            return WindowSpread(Axis(repeats, repeats), position, size)(x)
        # Rounded as PyTorch rounds, or a sample that falls on an edge could go the other way.
        places = positions(size, x).astype("f32") * _step(x, old, size, factor).astype("f32")
        return _sampled(x, position, Extremum("minimum")(places.astype("i64"), _i64(x, old - 1)))

    def _linear(self, x: Value, position: int, size: int, factor: float | None) -> Value:
        old, counted = x.shape[position], positions(size, x).astype("f64")
        if self.align_corners:
            places = counted * (old - 1) / max(size - 1, 1)
        else:
            places = (counted + 0.5) * _step(x, old, size, factor) - 0.5
            places = Extremum("minimum")(places.where(places > 0), places.like(old - 1))
        below = Floor()(places)
        share = (places - below).astype(x.dtype).reshape(size, *[1] * ~position)
        lower, upper = (_sampled(x, position, at.astype("i64")) for at in (below, Ceil()(places)))
        return lower * (1 - share) + upper * share


def _step(x: Value, old: int, size: int, factor: float | None) -> Value:
    """The distance between samples, in elements of `x`."""
    wide = Value(Spec((), "f64"), x.device)
    return wide.like(1 / factor) if factor else wide.like(old) / size


def _i64(x: Value, number: int) -> Value:
    return Value(Spec((), "i64"), x.device).like(number)


def _sampled(x: Value, position: int, places: Value) -> Value:
    return take_along(x, places, position % len(x.shape))
