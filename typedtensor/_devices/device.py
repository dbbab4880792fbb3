"""Where arrays live, and the array module that computes on them."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any, Final, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""An array of a device's own kind."""

Backend: TypeAlias = Any
"""A module with NumPy's interface."""

Result = TypeVar("Result")

# NumPy keeps its warning settings in a context variable. Running in a copy of this context
# gives inf and NaN without warnings, at a tenth of the cost of `np.errstate`.
_QUIET: Final = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet: Final = _QUIET.copy

# Freeing one large block raises glibc's thresholds for returning memory to the system. Otherwise
# each training step gives its temporaries back and faults them in again. No page is touched here.
np.empty(30 << 20, np.uint8)


class Device:
    """The host, computing with NumPy. There is one object for each device, so `is` compares."""

    name = "cpu"
    xp: Backend = np

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        """Call `function`, which computes on this device's arrays."""
        return quiet().run(function, *args)

    def from_host(self, array: np.ndarray[Any, Any]) -> Array:
        """The array on this device. It may share the host's memory."""
        return array

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        """The array in NumPy. It may share the device's memory."""
        return np.asarray(array)

    def receive(self, array: Array, source: Device) -> Array:
        """A copy here of another device's array."""
        return source.to_host(array)

    def full(self, shape: tuple[int, ...], number: float, dtype: np.dtype[Any]) -> Array:
        return self.run(np.full, shape, number, dtype)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "CPU"


CPU: Final = Device()
