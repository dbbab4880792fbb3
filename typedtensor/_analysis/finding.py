"""Which file on disk an import means, and whether it is worth reading."""

from __future__ import annotations

import hashlib
import os
import sys
import sysconfig
import tokenize
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from .sources import LIBRARY, Source


def root_of(module: str, path: str) -> str:
    """The folder from which that file is imported under that name."""
    file = Path(path).absolute()
    levels = module.count(".") + (file.stem == "__init__")
    return str(file.parents[min(levels, len(file.parents) - 1)])


@cache
def is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def project_folders(root: str) -> list[str]:
    """Where a project keeps its packages, also when it is not installed."""
    return [root, os.path.join(root, "src")]


def import_folders() -> list[str]:
    """Those of this Python, but for the standard library's."""
    return [x for x in map(os.path.abspath, sys.path) if not _is_standard(x)]


@cache
def _is_standard(folder: str) -> bool:
    return not is_installed(folder) and Path(folder).is_relative_to(sysconfig.get_path("stdlib"))


@cache
def _is_built_on_tensors(package: str) -> bool:
    """Other installed packages say nothing of shapes, and are not read."""
    files = [Path(f"{package}.py"), *Path(package).glob("*.py")]
    return any(file.is_file() and LIBRARY.encode() in file.read_bytes() for file in files)


def resolve(
    module: str, folders: Sequence[str], is_file: Callable[[str], bool] = os.path.isfile
) -> str | None:
    """The module's file if it is worth reading, or the folder of a package that has none."""
    parts = module.split(".")
    if not all(map(str.isidentifier, parts)):
        return None
    for folder in folders:
        stem = os.path.join(folder, *parts)
        if path := next(filter(is_file, [os.path.join(stem, "__init__.py"), f"{stem}.py"]), None):
            top = os.path.join(folder, parts[0])
            return path if not is_installed(folder) or _is_built_on_tensors(top) else None
    own = (os.path.join(folder, *parts) for folder in folders if not is_installed(folder))
    return None if parts[0] in sys.stdlib_module_names else next(filter(os.path.isdir, own), None)


def stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Disk:
    """Each file is read once."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, str], Source | None] = {}
        self._stamps: dict[str, tuple[int, int] | None] = {}

    @property
    def has_changed(self) -> bool:
        return any(stamp(path) != was for path, was in self._stamps.items())

    def read(self, module: str, path: str) -> Source | None:
        path = os.path.abspath(path)
        if (module, path) not in self._sources:
            self._stamps[path], self._sources[module, path] = stamp(path), None
            try:
                with tokenize.open(path) as file:
                    self._sources[module, path] = Source(module, path, file.read())
            except (OSError, SyntaxError, UnicodeError):
                return None
        return self._sources[module, path]

    def given(self, module: str, path: str, text: str) -> Source | None:
        """Take this text for the file's."""
        path = os.path.abspath(path)
        if getattr(self._sources.get((module, path)), "text", None) != text:
            self._sources[module, path] = Source(module, path, text)
        return self._sources[module, path]

    def find(self, folders: Sequence[str], module: str) -> Source | None:
        """A folder without `__init__.py` is a module without text."""
        path = resolve(module, folders)
        if path is None or not os.path.isdir(path):
            return None if path is None else self.read(module, path)
        return self._sources.setdefault((module, path), Source(module, path, ""))


def fingerprint(sources: Iterable[Source]) -> str:
    texts = sorted(f"{source.module}\0{source.text}\0" for source in sources)
    return hashlib.sha256("".join(texts).encode(errors="surrogatepass")).hexdigest()
