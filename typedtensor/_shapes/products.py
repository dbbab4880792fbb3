"""Rules of matrix products."""

from .._errors import ShapeError
from . import dtypes
from .dims import differ, show
from .elementwise import broadcast, need_same
from .spec import Spec, rule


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
