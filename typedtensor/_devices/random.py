"""Random streams. Every draw starts on the host, so a seed means the same on every device."""

import os
from typing import Final

import numpy as np

from .._errors import ConfigError

DEFAULT_STREAM: Final = np.random.default_rng()
"""One object for the life of the process: compiled steps hold it, and `seed` resets its state."""

_forks = 0
"""How often this process has forked since it was seeded."""


def seed(value: int) -> None:
    """Seed the default stream, which every draw without an `rng=` uses.

    >>> import typedtensor as tt
    >>> tt.seed(0); first = tt.rand(3).tolist()
    >>> tt.seed(0); first == tt.rand(3).tolist()
    True
    """
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
        raise ConfigError(f"a seed is an integer of zero or more, not {value!r}")
    global _forks
    DEFAULT_STREAM.bit_generator.state, _forks = np.random.PCG64(value).state, 0


def _count_fork() -> None:
    global _forks
    _forks += 1


def _branch_off() -> None:
    """A forked worker would repeat its siblings' draws. It gets a stream of its own instead, which
    follows from its parent's, so that a seeded program still gives the same numbers each time."""
    position = DEFAULT_STREAM.bit_generator.state["state"]
    entropy = [position["state"], position["inc"], _forks]
    DEFAULT_STREAM.bit_generator.state = np.random.PCG64(entropy).state


if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(before=_count_fork, after_in_child=_branch_off)


def stream(rng: np.random.Generator | None) -> np.random.Generator:
    """The stream that a user's `rng=` stands for."""
    if rng is None:
        return DEFAULT_STREAM
    if not isinstance(rng, np.random.Generator):
        raise ConfigError(f"rng= takes a `numpy.random.default_rng(seed)`, not {rng!r}")
    return rng
