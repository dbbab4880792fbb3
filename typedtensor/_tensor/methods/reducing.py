"""The methods that work along axes."""

from __future__ import annotations

from typing import Any, Self

from ..._errors import ShapeError
from ..._ops import reductions, statistics
from ..._ops.gathering import GatherLast
from ..._shapes import reductions as rules
from ..._shapes.axes import Axes
from ..core import Core, apply, axes_of, need_tensor
from ..spellings import methods_explain_keywords


@methods_explain_keywords
class Reducing(Core):
    """`axis` is one axis, a tuple of them or `None` for all; `keepdims` leaves them at size 1."""

    __slots__ = ()

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """The sum. Integers and booleans add up in i64."""
        return apply(reductions.Sum(*_over("sum", axis, keepdims)), self)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """The product. Integers and booleans multiply in i64.

        >>> import typedtensor as tt
        >>> tt.tensor([[1, 2], [3, 4]]).prod(axis=1).tolist()
        [2, 12]
        """
        return apply(statistics.Prod(*_over("prod", axis, keepdims)), self)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """The mean."""
        return apply(statistics.Mean(*_over("mean", axis, keepdims)), self)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """The largest element. NaN passes through, and ties share the gradient evenly."""
        return apply(reductions.Extreme(*_over("max", axis, keepdims), "max"), self)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """The smallest element. NaN passes through, and ties share the gradient evenly."""
        return apply(reductions.Extreme(*_over("min", axis, keepdims), "min"), self)

    def var(self, axis: Axes = None, *, keepdims: bool = False, correction: int = 0) -> Any:
        """The variance, dividing by `n - correction`. PyTorch's default is `correction=1`."""
        return apply(statistics.Variance(*_over("var", axis, keepdims), correction), self)

    def std(self, axis: Axes = None, *, keepdims: bool = False, correction: int = 0) -> Any:
        """The square root of `var`. Its gradient is zero where the elements are all equal."""
        return apply(statistics.Deviation(*_over("std", axis, keepdims), correction), self)

    def norm(self, *, axis: Axes = None, keepdims: bool = False) -> Any:
        """The Euclidean norm. Its gradient at zero is zero. PyTorch takes the order by position."""
        return apply(statistics.Norm(*_over("norm", axis, keepdims)), self)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Any:
        """Where the first largest element is, as i64. Without an axis, its flat position."""
        return apply(reductions.Position(*_over("argmax", axis, keepdims), "argmax"), self)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Any:
        """Where the first smallest element is, as i64. Without an axis, its flat position."""
        return apply(reductions.Position(*_over("argmin", axis, keepdims), "argmin"), self)

    def any(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """Whether any element of a mask is true."""
        return apply(reductions.Quantifier(*_over("any", axis, keepdims), "any"), self)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """Whether every element of a mask is true."""
        return apply(reductions.Quantifier(*_over("all", axis, keepdims), "all"), self)

    def logsumexp(self, axis: Axes = -1, keepdims: bool = False) -> Any:
        """`log(sum(exp(x)))`, without overflow."""
        return apply(statistics.LogSumExp(*_over("logsumexp", axis, keepdims)), self)

    def softmax(self, axis: Axes = -1) -> Self:
        """`exp(x) / sum(exp(x))`. A row that is all -inf gives zeros, with a zero gradient."""
        result: Self = apply(statistics.Softmax(axes_of("softmax", axis)), self)
        return result

    def log_softmax(self, axis: Axes = -1) -> Self:
        """`x - logsumexp(x)`."""
        result: Self = apply(statistics.LogSoftmax(axes_of("log_softmax", axis)), self)
        return result

    def cumsum(self, axis: int = -1) -> Any:
        """The running sum. Integers and booleans add up in i64."""
        return apply(reductions.Cumsum(axes_of("cumsum", axis)), self)

    def cumprod(self, axis: int = -1) -> Any:
        """The running product. Integers and booleans multiply in i64.

        >>> import typedtensor as tt
        >>> tt.tensor([1, 2, 3, 4]).cumprod().tolist()
        [1, 2, 6, 24]
        """
        return apply(statistics.Cumprod(axes_of("cumprod", axis)), self)

    def sum_last_dim(self) -> Any:
        """The sum of each row. A scalar stays a scalar."""
        return self.sum(rules.last_axis_or_none(self._spec, -1))

    def max_last_dim(self) -> Any:
        """The largest element of each row. A scalar stays a scalar."""
        rules.max_last_dim(self._spec)
        return self.max(rules.last_axis_or_none(self._spec, -1))

    def gather_last_dim(self, index: Core) -> Any:
        """One element of each row: `x[..., index[...]]`."""
        return apply(GatherLast(), self, need_tensor("gather_last_dim", index))


def _over(op: str, axis: Axes, keepdims: bool) -> tuple[Axes, bool]:
    if keepdims is not True and keepdims is not False:
        raise ShapeError(
            f"{op} needs True or False for keepdims but gets {keepdims!r}; "
            "several axes go in a tuple, as in `axis=(0, 1)`"
        )
    return axes_of(op, axis), keepdims
