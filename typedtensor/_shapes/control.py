"""What `scan`, `while_loop`, `cond` and `vmap` ask of the tensors that go through them."""

from __future__ import annotations

from collections.abc import Iterable

from .._errors import ConfigError, DTypeError, ShapeError
from .axes import resolve_axis
from .dims import UNKNOWN, Dim, better_known, differ
from .dtypes import BOOL
from .elementwise import alike
from .spec import Spec


def same(claim: str, what: str, first: Spec, second: Spec, joint: str = "and then") -> Spec:
    """The spec that `what` must have on two occasions. `claim` starts the error."""
    if not alike(first.shape, second.shape):
        raise ShapeError(f"{claim} shape, but {what} is {first} {joint} {second}")
    if None not in (first.dtype, second.dtype) and first.dtype != second.dtype:
        raise DTypeError(f"{claim} dtype, but {what} is {first.dtype} {joint} {second.dtype}")
    return Spec(tuple(map(better_known, first.shape, second.shape)), first.dtype or second.dtype)


def carried(op: str, what: str, before: Spec, after: Spec) -> Spec:
    """A part of a loop's carry, before and after a step."""
    return same(f"{op} needs a carry that keeps its", what, before, after, "before a step and then")


def branches(what: str, if_true: Spec, if_false: Spec) -> Spec:
    """A part of the result of `cond`."""
    return same("cond needs branches whose results have one", what, if_true, if_false, "or")


def moved(what: str, x: Spec, dx: Spec) -> Spec:
    """A part of the point of `jvp`, and how it moves."""
    return same("jvp needs an `x` and a `dx` of one", what, x, dx, "and")


def not_a_scalar(y: object) -> ShapeError:
    return ShapeError(
        f"hessian needs a function that gives a scalar but gets {y}; sum it, or take "
        "the `jacobian` of its `jacobian`"
    )


def condition(op: str, mask: Spec) -> None:
    if mask.dtype not in (None, BOOL):
        raise DTypeError(f"{op} needs a bool condition but gets {mask.dtype}; compare it first")
    if mask.shape:
        raise ShapeError(
            f"{op} needs a scalar condition but gets {mask}; reduce it with `.any()` or `.all()`, "
            "or choose element by element with `tt.where`"
        )


def steps(xs: Iterable[tuple[str, Spec]], length: Dim | None) -> Dim:
    """How many steps a `scan` takes along these named tensors."""
    sizes = [] if length is None else [("`length`", length)]
    for what, x in xs:
        if not x.shape:
            raise ShapeError(f"scan goes along the first axis of {what}, which is a scalar")
        sizes.append((f"{what} of shape {x}", x.shape[0]))
    if not sizes:
        raise ConfigError("scan needs tensors `xs` to go along, or a `length`")
    return _agreed("scan needs one number of steps", sizes)


def mapped(arguments: Iterable[tuple[str, Spec, int]]) -> Dim:
    """The size of the axes that `vmap` maps over, from each tensor's name, spec and axis."""
    sizes = []
    for what, x, axis in arguments:
        if not x.shape:
            raise ShapeError(
                f"vmap cannot map over {what}, which is a scalar; give it `None` in `in_axes`"
            )
        sizes.append((f"{what} of shape {x}", x.shape[resolve_axis("vmap", x.shape, axis)]))
    if not sizes:
        raise ConfigError("vmap needs a tensor argument to map over")
    return _agreed("vmap needs mapped axes of one size", sizes)


def _agreed(claim: str, sizes: list[tuple[str, Dim]]) -> Dim:
    first, found = "", UNKNOWN
    for what, size in sizes:
        if differ(found, size):
            raise ShapeError(f"{claim}, but {first} gives {found} and {what} gives {size}")
        if found is UNKNOWN:
            first, found = what, size
    return found
