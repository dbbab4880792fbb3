"""`x[key]`, and the methods that pick elements by position or by rank."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np

from ..._errors import DTypeError, GraphError
from ..._errors.tracebacks import Brief, shorten
from ..._graph.node import Node
from ..._ops import scattering
from ..._ops.arithmetic import Compare
from ..._ops.base import Op, Value, from_host
from ..._ops.gathering import Gather, Pick, ScatterAdd
from ..._ops.indexing import TENSOR, Index, NonZero, Select
from ..._ops.layout import ReshapeBy
from ..._ops.live import LiveInt
from ..._ops.ordering import Categorical, Ranking
from ..._ops.running import RunningPosition
from ..._ops.writing import InShape, WithIndex, WithMask
from ..._shapes import gathering
from ..._shapes import indexing as rules
from ..._shapes.dtypes import BOOL
from ..._shapes.indexing import WHOLE, Span
from ..._shapes.varying import Size
from ..cell import DATA, Row
from ..conversion import to_array
from ..core import Core, apply, as_integer, as_size, integers, need_operand, need_tensor, new
from ..creation import Rng
from ..spellings import explains_keywords, methods_explain_keywords
from ..staging.recording import RECORDER, read
from .elementwise import noise_key
from .numbers import need_fill
from .updating import need_kept
from .writing import write_part

V = TypeVar("V")
I = TypeVar("I")  # noqa: E741


class Ranked(NamedTuple, Generic[V, I]):
    """What `sort` and `topk` give: elements, and the positions that they had."""

    values: V
    indices: I


@methods_explain_keywords
class Indexing(Core):
    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        """NumPy's indexing: integers, slices, `None`, `...`, integer tensors, lists and masks.

        >>> import typedtensor as tt
        >>> x = tt.arange(6).reshape(2, 3)
        >>> x[:, -1].tolist(), x[0, [2, 0]].tolist(), x[x > 3].tolist()
        ([2, 5], [2, 0], [4, 5])
        """
        items = _items(key, self)
        if not any(isinstance(item, Core | Value) for item in items):
            return apply(Select(tuple(items)), self)
        x, items = _without_masks(self, items, coordinates)
        slots, indices = _apart(items)
        return apply(Index(slots), x, *indices)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Replace the elements that `x[key]` reads. Gradients flow to the value.

        >>> import typedtensor as tt
        >>> x = tt.zeros(2, 3)
        >>> x[0, 1:] = 5.0
        >>> x[[1, 0], 0] += tt.tensor([1.0, 2.0])
        >>> x.tolist()
        [[2.0, 5.0, 5.0], [1.0, 0.0, 0.0]]
        """
        try:
            need_kept(self)
            source = need_fill("`x[...] = value`", value, self)
            write_part(self, *_writing(self, _items(key, self), source))
        except Brief as error:
            shorten(error)
            raise

    def __iter__(self) -> Iterator[Any]:
        """`x[0]`, `x[1]` and so on."""
        rules.row(self._spec)
        size = self._spec.shape[0]
        if not isinstance(size, int):
            raise GraphError(
                "cannot iterate over a `-1` axis, whose size is not known until `eval`"
            )
        return (_as_row(self[position]) for position in range(size))

    def __contains__(self, value: Any) -> bool:
        """Whether any element equals `value`."""
        equal = apply(Compare("=="), self, need_operand("`in`", value, self))
        return bool(equal.any())

    def gather(self, index: Core, axis: int = -1) -> Any:
        """Along `axis`, the elements at `index`, which matches this tensor on the other axes."""
        return apply(Gather(_axis("gather", index, axis)), self, index)

    def scatter_add(self, index: Core, source: Core, axis: int = -1) -> Any:
        """This tensor with each element of `source` added at its `index` along `axis`."""
        op = ScatterAdd(_axis("scatter_add", index, axis))
        return apply(op, self, index, need_tensor("scatter_add", source))

    def scatter(self, index: Core, source: Any, axis: int = -1) -> Any:
        """This tensor with each element of `source`, or one number, at its `index` along `axis`.

        >>> import typedtensor as tt
        >>> tt.zeros(2, 3).scatter(tt.tensor([[2], [0]]), 1.0).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
        """
        op = scattering.Scatter(_axis("scatter", index, axis))
        return apply(op, self, index, need_fill("scatter", source, self))

    def scatter_reduce(
        self,
        index: Core,
        source: Core,
        reduce: Literal["sum", "prod", "mean", "amax", "amin"],
        axis: int = -1,
        *,
        include_self: bool = True,
    ) -> Any:
        """`scatter_add` with another reduction. Without `include_self`, an element of this tensor
        stays only where no index names it."""
        axis = _axis("scatter_reduce", index, axis)
        op = scattering.ScatterReduce(reduce, axis, bool(include_self))
        return apply(op, self, index, need_tensor("scatter_reduce", source))

    def index_add(self, index: Core, source: Core, axis: int = 0) -> Any:
        """This tensor with each slice of `source` along `axis` added at its entry of `index`."""
        op = scattering.IndexAdd(_axis("index_add", index, axis))
        return apply(op, self, index, need_tensor("index_add", source))

    def index_put(self, indices: Sequence[Core], values: Any, accumulate: bool = False) -> Any:
        """A copy with `x[indices] = values`. With `accumulate` every value is added, even where
        an index repeats."""
        if not isinstance(indices, tuple | list) or not indices:
            raise DTypeError("index_put takes a tuple of index tensors, as in `(rows, columns)`")
        items = [need_tensor("index_put", index) for index in indices]
        source = need_fill("index_put", values, self)
        if not accumulate:
            op, operands = _writing(self, items, source)
            return apply(op, self, *operands)
        x, items = _without_masks(self, items, coordinates)
        slots, operands = _apart(items)
        result = apply(scattering.IndexAccumulate(WithIndex(slots)), x, source, *operands)
        return result if x is self else result.reshape(*self._spec.shape)

    def masked_scatter(self, mask: Core, source: Core) -> Any:
        """This tensor with the elements of `source`, in order, where `mask` is true."""
        operands = (need_tensor("masked_scatter", x) for x in (mask, source))
        return apply(scattering.MaskedScatter(), self, *operands)

    def sort(self, axis: int = -1, descending: bool = False) -> Ranked[Self, Any]:
        """The elements in order, and their positions. Ties keep their order; NaN is largest."""
        [axis] = integers("sort", (axis,), "axes")
        return self._ranked(Ranking(axis, descending))

    def argsort(self, axis: int = -1, descending: bool = False) -> Any:
        """The positions that `sort` gives, as i64.

        >>> import typedtensor as tt
        >>> tt.tensor([0.3, 0.1, 0.2]).argsort().tolist()
        [1, 2, 0]
        """
        gathering.argsort(self._spec, *integers("argsort", (axis,), "axes"))
        return apply(Ranking(int(axis), descending), self)

    def topk(self, k: int, axis: int = -1, largest: bool = True) -> Ranked[Any, Any]:
        """The `k` largest elements, largest first, and their positions."""
        k, axis = integers("topk", (k, axis), "k and axis")
        return self._ranked(Ranking(axis, largest, k))

    def cummax(self, axis: int = -1) -> Ranked[Self, Any]:
        """The largest element so far, and its position. Of a tie that is the last."""
        return self._ranked(RunningPosition("cummax", *integers("cummax", (axis,), "axes")))

    def cummin(self, axis: int = -1) -> Ranked[Self, Any]:
        """The smallest element so far, and its position. Of a tie that is the last."""
        return self._ranked(RunningPosition("cummin", *integers("cummin", (axis,), "axes")))

    def _ranked(self, op: Ranking | RunningPosition) -> Ranked[Any, Any]:
        indices = apply(op, self)
        # As a bare value the order is part of the op, and not data that would cut a parameter.
        return Ranked(apply(Pick(op.axis), self, read(indices._cell)), indices)


