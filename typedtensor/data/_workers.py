"""Processes that read the batches of one pass ahead of the loop.

Of `n` workers, each takes every `n`-th batch and sends it down a socket of its own. So the order is
fixed, a full socket holds a worker back, and a dead worker shows as the end of its socket.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from queue import Queue
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from .._compiler.cpu import toolchain
from .._errors import ConfigError, WorkerError
from .._tensor.interrupts import Uninterrupted
from ._datasets import Reader, Task, listed, mention

Message: TypeAlias = list[memoryview]

_AHEAD: Final = 1
"""The batches that wait in a worker, beside the one being sent and the one being read."""
_PATIENCE: Final = 0.5
"""Seconds between looks at whether the other process is still there."""
_SOCKET_BYTES: Final = 4 << 20


class _Failure(NamedTuple):
    error: bytes | None
    """Its pickle, if it has one."""
    traceback: str

    def raised(self) -> BaseException:
        with suppress(Exception):  # An error's class need not be able to rebuild it.
            error: BaseException = pickle.loads(self.error or b"")
            mention(error, f"\nIn the worker:\n{self.traceback}")
            return error
        return WorkerError(f"a worker failed to read a batch:\n{self.traceback}")


def read_ahead(reader: Reader, tasks: Sequence[Task], count: int) -> Generator[Any]:
    """Each task's batch. The workers end with this iterator, however it ends."""
    workers: list[_Worker] = []
    parent = os.getpid()
    try:
        for number in range(min(count, len(tasks))):
            workers.append(_Worker())
            workers[-1].start(reader, tasks[number::count])
        for number, task in enumerate(tasks):
            batch = workers[number % count].receive(task)
            if isinstance(batch, _Failure):
                raise batch.raised()
            yield batch
    finally:
        if os.getpid() == parent:  # A later fork has a copy of this iterator.
            with Uninterrupted():
                for worker in workers:
                    worker.stop()


class _Worker:
    def __init__(self) -> None:
        self._socket, self._other_end = socket.socketpair()
        self._socket.settimeout(_PATIENCE)
        self._process: Any = None

    def start(self, reader: Reader, tasks: Sequence[Task]) -> None:
        method = multiprocessing.get_start_method(allow_none=True)
        context: Any = multiprocessing.get_context(
            method or multiprocessing.get_all_start_methods()[0]
        )
        process = context.Process(target=_work, args=(reader, tasks, self._other_end), daemon=True)
        try:
            with Uninterrupted():
                process.start()
                self._process = process
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ConfigError(
                f"workers get the dataset and `collate` as a pickle here, which failed ({error}); "
                "define them at the top level of a module, or use `workers=0`"
            ) from error
        self._other_end.close()

    def receive(self, task: Task) -> Any:
        try:
            [count] = self._bytes(8).view(np.int64)
            head, *buffers = map(self._bytes, self._bytes(8 * count).view(np.int64))
        except (EOFError, ConnectionError):
            raise self._death(task) from None
        return pickle.loads(head, buffers=buffers)

    def _bytes(self, count: int) -> Any:
        array = np.empty(count, np.uint8)
        left = array.data
        while left:
            try:
                if not (got := self._socket.recv_into(left)):
                    raise EOFError
                left = left[got:]
            except TimeoutError:
                if not self._process.is_alive() and not wait([self._socket], 0):
                    raise EOFError from None
        return array

    def _death(self, task: Task) -> WorkerError:
        self._process.join(_PATIENCE)
        code = self._process.exitcode or 0
        how = f"by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with code {code}"
        return WorkerError(
            f"a worker died {how} before it gave samples {listed(task.rows.tolist())}; it may have "
            "run out of memory, or crashed on a later batch; `workers=0` reads in this process"
        )

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
        self._socket.close()
        self._other_end.close()


def _work(reader: Reader, tasks: Sequence[Task], channel: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends this one.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent's handler might save a checkpoint.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if (torch := sys.modules.get("torch")) is not None:
        torch.set_num_threads(1)  # Its thread pool does not survive a fork.
    toolchain.limit_threads(1)
    ready: Queue[Message | None] = Queue(_AHEAD)
    sender = threading.Thread(target=_send, args=(ready, channel), daemon=True)
    sender.start()
    try:
        for task in tasks:
            message = _packed(reader.read(task))
            sys.stdout.flush()
            ready.put(message)
    except BaseException as error:
        pickled = None
        with suppress(Exception):
            pickled = pickle.dumps(error) if isinstance(error, Exception) else None
        ready.put(_packed(_Failure(pickled, traceback.format_exc().rstrip())))
    ready.put(None)
    sender.join()


def _packed(batch: object) -> Message:
    """Arrays travel beside the pickle, so that they are not copied into it."""
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(batch, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(head), *(buffer.raw() for buffer in buffers)]
    return [np.array([len(parts), *map(len, parts)], np.int64).data, *parts]


def _send(ready: Queue[Message | None], channel: socket.socket) -> None:
    channel.settimeout(None)
    with suppress(OSError):  # It is only a wish.
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
    try:
        while (message := ready.get()) is not None:
            for part in message:
                channel.sendall(part)
    except OSError:
        os._exit(1)


def _end_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    first = os.getppid()
    # A later fork of the parent keeps the sentinel open.
    while not wait([parent.sentinel], _PATIENCE) and os.getppid() == first:
        pass
    os._exit(1)
