"""The methods that work along axes."""

from __future__ import annotations

from typing import Any, Literal, Self

from ..._errors import ShapeError
from ..._ops import quantiles, reductions, running, statistics
from ..._ops.gathering import GatherLast
from ..._shapes import reductions as rules
from ..._shapes.axes import Axes
from ..core import Core, apply, axes_of, integers, need_tensor
from ..spellings import methods_explain_keywords
from .numbers import norm_order, setting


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

    def norm(self, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Any:
        """`sum(abs(x) ** ord) ** (1 / ord)`, by default Euclidean. Its gradient at zero is zero."""
        order = norm_order("norm", "ord", ord)
        return apply(statistics.PNorm(*_over("norm", axis, keepdims), order), self)

    def nansum(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """The sum of the elements that are not NaN."""
        return apply(statistics.NanSum(*_over("nansum", axis, keepdims)), self)

    def nanmean(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """The mean of the elements that are not NaN."""
        return apply(statistics.NanMean(*_over("nanmean", axis, keepdims)), self)

    def count_nonzero(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """How many elements are not zero, as i64."""
        return apply(statistics.CountNonZero(*_over("count_nonzero", axis, keepdims)), self)

    def median(self, *, axis: Axes = None, keepdims: bool = False) -> Any:
        """The middle element, or the lower of the middle two. `quantile(0.5)` is their mean.

        >>> import typedtensor as tt
        >>> x = tt.tensor([4.0, 1.0, 2.0, 9.0])
        >>> x.median().item(), x.quantile(0.5).item()
        (2.0, 3.0)
        """
        return apply(quantiles.Median(*_over("median", axis, keepdims)), self)

    def quantile(
        self,
        q: float | Core,
        axis: Axes = None,
        keepdims: bool = False,
        *,
        interpolation: Literal["linear", "lower", "higher", "nearest", "midpoint"] = "linear",
    ) -> Any:
        """The value that a share `q` of the elements lie below. A vector `q` gives a first axis."""
        levels = q if isinstance(q, Core) else setting("quantile", "q", q, self)
        op = quantiles.Quantile(*_over("quantile", axis, keepdims), interpolation)
        return apply(op, self, levels)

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

    def logcumsumexp(self, axis: int = -1) -> Self:
        """`log(cumsum(exp(x)))`, without overflow."""
        result: Self = apply(running.LogCumSumExp(axes_of("logcumsumexp", axis)), self)
        return result

    def diff(self, n: int = 1, axis: int = -1) -> Any:
        """Each element less the one before it, `n` times over."""
        return apply(running.Diff(*integers("diff", (n, axis), "n and axis")), self)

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
