"""Arithmetic, comparisons, casts and functions of one tensor."""

from __future__ import annotations

import math
from typing import Final

from ..._errors import DTypeError
from ..._graph.node import Node
from ..._graph.recomputing import Barrier
from ..._ops import activations, arithmetic, division, functions, pointwise, trigonometry
from ..._ops.arithmetic import Where
from ..._ops.base import Op, Value
from ..._ops.gathering import forbid
from ..._ops.lazy import Hook
from ..._ops.transfer import Transfer
from ..._shapes.dtypes import FLOATS, HALVES, INTEGERS
from ..._shapes.elementwise import NEGATIVE_POWER
from ..._shapes.gathering import Refusal
from ..graph import Graph, number_in
from .table import form

_RENAMED: Final[dict[type[Op], str]] = {
    arithmetic.Subtract: "Sub",
    arithmetic.Multiply: "Mul",
    arithmetic.Divide: "Div",
    arithmetic.Negate: "Neg",
}
_COMPARISONS: Final = {
    "==": "Equal",
    "<": "Less",
    "<=": "LessOrEqual",
    ">": "Greater",
    ">=": "GreaterOrEqual",
}


@form(*_RENAMED, arithmetic.Add, arithmetic.Where, functions.Abs, functions.Erf, functions.Sqrt)
@form(functions.Exp, functions.Log, functions.Sin, functions.Cos, functions.Tanh, functions.Sigmoid)
@form(trigonometry.Tan, trigonometry.Sinh, trigonometry.Cosh, trigonometry.Inverse)
def _namesake(g: Graph, op: Op, out: Value, *inputs: Node) -> Value:
    return g.emit(_RENAMED.get(type(op), type(op).__name__), out, *inputs)


@form(functions.Floor, functions.Ceil, functions.Round)
def _rounding(g: Graph, op: Op, out: Value, x: Node) -> Value:
    return _namesake(g, op, out, x) if x.dtype in FLOATS else x


@form(Barrier, Transfer)
def _nothing(g: Graph, op: Op, out: Value, x: Node) -> Value:
    return x


@form(Hook)
def _unhooked(g: Graph, op: Op, out: Value, x: Node) -> Value:
    """A hook only looks, as `print` does."""
    return x


@form(functions.Relu)
def _relu(g: Graph, op: Op, out: Value, x: Node) -> Value:
    return g.emit("Relu", out, x) if x.dtype in FLOATS else x.where(x > 0)


@form(functions.Sign)
def _sign(g: Graph, op: Op, out: Value, x: Node) -> Value:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@form(functions.Log2, functions.Log10)
def _logarithm(g: Graph, op: Op, out: Value, x: Node) -> Value:
    return functions.Log()(x) / math.log(2 if isinstance(op, functions.Log2) else 10)


@form(functions.Log1p)
def _log1p(g: Graph, op: Op, out: Value, x: Node) -> Value:
    """Goldberg's formula, in which the rounding of `1 + x` cancels."""
    total = x + 1
    exact = total.equals(1) | total.equals(math.inf)
    return Where()(exact, x, functions.Log()(total) * (x / (total - 1)))


@form(functions.Expm1)
def _expm1(g: Graph, op: Op, out: Value, x: Node) -> Value:
    """Kahan's formula, for the `x` near zero."""
    power = functions.Exp()(x)
    near = Where()(power.equals(1), x, (power - 1) * (x / functions.Log()(power)))
    return Where()(functions.Abs()(x) < 1, near, power - 1)


@form(trigonometry.Atan2)
def _atan2(g: Graph, op: Op, out: Value, y: Node, x: Node) -> Value:
    height, width = functions.Abs()(y), functions.Abs()(x)
    slope = Where()(height.equals(width), height.differs(0).astype(x.dtype), height / width)
    angle = trigonometry.Atan()(slope)
    angle = Where()(_is_negative(x), math.pi - angle, angle)
    return angle * Where()(_is_negative(y), y.like(-1), y.like(1))


def _is_negative(x: Value) -> Value:
    """As -0 is too."""
    return (x < 0) | (1 / x < 0)


