"""Random streams. Every draw starts on the host, so a seed means the same on every device."""

from typing import Final

import numpy as np

from .._errors import ConfigError

DEFAULT_STREAM: Final = np.random.default_rng()
"""One object for the life of the process: compiled steps hold it, and `seed` resets its state."""


def seed(value: int) -> None:
    """Seed the default stream, which every draw without an `rng=` uses.

    >>> import typedtensor as tt
    >>> tt.seed(0); first = tt.rand(3).tolist()
    >>> tt.seed(0); first == tt.rand(3).tolist()
    True
    """
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
        raise ConfigError(f"a seed is an integer of zero or more, not {value!r}")
    DEFAULT_STREAM.bit_generator.state = np.random.PCG64(value).state


def stream(rng: np.random.Generator | None) -> np.random.Generator:
    """The stream that a user's `rng=` stands for."""
    if rng is None:
        return DEFAULT_STREAM
    if not isinstance(rng, np.random.Generator):
        raise ConfigError(f"rng= takes a `numpy.random.default_rng(seed)`, not {rng!r}")
    return rng
