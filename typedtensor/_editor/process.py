"""The engine, as its users see it: a process that answers, or else is ended and started anew."""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from .live import Live
from .records import INTERRUPT, Fix, Hover, Place, Question, Report, Span

PATIENCE: Final = 60.0
"""Seconds to wait for an answer."""

_START: Final = """\
import sys
if sys.argv[1] not in sys.path:
    sys.path.insert(0, sys.argv[1])
from typedtensor._editor.engine.serving import serve
serve()
"""


class EngineError(Exception):
    """There is no answer. The next question goes to a new engine."""


def _send(process: subprocess.Popen[bytes], message: bytes) -> None:
    assert process.stdin is not None
    process.stdin.write(message)
    process.stdin.flush()


class Engine:
    """Asks one question at a time. If it is quiet, its tracebacks go nowhere."""

    def __init__(self, patience: float = PATIENCE, *, is_quiet: bool = False) -> None:
        self.patience, self._is_quiet = patience, is_quiet
        self._process: subprocess.Popen[bytes] | None = None
        self._writing = threading.Lock()

    def report(self, question: Question) -> Report:
        answer: Report = self._ask("report", question)
        return answer

    def verdict(self, question: Question, live: Live) -> Report:
        answer: Report = self._ask("verdict", question, live)
        return answer

    def hover(self, question: Question, place: Place) -> Hover | None:
        answer: Hover | None = self._ask("hover", question, place)
        return answer

    def fixes(self, question: Question, span: Span) -> list[Fix]:
        answer: list[Fix] = self._ask("fixes", question, span)
        return answer

    def interrupt(self) -> None:
        """From another thread: the check in progress, if there is one, soon answers `None`."""
        process = self._process
        # A question that is still being written is let be, since the engine may be stuck.
        if process is not None and self._writing.acquire(blocking=False):
            with suppress(OSError, ValueError):
                _send(process, pickle.dumps(INTERRUPT))
            self._writing.release()

    def start(self) -> subprocess.Popen[bytes]:
        """Does not wait, so the engine loads while the user types."""
        if self._process is None or self._process.poll() is not None:
            self.stop()
            # `-P` keeps the user's files from being imported in the place of standard modules. In
            # a session of its own, the engine is spared the signal that interrupts a kernel.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if self._is_quiet else None,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:  # Leaving the block closes the pipes, and waits.
                process.kill()

    def _ask(self, method: str, *arguments: object) -> Any:
        question, deadline = pickle.dumps((method, arguments)), time.monotonic() + self.patience
        process = self.start()
        assert process.stdout is not None
        watchdog = threading.Timer(self.patience, process.kill)
        watchdog.daemon = True
        try:
            watchdog.start()
            with self._writing:
                _send(process, question)
            return pickle.load(process.stdout)
        except BaseException as error:  # After an interrupt too, half an answer may be left.
            self.stop()
            if not isinstance(error, Exception):
                raise
            if time.monotonic() < deadline:
                raise EngineError("the engine stopped") from None
            raise EngineError(f"the engine gave no answer in {self.patience:g} seconds") from None
        finally:
            watchdog.cancel()
