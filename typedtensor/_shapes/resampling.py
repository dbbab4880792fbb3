"""Rules of resizing, as a function and as a layer."""

import math
from typing import Final, TypeAlias

from .._errors import ConfigError, ShapeError
from . import dtypes
from .dims import UNKNOWN, Dim, Shape
from .elementwise import need_same
from .settings import need_size
from .spec import Spec, rule
from .windows import (
    LAYOUTS,
    PerAxis,
    need_image,
    per_axis,
)

Factors: TypeAlias = float | Dim | tuple[float | Dim, ...] | None

MODES: Final = {"nearest": (1, 2), "linear": (1,), "bilinear": (2,)}
"""How many axes each kind of interpolation can work on."""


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
    numerator, divisor = factor.as_integer_ratio()
    if divisor <= 1024:
        return size * numerator // divisor
    return math.floor(size * factor) if isinstance(size, int) else UNKNOWN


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
    return resampled("interpolate", input, size, scale_factor, mode, align_corners)


def resampled(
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


@rule()
def grid_sample(
    input: Spec, grid: Spec, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Spec:
    op, rank = "grid_sample", len(input.shape) - 2
    if mode not in ("bilinear", "nearest"):
        raise ConfigError(f'{op} takes mode="bilinear" or "nearest", not {mode!r}')
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ConfigError(
            f'{op} takes padding_mode="zeros", "border" or "reflection", not {padding_mode!r}'
        )
    if rank not in (2, 3):
        raise ShapeError(f"{op} needs {LAYOUTS[2]} or {LAYOUTS[3]} but gets {input}")
    need_image(op, input, rank)
    wanted = input.shape[0], *[UNKNOWN] * rank, rank
    count, *points, _ = need_same(op, "a grid", grid.shape, wanted)
    return Spec((count, input.shape[1], *points), dtypes.common(op, input, grid))
