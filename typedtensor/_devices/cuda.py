"""NVIDIA cards, through CuPy. Nothing imports this module until a card is asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, Final

import numpy as np

from .._errors import DeviceError
from .device import CPU, Array, Backend, Device, Result

_OLDEST_CUPY: Final = 14
_OLDEST_FOR_CUDA_13: Final = 75  # the compute capability of Turing
_NO_CARD: Final = 100  # cudaErrorNoDevice
_INSTALL: Final = (
    'install it with `pip install "cupy-cuda13x[ctk]"`, or for a CUDA 12 driver with '
    '`pip install "cupy-cuda12x[ctk]"`'
)


class Card(Device):
    """CuPy computes on whichever card is current, so all work on these arrays goes through `run`.

    Work is queued on the thread's current stream. Only `to_host` waits for it.
    """

    def __init__(self, cupy: Backend, index: int) -> None:
        self.name = f"cuda:{index}"
        self.xp = cupy
        self.index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return find_card, (self.index,)

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        with self.xp.cuda.Device(self.index):
            return function(*args)

    def from_host(self, array: np.ndarray[Any, Any]) -> Array:
        if not array.ndim and array == 0:  # CuPy fills a scalar, and loses the sign of a zero.
            return self.run(lambda: self.xp.asarray(array.reshape(1)).reshape(()))
        return self.run(self.xp.asarray, array, None, "C")

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        found: np.ndarray[Any, Any] = self.run(array.get)
        return found

    def receive(self, array: Array, source: Device) -> Array:
        if not isinstance(source, Card):
            return self.from_host(source.to_host(array))
        # Each card has its own queue, and neither waits for the other.
        dense = source.run(array.copy)
        source.wait()
        copy = self.run(dense.copy)
        self.wait()
        return copy

    def full(self, shape: tuple[int, ...], number: float, dtype: np.dtype[Any]) -> Array:
        element = self.from_host(CPU.full((), number, dtype))
        return self.run(self.xp.broadcast_to(element, shape).copy)

    def wait(self) -> None:
        """Return once the work that is queued has been done."""
        self.run(lambda: self.xp.cuda.get_current_stream().synchronize())


def find_card(index: int) -> Card:
    """The card, or an error that says whether CuPy, the driver or the card is missing."""
    try:
        import cupy
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        why = "is not installed" if absent else f"fails to load ({str(error).strip()})"
        raise DeviceError(f"cuda:{index} needs CuPy, which {why}; {_INSTALL}") from error
    if int(cupy.__version__.split(".")[0]) < _OLDEST_CUPY:
        raise DeviceError(
            f"cuda:{index} needs CuPy {_OLDEST_CUPY} or newer but finds {cupy.__version__}; "
            f"uninstall that, and {_INSTALL}"
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != _NO_CARD:
            raise _driver_error(index, cupy.cuda.runtime.driverGetVersion(), error) from error
        count = 0
    if index >= count:
        seen = ", ".join(f"cuda:{i}" for i in range(count)) or "no card"
        raise DeviceError(
            f"there is no cuda:{index}: the driver shows {seen}; check `nvidia-smi` and "
            'CUDA_VISIBLE_DEVICES, or use "cpu"'
        )
    _need_compiler_for(cupy, index)
    return _card(cupy, index)


def _need_compiler_for(cupy: Backend, index: int) -> None:
    """CuPy builds every kernel with NVRTC, which from CUDA 13 on has dropped the older cards."""
    capability = int(cupy.cuda.Device(index).compute_capability)
    if capability < _OLDEST_FOR_CUDA_13 and cupy.cuda.nvrtc.getVersion()[0] >= 13:
        raise DeviceError(
            f"cuda:{index} is an sm_{capability} card, and CUDA 13 compiles only for "
            f"sm_{_OLDEST_FOR_CUDA_13} and newer; uninstall cupy-cuda13x, and run "
            '`pip install "cupy-cuda12x[ctk]"`'
        )


@cache
def _card(cupy: Backend, index: int) -> Card:
    return Card(cupy, index)


def _driver_error(index: int, version: int, error: Exception) -> DeviceError:
    if not version:
        return DeviceError(
            f"cuda:{index} needs an NVIDIA driver, and none is loaded; install one from your "
            "system's packages or nvidia.com/drivers until `nvidia-smi` lists the card, or use "
            '"cpu"'
        )
    return DeviceError(
        f"cuda:{index} cannot start with this driver, which is for CUDA {version // 1000}."
        f"{version % 1000 // 10} ({error}); update the driver, or install the CuPy that matches "
        f'it: `pip install "cupy-cuda{version // 1000}x[ctk]"`'
    )
