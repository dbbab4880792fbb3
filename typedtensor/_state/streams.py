"""Where random streams stand, in JSON's types."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from .._devices.random import DEFAULT_STREAM
from .walk import STREAMS, Found, join

Stream: TypeAlias = np.random.Generator | np.random.RandomState | random.Random


def streams_in(everything: Iterable[Found]) -> dict[str, Stream]:
    """The default stream, and those that a model holds, such as `Dropout(rng=)`'s."""
    held = {
        join("model", found.name): found.item
        for found in everything
        if isinstance(found.item, STREAMS) and not isinstance(found.item, random.SystemRandom)
    }
    return {"default": DEFAULT_STREAM, **held}


def position(stream: Stream) -> Any:
    if isinstance(stream, random.Random):
        return _listed(stream.getstate())
    if isinstance(stream, np.random.RandomState):
        return _listed(stream.get_state(legacy=False))
    return _listed(stream.bit_generator.state)


def move_to(stream: Stream, state: Any) -> None:
    if isinstance(stream, random.Random):
        version, words, spare = state
        stream.setstate((version, tuple(words), spare))
    elif isinstance(stream, np.random.RandomState):
        stream.set_state(state)
    else:
        stream.bit_generator.state = state


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _listed(item) for key, item in state.items()}
    if isinstance(state, tuple):
        return [_listed(item) for item in state]
    return state.tolist() if isinstance(state, np.ndarray | np.generic) else state
