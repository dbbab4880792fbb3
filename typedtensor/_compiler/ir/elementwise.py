"""The C for one element of each elementwise primitive."""

from __future__ import annotations

from typing import Final

from ..._ops import arithmetic, division, functions, trigonometry
from ..._ops.base import Op
from ..._shapes.dtypes import BOOL, FLOATS, HALVES

_PLAIN: Final[dict[type[Op], str]] = {
    arithmetic.Add: "{0} + {1}",
    arithmetic.Subtract: "{0} - {1}",
    arithmetic.Multiply: "{0} * {1}",
    arithmetic.Divide: "{0} / {1}",
    arithmetic.Negate: "-{0}",
    arithmetic.Invert: "!{0}",
    arithmetic.Where: "choose({0}, {1}, {2})",
    arithmetic.Mask: "choose({1}, {0}, 0)",
    division.IntegerQuotient: "quotient({0}, {1})",
    functions.Relu: "choose({0} <= 0, 0, {0})",
    functions.Sign: "({0} > 0) - ({0} < 0)",
}

_NAMED_AS_IN_C: Final[list[type[Op]]] = [
    *(trigonometry.Tan, trigonometry.Sinh, trigonometry.Cosh),
    *trigonometry.Inverse.__subclasses__(),
]

_FUNCTIONS: Final[dict[type[Op], tuple[str, str]]] = {  # for f32 and for f64
    arithmetic.Power: ("pow_f32({0}, {1})", "__builtin_pow({0}, {1})"),
    functions.Exp: ("exp_f32({0})", "__builtin_exp({0})"),
    functions.Log: ("log_f32({0})", "__builtin_log({0})"),
    functions.Log2: ("log2_f32({0})", "__builtin_log2({0})"),
    functions.Log10: ("log10_f32({0})", "__builtin_log10({0})"),
    functions.Log1p: ("log1p_f32({0})", "__builtin_log1p({0})"),
    functions.Tanh: ("tanh_f32({0})", "__builtin_tanh({0})"),
    functions.Erf: ("erf_f32({0})", "__builtin_erf({0})"),
    functions.Sigmoid: ("1 / (1 + exp_f32(-{0}))", "1 / (1 + __builtin_exp(-{0}))"),
    functions.Sin: ("sin_f32({0})", "__builtin_sin({0})"),
    functions.Cos: ("cos_f32({0})", "__builtin_cos({0})"),
    functions.Sqrt: ("__builtin_sqrtf({0})", "__builtin_sqrt({0})"),
    functions.Expm1: ("expm1_f32({0})", "__builtin_expm1({0})"),
    functions.Floor: ("__builtin_floorf({0})", "__builtin_floor({0})"),
    functions.Ceil: ("__builtin_ceilf({0})", "__builtin_ceil({0})"),
    functions.Round: ("__builtin_rintf({0})", "__builtin_rint({0})"),
    division.Fmod: ("__builtin_fmodf({0}, {1})", "__builtin_fmod({0}, {1})"),
    trigonometry.Atan2: ("__builtin_atan2f({0}, {1})", "__builtin_atan2({0}, {1})"),
    **{
        op: (f"__builtin_{op.name}f({{0}})", f"__builtin_{op.name}({{0}})") for op in _NAMED_AS_IN_C
    },
}

COMBINATIONS: Final = {
    "sum": "{0} + {1}",
    "max": "choose(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "min": "choose(({0} < {1}) | ({0} != {0}), {0}, {1})",
}
"""How a reduction joins two elements. NaN passes through."""


def spelled(code: str, dtype: str, *args: str) -> str:
    """`code` on these variables, for a result of `dtype`."""
    return code.replace("choose(", f"choose_{dtype}(").format(*args)


def is_costly(op: Op) -> bool:
    """Whether storing the result is better than computing it twice."""
    return type(op) in _FUNCTIONS or isinstance(op, arithmetic.Divide)


def code_for(op: Op, dtype: str) -> str | None:
    """The C, given the dtype of the last input. `None` if the op is not elementwise or has none."""
    if type(op) in _FUNCTIONS:
        return _FUNCTIONS[type(op)][dtype == "f64"] if dtype in FLOATS else None
    match op:
        case arithmetic.Compare(symbol):
            return f"{{0}} {symbol} {{1}}"
        case arithmetic.Logical(name):
            return {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}[name]
        case arithmetic.Extremum(name):
            return COMBINATIONS[name[:3]]
        case arithmetic.Cast(target):
            return _cast(dtype, str(target))
        case functions.Abs() if dtype in FLOATS:
            return "__builtin_fabs({0})" if dtype == "f64" else "__builtin_fabsf({0})"
        case functions.Abs():
            return "{0} < 0 ? -{0} : {0}"
    return _PLAIN.get(type(op))


def widening(half: str) -> str:
    """The C that makes an f32 of a number in half precision."""
    return f"from_{half}({{0}})"


def _cast(source: str, target: str) -> str:
    value = widening(source) if source in HALVES else "{0}"
    if target == BOOL:
        return f"{value} != 0"
    if target in HALVES:
        return f"to_{target}({value})"
    if source in FLOATS and target not in FLOATS:
        return f"to_{'i64' if target == 'i64' else 'i32'}({value})"
    return value