@form(arithmetic.Power)
def _power(g: Graph, op: Op, out: Value, a: Node, b: Node) -> Value:
    """A runtime may take a power of integers through floats, so this squares and multiplies."""
    if a.dtype in FLOATS:
        return g.emit("Pow", out, a, b)
    forbid(b < 0, Refusal(DTypeError, NEGATIVE_POWER))
    known, result = number_in(b), a.like(1).broadcast_to(*out.shape)
    base: Value = a
    # From 256 on, whatever does not overflow depends only on whether the exponent is odd.
    exponent = Where()(b > 255, 254 + _bit(g, b, 0).astype(b.dtype), b)
    for bit in range(8 if known is None else known.bit_length()):
        if known is None:
            result = Where()(_bit(g, exponent, bit), result * base, result)
        elif known >> bit & 1:
            result = result * base
        base = base * base
    return result


def _bit(g: Graph, x: Value, position: int) -> Value:
    return g.emit("BitwiseAnd", x, x, x.like(1 << position)).differs(0)


@form(arithmetic.Extremum)
def _extremum(g: Graph, op: Op, out: Value, a: Node, b: Node) -> Value:
    return g.emit("Max" if op.name == "maximum" else "Min", out, a, b)


@form(arithmetic.Compare)
def _compare(g: Graph, op: arithmetic.Compare, out: Value, a: Node, b: Node) -> Value:
    if op.symbol == "!=":
        return g.emit("IsNaN", out, a) if a is b and a.dtype in FLOATS else ~a.equals(b)
    return g.emit(_COMPARISONS[op.symbol], out, a, b)


@form(arithmetic.Logical, arithmetic.Invert)
def _logical(g: Graph, op: Op, out: Value, *inputs: Node) -> Value:
    return g.emit(op.name.title() if inputs[1:] else "Not", out, *inputs)


@form(arithmetic.Mask)
def _mask(g: Graph, op: Op, out: Value, x: Node, mask: Node) -> Value:
    return g.emit("Where", out, mask, x, x.like(0))


@form(arithmetic.Cast)
def _cast(g: Graph, op: Op, out: Value, x: Node) -> Value:
    through = "f32" if HALVES & {x.dtype, out.dtype} else None
    if through is None and x.dtype in FLOATS and out.dtype == "u8":
        through = "i32"
    if through not in (None, x.dtype, out.dtype):
        return x.astype(through).astype(out.dtype)
    if x.dtype in FLOATS and out.dtype in INTEGERS:  # ONNX leaves the rest open.
        limit = 2.0 ** (63 if out.dtype == "i64" else 31)
        x = g.lift(Where()(functions.Abs()(x) < limit, x, x.like(-limit)))
    return g.emit("Cast", out, x, to=out.dtype)


@form(division.Fmod)
def _fmod(g: Graph, op: Op, out: Value, a: Node, b: Node) -> Value:
    return g.emit("Mod", out, a, b, fmod=1)


@form(division.IntegerQuotient)
def _quotient(g: Graph, op: Op, out: Value, a: Node, b: Node) -> Value:
    """`Div` rounds towards zero, and a processor traps on dividing by 0, or the lowest by -1."""
    if a.dtype == "u8":
        return g.emit("Div", out, a, b.or_one())
    is_safe = (known := number_in(b)) is not None and known > 0
    by = b if is_safe else Where()(b.equals(-1), b.like(1), b.or_one())
    whole = g.emit("Div", out, a, by)
    rest = a - whole * by
    lower = whole - (rest.differs(0) & (rest < 0).differs(by < 0)).astype(a.dtype)
    return lower if is_safe else Where()(b.equals(-1), -a, lower)


@form(pointwise.Gelu, pointwise.TanhGelu)
def _gelu(g: Graph, op: Op, out: Value, x: Node) -> Value | None:
    method = "tanh" if isinstance(op, pointwise.TanhGelu) else "none"
    return g.emit("Gelu", out, x, approximate=method) if x.dtype == "f32" else None


@form(pointwise.LeakyRelu, activations.Elu)
def _sloped(g: Graph, op: Op, out: Value, x: Node, alpha: Node) -> Value | None:
    if x.dtype != "f32" or (number := number_in(alpha)) is None:
        return None
    return g.emit(type(op).__name__, out, x, alpha=float(number))


@form(pointwise.Softplus, activations.Selu)
def _activation(g: Graph, op: Op, out: Value, x: Node) -> Value | None:
    return _namesake(g, op, out, x) if x.dtype == "f32" else None


@form(activations.Relu6)
def _relu6(g: Graph, op: Op, out: Value, x: Node) -> Value:
    return g.emit("Clip", out, x, x.like(0), x.like(6))
