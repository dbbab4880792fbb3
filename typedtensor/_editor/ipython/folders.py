"""Which folders hold the user's own code, for a process that does not load the checker."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path


def own_folders(folders: Iterable[str]) -> list[str]:
    return [folder for folder in map(os.path.abspath, folders) if _is_own(folder)]


@cache
def _is_own(folder: str) -> bool:
    path = Path(folder)
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not is_installed and not path.is_relative_to(sysconfig.get_path("stdlib"))
