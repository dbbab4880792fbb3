"""Convolutions as functions. The input may have any leading axes before its channels."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from .._ops.convolution import Convolution, Sliding, TransposedConvolution
from .._tensor.core import apply, need_tensor
from .._tensor.tensor import AnyTensor
from ._arguments import plain, tensors
from ._types import Size

Padding: TypeAlias = Size | Literal["same", "valid"]


def slide(op: Sliding, x: object, weight: object, bias: object) -> Any:
    name = op.name
    return apply(op, need_tensor(name, x), need_tensor(name, weight), *tensors(name, bias))


def conv1d(
    input: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Any:
    """Correlate `[N, C, L]` with a weight of shape `[O, C / groups, K]`.

    >>> import typedtensor as tt
    >>> tt.nn.conv1d(tt.tensor([[[1.0, 2.0, 4.0]]]), tt.tensor([[[-1.0, 1.0]]])).tolist()
    [[[1.0, 2.0]]]
    """
    op = Convolution("conv1d", *plain((stride, padding, dilation, groups)))
    return slide(op, input, weight, bias)


def conv2d(
    input: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Any:
    """Correlate `[N, C, H, W]` with a weight of shape `[O, C / groups, KH, KW]`.

    A size `n` becomes `(n + 2 * padding - dilation * (k - 1) - 1) // stride + 1`.
    """
    op = Convolution("conv2d", *plain((stride, padding, dilation, groups)))
    return slide(op, input, weight, bias)


def conv3d(
    input: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Any:
    """`conv2d` for `[N, C, D, H, W]`, with a weight of shape `[O, C / groups, KD, KH, KW]`."""
    op = Convolution("conv3d", *plain((stride, padding, dilation, groups)))
    return slide(op, input, weight, bias)


def conv_transpose1d(
    input: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Any:
    """The transpose of `conv1d`, with a weight of shape `[C, O / groups, K]`."""
    settings = plain((stride, padding, dilation, groups, output_padding))
    return slide(TransposedConvolution("conv_transpose1d", *settings), input, weight, bias)


def conv_transpose2d(
    input: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Any:
    """The transpose of `conv2d`, with a weight of shape `[C, O / groups, KH, KW]`.

    A size `n` becomes `(n - 1) * stride - 2 * padding + dilation * (k - 1) + output_padding + 1`.
    """
    settings = plain((stride, padding, dilation, groups, output_padding))
    return slide(TransposedConvolution("conv_transpose2d", *settings), input, weight, bias)


def conv_transpose3d(
    input: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Any:
    """The transpose of `conv3d`, with a weight of shape `[C, O / groups, KD, KH, KW]`."""
    settings = plain((stride, padding, dilation, groups, output_padding))
    return slide(TransposedConvolution("conv_transpose3d", *settings), input, weight, bias)
