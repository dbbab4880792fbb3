"""Finding the BLAS that NumPy has loaded, so that generated code can call it too."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Final, NamedTuple

# How each build spells its names, and whether its integers are 64 bits wide.
_SPELLINGS: Final = (
    ("scipy_", "64_", True),
    ("", "64_", True),
    ("", "$NEWLAPACK$ILP64", True),
    ("scipy_", "", False),
    ("", "", False),
)


class Blas(NamedTuple):
    """Addresses of functions. Those for threads are 0 unless it is OpenBLAS."""

    gemm: dict[str, int]
    wide: bool
    get_threads: int
    set_threads: int


@cache
def find() -> Blas | None:
    try:
        # A lookup in NumPy's extension also searches the libraries that it depends on.
        library = ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__)
    except (KeyError, OSError):
        return None

    def address(name: str) -> int:
        found = hasattr(library, name) and ctypes.cast(library[name], ctypes.c_void_p).value
        return found or 0

    for prefix, suffix, wide in _SPELLINGS:
        names = "cblas_sgemm", "cblas_dgemm", "openblas_get_num_threads", "openblas_set_num_threads"
        single, double, *threads = (address(prefix + name + suffix) for name in names)
        if single and double:
            return Blas({"f32": single, "f64": double}, wide, *threads)
    return None
