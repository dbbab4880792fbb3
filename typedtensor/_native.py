"""The seam through which eager code runs a large op as native code, where there is a C compiler.

Whether an op does depends on its shapes and the threads, not on what ran before, so a run repeats.
"""

from collections.abc import Callable
from types import ModuleType

kernels: Callable[[], ModuleType]
"""Gives the compiler's side of the seam. The package sets it, since ops lie below the compiler."""
