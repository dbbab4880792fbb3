"""cuBLAS through ctypes, because CuPy's own binding refuses calls while a graph is captured."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any, Final

from ..._devices.cuda import Card
from ..._errors import DeviceError
from ..._shapes.varying import now
from ..cpu.toolchain import NoToolchain
from .kernels import Gemm, Matrix

WORKSPACE_BYTES: Final = 32 << 20
"""With a workspace of its own, cuBLAS adds no allocations to a graph."""

_DATA_TYPES: Final = {"f32": 0, "f64": 1, "f16": 2, "bf16": 14}  # cudaDataType
_COMPUTE_TYPES: Final = {"f32": 68, "f64": 70}  # cublasComputeType_t; these do not allow TF32
_DEFAULT_ALGORITHM: Final = -1
_ONE_AND_ZERO: Final[dict[str, Any]] = {
    "f32": (ctypes.c_float * 2)(1, 0),
    "f64": (ctypes.c_double * 2)(1, 0),
}

_STACK: Final = (c_void_p, c_int, c_int, c_longlong)  # address, type, pitch and batch stride
_SIGNATURES: Final[dict[str, tuple[Any, ...]]] = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),  # handle, two transposes, m, n and k
        *(c_void_p, *_STACK, *_STACK, c_void_p, *_STACK),  # alpha, A, B, beta and C
        *(c_int, c_int, c_int),  # batch count, compute type and algorithm
    ),
}


def _library() -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise NoToolchain(f"cuBLAS could not be loaded: {error}") from error


class Handle:
    """One for each card. Make it and use it while that card is current."""

    def __init__(self) -> None:
        library = _library()
        self._functions = {name: getattr(library, name) for name in _SIGNATURES}
        for name, function in self._functions.items():
            function.argtypes, function.restype = _SIGNATURES[name], c_int
        self._handle = c_void_p()
        self._lock = threading.Lock()
        self._call("cublasCreate_v2", ctypes.addressof(self._handle))

    def _call(self, name: str, *args: object) -> None:
        if status := self._functions[name](*args):
            raise DeviceError(f"{name} failed with cuBLAS status {status}")

    def multiply(
        self, gemm: Gemm, address: Callable[[Matrix], int], stream: int, workspace: int
    ) -> None:
        """Queue the product on `stream`."""
        product, c = gemm.product, gemm.c
        m, n, first, second = product.rows.size, product.columns.size, gemm.a, gemm.b
        if c.row_major:  # cuBLAS, which is column-major, then computes `c.T = b.T @ a.T`.
            m, n, first, second = n, m, second, first

        def stack(x: Matrix) -> tuple[int, ...]:
            return address(x), _DATA_TYPES[x.buffer.dtype], now(x.pitch), now(x.batch_stride)

        one = ctypes.addressof(_ONE_AND_ZERO[c.buffer.dtype])
        with self._lock:
            self._call("cublasSetStream_v2", self._handle, stream)  # It forgets the workspace.
            self._call("cublasSetWorkspace_v2", self._handle, workspace, WORKSPACE_BYTES)
            self._call(
                "cublasGemmStridedBatchedEx",
                self._handle,
                *(int(x.row_major != c.row_major) for x in (first, second)),
                *now((m, n, product.depth.size)),
                *(one, *stack(first), *stack(second), one + c.buffer.itemsize, *stack(c)),
                *(now(product.batch.size), _COMPUTE_TYPES[c.buffer.dtype], _DEFAULT_ALGORITHM),
            )


@cache
def handle(card: Card) -> Handle:
    return card.run(Handle)
