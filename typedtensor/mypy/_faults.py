"""What the plugin says when it is at fault itself.

A check that went on without the plugin would pass wrong programs, so a fault fails the check.
"""

from __future__ import annotations

import os
import traceback
from pathlib import Path
from typing import Final

from mypy.version import __version__

DEBUG: Final = "TYPEDTENSOR_PLUGIN_DEBUG"
"""Set this variable to get a fault's traceback."""


def described(fault: Exception) -> str:
    """The one message for a fault. With `DEBUG` set, the fault is raised instead."""
    if os.environ.get(DEBUG):
        raise fault
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    what = " ".join(f"{type(fault).__name__}: {fault}".split())
    return (
        f"typedtensor's plugin failed under mypy {__version__}, so shapes are not checked "
        f"({what}, at {Path(frame.filename).name}:{frame.lineno}). If this mypy is newer than "
        f"typedtensor, upgrade typedtensor. Otherwise please report it, with the traceback that "
        f"`{DEBUG}=1 mypy --show-traceback` prints"
    )
