"""The methods that rearrange axes."""

from __future__ import annotations

from typing import Any

from ..._ops import layout
from ..._shapes import layout as rules
from ..core import apply, axes_of, integers
from ..spellings import methods_explain_keywords
from .indexing import Indexing
from .joining import Joining


@methods_explain_keywords
class Shaping(Indexing, Joining):
    __slots__ = ()

    def reshape(self, *sizes: int) -> Any:
        """The same elements in row-major order. One size may be -1, for the rest."""
        return apply(layout.Reshape(integers("reshape", sizes)), self)

    def flatten(self, start: int = 0, end: int = -1) -> Any:
        """The axes from `start` to `end`, both included, merged into one."""
        return apply(layout.ReshapeBy("flatten", integers("flatten", (start, end), "axes")), self)

    def squeeze(self, axis: int | tuple[int, ...]) -> Any:
        """Without the given axes, which must have size 1."""
        return apply(layout.ReshapeBy("squeeze", (axes_of("squeeze", axis),)), self)

    def unsqueeze(self, axis: int) -> Any:
        """With a new axis of size 1 at `axis`."""
        return apply(layout.ReshapeBy("unsqueeze", integers("unsqueeze", (axis,), "axes")), self)

    def permute(self, *axes: int) -> Any:
        """The axes in the given order."""
        return apply(layout.Permute(integers("permute", axes, "axes")), self)

    def swapaxes(self, first: int, second: int) -> Any:
        """With two axes exchanged."""
        pair = integers("swapaxes", (first, second), "axes")
        return self.permute(*rules.swapped(self._spec.shape, *pair))

    @property
    def T(self) -> Any:
        """The transpose of a matrix. A vector or a scalar is its own."""
        return self.permute(*reversed(range(len(rules.transpose(self._spec).shape))))

    @property
    def mT(self) -> Any:
        """With the last two axes exchanged."""
        rules.matrix_transpose(self._spec)
        return self.swapaxes(-2, -1)

    def broadcast_to(self, *sizes: int) -> Any:
        """Repeated along new leading axes and axes of size 1."""
        return apply(layout.BroadcastTo(integers("broadcast_to", sizes)), self)
