"""Showing an error without the library's own frames.

Nothing wraps the library's functions: all of this is set up when an error is made, and the
frames are left out only where it is shown.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, Final

_PACKAGE: Final = __name__.partition(".")[0]


def is_ours(frame: FrameType) -> bool:
    """Whether the frame runs the library's code. A docstring's example is the user's."""
    module = frame.f_globals.get("__name__") or ""
    return module.partition(".")[0] == _PACKAGE and not frame.f_code.co_filename.startswith("<doc")


class Brief(Exception):
    """An error that Python, IPython and pytest show with the user's frames only."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if not _Hook.installed:
            sys.excepthook, _Hook.installed = _Hook(sys.excepthook), True
        if "pytest" in sys.modules:
            _hide_from_pytest(sys._getframe(1))

    def _render_traceback_(self) -> Any:
        """IPython's hook."""
        shown = _shortened(self.__traceback__) if _is_brief(self) else self.__traceback__
        formatter = sys.modules["IPython"].get_ipython().InteractiveTB
        return formatter.structured_traceback(type(self), self, shown)


class _Hook:
    """Hands the `sys.excepthook` that was there before a shorter traceback."""

    installed = False

    def __init__(self, show: Callable[..., object]) -> None:
        self.show = show

    def __call__(self, kind: type, error: BaseException, traceback: TracebackType | None) -> None:
        if _is_brief(error):
            error.__traceback__ = traceback = _shortened(traceback)
        self.show(kind, error, traceback)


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
    return short or whole


def _hide_from_pytest(frame: FrameType | None) -> None:
    while frame is not None:
        if is_ours(frame):
            frame.f_globals["__tracebackhide__"] = _hidden
        frame = frame.f_back


def _hidden(caught: Any) -> bool:
    return caught is not None and _is_brief(caught.value)
