"""Showing an error without the library's own frames.

Python has no way for an error to choose how it is shown, so the functions that users call most
`shorten` an error as it leaves them. IPython and pytest have such a way, which covers all the rest.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType, TracebackType
from typing import Any, Final, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE: Final = __name__.partition(".")[0]


def is_ours(frame: FrameType) -> bool:
    """Whether the frame runs the library's code. A docstring's example is the user's."""
    module = frame.f_globals.get("__name__") or ""
    return module.partition(".")[0] == _PACKAGE and not frame.f_code.co_filename.startswith("<doc")


class Brief(Exception):
    """An error that is shown with the user's frames only."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if "pytest" in sys.modules:
            _hide_from_pytest(sys._getframe(1))

    def _render_traceback_(self) -> Any:
        """IPython's hook."""
        shown = _shortened(self.__traceback__) if _is_brief(self) else self.__traceback__
        formatter = sys.modules["IPython"].get_ipython().InteractiveTB
        return formatter.structured_traceback(type(self), self, shown or self.__traceback__)


def shorten(error: BaseException) -> None:
    """Take the library's frames out of the traceback. A bare `raise` then adds none back."""
    if _is_brief(error):
        error.__traceback__ = _shortened(error.__traceback__)


def operator_shortens(method: F) -> F:
    """`method`, which has one argument, with its errors shortened."""

    @wraps(method)
    def shortening(self: Any, other: Any) -> Any:
        try:
            return method(self, other)
        except Brief as error:
            shorten(error)
            raise

    return cast(F, shortening)


def _is_brief(error: BaseException) -> bool:
    return isinstance(error, Brief) and os.environ.get("TYPEDTENSOR_TRACEBACK") != "full"


def _shortened(whole: TracebackType | None) -> TracebackType | None:
    kept, entry, short = [], whole, None
    while entry is not None:
        if not is_ours(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    for entry in reversed(kept):
        short = TracebackType(short, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return short


def _hide_from_pytest(frame: FrameType | None) -> None:
    while frame is not None:
        if is_ours(frame):
            frame.f_globals["__tracebackhide__"] = _hidden
        frame = frame.f_back


def _hidden(caught: Any) -> bool:
    return caught is not None and _is_brief(caught.value)
