"""Rules of the ops that read parts, windows, diagonals and grids out of tensors."""

from .._errors import AxisError, ConfigError, ShapeError
from . import linalg
from .axes import resolve_axes, resolve_axis
from .dims import Dim, assume_exact, product
from .joining import resized
from .layout import moveaxis, swapaxes
from .settings import need_size
from .spec import Spec, rule
from .windows import PerAxis, Slide, extents, need_image, per_axis, slid


@rule()
def narrow(x: Spec, axis: int, start: Dim, length: Dim) -> Spec:
    at = resolve_axis("narrow", x.shape, axis)
    first = start + x.shape[at] if isinstance(start, int) and start < 0 else start
    if any(
        isinstance(gap, int) and gap < 0 for gap in (first, length, x.shape[at] - first - length)
    ):
        raise AxisError(
            f"narrow: axis {axis} of {x} has no {length} elements from position {start}"
        )
    return resized(x, at, length)


@rule()
def unfold(x: Spec, axis: int, size: Dim, step: Dim) -> Spec:
    at = resolve_axis("unfold", x.shape, axis)
    room = x.shape[at] - need_size("unfold", "size", size, least=0)
    if isinstance(room, int) and room < 0:
        raise ShapeError(f"unfold: a window of {size} does not fit in axis {axis} of {x}")
    return Spec(
        (*resized(x, at, room // need_size("unfold", "step", step) + 1).shape, size), x.dtype
    )


@rule("nn.unfold")
def patches(
    input: Spec,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Spec:
    op = "unfold"
    need_image(op, input, 2)
    settings = per_axis(op, "stride", stride, 2), per_axis(op, "padding", padding, 2, least=0)
    windows = slid(op, input, list(map(Slide, extents(op, 2, kernel_size, dilation), *settings)))
    column = input.shape[-3] * product(per_axis(op, "kernel_size", kernel_size, 2))
    return Spec((*input.shape[:-3], column, product(windows)), input.dtype)


@rule()
def rot90(x: Spec, k: int = 1, axes: tuple[int, ...] = (0, 1)) -> Spec:
    if len(resolve_axes("rot90", x.shape, axes)) != 2:
        raise ShapeError(f"rot90 needs the two axes of a plane but gets {axes}")
    return swapaxes(x, *axes) if k % 2 else x


@rule()
def diagonal(x: Spec, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Spec:
    resolve_axes("diagonal", x.shape, (axis1, axis2))
    return linalg.diagonal(moveaxis(x, (axis1, axis2), (-2, -1)), offset=offset)


@rule()
def diag(x: Spec, offset: int = 0) -> Spec:
    if len(x.shape) not in (1, 2):
        raise ShapeError(
            f"diag needs a vector or a matrix but gets {x}; for a batch use `diagonal` or "
            "`diag_embed`"
        )
    return diagonal(x, offset) if len(x.shape) == 2 else diag_embed(x, offset)


@rule()
def diag_embed(x: Spec, offset: int = 0) -> Spec:
    return linalg.diagonal_matrix(x, offset)


@rule()
def meshgrid(*vectors: Spec, indexing: str) -> tuple[Spec, ...]:
    if indexing not in ("ij", "xy"):
        raise ConfigError(f'meshgrid takes indexing="ij" or "xy", not {indexing!r}')
    for vector in vectors:
        if len(vector.shape) != 1:
            raise ShapeError(f"meshgrid needs vectors but gets {vector}")
    sizes = [vector.shape[0] for vector in vectors]
    if indexing == "xy":
        sizes[:2] = sizes[1::-1]
    return tuple(Spec(tuple(sizes), vector.dtype) for vector in vectors)


def _image(op: str, x: Spec, name: str, factor: Dim) -> tuple[Dim, Dim, Dim]:
    need_size(op, name, factor)
    if len(x.shape) < 3:
        raise ShapeError(f"{op} needs [batch, channels, height, width] but gets {x}")
    return x.shape[-3], x.shape[-2], x.shape[-1]


def _divided(op: str, x: Spec, what: str, size: Dim, by: Dim) -> Dim:
    if isinstance(size, int) and isinstance(by, int) and size % by:
        raise ShapeError(f"{op} needs {what} to be a multiple of {by} but gets {x}")
    return assume_exact(size // by)


@rule()
def pixel_shuffle(input: Spec, upscale_factor: Dim) -> Spec:
    op, factor = "pixel_shuffle", upscale_factor
    channels, height, width = _image(op, input, "upscale_factor", factor)
    fewer = _divided(op, input, "the channels", channels, factor * factor)
    return Spec((*input.shape[:-3], fewer, height * factor, width * factor), input.dtype)


@rule()
def pixel_unshuffle(input: Spec, downscale_factor: Dim) -> Spec:
    op, factor = "pixel_unshuffle", downscale_factor
    channels, *image = _image(op, input, "downscale_factor", factor)
    smaller = (_divided(op, input, "the height and width", size, factor) for size in image)
    return Spec((*input.shape[:-3], channels * factor * factor, *smaller), input.dtype)
