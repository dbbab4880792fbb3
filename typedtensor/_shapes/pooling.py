"""Rules of pooling, as functions and as layers."""

from typing import TypeAlias

from .._errors import ConfigError
from .dims import UNKNOWN, Dim, Shape
from .settings import layer_of, need_size
from .spec import Spec, rule_family
from .windows import (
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

Wanted: TypeAlias = Dim | tuple[Dim | None, ...] | None
"""Output sizes, among which `None` keeps the input's."""


def _layers(method: str, *kinds: str) -> list[str]:
    return of_each_rank(*(f"{kind}Pool{{}}d.{method}" for kind in kinds))


def _rounded_up(slide: Slide) -> Slide:
    """The window that fits as often as this one does when it may overhang the end."""
    extent, stride, padding = slide
    if isinstance(extent, int) and isinstance(stride, int) and isinstance(padding, int):
        return Slide(max(extent - stride + 1, padding + 1), stride, padding)
    return Slide(UNKNOWN, stride, padding)


@rule_family(*_layers("__init__", "Max", "Avg"))
def pool_sizes(
    name: str,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Shape:
    op, rank = layer_of(name), rank_of(name)
    spans = extents(op, rank, kernel_size, dilation)
    steps = per_axis(op, "stride", kernel_size if stride is None else stride, rank)
    pads = per_axis(op, "padding", padding, rank, 0)
    for size, pad in zip(per_axis(op, "kernel_size", kernel_size, rank), pads, strict=True):
        if isinstance(size, int) and isinstance(pad, int) and 2 * pad > size:
            raise ConfigError(
                f"{op} needs `padding` of at most half the kernel size {kernel_size} "
                f"but gets {padding}"
            )
    slides = map(Slide, spans, steps, pads)
    if not isinstance(ceil_mode, bool):
        return sizes_of(slide._replace(extent=UNKNOWN) for slide in slides)
    return sizes_of(map(_rounded_up, slides) if ceil_mode else slides)


@rule_family(*_layers("forward", "Max", "Avg"))
def pooled(name: str, sizes: Shape, x: Spec) -> Spec:
    op, rank = layer_of(name), rank_of(name)
    need_image(op, x, rank)
    return Spec((*x.shape[:-rank], *slid(op, x, slides_of(sizes))), x.dtype)


@rule_family(*of_each_rank("max_pool{}d", "avg_pool{}d"))
def pool(
    op: str,
    input: Spec,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Spec:
    return pooled(op, pool_sizes(op, kernel_size, stride, padding, dilation, ceil_mode), input)


def _wanted(op: str, output_size: Wanted, kept: Shape) -> Shape:
    if isinstance(output_size, tuple) and len(output_size) == len(kept):
        pairs = zip(output_size, kept, strict=True)
        return tuple(old if n is None else need_size(op, "output_size", n) for n, old in pairs)
    return per_axis(op, "output_size", output_size, len(kept))  # type: ignore[arg-type]


@rule_family(*_layers("__init__", "AdaptiveMax", "AdaptiveAvg"))
def adaptive_sizes(name: str, output_size: Wanted) -> Shape:
    """Among the type arguments, 0 stands for `None`."""
    return _wanted(layer_of(name), output_size, (0,) * rank_of(name))


@rule_family(*_layers("forward", "AdaptiveMax", "AdaptiveAvg"))
def adapted(name: str, sizes: Shape, x: Spec) -> Spec:
    wanted = tuple(None if size == 0 else size for size in sizes)
    return adaptive_pool(layer_of(name), x, wanted)


@rule_family(*of_each_rank("adaptive_max_pool{}d", "adaptive_avg_pool{}d"))
def adaptive_pool(op: str, input: Spec, output_size: Wanted) -> Spec:
    rank = rank_of(op)
    need_image(op, input, rank)
    return Spec((*input.shape[:-rank], *_wanted(op, output_size, input.shape[-rank:])), input.dtype)
