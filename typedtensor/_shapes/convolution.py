"""Rules of convolutions, as functions and as layers."""

from typing import Final

from .._errors import ConfigError, ShapeError
from . import dtypes
from .dims import Dim, Shape, differ, show
from .elementwise import need_same
from .settings import count_of_channels, layer_of, need_multiple, need_size
from .spec import Spec, rule_family
from .windows import (
    AXES,
    PerAxis,
    Slide,
    extents,
    need_image,
    of_each_rank,
    per_axis,
    rank_of,
    sizes_of,
    slid,
    slides_of,
)

PADDING_MODES: Final = ("zeros", "reflect", "replicate", "circular")


def _channels(op: str, inputs: Dim, outputs: Dim, groups: Dim) -> Shape:
    need_size(op, "groups", groups)
    need_multiple(op, need_size(op, "in_channels", inputs), "input channels", groups, "groups")
    need_multiple(op, need_size(op, "out_channels", outputs), "output channels", groups, "groups")
    return inputs, outputs


def _keeping(extent: Dim) -> Slide:
    """The window of `padding="same"`. One that needs uneven padding acts as a single point."""
    if isinstance(extent, int) and extent % 2:
        return Slide(extent, 1, extent // 2)
    return Slide(1, 1, 0)


@rule_family(*of_each_rank("Conv{}d.__init__"))
def conv_sizes(
    name: str,
    in_channels: Dim,
    out_channels: Dim,
    kernel_size: PerAxis,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: Dim = 1,
    padding_mode: str = "zeros",
) -> Shape:
    op, rank = layer_of(name), rank_of(name)
    channels = _channels(op, in_channels, out_channels, groups)
    spans, steps = extents(op, rank, kernel_size, dilation), per_axis(op, "stride", stride, rank)
    if isinstance(padding_mode, str) and padding_mode not in PADDING_MODES:
        raise ConfigError(f"{op} takes a padding_mode out of {PADDING_MODES}, not {padding_mode!r}")
    if padding == "same":
        if any(isinstance(step, int) and step > 1 for step in steps):
            raise ConfigError(
                f'{op} needs stride 1 for padding="same" but gets {stride}; pad by a number'
            )
        return *channels, *sizes_of(map(_keeping, spans))
    if isinstance(padding, str):
        if padding != "valid":
            raise ConfigError(f'{op} takes as padding sizes, "same" or "valid", not {padding!r}')
        padding = 0
    return *channels, *sizes_of(map(Slide, spans, steps, per_axis(op, "padding", padding, rank, 0)))


@rule_family(*of_each_rank("ConvTranspose{}d.__init__"))
def transposed_sizes(
    name: str,
    in_channels: Dim,
    out_channels: Dim,
    kernel_size: PerAxis,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: Dim = 1,
    dilation: PerAxis = 1,
) -> Shape:
    op, rank = layer_of(name), rank_of(name)
    channels = _channels(op, in_channels, out_channels, groups)
    spans, steps = extents(op, rank, kernel_size, dilation), per_axis(op, "stride", stride, rank)
    extras = per_axis(op, "output_padding", output_padding, rank, 0)
    for extra, *limits in zip(extras, steps, per_axis(op, "dilation", dilation, rank), strict=True):
        if isinstance(extra, int) and all(isinstance(n, int) and n <= extra for n in limits):
            raise ConfigError(
                f"{op} needs `output_padding` below the stride or the dilation "
                f"but gets {output_padding}"
            )
    spans = tuple(span + extra for span, extra in zip(spans, extras, strict=True))
    return *channels, *sizes_of(map(Slide, spans, steps, per_axis(op, "padding", padding, rank, 0)))


def _need_channels(layer: str, x: Spec, rank: int, channels: Dim) -> None:
    need_image(layer, x, rank)
    axis = len(x.shape) - rank - 1
    if not differ(x.shape[axis], channels):
        return
    cure = ""
    if x.shape[-1] == channels:
        cure = f"; channels come before the {AXES[rank].partition(',')[0]}, so `permute` it"
    elif axis == 0 and channels == 1:
        cure = "; `.unsqueeze(1)` adds the channel axis"
    count = count_of_channels(channels)
    raise ShapeError(f"{layer} needs {count} on axis {axis} but gets {x}{cure}")


def _label(name: str, sizes: Shape) -> str:
    """The layer's name, under which the function speaks too, as `linear` does."""
    kind = "ConvTranspose" if "transpose" in name.lower() else "Conv"
    return f"{kind}{rank_of(name)}d({sizes[0]}, {sizes[1]})"


@rule_family(*of_each_rank("Conv{}d.forward"))
def convolved(name: str, sizes: Shape, x: Spec) -> Spec:
    layer, rank = _label(name, sizes), rank_of(name)
    _need_channels(layer, x, rank, sizes[0])
    return Spec((*x.shape[: -rank - 1], sizes[1], *slid(layer, x, slides_of(sizes[2:]))), x.dtype)


@rule_family(*of_each_rank("ConvTranspose{}d.forward"))
def spread(name: str, sizes: Shape, x: Spec) -> Spec:
    layer, rank = _label(name, sizes), rank_of(name)
    _need_channels(layer, x, rank, sizes[0])
    pairs = zip(x.shape[-rank:], slides_of(sizes[2:]), strict=True)
    grown = tuple((n - 1) * s.stride + s.extent - 2 * s.padding for n, s in pairs)
    if any(isinstance(size, int) and size < 1 for size in grown):
        raise ShapeError(f"{layer} would give {x} the last axes {show(grown)}; pad less")
    return Spec((*x.shape[: -rank - 1], sizes[1], *grown), x.dtype)


def _need_weight(op: str, weight: Spec, layout: str) -> None:
    if len(weight.shape) != rank_of(op) + 2:
        kernel = AXES[rank_of(op)]
        raise ShapeError(f"{op} needs a weight of shape [{layout}, {kernel}] but gets {weight}")


def _biased(op: str, sizes: Shape, result: Spec, weight: Spec, bias: Spec | None) -> Spec:
    layer = _label(op, sizes)
    if bias is None:
        return Spec(result.shape, dtypes.common(layer, result, weight))
    need_same(layer, "a bias", bias.shape, sizes[1:2])
    return Spec(result.shape, dtypes.common(layer, result, weight, bias))


@rule_family(*of_each_rank("conv{}d"))
def conv(
    op: str,
    input: Spec,
    weight: Spec,
    bias: Spec | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: Dim = 1,
) -> Spec:
    _need_weight(op, weight, "out, in / groups")
    outputs, inputs = weight.shape[0], weight.shape[1] * need_size(op, "groups", groups)
    sizes = conv_sizes(op, inputs, outputs, weight.shape[2:], stride, padding, dilation, groups)
    return _biased(op, sizes, convolved(op, sizes, input), weight, bias)


@rule_family(*of_each_rank("conv_transpose{}d"))
def conv_transpose(
    op: str,
    input: Spec,
    weight: Spec,
    bias: Spec | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: Dim = 1,
    dilation: PerAxis = 1,
) -> Spec:
    _need_weight(op, weight, "in, out / groups")
    inputs, outputs = weight.shape[0], weight.shape[1] * need_size(op, "groups", groups)
    sizes = transposed_sizes(
        op, inputs, outputs, weight.shape[2:], stride, padding, output_padding, groups, dilation
    )
    return _biased(op, sizes, spread(op, sizes, input), weight, bias)
