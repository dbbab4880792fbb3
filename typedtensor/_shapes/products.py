"""Rules of matrix products."""

from typing import TypeAlias

from .._errors import ShapeError
from . import dtypes
from .axes import resolve_axes, resolve_axis
from .dims import UNKNOWN, differ, show
from .elementwise import broadcast, need_fit, need_same
from .spec import Spec, rule, rule_family

Contraction: TypeAlias = int | tuple[int | tuple[int, ...], ...]
"""How many axes `tensordot` sums over, or which of each tensor."""


@rule()
def matmul(a: Spec, b: Spec) -> Spec:
    """A vector is a row on the left and a column on the right; leading axes broadcast."""
    if not a.shape or not b.shape:
        raise ShapeError(f"cannot matmul {a} with {b}: a scalar has no axis; use `*`")
    inner = b.shape[-2] if len(b.shape) > 1 else b.shape[0]
    if differ(a.shape[-1], inner):
        raise ShapeError(f"cannot matmul {a} with {b}: {a.shape[-1]} is not {inner}{_cure(a, b)}")
    try:
        lead = broadcast("matmul", a.shape[:-2], b.shape[:-2])
    except ShapeError:
        raise ShapeError(
            f"cannot matmul {a} with {b}: the leading axes {show(a.shape[:-2])} "
            f"and {show(b.shape[:-2])} do not broadcast"
        ) from None
    dtype = dtypes.common("matmul", a, b)
    dtypes.need_number("matmul", dtype)
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return Spec((*lead, *a.shape[-2:-1], *columns), dtype)


def _cure(a: Spec, b: Spec) -> str:
    def transpose(x: Spec) -> str:
        return "`.T`" if len(x.shape) == 2 else "`.mT`"

    leading = zip(reversed(a.shape[:-2]), reversed(b.shape[:-2]), strict=False)
    if any(x != y and {x, y}.isdisjoint((1, UNKNOWN)) for x, y in leading):
        return "; the leading axes differ too, so check the order of the axes"
    if len(b.shape) > 1 and a.shape[-1] == b.shape[-1]:
        return f"; {transpose(b)} on the right would fit"
    inner = b.shape[-2] if len(b.shape) > 1 else b.shape[0]
    if len(a.shape) > 1 and a.shape[-2] == inner:
        return f"; {transpose(a)} on the left would fit"
    if len(a.shape) > 1 and a.shape[-2] == b.shape[-1]:
        return "; swapping the operands would fit"
    return "; the left's last axis must match the right's rows"


@rule()
def linear(x: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
    """`x @ weight.T + bias`, over any leading axes."""
    if len(weight.shape) != 2:
        raise ShapeError(f"linear needs a weight of shape [out, in] but gets {weight}")
    outputs, inputs = weight.shape
    layer = f"Linear({inputs}, {outputs})"
    if not x.shape or differ(x.shape[-1], inputs):
        raise ShapeError(f"{layer} needs last axis {inputs} but gets {x}")
    dtypes.need_float(layer, x.dtype)
    if bias is None:
        return Spec((*x.shape[:-1], outputs), dtypes.common(layer, x, weight))
    need_same(layer, "a bias", bias.shape, (outputs,))
    return Spec((*x.shape[:-1], outputs), dtypes.common(layer, x, weight, bias))


@rule()
def outer(a: Spec, b: Spec) -> Spec:
    if len(a.shape) != 1 or len(b.shape) != 1:
        raise ShapeError(
            f"outer needs two vectors but gets {a} and {b}; for a batch of them write "
            "`a[..., None] * b[..., None, :]`"
        )
    return Spec((*a.shape, *b.shape), _numbers("outer", a, b))


def _numbers(op: str, *operands: Spec) -> str | None:
    dtype = dtypes.common(op, *operands)
    dtypes.need_number(op, dtype)
    return dtype


def summed_axes(a: Spec, b: Spec, axes: Contraction) -> tuple[list[int], list[int]]:
    """The axes of `a` and of `b` that `tensordot` pairs, counted from the front."""
    if isinstance(axes, int):
        if not 0 <= axes <= min(len(a.shape), len(b.shape)):
            raise ShapeError(f"tensordot cannot sum over {axes} axes of {a} and {b}")
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    lists = [part if isinstance(part, tuple) else (part,) for part in axes]
    if len(lists) != 2 or len(lists[0]) != len(lists[1]):
        raise ShapeError(
            f"tensordot needs a count, or as many axes of each tensor, but gets {axes}"
        )
    for x, listed in zip((a, b), lists, strict=True):
        resolve_axes("tensordot", x.shape, listed)
    return [i % len(a.shape) for i in lists[0]], [i % len(b.shape) for i in lists[1]]


@rule()
def tensordot(a: Spec, b: Spec, axes: Contraction = 2) -> Spec:
    ours, theirs = summed_axes(a, b, axes)
    for i, j in zip(ours, theirs, strict=True):
        if differ(a.shape[i], b.shape[j]):
            raise ShapeError(
                f"tensordot pairs axis {i} of {a} with axis {j} of {b}, "
                f"but {a.shape[i]} is not {b.shape[j]}"
            )
    kept = [size for i, size in enumerate(a.shape) if i not in ours]
    kept += [size for j, size in enumerate(b.shape) if j not in theirs]
    return Spec(tuple(kept), _numbers("tensordot", a, b))


@rule("linalg.cross")
def cross(a: Spec, b: Spec, *, axis: int = -1) -> Spec:
    for x in a, b:
        if differ(x.shape[resolve_axis("cross", x.shape, axis)], 3):
            raise ShapeError(f"cross needs size 3 on axis {axis} but gets {x}")
    if axis >= 0 and len(a.shape) != len(b.shape):
        raise ShapeError(
            f"cross needs an axis counted from the end, since {a} and {b} differ in rank"
        )
    return Spec(broadcast("cross", a.shape, b.shape), _numbers("cross", a, b))


@rule_family("addmm", "baddbmm")
def added_product(op: str, input: Spec, a: Spec, b: Spec) -> Spec:
    rank = 2 if op == "addmm" else 3
    if len(a.shape) != rank or len(b.shape) != rank:
        raise ShapeError(f"{op} needs factors with {rank} axes but gets {a} and {b}; `@` takes any")
    result = matmul(a, b)
    need_fit(op, "an input", input.shape, result.shape)
    return Spec(result.shape, _numbers(op, input, result))
