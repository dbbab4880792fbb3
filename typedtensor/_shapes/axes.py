"""Axis arguments."""

from typing import TypeAlias

from .._errors import AxisError, ShapeError
from .dims import Shape, show
from .spec import cached

Axes: TypeAlias = int | tuple[int, ...] | None


def resolve_axis(op: str, shape: Shape, axis: int, *, extra: int = 0) -> int:
    """`axis` counted from the front. `extra` admits that many positions for new axes."""
    rank = len(shape) + extra
    if not isinstance(axis, int) or isinstance(axis, bool):
        raise ShapeError(f"{op} needs an integer axis but gets {axis!r}")
    if not -rank <= axis < rank:
        valid = f"use {-rank} to {rank - 1}" if rank else "it has no axes"
        raise AxisError(f"{op}: axis {axis} is out of range for {show(shape)}; {valid}")
    return axis % rank


@cached
def resolve_axes(op: str, shape: Shape, axes: Axes) -> tuple[int, ...]:
    """The axes counted from the front, in rising order. `None` means all."""
    if axes is None:
        return tuple(range(len(shape)))
    given = axes if isinstance(axes, tuple) else (axes,)
    resolved = sorted({resolve_axis(op, shape, axis) for axis in given})
    if len(resolved) < len(given):
        raise ShapeError(f"{op}: {axes} names an axis of {show(shape)} twice")
    return tuple(resolved)
