"""Ops that read windows and grids out of tensors."""

from __future__ import annotations

from .._shapes import rearranging as rules
from .._shapes.spec import Spec
from .._shapes.windows import PerAxis
from .base import Composite, Value
from .gathering import Take
from .joining import Pad, positions
from .layout import Movement, moved


def _windows(x: Value, axis: int, size: int, step: int, dilation: int = 1) -> Value:
    """Windows in place of an axis, and each one's elements on a new last axis."""
    count = (x.shape[axis] - dilation * (size - 1) - 1) // step + 1
    starts, offsets = positions(count, x) * step, positions(size, x) * dilation
    taken = Take()(moved(x, axis, 0), starts.reshape(count, 1) + offsets.reshape(1, size))
    return moved(moved(taken, 1, -1), 0, axis % len(x.shape))


class Unfold(Movement, Composite):
    axis: int
    size: int
    step: int

    def infer(self, x: Spec) -> Spec:
        return rules.unfold(x, self.axis, self.size, self.step)

    def expand(self, x: Value) -> Value:
        return _windows(x, self.axis, self.size, self.step)


class Patches(Movement, Composite):
    """A column for each window of a convolution."""

    kernel: PerAxis
    dilation: PerAxis
    padding: PerAxis
    stride: PerAxis

    def infer(self, x: Spec) -> Spec:
        return rules.patches(x, self.kernel, self.dilation, self.padding, self.stride)

    def expand(self, x: Value) -> Value:
        shape, rank = self.result_shape(x), len(x.shape)
        kernel, dilation, padding, stride = (
            setting if isinstance(setting, tuple) else (setting, setting)
            for setting in vars(self).values()
        )
        x = Pad((*[(0, 0)] * (rank - 2), *zip(padding, padding, strict=True)))(x)
        for axis, *window in zip((rank - 2, rank - 1), kernel, stride, dilation, strict=True):
            x = _windows(x, axis, *window)
        return x.permute(*range(rank - 2), rank, rank + 1, rank - 2, rank - 1).reshape(*shape)


class GridAxis(Movement, Composite):
    """One of the vectors, repeated along the axes of the others."""

    which: int
    indexing: str

    def infer(self, *vectors: Spec) -> Spec:
        return rules.meshgrid(*vectors, indexing=self.indexing)[self.which]

    def expand(self, *vectors: Value) -> Value:
        shape, axis = self.result_shape(*vectors), self.which
        if self.indexing == "xy" and axis < 2 <= len(shape):
            axis = 1 - axis
        line = [size if i == axis else 1 for i, size in enumerate(shape)]
        return vectors[self.which].reshape(*line).broadcast_to(*shape)


class PixelShuffle(Movement, Composite):
    factor: int

    def infer(self, x: Spec) -> Spec:
        return rules.pixel_shuffle(x, self.factor)

    def expand(self, x: Value) -> Value:
        shape, factor = self.result_shape(x), self.factor
        blocks = x.reshape(*shape[:-2], factor, factor, *x.shape[-2:])
        return moved(moved(blocks, -3, -1), -4, -3).reshape(*shape)


class PixelUnshuffle(Movement, Composite):
    factor: int

    def infer(self, x: Spec) -> Spec:
        return rules.pixel_unshuffle(x, self.factor)

    def expand(self, x: Value) -> Value:
        shape, factor = self.result_shape(x), self.factor
        blocks = x.reshape(*x.shape[:-2], shape[-2], factor, shape[-1], factor)
        return moved(moved(blocks, -3, -4), -1, -3).reshape(*shape)
