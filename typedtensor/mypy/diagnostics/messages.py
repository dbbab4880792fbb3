"""The error codes, and reporting a mistake under its own."""

from __future__ import annotations

from typing import Final

from mypy.checker import TypeChecker
from mypy.errorcodes import ErrorCode
from mypy.nodes import Context

from ..._errors import DTypeError, TapeError

SHAPE: Final = ErrorCode("shape", "Check the sizes, ranks and axes of tensors", "typedtensor")
DTYPE: Final = ErrorCode("dtype", "Check the dtypes of tensors", "typedtensor")
TAPE: Final = ErrorCode("tape", "Check that gradients are recorded", "typedtensor")
CODES: Final = (SHAPE, DTYPE, TAPE)


def code_of(error: Exception) -> ErrorCode:
    return (
        DTYPE if isinstance(error, DTypeError) else TAPE if isinstance(error, TapeError) else SHAPE
    )


def report(checker: TypeChecker, error: Exception, context: Context, in_operator: bool) -> None:
    """An error inside an operator's method makes mypy try the reflected one, and then forget the
    result's type. So that error is reported past the watcher that waits for it."""
    watchers = checker.msg.errors._watchers
    waiting = watchers.pop() if in_operator and len(watchers) > 1 else None
    try:
        checker.fail(str(error), context, code=code_of(error))
    finally:
        if waiting is not None:
            watchers.append(waiting)
