"""Giving up a check whose text is out of date, so that the newest text need not wait for it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from threading import Event
from typing import Final

from ..._analysis.interpreter import Interpreter

UNWANTED: Final = Event()


class Interrupted(BaseException):
    """It is no fault of the checker's, so what guards against those lets it through."""


class Interruptible(Interpreter):
    """It stops only in the user's code. What is worked out about the library outlives the run,
    and must not be left half done; other machines do that work."""

    def run(self, block: Sequence[ast.stmt]) -> None:
        if UNWANTED.is_set():
            raise Interrupted
        super().run(block)
