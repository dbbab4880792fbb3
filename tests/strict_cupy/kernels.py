"""`RawModule`: the CUDA source is built for the host, and its threads run one after another."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from .runtime import current_card, get_current_stream, need_memory

SOURCES = []
"""Every module's source and options, for a test to hand to a real CUDA compiler."""

_SHIM = """
#include <math.h>
#define __global__
#define __device__
#define __forceinline__ inline
static struct { unsigned x; } blockIdx, threadIdx;
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
template <class T> static void atomicAdd(T *place, T x) { *place += x; }
template <class T> static void atomicMin(T *place, T x) { if (x < *place) *place = x; }

/* Last thread first, since a kernel may rely on no order. */
extern "C" void launch(void (*thread)(void **), void **args, unsigned grid, unsigned block) {
    for (blockIdx.x = grid; blockIdx.x--;)
        for (threadIdx.x = block; threadIdx.x--;) thread(args);
}
"""


class CompileException(Exception):
    pass


def _signatures(code):
    found = re.findall(r'extern "C" __global__ void (\w+)\((.*?)\)', code)
    return {name: re.findall(r"\w+ \*|i64(?= n)", parameters) for name, parameters in found}


@cache
def _library(code):
    if not shutil.which("g++"):
        pytest.skip("running CUDA kernels on the host needs g++")
    threads = [
        f'extern "C" void thread_{name}(void **args) {{ {name}('
        f"{', '.join(f'({kind})args[{i}]' for i, kind in enumerate(kinds))}); }}"
        for name, kinds in _signatures(code).items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cpp").write_text("\n".join([_SHIM, code, *threads]))
        flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-fwrapv", "-ffp-contract=off"]
        done = subprocess.run(
            ["g++", *flags, "k.cpp", "-o", "k.so"], cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[:2000]
        return ctypes.CDLL(str(Path(folder, "k.so")))


class RawModule:
    def __init__(self, code=None, *, options=()):
        self._code, self._signatures = code, _signatures(code)
        SOURCES.append((code, options))

    def get_function(self, name):
        library, card = _library(self._code), current_card()
        thread = library[f"thread_{name}"]

        def kernel(grid, block, args):
            assert current_card() == card
            assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024 and 8 * len(args) <= 4096
            kinds = [np.int64 if kind == "i64" else np.uint64 for kind in self._signatures[name]]
            assert [type(x) for x in args] == kinds
            addresses = (ctypes.c_void_p * len(args))(*map(int, args))

            def work():
                for address in addresses[: kinds.count(np.uint64)]:
                    need_memory(address)
                library.launch(thread, addresses, *grid, *block)

            get_current_stream().queue(work)

        return kernel
