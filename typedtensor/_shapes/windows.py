"""What convolution and pooling share: windows that slide over the last one to three axes."""

from collections.abc import Iterable
from typing import Final, NamedTuple, TypeAlias

from .._errors import ConfigError, ShapeError
from . import dtypes
from .dims import Dim, Shape, show
from .settings import need_size
from .spec import Spec

PerAxis: TypeAlias = Dim | tuple[Dim, ...]
"""One size for all the sliding axes, or one for each."""

AXES: Final = {1: "length", 2: "height, width", 3: "depth, height, width"}
LAYOUTS: Final = {rank: f"[batch, channels, {axes}]" for rank, axes in AXES.items()}


class Slide(NamedTuple):
    """What a window does to the size of one axis. These are a layer's type arguments.

    `extent` is the kernel size, once dilation and any rounding are allowed for.
    """

    extent: Dim
    stride: Dim
    padding: Dim


def rank_of(name: str) -> int:
    """How many axes the function or layer of this name slides over."""
    return 1 if "1d" in name else 3 if "3d" in name else 2


def of_each_rank(*patterns: str) -> list[str]:
    """The names of a family of functions or methods, from patterns such as "conv{}d"."""
    return [pattern.format(rank) for pattern in patterns for rank in AXES]


def slides_of(sizes: Shape) -> list[Slide]:
    return [Slide(*sizes[start : start + 3]) for start in range(0, len(sizes), 3)]


def sizes_of(slides: Iterable[Slide]) -> Shape:
    return tuple(size for slide in slides for size in slide)


def per_axis(op: str, name: str, given: PerAxis, rank: int, least: int = 1) -> Shape:
    sizes = given if isinstance(given, tuple) else (given,) * rank
    if len(sizes) != rank:
        raise ConfigError(
            f"{op} needs `{name}` to be an integer or a tuple of {rank} but gets {given!r}"
        )
    return tuple(need_size(op, name, size, least) for size in sizes)


def extents(op: str, rank: int, kernel_size: PerAxis, dilation: PerAxis) -> Shape:
    kernel = per_axis(op, "kernel_size", kernel_size, rank)
    gaps = per_axis(op, "dilation", dilation, rank)
    return tuple(gap * (size - 1) + 1 for size, gap in zip(kernel, gaps, strict=True))


def need_image(op: str, x: Spec, rank: int) -> None:
    if len(x.shape) <= rank:
        raise ShapeError(
            f"{op} needs {LAYOUTS[rank]} but gets {x}; `.unsqueeze` adds an axis of size 1"
        )
    dtypes.need_float(op, x.dtype)
    if 0 in x.shape[-rank:]:
        raise ShapeError(f"{op} needs {LAYOUTS[rank]} with something to slide over but gets {x}")


def slid(op: str, x: Spec, slides: list[Slide]) -> Shape:
    """How many windows fit along each of the last axes."""
    pairs = zip(x.shape[-len(slides) :], slides, strict=True)
    counts = tuple((n + 2 * s.padding - s.extent) // s.stride + 1 for n, s in pairs)
    if any(isinstance(count, int) and count < 1 for count in counts):
        least = show(slide.extent - 2 * slide.padding for slide in slides)
        raise ShapeError(
            f"{op} needs last axes of at least {least} for its window but gets {x}; "
            "pad more, or use a smaller kernel"
        )
    return counts
