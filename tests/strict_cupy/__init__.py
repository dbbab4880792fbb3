"""A stand-in for CuPy with two cards, so that the CUDA code runs where there is no GPU.

It has only what typedtensor uses. It refuses what CuPy 14 refuses, and also what CuPy would do
silently: a copy to or from the host that nobody asked for, work on a card that is not the current
one, an index that would wrap, and arithmetic in bf16. Generated kernels are built with g++ and run.
It cannot show races, the limits of hardware, or speed.
"""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import pytest

from . import arrays, blas, kernels, lapack, runtime
from .runtime import LOG

__all__ = ["LOG", "cupy", "installed"]


def _module(name, **contents):
    module = ModuleType(name)
    vars(module).update(contents)
    return module


cuda = _module(
    "cupy.cuda",
    Device=runtime.Device,
    Stream=runtime.Stream,
    get_current_stream=runtime.get_current_stream,
    compiler=SimpleNamespace(CompileException=kernels.CompileException),
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(
        CUDARuntimeError=runtime.CUDARuntimeError,
        getDeviceCount=lambda: 2,
        driverGetVersion=lambda: 13000,
    ),
)
cupy = _module("cupy", __version__="14.0.0", cuda=cuda, RawModule=kernels.RawModule, **arrays.NAMES)
vars(cupy).update(lapack.NAMES, linalg=SimpleNamespace(**lapack.LINALG))
_special = _module("cupyx.scipy.special", **lapack.SPECIAL)
_linalg = _module("cupyx.scipy.linalg", **lapack.SCIPY_LINALG)
_cupyx = _module("cupyx", errstate=lapack.errstate)


@contextmanager
def installed():
    """Inside this, "cuda:0" and "cuda:1" are the stand-in's cards. No other test sees it."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (cupy, cuda, _cupyx, _linalg, _special):
            patch.setitem(sys.modules, module.__name__, module)
        from typedtensor._compiler.cuda import cublas, executable

        patch.setattr(executable, "cupy", cupy)
        patch.setattr(cublas, "_library", lambda: blas)
        LOG.clear()
        try:
            yield
        finally:  # It may have been imported just now, and would then keep the stand-in.
            del sys.modules[executable.__name__], sys.modules[executable.__package__].executable
