"""The error codes, and reporting a mistake under its own."""

from __future__ import annotations

from typing import Final

from mypy.errorcodes import ErrorCode
from mypy.nodes import Context

from ..._errors import DTypeError, TapeError
from .._compat import Checker

SHAPE: Final = ErrorCode("shape", "Check the sizes, ranks and axes of tensors", "typedtensor")
DTYPE: Final = ErrorCode("dtype", "Check the dtypes of tensors", "typedtensor")
TAPE: Final = ErrorCode("tape", "Check that gradients are recorded", "typedtensor")
CODES: Final = (SHAPE, DTYPE, TAPE)


def code_of(error: Exception) -> ErrorCode:
    return (
        DTYPE if isinstance(error, DTypeError) else TAPE if isinstance(error, TapeError) else SHAPE
    )


def report(checker: Checker, error: Exception, context: Context, in_operator: bool) -> None:
    checker.fail(str(error), context, code_of(error), in_operator=in_operator)
