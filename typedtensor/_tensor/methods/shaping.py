"""The methods that rearrange axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from ..._errors import ShapeError
from ..._ops import layout
from ..._ops.diagonals import Diagonal, DiagonalMatrix
from ..._ops.rearranging import GridAxis, Unfold
from ..._shapes import layout as rules
from ..._shapes import rearranging
from ..core import Core, apply, axes_of, integers, need_tensor
from ..spellings import explains_keywords, methods_explain_keywords
from ..staging.recording import read
from .joining import Joining
from .searching import Searching


@methods_explain_keywords
class Shaping(Searching, Joining):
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

    def moveaxis(self, source: int | tuple[int, ...], destination: int | tuple[int, ...]) -> Any:
        """With some axes moved to new places, and the others in their order."""
        pair = axes_of("moveaxis", source), axes_of("moveaxis", destination)
        return self.permute(*rules.moved_axes(self._spec.shape, *pair))

    def unflatten(self, axis: int, sizes: Sequence[int]) -> Any:
        """One axis split into several. One size may be -1, for the rest."""
        if not isinstance(sizes, tuple | list):
            raise ShapeError(
                "unflatten takes its sizes in a tuple, as in `x.unflatten(1, (2, -1))`"
            )
        arguments = *integers("unflatten", (axis,), "axes"), integers("unflatten", tuple(sizes))
        return apply(layout.ReshapeBy("unflatten", arguments), self)

    def narrow(self, axis: int, start: int, length: int) -> Any:
        """`length` elements from `start` on, along `axis`. They must all be there."""
        axis, start, length = integers("narrow", (axis, start, length))
        rank = len(rearranging.narrow(self._spec, axis, start, length).shape)
        stop = None if start < 0 and start + length == 0 else start + length
        return self[(slice(None),) * (axis % rank) + (slice(start, stop),)]

    def unfold(self, axis: int, size: int, step: int) -> Any:
        """Windows along `axis`, `step` apart. Each one's `size` elements go on a new last axis.

        >>> import typedtensor as tt
        >>> tt.arange(5).unfold(0, 3, 2).tolist()
        [[0, 1, 2], [2, 3, 4]]
        """
        return apply(Unfold(*integers("unfold", (axis, size, step))), self)

    def rot90(self, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
        """Turned by `k` right angles, from the first of the axes towards the second."""
        [k], plane = integers("rot90", (k,), "turns"), axes_of("rot90", axes)
        rearranging.rot90(self._spec, k, plane)
        flipped = self.flip([(), plane[1], plane, plane[0]][k % 4])
        return flipped.swapaxes(*plane) if k % 2 else flipped

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        """The elements `offset` above the diagonal of two axes, as a new last axis."""
        offset, axis1, axis2 = integers("diagonal", (offset, axis1, axis2), "offset and axes")
        rearranging.diagonal(self._spec, offset, axis1, axis2)
        return apply(Diagonal(offset), self.moveaxis((axis1, axis2), (-2, -1)))

    def diag_embed(self, offset: int = 0) -> Any:
        """Square matrices of zeros, with the last axis `offset` places above the diagonal."""
        return apply(DiagonalMatrix(*integers("diag_embed", (offset,), "offsets")), self)

    def diag(self, offset: int = 0) -> Any:
        """`diagonal` of a matrix, or `diag_embed` of a vector."""
        rearranging.diag(self._spec, *integers("diag", (offset,), "offsets"))
        return self.diag_embed(offset) if len(self._spec.shape) == 1 else self.diagonal(offset)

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


@explains_keywords
def meshgrid(*vectors: Core, indexing: Literal["ij", "xy"]) -> tuple[Any, ...]:
    """Each vector repeated along the axes of the others. `"xy"` swaps the first two axes.

    >>> import typedtensor as tt
    >>> rows, columns = tt.meshgrid(tt.arange(2), tt.arange(3), indexing="ij")
    >>> rows.tolist()
    [[0, 0, 0], [1, 1, 1]]
    """
    given = [need_tensor("meshgrid", vector) for vector in vectors]
    # The other vectors give only their sizes, so their tapes and histories stay out of it.
    bare = [read(x._cell) for x in given]
    return tuple(
        apply(GridAxis(at, indexing), *bare[:at], x, *bare[at + 1 :]) for at, x in enumerate(given)
    )
