"""The methods and functions that join tensors, cut them up or move elements along an axis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from ..._errors import ConfigError, DTypeError, GraphError
from ..._ops import joining as ops
from ..._ops.indexing import Select
from ..._shapes import joining as rules
from ..._shapes.axes import Axes
from ..._shapes.indexing import WHOLE, Span
from ..._shapes.spec import Spec
from ..core import Core, apply, axes_of, integers, need_tensor
from ..spellings import explains_keywords, methods_explain_keywords
from .numbers import need_fill
from .searching import repeated_by_counts


@methods_explain_keywords
class Joining(Core):
    __slots__ = ()

    def split(self, size: int | Sequence[int], axis: int = 0) -> tuple[Any, ...]:
        """Pieces of `size` along `axis`, the last perhaps smaller, or one for each of a list."""
        [axis] = integers("split", (axis,), "axes")
        return self._pieces(rules.split(self._spec, _numbers("split", size, "sizes"), axis), axis)

    def chunk(self, count: int, axis: int = 0) -> tuple[Any, ...]:
        """`split` into pieces of `ceil(size / count)`, of which there are at most `count`."""
        count, axis = integers("chunk", (count, axis), "count and axis")
        return self._pieces(rules.chunk(self._spec, count, axis), axis)

    def unbind(self, axis: int = 0) -> tuple[Any, ...]:
        """The tensors that `tt.stack` would join along `axis` to give this one.

        >>> import typedtensor as tt
        >>> [column.tolist() for column in tt.tensor([[1, 2], [3, 4]]).unbind(1)]
        [[1, 3], [2, 4]]
        """
        [axis] = integers("unbind", (axis,), "axes")
        specs, lead = rules.unbind(self._spec, axis), (WHOLE,) * (axis % len(self._spec.shape))
        if ... in specs:
            raise GraphError("cannot unbind a `-1` axis, whose size is not known until `eval`")
        return tuple(apply(Select((*lead, position)), self) for position in range(len(specs)))

    def _pieces(self, specs: rules.Specs, axis: int) -> tuple[Any, ...]:
        lead = (WHOLE,) * (axis % len(self._spec.shape))
        pieces, start = [], 0
        for spec in specs:
            if not isinstance(spec, Spec) or not isinstance(size := spec.shape[axis], int):
                raise GraphError("cannot cut up a `-1` axis evenly; give `split` a list of sizes")
            pieces.append(apply(Select((*lead, Span(start, start + size))), self))
            start += size
        return tuple(pieces)

    def tile(self, *counts: int) -> Any:
        """Copies of the whole, end to end. The counts go with the last axes, and more add axes.

        >>> import typedtensor as tt
        >>> tt.tensor([1, 2]).tile(2, 2).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
        """
        return apply(ops.Tile(integers("tile", counts, "counts")), self)

    def repeat_interleave(self, count: int | Core, axis: int | None = None) -> Any:
        """Each element `count` times in a row along `axis`. Without an axis, in flat order.

        A vector gives each element its own count. The size then depends on its elements.

        >>> import typedtensor as tt
        >>> tt.tensor([[1, 2]]).repeat_interleave(2, axis=1).tolist()
        [[1, 1, 2, 2]]
        >>> tt.arange(3).repeat_interleave(tt.tensor([2, 0, 1])).tolist()
        [0, 0, 2]
        """
        if isinstance(count, Core):
            return repeated_by_counts(self, count, axes_of("repeat_interleave", axis))
        [count] = integers("repeat_interleave", (count,), "counts")
        return apply(ops.RepeatInterleave(count, axes_of("repeat_interleave", axis)), self)

    def with_slice(self, value: Core, axis: int = 0, start: int | Core = 0) -> Any:
        """A new tensor with `value` in place of the elements from `start` on, along `axis`.

        With an integer tensor for `start`, one compiled step serves every position of a cache.

        >>> import typedtensor as tt
        >>> tt.zeros(4).with_slice(tt.ones(2), axis=0, start=1).tolist()
        [0.0, 1.0, 1.0, 0.0]
        """
        [axis] = integers("with_slice", (axis,), "axes")
        need_tensor("with_slice", value)
        if isinstance(start, Core):
            return apply(ops.WithSliceAt(axis), self, value, start)
        return apply(ops.WithSlice(axis, *integers("with_slice", (start,), "start")), self, value)

    def pad(
        self,
        widths: Sequence[int] | Sequence[Sequence[int]],
        *,
        axis: Axes = None,
        value: float | Core = 0,
        mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    ) -> Any:
        """With elements added before and after axes. A negative width crops.

        Flat widths start at the last axis, as in PyTorch: `(left, right, top, bottom)`. Pairs go
        one to an axis, as in NumPy. With `axis=`, either form applies to the axes named.

        >>> import typedtensor as tt
        >>> tt.tensor([[1, 2]]).pad((1, 0), value=9).tolist()
        [[9, 1, 2]]
        """
        pairs = rules.pad_widths(
            self._spec, _numbers("pad", widths, "widths"), axes_of("pad", axis)
        )
        if type(value) is int and value == 0:
            return apply(ops.Pad(pairs, mode), self)
        if mode != "constant":
            raise ConfigError(f'pad takes a value only with mode="constant", not {mode!r}')
        return apply(ops.Pad(pairs), self, need_fill("pad", value, self))

    def roll(self, shift: int | tuple[int, ...], axis: Axes = None) -> Self:
        """Elements moved `shift` places on, around the end. Without an axis, in flat order."""
        op = ops.Roll(_numbers("roll", shift, "shifts"), axes_of("roll", axis))
        result: Self = apply(op, self)
        return result

    def flip(self, axis: Axes = None) -> Self:
        """The given axes, by default all, in reverse."""
        result: Self = apply(ops.Flip(axes_of("flip", axis)), self)
        return result

    def tril(self, diagonal: int = 0) -> Self:
        """Zeros above a diagonal of the last two axes. Positive ones lie above the main one."""
        result: Self = apply(
            ops.Triangle("tril", *integers("tril", (diagonal,), "diagonals")), self
        )
        return result

    def triu(self, diagonal: int = 0) -> Self:
        """Zeros below a diagonal of the last two axes. Positive ones lie above the main one."""
        result: Self = apply(
            ops.Triangle("triu", *integers("triu", (diagonal,), "diagonals")), self
        )
        return result


@explains_keywords
def concat(tensors: Iterable[Core], axis: int = 0) -> Any:
    """The tensors end to end along an axis that they have."""
    return _joined("concat", ops.Concat, tensors, axis)


@explains_keywords
def stack(tensors: Iterable[Core], axis: int = 0) -> Any:
    """Tensors of one shape, side by side along a new axis."""
    return _joined("stack", ops.Stack, tensors, axis)


def _joined(op: str, join: type[ops.Concat | ops.Stack], tensors: Iterable[Core], axis: int) -> Any:
    if isinstance(tensors, Core) or not isinstance(tensors, Iterable):
        raise DTypeError(f"{op} takes its tensors in a list, as in `tt.{op}([a, b], axis=0)`")
    operands = [need_tensor(op, x) for x in tensors]
    if not operands:
        rules.members(op, ())
    return apply(ops.of_many(join(*integers(op, (axis,), "axes")), len(operands)), *operands)


def _numbers(op: str, given: Any, what: str) -> Any:
    """An integer, or nested lists of them as tuples."""
    if isinstance(given, tuple | list):
        return tuple(_numbers(op, item, what) for item in given)
    return integers(op, (given,), what)[0]
