"""Each batch draws from a seed of its own, so that it is the same whichever process reads it."""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Final

import numpy as np

from .._devices.random import DEFAULT_STREAM
from .._state import reach
from .._state.walk import STREAMS

_ITEMS_SEARCHED: Final = 64
"""A longer list or dict holds samples, not transforms."""
_OBJECTS_SEARCHED: Final = 20_000


def generators_of(*roots: object) -> list[Any]:
    """The random generators that datasets and functions hold or name, in a fixed order.

    Every worker would otherwise start each pass with the same copy of them.
    """
    torch = sys.modules.get("torch")
    kinds = (*STREAMS, torch.Generator) if torch else STREAMS
    seen: dict[int, object] = {}
    found, waiting = [], deque(roots)
    while waiting and len(seen) < _OBJECTS_SEARCHED:
        if id(node := waiting.popleft()) in seen or isinstance(node, str | bytes | int | float):
            continue
        seen[id(node)] = node
        if isinstance(node, kinds):
            found += [node] * (not isinstance(node, random.SystemRandom))
        elif isinstance(node, list | tuple | dict):
            waiting += islice(node.values() if isinstance(node, dict) else node, _ITEMS_SEARCHED)
        elif not isinstance(node, np.ndarray | deque):
            waiting += (part.value for part in reach.parts(node))
            if reach.is_record(node):
                waiting += reach.methods(node, "__getitem__", "__getitems__", "__call__", "forward")
    return found


@contextmanager
def seeded(entropy: Sequence[int], generators: Sequence[Any]) -> Iterator[None]:
    """Seed these generators and the global ones, and afterwards put them back where they stood."""
    streams = [DEFAULT_STREAM, random, np.random, *generators]
    seeds = np.random.SeedSequence(entropy).generate_state(len(streams) + 1, np.uint64).tolist()
    if (torch := sys.modules.get("torch")) is not None:
        streams.append(torch.default_generator)
    before = [_state(stream) for stream in streams]
    try:
        for stream, seed in zip(streams, seeds, strict=False):
            _seed(stream, seed)
        yield
    finally:
        for stream, state in zip(streams, before, strict=True):
            _restore(stream, state)


def _seed(stream: Any, seed: int) -> None:
    if isinstance(stream, np.random.Generator):
        stream.bit_generator.state = type(stream.bit_generator)(seed).state
    elif stream is np.random or isinstance(stream, np.random.RandomState):
        stream.seed(divmod(seed, 2**32))
    elif stream is random or isinstance(stream, random.Random):
        stream.seed(seed)
    else:
        stream.manual_seed(seed)


def _state(stream: Any) -> Any:
    if isinstance(stream, np.random.Generator):
        return stream.bit_generator.state
    is_pythons = stream is random or isinstance(stream, random.Random)
    return stream.getstate() if is_pythons else stream.get_state()


def _restore(stream: Any, state: Any) -> None:
    if isinstance(stream, np.random.Generator):
        stream.bit_generator.state = state
    elif stream is random or isinstance(stream, random.Random):
        stream.setstate(state)
    else:
        stream.set_state(state)
