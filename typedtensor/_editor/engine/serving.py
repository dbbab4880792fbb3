"""The engine's main loop: questions come on standard input, and answers leave on its output."""

from __future__ import annotations

import os
import pickle
import sys
import threading
from queue import Empty, SimpleQueue
from typing import IO, Any, Final

from ..records import INTERRUPT
from .answers import Answers
from .collector import Collector
from .interrupting import UNWANTED, Interrupted

_IDLE_SECONDS: Final = 5


def serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A stray `print` must not spoil an answer.
    questions: SimpleQueue[tuple[str, tuple[Any, ...]]] = SimpleQueue()
    stream = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    threading.Thread(target=_listen, args=(stream, questions), daemon=True).start()

    collector = Collector()
    engine = Answers(collector)
    while True:
        try:
            method, arguments = questions.get(timeout=_IDLE_SECONDS)
        except Empty:
            collector.tidy()
            method, arguments = questions.get()
        try:
            answer = getattr(engine, method)(*arguments)
        except Interrupted:
            answer = None
        answers.write(pickle.dumps(answer))
        answers.flush()


def _listen(stream: IO[bytes], questions: SimpleQueue[Any]) -> None:
    """The input closes when the editor or kernel ends, however it ends. So then does the engine."""
    try:
        while True:
            if (message := pickle.load(stream)) == INTERRUPT:
                UNWANTED.set()
            else:
                UNWANTED.clear()
                questions.put(message)
    finally:
        os._exit(0)
