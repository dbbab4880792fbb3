"""The current card, streams, graphs, and the memory that kernels may touch."""

import threading
import weakref
from collections import Counter

LOG = Counter()
"""How often each has happened: upload, download, read (of one number), launch, capture, replay."""


class _Thread(threading.local):
    def __init__(self):
        self.cards, self.streams = [0], []


_HERE = _Thread()
STREAMS = weakref.WeakValueDictionary()  # by pointer


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Device:
    compute_capability = "80"

    def __init__(self, device):
        self.id = device

    def __enter__(self):
        _HERE.cards.append(self.id)
        return self

    def __exit__(self, *error):
        _HERE.cards.pop()


def current_card():
    return _HERE.cards[-1]


def need_no_capture():
    assert get_current_stream().captured is None, "only kernels and cuBLAS may run in a capture"


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.captured = 0 if null else id(self), None
        STREAMS[self.ptr] = self

    def __enter__(self):
        _HERE.streams.append(self)
        return self

    def __exit__(self, *error):
        _HERE.streams.pop()

    def synchronize(self):
        assert self.captured is None

    def begin_capture(self):
        assert self.ptr, "cannot capture on the default stream"
        self.captured = []

    def end_capture(self):
        work, self.captured = self.captured, None
        LOG["capture"] += 1
        return Graph(work)

    def queue(self, work):
        """A captured launch does nothing now, and keeps the addresses that it was given."""
        if self.captured is None:
            LOG["launch"] += 1
            work()
        else:
            self.captured.append(work)


_NULL = Stream(null=True)


def get_current_stream():
    return _HERE.streams[-1] if _HERE.streams else _NULL


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self):
        LOG["replay"] += 1
        for work in self._work:
            work()


_OWNERS = weakref.WeakValueDictionary()  # of the arrays whose address was taken, by `id`
_FOUND = weakref.WeakValueDictionary()  # by an address inside them


def register(owner):
    _OWNERS[id(owner)] = owner


def need_memory(address, size=1):
    """The bytes must lie in one live allocation of the current card."""
    owner = _FOUND.get(address)
    if owner is None:
        owner = next((x for x in _OWNERS.values() if address in x._span), None)
        assert owner is not None, "a kernel was given memory that has been freed"
        _FOUND[address] = owner
    assert address + size - 1 in owner._span, "a kernel runs past its allocation"
    assert owner._card == current_card(), "a kernel was given another card's memory"
