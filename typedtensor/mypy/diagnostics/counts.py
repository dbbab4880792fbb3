"""mypy's errors about how many items a tuple has, where those are axes or pieces of a tensor."""

from __future__ import annotations

from typing import Final

from mypy.nodes import AssignmentStmt, Expression, IndexExpr, MemberExpr

from ..values.reader import Reader
from ..values.static import ANY_AXES, Run, Static
from ..values.value import is_fixed, tensors_in
from .messages import SHAPE
from .places import Place

_CUTTERS: Final = ("split", "chunk", "unbind")


def reword(place: Place) -> bool | None:
    """Put the error in terms of shapes. Return whether it is needless, as the rank is unknown,
    or `None` if it is about something else."""
    reader, info, statement = place.reader, place.info, place.statement
    item = place.marked(IndexExpr)
    if item is not None and (x := _shape_of(reader, item.base)) is not None:
        axis = reader.value(item.index)
        if isinstance(axis, int) and not -len(x.shape) <= axis < len(x.shape):
            info.message, info.code = f"`.shape` has no axis {axis} in {x}", SHAPE
            return ANY_AXES in x.shape
    if not isinstance(statement, AssignmentStmt):
        return None
    source = statement.rvalue
    count = reader.definitions.unpacked.get(source)
    if count is None or not (place.starts(statement) or place.is_on(source)):
        return None
    if (x := _shape_of(reader, source)) is not None:
        if len(x.shape) == count and not any(isinstance(axis, Run) for axis in x.shape):
            return None
        info.message, info.code = f"cannot unpack the shape {x} into {count} names", SHAPE
        return ANY_AXES in x.shape and len(x.shape) <= count + 1
    is_cut = getattr(getattr(source, "callee", None), "name", None) in _CUTTERS
    pieces = reader.value(source) if is_cut else ()
    if not is_fixed(pieces) or len(pieces) == count or not any(map(tensors_in, pieces)):
        return None
    shapes = ", ".join(map(str, pieces[:4])) + ", ..." * (len(pieces) > 4)
    info.message = f"cannot unpack {len(pieces)} pieces into {count} names: {shapes}"
    info.code = SHAPE
    return False


def _shape_of(reader: Reader, expr: Expression) -> Static | None:
    """The tensor in `x.shape`."""
    if isinstance(expr, MemberExpr) and expr.name == "shape":
        return reader.codec.tensor(reader.stored(expr.expr))
    return None
