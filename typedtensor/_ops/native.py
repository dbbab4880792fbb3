"""The seam through which eager code runs a large op as native code, where there is a C compiler.

Whether an op does depends on its sizes alone, and not on what ran before, so a run repeats exactly.
"""

from __future__ import annotations

from functools import cache
from types import ModuleType


@cache
def kernels() -> ModuleType:
    """The compiler's side of the seam, which is imported when an op first needs it."""
    from .._compiler.cpu import eager

    return eager
