"""Pooling and resizing as functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from .._ops.pooling import AdaptivePooling, AveragePooling, MaxPooling
from .._ops.resampling import Interpolate
from .._shapes.settings import need_size
from .._tensor.core import apply, need_tensor
from .._tensor.tensor import AnyTensor
from ._arguments import plain
from ._types import Size

OutputSize: TypeAlias = int | Sequence[int | None]
Mode: TypeAlias = Literal["nearest", "linear", "bilinear"]


def max_pooling(
    name: str, kernel_size: Size, stride: Size | None, padding: Size, dilation: Size, ceil: bool
) -> MaxPooling:
    return MaxPooling(name, *plain((kernel_size, stride, padding, dilation, bool(ceil))))


def average_pooling(
    name: str,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    ceil: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> AveragePooling:
    if divisor is not None:
        need_size(name, "divisor_override", plain(divisor))
    flags = bool(ceil), bool(count_include_pad)
    return AveragePooling(name, *plain((kernel_size, stride, padding, 1, *flags, divisor)))


def pool(op: MaxPooling | AveragePooling | AdaptivePooling | Interpolate, x: object) -> Any:
    return apply(op, need_tensor(op.name, x))


def max_pool1d(
    input: AnyTensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Any:
    """The maximum of each window along the last axis. The stride defaults to the kernel size.

    The first maximum gets the gradient. NaN passes through, and padding never wins.

    >>> import typedtensor as tt
    >>> tt.nn.max_pool1d(tt.tensor([[-3.0, -5.0]]), 2, padding=1).tolist()
    [[-3.0, -5.0]]
    """
    op = max_pooling("max_pool1d", kernel_size, stride, padding, dilation, ceil_mode)
    return pool(op, input)


def max_pool2d(
    input: AnyTensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Any:
    """`max_pool1d` over the last two axes."""
    op = max_pooling("max_pool2d", kernel_size, stride, padding, dilation, ceil_mode)
    return pool(op, input)


def max_pool3d(
    input: AnyTensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Any:
    """`max_pool1d` over the last three axes."""
    op = max_pooling("max_pool3d", kernel_size, stride, padding, dilation, ceil_mode)
    return pool(op, input)


def avg_pool1d(
    input: AnyTensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window along the last axis. The stride defaults to the kernel size."""
    op = average_pooling("avg_pool1d", kernel_size, stride, padding, ceil_mode, count_include_pad)
    return pool(op, input)


def avg_pool2d(
    input: AnyTensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """`avg_pool1d` over the last two axes."""
    op = average_pooling(
        "avg_pool2d", kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
    return pool(op, input)


def avg_pool3d(
    input: AnyTensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """`avg_pool1d` over the last three axes."""
    op = average_pooling(
        "avg_pool3d", kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
    return pool(op, input)


def adaptive_max_pool1d(input: AnyTensor, output_size: OutputSize) -> Any:
    """The maxima of `output_size` windows that cover the last axis."""
    return pool(AdaptivePooling("adaptive_max_pool1d", plain(output_size)), input)


def adaptive_max_pool2d(input: AnyTensor, output_size: OutputSize) -> Any:
    """The maxima of windows that cover the last two axes. A size of `None` keeps the input's."""
    return pool(AdaptivePooling("adaptive_max_pool2d", plain(output_size)), input)


def adaptive_max_pool3d(input: AnyTensor, output_size: OutputSize) -> Any:
    """`adaptive_max_pool2d` over the last three axes."""
    return pool(AdaptivePooling("adaptive_max_pool3d", plain(output_size)), input)


def adaptive_avg_pool1d(input: AnyTensor, output_size: OutputSize) -> Any:
    """The means of `output_size` windows that cover the last axis."""
    return pool(AdaptivePooling("adaptive_avg_pool1d", plain(output_size)), input)


def adaptive_avg_pool2d(input: AnyTensor, output_size: OutputSize) -> Any:
    """The means of windows that cover the last two axes. A size of `None` keeps the input's."""
    return pool(AdaptivePooling("adaptive_avg_pool2d", plain(output_size)), input)


def adaptive_avg_pool3d(input: AnyTensor, output_size: OutputSize) -> Any:
    """`adaptive_avg_pool2d` over the last three axes."""
    return pool(AdaptivePooling("adaptive_avg_pool3d", plain(output_size)), input)


def interpolate(
    input: AnyTensor,
    size: Size | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
) -> Any:
    """Resize `[N, C, L]` or `[N, C, H, W]` to a `size`, or by a `scale_factor`.

    >>> import typedtensor as tt
    >>> tt.nn.interpolate(tt.tensor([[[0.0, 4.0]]]), scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    settings = plain((size, scale_factor, mode, align_corners))
    return pool(Interpolate("interpolate", *settings), input)
