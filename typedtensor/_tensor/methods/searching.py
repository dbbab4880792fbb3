"""The methods and functions that find or count elements."""

from __future__ import annotations

import math
from typing import Any, Final, Literal

from ..._errors import GraphError, ShapeError
from ..._graph.node import Node
from ..._ops.base import Value
from ..._ops.gathering import Take, Untake, forbid
from ..._ops.indexing import NonZero, Select
from ..._ops.joining import Concat, positions
from ..._ops.layout import part
from ..._ops.ordering import ArgSort
from ..._ops.reductions import Cumsum
from ..._ops.searching import BinCount, IsIn, SearchSorted
from ..._shapes import searching as rules
from ..._shapes.gathering import Refusal
from ..._shapes.indexing import WHOLE
from ..._shapes.joining import repeat_interleave
from ..._shapes.settings import need_size
from ..cell import DATA, Cell
from ..core import Core, apply, integers, need_operand, need_tensor, wrap
from ..spellings import explains_keywords, methods_explain_keywords
from ..staging.recording import read
from .indexing import Indexing

_NEGATIVE_COUNT: Final = Refusal(ShapeError, "repeat_interleave needs counts of zero or more")


@methods_explain_keywords
class Searching(Indexing):
    __slots__ = ()

    def nonzero(self, *, as_tuple: bool = False) -> Any:
        """The coordinates of the elements that are not zero: a row for each, or with `as_tuple` a
        vector for each axis.

        >>> import typedtensor as tt
        >>> tt.tensor([[0, 5], [7, 0]]).nonzero().tolist()
        [[0, 1], [1, 0]]
        """
        rules.nonzero(self._spec)
        _need_elements("nonzero", self, "keep the shape with `tt.where` or a mask")
        x: Any = self
        found = apply(NonZero(), x != 0)
        return tuple(found) if as_tuple else found.T

    def unique(
        self, *, axis: int | None = None, return_inverse: bool = False, return_counts: bool = False
    ) -> Any:
        """The different elements, or slices along `axis`, in rising order. On request, also where
        each of this tensor's is among them, and how often each occurs. No NaN equals another.

        >>> import typedtensor as tt
        >>> tt.tensor([[1, 0, 1], [2, 5, 2]]).unique(axis=1).tolist()
        [[0, 1], [5, 2]]
        """
        rules.unique(self._spec, axis if axis is None else integers("unique", (axis,), "axes")[0])
        _need_elements("unique", self, "`bincount(minlength=)` counts integers in a fixed shape")
        x: Any = self
        items = x.flatten() if axis is None else x.moveaxis(axis, 0)
        order, is_first = _runs(read(items._cell))
        starts = NonZero()(is_first)
        values = apply(Take(), items, Take()(order, starts.reshape(starts.shape[1])))
        run = Cumsum(0)(is_first) - 1
        shape = x.shape if axis is None else order.shape
        others = [Untake(len(items))(run, order).reshape(*shape)] if return_inverse else []
        others += [BinCount(len(values))(run)] if return_counts else []
        values = values if axis is None else values.moveaxis(0, axis)
        marked = (wrap(Cell(other, DATA), self._owns_tape) for other in others)
        return (values, *marked) if others else values

    def bincount(self, weights: Core | None = None, minlength: int = 0) -> Any:
        """How often each of 0, 1, 2 and so on occurs, or the sum of its `weights`.

        In a compiled step or a graph the length is `minlength`, which must then be enough.
        """
        given = [] if weights is None else [need_tensor("bincount", weights)]
        rules.bincount(self._spec, *(x._spec for x in given))
        [bins] = integers("bincount", (minlength,))
        need_size("bincount", "minlength", bins, least=0)
        x: Any = self
        if not bins:
            _need_elements("bincount", self, "give it the number of bins as `minlength=`")
        if not isinstance(read(self._cell), Node) and len(x):
            bins = max(bins, x.max().item() + 1)
        return apply(BinCount(bins), self, *given)


def _need_elements(op: str, x: Core, cure: str) -> None:
    if isinstance(read(x._cell), Node):
        raise GraphError(
            f"the size of `{op}` depends on the elements, which a compiled step or lazy graph does "
            f"not have yet; {cure}"
        )


def _runs(items: Value) -> tuple[Value, Value]:
    """The order of the rows, and a mask of where in that order each run of equal ones starts."""
    size, width = items.shape[0], math.prod(items.shape[1:])
    rows, order = items.reshape(size, width), positions(size, items)
    if size <= 1:
        return order, order.equals(order)
    for column in reversed(range(width)):  # Each sort keeps the order of its ties.
        order = Take()(order, ArgSort()(Take()(Select((WHOLE, column))(rows), order)))
    ordered = Take()(rows, order)
    differences = part(ordered, 0, range(1, size)).differs(part(ordered, 0, range(size - 1)))
    changes = differences.sum((1,)) > 0
    return order, Concat(0)(changes.like(True).reshape(1), changes)


def repeated_by_counts(x: Any, counts: Core, axis: int | None) -> Any:
    """`repeat_interleave` with a count for each element."""
    repeat_interleave(x._spec, counts._spec, axis)
    _need_elements("repeat_interleave", counts, "make the index outside, and use `x[index]`")
    given = read(counts._cell).astype("i64")
    forbid(given < 0, _NEGATIVE_COUNT)
    total = int(wrap(Cell(given.sum(), DATA)).item())
    index = SearchSorted("right")(Cumsum(0)(given), positions(total, given))
    if axis is None:
        return apply(Take(), x.flatten(), index)
    return apply(Take(), x.moveaxis(axis, 0), index).moveaxis(0, axis)


@explains_keywords
def isin(elements: Core, test_elements: Core) -> Any:
    """A mask of the elements that are among `test_elements`.

    >>> import typedtensor as tt
    >>> tt.isin(tt.arange(4), tt.tensor([3, 1, 7])).tolist()
    [False, True, False, True]
    """
    return apply(IsIn(), need_tensor("isin", elements), need_tensor("isin", test_elements))


@explains_keywords
def searchsorted(
    sorted_sequence: Core, values: Any, *, side: Literal["left", "right"] = "left"
) -> Any:
    """For each value, how many elements of the rising sequence are below it. With `"right"`,
    those that equal it count too. Several sequences each take their own row of values.

    >>> import typedtensor as tt
    >>> tt.searchsorted(tt.tensor([1, 3, 5]), tt.tensor([3, 6])).tolist()
    [1, 3]
    """
    sequence = need_tensor("searchsorted", sorted_sequence)
    return apply(SearchSorted(side), sequence, need_operand("searchsorted", values, sequence))
