"""Eager, lazy, compiled and compiler-less runs of random programs agree, at several sizes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.compiler import check_lazy, check_random_programs, no_compiler, random_program

PROGRAMS = int(os.environ.get("RANDOM_PROGRAMS", "20"))
GROUPS = [range(start, start + 10) for start in range(0, PROGRAMS, 10)]


def jobs(seeds):
    return [(f"seed {seed}", *random_program(seed)) for seed in seeds]


@pytest.mark.parametrize("seeds", GROUPS, ids=str)
def test_compiled(seeds):
    assert "native kernels" in check_random_programs(seeds).explain()


@pytest.mark.parametrize("seeds", GROUPS, ids=str)
def test_without_a_compiler(seeds):
    with no_compiler():
        assert "on NumPy" in check_random_programs(seeds).explain()


@pytest.mark.parametrize("seeds", GROUPS, ids=str)
def test_lazy(seeds):
    for job in jobs(seeds):
        check_lazy(*job)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_clang(monkeypatch):
    monkeypatch.setenv("CC", "clang")
    assert "native kernels" in check_random_programs(range(10)).explain()


UNDER_SANITIZER = """
import sys
from support.compiler import check_random_programs
from compiler.test_kernels import test_convolution_and_pooling_of_any_geometry as windows
from compiler.test_kernels import test_products_of_any_size_and_layout as products
from typedtensor._compiler.cpu import host, toolchain
import numpy as np, typedtensor as tt

def apart(self):  # Each buffer gets an allocation of its own, so that it has guard zones.
    self.apart = [np.empty(int(x.count) * x.itemsize, np.uint8) for x in self._layout.buffers]
    self._slots[self._external : self._words_slot] = [x.ctypes.data for x in self.apart]
    return np.empty(0, np.uint8)

host.Native._temporaries = apart
toolchain._FLAGS += ("-O0",)  # It builds sooner, and no access is optimised out of sight.
if sys.argv[1] == "overrun":
    source = toolchain.kernel_source
    toolchain.kernel_source = lambda bodies: source(bodies).replace("< 1000;", "< 1001;")
    tt.compile(lambda x: x + 1)(tt.randn(1000))
    sys.exit()
for start in range(0, int(sys.argv[1]), 10):
    assert "native kernels" in check_random_programs(range(start, start + 10)).explain()
products()
windows(0)
"""


@pytest.mark.parametrize("task", [str(PROGRAMS), "overrun"])
def test_under_address_sanitizer(task):
    ask = ["gcc", "-print-file-name=libasan.so"]
    library = shutil.which("gcc") and subprocess.check_output(ask, text=True).strip()
    if not library or not Path(library).is_file():
        pytest.skip("needs gcc's AddressSanitizer")
    environment = os.environ | {
        "CC": "gcc -fsanitize=address",
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    command = [sys.executable, "-c", UNDER_SANITIZER, task]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if task == "overrun":
        assert "heap-buffer-overflow" in done.stderr
    else:
        assert done.returncode == 0, done.stderr[-3000:]
