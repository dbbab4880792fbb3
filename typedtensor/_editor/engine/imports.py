"""Under which name a file is imported, and which file an import means."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path


def locate(path: str, text: str, folders: Sequence[str]) -> tuple[str, list[str]]:
    """The file's module name, and the folders in which to look for what it imports."""
    file = Path(path)
    base, name = file.parent, "__main__"
    if file.suffix == ".py":
        while (base / "__init__.py").is_file() and base.name.isidentifier():
            base = base.parent
        base = _namespace_base(base, text, folders) or base
        parts = file.with_suffix("").relative_to(base).parts
        if all(part.isidentifier() for part in parts):
            name = ".".join(parts).removesuffix(".__init__")
    return name, list(dict.fromkeys([str(base), *folders, *own_folders(sys.path)]))


def _namespace_base(base: Path, text: str, folders: Sequence[str]) -> Path | None:
    """A folder without `__init__.py` is a package too, to a file that imports relatively."""
    if re.search(r"^\s*from\s+\.", text, re.MULTILINE):
        return next((Path(x) for x in folders if Path(x) in base.parents), None)
    return None


def resolve(module: str, folders: Sequence[str], exists: Callable[[str], bool]) -> str | None:
    """The module's file, or the folder of a package that has none."""
    stems = [os.path.join(folder, *module.split(".")) for folder in folders]
    files = [path for x in stems for path in (os.path.join(x, "__init__.py"), f"{x}.py")]
    if (file := next(filter(exists, files), None)) or module in sys.stdlib_module_names:
        return file
    return next(filter(os.path.isdir, stems), None)


def own_folders(folders: Iterable[str]) -> list[str]:
    """Those that hold the user's own code. Other libraries say nothing of shapes."""
    return [folder for folder in map(os.path.abspath, folders) if _is_own(folder)]


@cache
def _is_own(folder: str) -> bool:
    path = Path(folder)
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not is_installed and not path.is_relative_to(sysconfig.get_path("stdlib"))
