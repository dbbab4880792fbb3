"""The pooling and upsampling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic

from typing_extensions import TypeVar

from .._ops.pooling import AdaptivePooling
from .._ops.resampling import Interpolate
from .._shapes import pooling as rules
from .._shapes.resampling import upsample_sizes
from .._tensor.tensor import AnyTensor
from ._arguments import label, plain
from ._module import Module
from ._pooling import Mode, OutputSize, average_pooling, max_pooling, pool
from ._types import KH, KW, PH, PW, SH, SW, K, P, S, Size

Height = TypeVar("Height", bound=int, default=Any)
Width = TypeVar("Width", bound=int, default=Height)
Depth = TypeVar("Depth", bound=int, default=Any)
Rows = TypeVar("Rows", bound=int, default=Depth)
Columns = TypeVar("Columns", bound=int, default=Depth)
Factor = TypeVar("Factor", bound=int, default=Any)
WidthFactor = TypeVar("WidthFactor", bound=int, default=Factor)


class _Pool(Module):
    _kind: str

    def _configure(
        self, kernel_size: Size, stride: Size | None, padding: Size, dilation: Size, ceil: bool
    ) -> None:
        given = plain((kernel_size, stride, padding, dilation, bool(ceil)))
        self._sizes = rules.pool_sizes(self._kind, *given)
        self.kernel_size: Size = given[0]
        self.stride: Size = given[0 if stride is None else 1]
        self.padding: Size = given[2]
        self.ceil_mode = bool(ceil)

    def _describe(self, **defaults: object) -> str:
        usual = {"stride": self.kernel_size, "padding": 0, "ceil_mode": False}
        return label(self, self.kernel_size, **usual, **defaults)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self._configure(kernel_size, stride, padding, dilation, ceil_mode)
        self.dilation: Size = plain(dilation)

    def forward(self, x: AnyTensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return pool(max_pooling(self._kind, *window, self.ceil_mode), x)

    def _label(self) -> str:
        return self._describe(dilation=1)


class MaxPool1d(_MaxPool, Generic[K, S, P]):
    """The maximum of each window along the last axis. See `max_pool1d`."""

    _kind = "MaxPool1d"


class MaxPool2d(_MaxPool, Generic[K, S, P, KW, SW, PW]):
    """The maximum of each window over the last two axes. See `max_pool1d`.

    >>> import typedtensor as tt
    >>> MaxPool2d(2)(tt.zeros(4, 8, 28, 28)).shape
    (4, 8, 14, 14)
    """

    _kind = "MaxPool2d"


class MaxPool3d(_MaxPool, Generic[K, S, P, KH, SH, PH, KW, SW, PW]):
    """The maximum of each window over the last three axes. See `max_pool1d`."""

    _kind = "MaxPool3d"


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._configure(kernel_size, stride, padding, 1, ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        self._op()

    def forward(self, x: AnyTensor) -> Any:
        return pool(self._op(), x)

    def _op(self) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return average_pooling(self._kind, *window, self.count_include_pad, self.divisor_override)

    def _label(self) -> str:
        return self._describe(count_include_pad=True, divisor_override=None)


class AvgPool1d(_AvgPool, Generic[K, S, P]):
    """The mean of each window along the last axis."""

    _kind = "AvgPool1d"


class AvgPool2d(_AvgPool, Generic[K, S, P, KW, SW, PW]):
    """The mean of each window over the last two axes."""

    _kind = "AvgPool2d"


class AvgPool3d(_AvgPool, Generic[K, S, P, KH, SH, PH, KW, SW, PW]):
    """The mean of each window over the last three axes."""

    _kind = "AvgPool3d"


class _AdaptivePool(Module):
    _kind: str

    def __init__(self, output_size: OutputSize) -> None:
        self._sizes = rules.adaptive_sizes(self._kind, plain(output_size))
        self.output_size: OutputSize = plain(output_size)

    def forward(self, x: AnyTensor) -> Any:
        return pool(AdaptivePooling(self._kind, self.output_size), x)

    def _label(self) -> str:
        return label(self, self.output_size)


class AdaptiveMaxPool1d(_AdaptivePool, Generic[Height]):
    """The maxima of `output_size` windows that cover the last axis."""

    _kind = "AdaptiveMaxPool1d"


class AdaptiveMaxPool2d(_AdaptivePool, Generic[Height, Width]):
    """The maxima of windows that cover the last two axes. A size of `None` keeps the input's."""

    _kind = "AdaptiveMaxPool2d"


class AdaptiveMaxPool3d(_AdaptivePool, Generic[Depth, Rows, Columns]):
    """`AdaptiveMaxPool2d` over the last three axes."""

    _kind = "AdaptiveMaxPool3d"


class AdaptiveAvgPool1d(_AdaptivePool, Generic[Height]):
    """The means of `output_size` windows that cover the last axis."""

    _kind = "AdaptiveAvgPool1d"


class AdaptiveAvgPool2d(_AdaptivePool, Generic[Height, Width]):
    """The means of windows that cover the last two axes. A size of `None` keeps the input's."""

    _kind = "AdaptiveAvgPool2d"


class AdaptiveAvgPool3d(_AdaptivePool, Generic[Depth, Rows, Columns]):
    """`AdaptiveAvgPool2d` over the last three axes."""

    _kind = "AdaptiveAvgPool3d"


class Upsample(Module, Generic[Factor, Height, WidthFactor, Width]):
    """`interpolate` as a layer. In its type, a size `n` becomes `n * Factor + Height`.

    >>> import typedtensor as tt
    >>> Upsample(scale_factor=2)(tt.zeros(4, 8, 7, 7)).shape
    (4, 8, 14, 14)
    """

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: Mode = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        self.size: Size | None = plain(size)
        self.scale_factor: float | Sequence[float] | None = plain(scale_factor)
        self.mode, self.align_corners = mode, align_corners
        self._sizes = upsample_sizes(*plain((size, scale_factor, mode, align_corners)))

    def forward(self, x: AnyTensor) -> Any:
        settings = self.size, self.scale_factor, self.mode, self.align_corners
        return pool(Interpolate("Upsample", *settings), x)

    def _label(self) -> str:
        return label(self, size=None, scale_factor=None, mode="nearest", align_corners=None)
