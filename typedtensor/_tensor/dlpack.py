"""DLPack for bf16, which NumPy does not speak: its bits travel as u16 under another label."""

from __future__ import annotations

import ctypes
from typing import Any, Final

import numpy as np

from .._devices.device import CPU, Array, Device
from .._devices.dtypes import FROM_NUMPY, TO_NUMPY
from .._devices.naming import get_device

_UNSIGNED: Final = 1
_BFLOAT: Final = 4
_ON_A_CARD: Final = (2, 13)  # kDLCUDA and kDLCUDAManaged


class _Header(ctypes.Structure):
    """The start of a `DLTensor`, as far as its dtype."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Header),
    )


def _header(capsule: object) -> Any:
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    if name == b"dltensor_versioned":
        return _Versioned.from_address(address).tensor
    return _Header.from_address(address)


def export(array: Array, options: dict[str, Any]) -> object:
    """The capsule of `array.__dlpack__`."""
    if FROM_NUMPY[array.dtype] != "bf16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _header(capsule).code = _BFLOAT
    return capsule


class _Relabelled:
    def __init__(self, source: Any) -> None:
        self.source = source
        self.was_bf16 = False

    def __dlpack__(self, **options: Any) -> object:
        capsule = self.source.__dlpack__(**options)
        header = _header(capsule)
        if (header.code, header.bits) == (_BFLOAT, 16):
            header.code, self.was_bf16 = _UNSIGNED, True
        return capsule

    def __dlpack_device__(self) -> object:
        return self.source.__dlpack_device__()


def device_of(source: object) -> Device:
    """Where the elements of any kind of data are."""
    locate = getattr(source, "__dlpack_device__", None)
    kind, index = locate() if locate and not isinstance(source, np.ndarray) else (None, 0)
    return get_device(f"cuda:{index}") if kind in _ON_A_CARD else CPU


def receive(source: object, device: Device = CPU) -> Array:
    """`from_dlpack(source)`, for a source that is on `device`."""
    relabelled = _Relabelled(source)
    array = device.run(device.xp.from_dlpack, relabelled)
    return array.view(TO_NUMPY["bf16"]) if relabelled.was_bf16 else array
