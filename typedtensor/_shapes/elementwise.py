"""Rules of ops that work element by element, and broadcasting."""

from typing import Final, TypeAlias

from .._errors import DTypeError, ShapeError
from . import dtypes
from .axes import resolve_axis
from .dims import UNKNOWN, Dim, Shape, better_known, differ, show
from .spec import Spec, cached, rule, rule_family

Operand: TypeAlias = Spec | float

NEGATIVE_POWER: Final = "a negative power of integers is no integer; use `.astype(f32)`"


def broadcast(op: str, a: Shape, b: Shape) -> Shape:
    """NumPy's broadcasting, except that the operand of lower rank may not enlarge the other."""
    if len(a) == len(b) and a == b:
        return a
    long, short = (a, b) if len(a) >= len(b) else (b, a)
    lead = len(long) - len(short)
    result: list[Dim] = list(long[:lead])
    for ours, theirs in zip(long[lead:], short, strict=True):
        if theirs == 1 or (lead and theirs is UNKNOWN):
            result.append(ours)
        elif ours == 1 and not lead:
            result.append(theirs)
        elif differ(ours, theirs):
            first, second = (ours, theirs) if long is a else (theirs, ours)
            why = f"{first} is not {second}"
            if ours == 1:
                why = f"{show(short)} has fewer axes and would enlarge {show(long)}"
            raise ShapeError(f"cannot {op} {show(a)} with {show(b)}: {why}{_cure(long, short)}")
        else:
            result.append(better_known(ours, theirs))
    return tuple(result)


def _cure(long: Shape, short: Shape) -> str:
    if tuple(dim for dim in long if dim != 1) == short:
        return f"; `.squeeze({long.index(1)})` on {show(long)} would fit"
    if len(short) < len(long) and long[: len(short)] == short:
        if (missing := len(long) - len(short)) > 1:
            return f"; `[...{', None' * missing}]` on {show(short)} would fit"
        return f"; keep the last axis of {show(short)} with `keepdims=True`, or `.unsqueeze(-1)`"
    if len(short) == len(long) == 2 and short == long[::-1]:
        return "; `.T` on one would fit"
    pairs = zip(reversed(long), reversed(short), strict=False)
    if not any(1 not in pair and differ(*pair) for pair in pairs):
        key = ", ".join(["None"] * (len(long) - len(short)))
        return f"; if you mean every pairing, `[{key}]` on {show(short)} gives it as many axes"
    return "; sizes must match from the last axis, or be 1"


def need_fit(op: str, what: str, given: Shape, into: Shape) -> None:
    """`given` must broadcast to `into` and leave it as it is."""
    pairs = zip(reversed(given), reversed(into), strict=False)
    if len(given) > len(into) or any(a != 1 and differ(a, b) for a, b in pairs):
        raise ShapeError(
            f"{op} needs {what} that broadcasts to {show(into)} but gets {show(given)}"
        )


def alike(a: Shape, b: Shape) -> bool:
    """Whether the two can be one shape."""
    return len(a) == len(b) and not any(map(differ, a, b))


def need_same(op: str, what: str, given: Shape, needed: Shape, cure: str = "") -> Shape:
    """The shape that the two must share, with no broadcasting."""
    if not alike(given, needed):
        raise ShapeError(f"{op} needs {what} of shape {show(needed)} but gets {show(given)}{cure}")
    return tuple(map(better_known, needed, given))


def combine(op: str, *operands: Operand) -> Spec:
    """The shape and dtype that tensors and scalars have together."""
    tensors = [x for x in operands if isinstance(x, Spec)]
    if not tensors:
        raise DTypeError(f"{op} needs at least one tensor")
    dtype = dtypes.common(op, *tensors)
    for operand in operands:
        dtypes.need_scalar_fit(op, dtype, operand)
    shape = tensors[0].shape
    for tensor in tensors[1:]:
        shape = broadcast(op, shape, tensor.shape)
    return Spec(shape, dtype)


@rule_family(
    "add", "subtract", "multiply", "minimum", "maximum", "floor_divide", "remainder", "fmod"
)
def arithmetic(op: str, a: Operand, b: Operand) -> Spec:
    result = combine(op, a, b)
    dtypes.need_number(op, result.dtype)
    return result


@rule()
def power(a: Operand, b: Operand) -> Spec:
    result = arithmetic("power", a, b)
    if result.dtype in dtypes.INTEGERS and isinstance(b, int) and b < 0:
        raise DTypeError(NEGATIVE_POWER)
    return result


@rule()
def divide(a: Operand, b: Operand) -> Spec:
    result = combine("divide", a, b)
    dtypes.need_float("divide", result.dtype)
    return result


@rule_family("atan2", "logaddexp", "xlogy")
def of_floats(op: str, a: Operand, b: Operand) -> Spec:
    result = combine(op, a, b)
    dtypes.need_float(op, result.dtype)
    return result


@rule()
def lerp(start: Operand, end: Operand, weight: Operand) -> Spec:
    return of_floats("lerp", of_floats("lerp", start, end), weight)


