"""Rules of pooling and upsampling, as functions and as layers."""

import math
from typing import Final, TypeAlias

from .dims import UNKNOWN, Dim, Shape
from .errors import ConfigError, ShapeError
from .spec import Spec, rule, rule_family
from .windows import (
    LAYOUTS,
    PerAxis,
    Slide,
    extents,
    need_image,
    need_size,
    of_each_rank,
    per_axis,
    rank_of,
    sizes_of,
    slid,
    slides_of,
)

Wanted: TypeAlias = Dim | tuple[Dim | None, ...] | None
"""Output sizes, among which `None` keeps the input's."""

Factors: TypeAlias = float | Dim | tuple[float | Dim, ...] | None

MODES: Final = {"nearest": (1, 2), "linear": (1,), "bilinear": (2,)}
"""How many axes each kind of interpolation can work on."""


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
    op, rank = name.partition(".")[0], rank_of(name)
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
    op, rank = name.partition(".")[0], rank_of(name)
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
    return _wanted(name.partition(".")[0], output_size, (0,) * rank_of(name))


@rule_family(*_layers("forward", "AdaptiveMax", "AdaptiveAvg"))
def adapted(name: str, sizes: Shape, x: Spec) -> Spec:
    wanted = tuple(None if size == 0 else size for size in sizes)
    return adaptive_pool(name.partition(".")[0], x, wanted)


@rule_family(*of_each_rank("adaptive_max_pool{}d", "adaptive_avg_pool{}d"))
def adaptive_pool(op: str, input: Spec, output_size: Wanted) -> Spec:
    rank = rank_of(op)
    need_image(op, input, rank)
    return Spec((*input.shape[:-rank], *_wanted(op, output_size, input.shape[-rank:])), input.dtype)


def _need_method(
    op: str, size: PerAxis | None, scale_factor: Factors, mode: str, align_corners: bool | None
) -> None:
    if (size is None) == (scale_factor is None):
        raise ConfigError(f"{op} needs either a `size` or a `scale_factor`")
    if isinstance(mode, str) and mode not in MODES:
        raise ConfigError(f"{op} takes a mode out of {tuple(MODES)}, not {mode!r}")
    if mode == "nearest" and align_corners is True:
        raise ConfigError(f'{op} takes `align_corners` only with mode "linear" or "bilinear"')


def _factors(op: str, given: Factors, rank: int) -> tuple[float | Dim, ...]:
    factors = given if isinstance(given, tuple) else (given,) * rank
    if len(factors) != rank:
        raise ConfigError(f"{op} needs one `scale_factor` or a tuple of {rank} but gets {given!r}")
    checked: list[float | Dim] = []
    for factor in factors:
        if isinstance(factor, float):
            if not 0 < factor < math.inf:
                raise ConfigError(f"{op} needs `scale_factor` above zero but gets {factor}")
            checked.append(int(factor) if factor.is_integer() else factor)
        else:
            checked.append(need_size(op, "scale_factor", factor))
    return tuple(checked)


def _scaled(size: Dim, factor: float | Dim) -> Dim:
    if not isinstance(factor, float):
        return size * factor
    if isinstance(size, int):
        return math.floor(size * factor)
    numerator, divisor = factor.as_integer_ratio()
    return size * numerator // divisor if divisor <= 1024 else UNKNOWN


def _resized_rank(op: str, x: Spec, mode: str | None) -> int:
    ranks = MODES.get(mode or "", (1, 2))
    if len(x.shape) - 2 not in ranks:
        how = f' in mode "{mode}"' if len(ranks) == 1 else ""
        raise ShapeError(f"{op}{how} needs {' or '.join(LAYOUTS[n] for n in ranks)} but gets {x}")
    need_image(op, x, len(x.shape) - 2)
    return len(x.shape) - 2


@rule()
def interpolate(
    input: Spec,
    size: PerAxis | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Spec:
    return resized("interpolate", input, size, scale_factor, mode, align_corners)


def resized(
    op: str,
    x: Spec,
    size: PerAxis | None,
    scale_factor: Factors,
    mode: str,
    align_corners: bool | None,
) -> Spec:
    _need_method(op, size, scale_factor, mode, align_corners)
    rank = _resized_rank(op, x, mode)
    if size is not None:
        return Spec((*x.shape[:2], *per_axis(op, "size", size, rank)), x.dtype)
    sizes = tuple(map(_scaled, x.shape[2:], _factors(op, scale_factor, rank)))
    if 0 in sizes:
        raise ShapeError(f"{op} would leave nothing of {x} with `scale_factor` {scale_factor}")
    return Spec((*x.shape[:2], *sizes), x.dtype)


@rule("Upsample.__init__")
def upsample_sizes(
    size: PerAxis | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Shape:
    """A factor and a size for the height, then for the width: `n` becomes `n * factor + size`."""
    _need_method("Upsample", size, scale_factor, mode, align_corners)
    given = scale_factor if size is None else size
    rank = 1 if isinstance(given, tuple) and len(given) == 1 else 2
    pairs: list[Shape]
    if size is None:
        factors = _factors("Upsample", scale_factor, rank)
        pairs = [(UNKNOWN if isinstance(factor, float) else factor, 0) for factor in factors]
    else:
        pairs = [(0, n) for n in per_axis("Upsample", "size", size, rank)]
    return *pairs[0], *pairs[-1]


@rule("Upsample.forward")
def upsampled(sizes: Shape, x: Spec) -> Spec:
    rank = _resized_rank("Upsample", x, None)
    triples = zip(x.shape[2:], sizes[::2][:rank], sizes[1::2][:rank], strict=True)
    grown = [size if factor == 0 else n * factor + size for n, factor, size in triples]
    return Spec((*x.shape[:2], *grown), x.dtype)
