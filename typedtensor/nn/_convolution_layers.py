"""The convolution layers."""

from __future__ import annotations

import math
from typing import Any, Generic, Literal

from .._devices.dtypes import DType, f32
from .._ops.convolution import Convolution, TransposedConvolution
from .._shapes import convolution as rules
from .._shapes.windows import per_axis, rank_of
from .._tensor.core import NoTape
from .._tensor.creation import Rng
from .._tensor.ranks import A, B, C, Tensor1D, Tensor3D, Tensor4D, Tensor5D
from .._tensor.tensor import DT, Tensor, Tp
from ._arguments import label, plain
from ._convolution import Padding, slide
from ._initializers import LAYER_DEFAULT, Initializer, chosen
from ._module import Module
from ._settings import need_flag
from ._types import KH, KW, PH, PW, SH, SW, In, K, Lead, Out, P, S, Size


class _Sliding(Module, Generic[In, Out]):
    _kind: str

    in_channels: In
    out_channels: Out
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    weight: Any
    bias: Tensor1D[Out, NoTape, Any] | Any

    def _each(self, size: Size) -> Any:
        return per_axis(self._kind, "", plain(size), rank_of(self._kind), 0)

    def _build(
        self,
        window: tuple[Size, Size, Size, int],
        bias: bool,
        inits: tuple[Initializer | None, Initializer | None],
        **place: Any,
    ) -> None:
        self.in_channels, self.out_channels = inputs, outputs = self._sizes[:2]
        self.kernel_size, self.stride, self.dilation = map(self._each, window[:3])
        self.groups = groups = plain(window[3])
        area = math.prod(self.kernel_size)
        fans = {"fan_in": inputs // groups * area, "fan_out": outputs // groups * area}
        rows, columns = (inputs, outputs) if "Transpose" in self._kind else (outputs, inputs)

        def make(given: Initializer | None, *sizes: int) -> Any:
            if given is None:  # PyTorch reads the fan from the layout, even a transposed one.
                return LAYER_DEFAULT.init_with(*sizes, fan_in=columns // groups * area, **place)
            return chosen(given, LAYER_DEFAULT).init_with(*sizes, **fans, **place)

        self.weight = make(inits[0], rows, columns // groups, *self.kernel_size)
        self.bias = make(inits[1], outputs) if need_flag(self._kind, "bias", bias) else None

    def _describe(self, **defaults: object) -> str:
        usual = {"kernel_size": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        text = label(self, self.in_channels, self.out_channels, **usual, **defaults)
        return f"{text[:-1]}, bias=False)" if self.bias is None else text


class _Conv(_Sliding[In, Out]):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        given = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        self._sizes = rules.conv_sizes(self._kind, *plain((*given, padding_mode)))
        self.padding: Padding = padding if isinstance(padding, str) else self._each(padding)
        self.padding_mode = padding_mode
        window = kernel_size, stride, dilation, groups
        self._build(window, bias, (weight_init, bias_init), dtype=dtype, device=device, rng=rng)

    def _apply(self, x: object) -> Any:
        settings = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return slide(Convolution(self._kind, *settings), x, self.weight, self.bias)

    def _label(self) -> str:
        return self._describe(padding_mode="zeros")


class Conv1d(_Conv[In, Out], Generic[In, Out, K, S, P]):
    """A convolution over `[batch, channels, length]`. See `Conv2d`."""

    _kind = "Conv1d"
    weight: Tensor3D[Out, Any, Any, NoTape, Any]

    def forward(self, x: Tensor[tuple[*Lead, In, A], Tp, DT]) -> Any:
        return self._apply(x)


class Conv2d(_Conv[In, Out], Generic[In, Out, K, S, P, KW, SW, PW]):
    """A convolution over `[batch, channels, height, width]`.

    Its type arguments are the channels, then the kernel's extent (its size, spread by any
    dilation), the stride and the padding. Three more give the width's, where they differ.

    >>> import typedtensor as tt
    >>> Conv2d(3, 8, kernel_size=3, stride=2, padding=1)(tt.zeros(4, 3, 32, 32)).shape
    (4, 8, 16, 16)
    """

    _kind = "Conv2d"
    weight: Tensor4D[Out, Any, Any, Any, NoTape, Any]

    def forward(self, x: Tensor[tuple[*Lead, In, A, B], Tp, DT]) -> Any:
        return self._apply(x)


class Conv3d(_Conv[In, Out], Generic[In, Out, K, S, P, KH, SH, PH, KW, SW, PW]):
    """A convolution over `[batch, channels, depth, height, width]`. See `Conv2d`."""

    _kind = "Conv3d"
    weight: Tensor5D[Out, Any, Any, Any, Any, NoTape, Any]

    def forward(self, x: Tensor[tuple[*Lead, In, A, B, C], Tp, DT]) -> Any:
        return self._apply(x)


class _ConvTranspose(_Sliding[In, Out]):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        given = in_channels, out_channels, kernel_size, stride, padding, output_padding, groups
        self._sizes = rules.transposed_sizes(self._kind, *plain((*given, dilation)))
        self.padding: tuple[int, ...] = self._each(padding)
        self.output_padding: tuple[int, ...] = self._each(output_padding)
        window = kernel_size, stride, dilation, groups
        self._build(window, bias, (weight_init, bias_init), dtype=dtype, device=device, rng=rng)

    def _apply(self, x: object) -> Any:
        settings = self.stride, self.padding, self.dilation, self.groups, self.output_padding
        return slide(TransposedConvolution(self._kind, *settings), x, self.weight, self.bias)

    def _label(self) -> str:
        return self._describe(output_padding=0)


class ConvTranspose1d(_ConvTranspose[In, Out], Generic[In, Out, K, S, P]):
    """The transpose of `Conv1d`. See `ConvTranspose2d`."""

    _kind = "ConvTranspose1d"
    weight: Tensor3D[In, Any, Any, NoTape, Any]

    def forward(self, x: Tensor[tuple[*Lead, In, A], Tp, DT]) -> Any:
        return self._apply(x)


class ConvTranspose2d(_ConvTranspose[In, Out], Generic[In, Out, K, S, P, KW, SW, PW]):
    """The transpose of `Conv2d`, with its type arguments. The extent includes `output_padding`.

    >>> import typedtensor as tt
    >>> ConvTranspose2d(8, 3, kernel_size=4, stride=2, padding=1)(tt.zeros(4, 8, 16, 16)).shape
    (4, 3, 32, 32)
    """

    _kind = "ConvTranspose2d"
    weight: Tensor4D[In, Any, Any, Any, NoTape, Any]

    def forward(self, x: Tensor[tuple[*Lead, In, A, B], Tp, DT]) -> Any:
        return self._apply(x)


class ConvTranspose3d(_ConvTranspose[In, Out], Generic[In, Out, K, S, P, KH, SH, PH, KW, SW, PW]):
    """The transpose of `Conv3d`. See `ConvTranspose2d`."""

    _kind = "ConvTranspose3d"
    weight: Tensor5D[In, Any, Any, Any, Any, NoTape, Any]

    def forward(self, x: Tensor[tuple[*Lead, In, A, B, C], Tp, DT]) -> Any:
        return self._apply(x)
