"""The methods and functions that find or count elements."""

from __future__ import annotations

from typing import Any, Literal

from ..._errors import GraphError
from ..._graph.node import Node
from ..._ops.base import Value
from ..._ops.gathering import Take, Untake
from ..._ops.indexing import NonZero
from ..._ops.joining import Concat
from ..._ops.layout import part
from ..._ops.ordering import ArgSort
from ..._ops.reductions import Cumsum
from ..._ops.searching import BinCount, SearchSorted
from ..._shapes import searching as rules
from ..._shapes.settings import need_size
from ..cell import DATA, Cell
from ..core import Core, apply, integers, need_operand, need_tensor, wrap
from ..spellings import explains_keywords, methods_explain_keywords
from ..staging.recording import read
from .indexing import Indexing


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

    def unique(self, *, return_inverse: bool = False, return_counts: bool = False) -> Any:
        """The different elements, in rising order. On request, also where each element of this
        tensor is among them, and how often each occurs. No NaN is the same as another."""
        _need_elements("unique", self, "`bincount(minlength=)` counts integers in a fixed shape")
        x: Any = self
        flat = x.flatten()
        order, is_first = _runs(read(flat._cell))
        starts = NonZero()(is_first)
        values = apply(Take(), flat, Take()(order, starts.reshape(starts.shape[1])))
        run = Cumsum(0)(is_first) - 1
        others = [Untake(len(flat))(run, order).reshape(*x.shape)] if return_inverse else []
        others += [BinCount(len(values))(run)] if return_counts else []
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


def _runs(flat: Value) -> tuple[Value, Value]:
    """The order of a vector, and a mask of where in that order each run of equals starts."""
    order, size = ArgSort()(flat), flat.shape[0]
    if size <= 1:
        return order, order.equals(order)
    ordered = Take()(flat, order)
    changes = part(ordered, 0, range(1, size)).differs(part(ordered, 0, range(size - 1)))
    return order, Concat(0)(changes.like(True).reshape(1), changes)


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
