"""SciPy, or CuPy's counterpart of it. Both are slow to import, so that waits for a use."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from .device import Backend


def special(xp: Backend) -> Any:
    return import_module("scipy.special" if xp is np else "cupyx.scipy.special")


def scipy_linalg(xp: Backend) -> Any:
    return import_module("scipy.linalg" if xp is np else "cupyx.scipy.linalg")


def raising(xp: Backend) -> AbstractContextManager[object]:
    """CuPy returns whatever cuSOLVER left behind, unless it is told to raise as NumPy does."""
    return nullcontext() if xp is np else import_module("cupyx").errstate(linalg="raise")