@rule()
def isclose(a: Operand, b: Operand) -> Spec:
    return Spec(combine("isclose", a, b).shape, dtypes.BOOL)


@rule()
def allclose(a: Operand, b: Operand) -> None:
    isclose(a, b)


@rule()
def equal(a: Spec, b: Spec) -> None:
    dtypes.common("equal", a, b)


@rule()
def glu(x: Spec, axis: int = -1) -> Spec:
    at = resolve_axis("glu", x.shape, axis)
    dtypes.need_float("glu", x.dtype)
    if isinstance(size := x.shape[at], int) and size % 2:
        raise ShapeError(f"glu needs an even size on axis {axis} but gets {x}")
    return Spec((*x.shape[:at], size // 2, *x.shape[at + 1 :]), x.dtype)


@rule()
def compare(a: Operand, b: Operand) -> Spec:
    return Spec(combine("compare", a, b).shape, dtypes.BOOL)


@rule_family("and", "or", "xor")
def logical(op: str, a: Operand, b: Operand) -> Spec:
    name = f"logical-{op}"
    result = combine(name, a, b)
    dtypes.need_mask(name, result.dtype)
    return result


@rule()
def invert(x: Spec) -> Spec:
    dtypes.need_mask("`~`", x.dtype)
    return x


@rule_family("negate", "abs", "sign", "relu", "square")
def numeric(op: str, x: Spec) -> Spec:
    dtypes.need_number(op, x.dtype)
    return x


@rule_family(
    *("sin", "cos", "ln", "log", "exp", "sigmoid", "tanh", "sqrt", "rsqrt", "erf"),
    *("gelu", "silu", "softplus", "leaky_relu", "nans_to", "dropout"),
    *("log1p", "expm1", "floor", "ceil", "round"),
    *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("log2", "log10", "exp2", "trunc", "logit", "nan_to_num"),
    *("selu", "logsigmoid", "hardsigmoid", "hardswish"),
    *("lgamma", "digamma", "polygamma", "erfinv"),
)
def floating(op: str, x: Spec) -> Spec:
    dtypes.need_float(op, x.dtype)
    return x


@rule("isnan", "isfinite", "isinf")
def predicate(x: Spec) -> Spec:
    return Spec(x.shape, dtypes.BOOL)


@rule()
def clamp(x: Spec, min: Operand | None = None, max: Operand | None = None) -> Spec:
    dtypes.need_number("clamp", x.dtype)
    for bound in (min, max):
        if isinstance(bound, Spec):
            need_fit("clamp", "a bound", bound.shape, x.shape)
    return combine("clamp", x, *(bound for bound in (min, max) if bound is not None))


@rule()
def where(condition: Spec, a: Operand, b: Operand) -> Spec:
    dtypes.need_mask("where", condition.dtype)
    if not isinstance(a, Spec) and not isinstance(b, Spec):
        return Spec(condition.shape, scalar_dtype(a, b))
    # The highest rank goes first: it alone decides what the others may enlarge.
    tensors = [x for x in (condition, a, b) if isinstance(x, Spec)]
    shape, *others = sorted((x.shape for x in tensors), key=len, reverse=True)
    for other in others:
        shape = broadcast("combine (in where)", shape, other)
    flat = [Spec((), x.dtype) if isinstance(x, Spec) else x for x in (a, b)]
    return Spec(shape, combine("where", *flat).dtype)


def scalar_dtype(*scalars: object) -> str:
    """The dtype that Python scalars take when no tensor gives them one."""
    if any(isinstance(scalar, float) for scalar in scalars):
        return "f32"
    return dtypes.BOOL if all(isinstance(scalar, bool) for scalar in scalars) else "i64"


@rule()
def masked_fill(x: Spec, mask: Spec, value: Operand) -> Spec:
    dtypes.need_mask("masked_fill", mask.dtype)
    need_fit("masked_fill", "a mask", mask.shape, x.shape)
    if isinstance(value, Spec):
        need_fit("masked_fill", "a value", value.shape, x.shape)
    return combine("masked_fill", x, value)


@rule()
def value_mask(x: Spec, mask: Spec, value: Operand) -> Spec:
    need_same("value_mask", "a mask", mask.shape, x.shape)
    return combine("value_mask", x, mask, value)


@rule()
def astype(x: Spec, dtype: str | None) -> Spec:
    return Spec(x.shape, dtype)


@rule()
def item(x: Spec) -> None:
    need_one_element("`item()`", x)


@cached
def need_one_element(action: str, x: Spec) -> None:
    if any(differ(dim, 1) for dim in x.shape):
        raise ShapeError(
            f"{action} needs one element but gets {x}; reduce it first, "
            "as with `.mean()`, `.any()` or `.all()`"
        )


@rule()
def assign(x: Spec, value: Operand) -> None:
    if isinstance(value, Spec):
        cure = "; it does not broadcast, so use `.broadcast_to` or a plain number"
        need_same("assign", "a value", value.shape, x.shape, cure)
    combine("assign", x, value)