@explains_keywords
def categorical(logits: Core, axis: int = -1, *, rng: Rng = None) -> Any:
    """A class drawn from each `softmax(logits)`, as i64. A logit of -inf is never drawn.

    >>> import typedtensor as tt
    >>> tt.categorical(tt.tensor([[0.0, -float("inf")], [-float("inf"), 0.0]])).tolist()
    [0, 1]
    """
    [axis] = integers("categorical", (axis,), "axes")
    gathering.categorical(need_tensor("categorical", logits)._spec, axis)
    return apply(Categorical(axis), logits, new(noise_key(logits, rng), DATA))


def _as_row(x: Core) -> Core:
    x._cell.__class__ = Row
    return x


def _axis(op: str, index: object, axis: object) -> int:
    if isinstance(index, int):
        raise DTypeError(f"{op} takes the index first, then `axis=`")
    need_tensor(op, index)
    return integers(op, (axis,), "axes")[0]


def _items(key: Any, x: Core) -> list[Any]:
    return [_item(item, x) for item in (key if isinstance(key, tuple) else (key,))]


def _apart(items: list[Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """The key with `TENSOR` in place of each operand, and the operands."""
    slots = tuple(TENSOR if isinstance(item, Core | Value) else item for item in items)
    return slots, [item for item in items if isinstance(item, Core | Value)]


def _writing(x: Core, items: list[Any], value: Core | Value) -> tuple[Op, list[Any]]:
    """The op for `x[items] = value`, and its operands after `x`."""
    slots, indices = _apart(items)
    if not indices:
        return WithIndex(slots), [value]
    mask = indices[0]
    is_lazy = len(indices) == 1 and isinstance(mask, Core) and isinstance(read(mask._cell), Node)
    op: Op
    if is_lazy and mask._spec.dtype == BOOL:
        indices = [mask if mask._spec.shape else mask.reshape(1)]
        seen, items = _without_masks(x, items, lambda _: indices * indices[0].ndim)
        op = WithMask(_apart(items)[0])
    else:
        seen, items = _without_masks(x, items, coordinates)
        slots, indices = _apart(items)
        op = WithIndex(slots)
    return (op if seen is x else InShape(op, seen._spec.shape)), [value, *indices]


def _item(item: Any, x: Core) -> Any:
    """One part of a key as the rule takes it, but with tensors and lists as operands."""
    if type(item) is int or item is None or item is ... or isinstance(item, Core):
        return item
    if isinstance(item, slice):
        if item.start is item.stop is item.step is None:
            return WHOLE
        return Span(_bound(item.start), _bound(item.stop), _bound(item.step, as_integer))
    if isinstance(item, np.integer | LiveInt | Size):
        return as_integer(item)
    device = x._cell.value.device
    if isinstance(item, list | tuple | range | bool | np.bool_):
        array = to_array(item, None)
        return from_host(array if array.size else array.astype(np.int64), device)
    if isinstance(item, np.ndarray):
        small = item.dtype.kind in "iu"
        return new(from_host(to_array(item, "i64" if small else None), device), DATA)
    raise DTypeError(
        "an index holds integers, slices, None, `...`, integer tensors, lists and masks, "
        f"not {type(item).__name__}"
    )


def _bound(bound: Any, convert: Callable[[Any], int] = as_size) -> int | None:
    if bound is None or (type(bound) is int and RECORDER.get() is None):
        return bound
    if not hasattr(bound, "__index__"):
        raise DTypeError(f"a slice needs integer bounds but gets {bound!r}; `//` keeps integers")
    if isinstance(bound, Core) and isinstance(read(bound._cell), Node):
        raise GraphError(
            "a slice's bound cannot be a tensor in a compiled step or a graph, since the size "
            "would depend on it; for `x[start : start + n]` write `x[start + tt.arange(n)]`"
        )
    return convert(bound)


def _without_masks(
    x: Core, items: list[Any], in_place_of: Callable[[Any], list[Any]]
) -> tuple[Core, list[Any]]:
    """The same indexing, with the coordinates of each mask's true elements in its place."""
    key = tuple(i._spec if isinstance(i, Core) else getattr(i, "spec", i) for i in items)
    if not any(getattr(part, "dtype", None) == BOOL for part in key):
        return x, items
    rules.index(x._spec, key)
    starts = iter([axis for axis, part in rules.spelt_out(x._spec, key) if hasattr(part, "dtype")])
    result, added = [], 0
    for item, part in zip(items, key, strict=True):
        axis = next(starts) if hasattr(part, "dtype") else 0
        if getattr(part, "dtype", None) != BOOL:
            result.append(item)
            continue
        if not part.shape:  # A scalar mask makes an axis and keeps all of it or none.
            x = apply(ReshapeBy("unsqueeze", (axis + added,)), x)
            added += 1
        result += in_place_of(item)
    return x, result


def coordinates(mask: Core | Value) -> list[Any]:
    at_least_a_vector = ReshapeBy("flatten", (0, 0))
    if isinstance(mask, Value):
        found = NonZero()(at_least_a_vector(mask))
        return [Select((axis,))(found) for axis in range(found.shape[0])]
    if isinstance(read(mask._cell), Node):
        raise GraphError(
            "the size of `x[mask]` depends on the mask's elements, which a compiled step or lazy "
            "graph does not have yet; keep the shape with `tt.where(mask, x, 0)` or `masked_fill`, "
            "and divide by `mask.sum()` for a mean"
        )
    return list(apply(NonZero(), apply(at_least_a_vector, mask)))
