"""Functions that move the pixels of images."""

from __future__ import annotations

from typing import Any, Literal

from .._ops.rearranging import Patches, PixelShuffle, PixelUnshuffle
from .._ops.warping import GridSample
from .._tensor.core import apply, need_tensor
from .._tensor.tensor import AnyTensor
from ._arguments import plain
from ._types import Size


def unfold(
    input: AnyTensor, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
) -> Any:
    """The windows that `conv2d` sees in `[N, C, H, W]`, as columns: `[N, C * KH * KW, windows]`."""
    op = Patches(*plain((kernel_size, dilation, padding, stride)))
    return apply(op, need_tensor("unfold", input))


def pixel_shuffle(input: AnyTensor, upscale_factor: int) -> Any:
    """From `[N, C * r * r, H, W]` to `[N, C, H * r, W * r]`, for the factor `r`.

    >>> import typedtensor as tt
    >>> tt.nn.pixel_shuffle(tt.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    return apply(PixelShuffle(plain(upscale_factor)), need_tensor("pixel_shuffle", input))


def pixel_unshuffle(input: AnyTensor, downscale_factor: int) -> Any:
    """The inverse of `pixel_shuffle`."""
    return apply(PixelUnshuffle(plain(downscale_factor)), need_tensor("pixel_unshuffle", input))


def grid_sample(
    input: AnyTensor,
    grid: AnyTensor,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool | None = None,
) -> Any:
    """`[N, C, H, W]` read at the points of a grid `[N, H', W', 2]`, giving `[N, C, H', W']`.

    A point is `(x, y)`, from -1 to 1 across the image: from the outer edges of the corner pixels,
    or with `align_corners` from their centres. A volume takes a grid `[N, D', H', W', 3]`.
    """
    op = GridSample(mode, padding_mode, bool(align_corners))
    return apply(op, need_tensor("grid_sample", input), need_tensor("grid_sample", grid))
