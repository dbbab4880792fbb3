"""Holding Ctrl-C back, so that an update is made whole or not at all."""

from __future__ import annotations

import signal
import threading
from importlib import import_module
from types import FrameType
from typing import Any, Final

# `signal` wraps these functions to convert to enums, which costs microseconds at each call.
_RAW: Final[Any] = import_module("_signal")
_NAMES: Final = ("SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_SIGNALS: Final = [int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name)]


class Uninterrupted:
    """In `with Uninterrupted():`, Python's signal handlers wait until the block has ended.

    That covers Ctrl-C, timeouts and a scheduler's notice to save and quit. The same signal a
    second time does not wait, so that a block which hangs can still be stopped.
    """

    __slots__ = ("_handlers", "_waiting")

    def __enter__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._waiting: dict[int, FrameType | None] | None = None
        if threading.current_thread() is threading.main_thread():  # Handlers run only there.
            for number in _SIGNALS:
                if callable(handler := _RAW.getsignal(number)):
                    self._handlers[number] = handler
                    _RAW.signal(number, self._receive)
        self._waiting = {}

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._waiting is None or number in self._waiting:
            self._handlers[number](number, frame)
        else:
            self._waiting[number] = frame

    def __exit__(self, *exception: object) -> None:
        waiting, self._waiting = self._waiting or {}, None
        for number, handler in self._handlers.items():
            _RAW.signal(number, handler)
        for number, frame in waiting.items():
            self._handlers[number](number, frame)
