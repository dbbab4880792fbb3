"""mypy's errors about how many items a tuple has, where those are axes or pieces of a tensor."""

from __future__ import annotations

import re
from typing import Final

from mypy.errors import ErrorInfo
from mypy.nodes import Expression, IndexExpr, MemberExpr

from ..values.definitions import expressions_on, spans
from ..values.reader import Reader
from ..values.static import ANY_AXES, Static
from ..values.value import is_fixed, tensors_in
from .messages import SHAPE

MISCOUNT: Final = re.compile(
    r"Need more than \d+ values? to unpack|Too many values to unpack|Tuple index out of range"
    r"|Variadic tuple unpacking requires a star target|Too many assignment targets for variadic"
)
_CUTTERS: Final = ("split", "chunk", "unbind")


def reword(reader: Reader, info: ErrorInfo) -> bool:
    """Put the error in terms of shapes. Return whether it is needless, as the rank is unknown."""
    for expr, count in reader.definitions.unpacked.items():
        if not spans(expr, info.line):
            continue
        if (x := _shape_of(reader, expr)) is not None:
            info.message, info.code = f"cannot unpack the shape {x} into {count} names", SHAPE
            return ANY_AXES in x.shape and len(x.shape) <= count + 1
        is_cut = getattr(getattr(expr, "callee", None), "name", None) in _CUTTERS
        if is_cut and is_fixed(pieces := reader.value(expr)) and any(map(tensors_in, pieces)):
            shapes = ", ".join(map(str, pieces[:4])) + ", ..." * (len(pieces) > 4)
            info.message = f"cannot unpack {len(pieces)} pieces into {count} names: {shapes}"
            info.code = SHAPE
            return False
    for expr in expressions_on(reader.checker, info.line):
        if isinstance(expr, IndexExpr) and (x := _shape_of(reader, expr.base)) is not None:
            axis = reader.value(expr.index)
            if isinstance(axis, int) and not -len(x.shape) <= axis < len(x.shape):
                info.message, info.code = f"`.shape` has no axis {axis} in {x}", SHAPE
                return ANY_AXES in x.shape
    return False


def _shape_of(reader: Reader, expr: Expression) -> Static | None:
    """The tensor in `x.shape`."""
    if isinstance(expr, MemberExpr) and expr.name == "shape":
        return reader.codec.tensor(reader.stored(expr.expr))
    return None
