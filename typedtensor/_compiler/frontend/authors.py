"""Whose code a frame runs, which decides how closely a recording watches it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Final

GENERATED: Final = "<string>"
_PACKAGE: Final = Path(__file__).parents[2]
_STANDARD: Final = Path(os.__file__).parent

# fmt: off
_QUIET: Final = {
    # They print, log, debug or import.
    "logging", "warnings", "_py_warnings", "pprint", "traceback", "linecache", "pdb", "bdb",
    "importlib", "zipimport", "tqdm", "rich", "loguru", "IPython", "ipykernel", "_pytest",
    "coverage", "debugpy", "pydevd",
    # Their state is a cache, which changes no result.
    "re", "typing", "abc", "enum", "inspect", "reprlib", "codecs", "encodings", "copyreg",
    "typing_extensions", "annotationlib",
}
# fmt: on
_CHECKERS: Final = {"beartype", "jaxtyping", "typeguard"}
_LAYERS: Final = {"nn", "_state", "distributions"}
_ARRAYS: Final = {"numpy", "cupy", "ml_dtypes"}


class Author(Enum):
    USER = auto()  # the program, and any package that is not named here
    STANDARD = auto()  # Python's library, which is watched while it works for the user's code
    LAYERS = auto()  # our code that reads the attributes of modules and distributions
    STREAMS = auto()  # our random streams
    LIBRARY = auto()  # the rest of ours, which tells the recorder itself what it relies on
    BUILTIN = auto()  # our own `len` and `getattr`, which act for whoever calls them
    ARRAYS = auto()  # NumPy, where only what comes from outside the process matters
    QUIET = auto()  # not watched, nor is anything that it calls for the user's code
    CARD = auto()  # our way to a GPU: not watched, nor is anything that it calls


_APART: Final = {
    ("_devices", "random.py"): Author.STREAMS,
    ("_devices", "cuda.py"): Author.CARD,
    ("_compiler", "frontend", "substitutes.py"): Author.BUILTIN,
}


@lru_cache(maxsize=4096)
def author_of(filename: str) -> Author:
    path = Path(filename)
    if filename.startswith("<@beartype"):
        return Author.LIBRARY
    if filename.startswith("<frozen "):
        return Author.QUIET if filename[8:-1].split(".")[0] in _QUIET else Author.STANDARD
    if path.is_relative_to(_PACKAGE):
        parts = path.relative_to(_PACKAGE).parts
        if parts in _APART:
            return _APART[parts]
        return Author.LAYERS if parts[0] in _LAYERS else Author.LIBRARY
    for folder in ("site-packages", "dist-packages"):
        if folder in path.parts[:-1]:
            package = path.parts[path.parts.index(folder) + 1].removesuffix(".py")
            if package in _QUIET or package in _CHECKERS:
                return Author.QUIET if package in _QUIET else Author.LIBRARY
            return Author.ARRAYS if package in _ARRAYS else Author.USER
    if path.is_relative_to(_STANDARD):
        package = path.relative_to(_STANDARD).parts[0].removesuffix(".py")
        return Author.QUIET if package in _QUIET else Author.STANDARD
    return Author.USER


def author_of_module(name: object) -> Author:
    filename = getattr(sys.modules.get(str(name)), "__file__", None)
    if isinstance(filename, str) and name != "__main__":
        return author_of(filename)
    return Author.STANDARD if name in sys.builtin_module_names else Author.USER


def author_of_code(code: CodeType, names: Mapping[str, Any]) -> Author:
    """What `dataclass` or `namedtuple` has written has no file, but has a module's globals."""
    if code.co_filename == GENERATED:
        return Author.LIBRARY if "_tuple_new" in names else author_of_module(names.get("__name__"))
    return author_of(code.co_filename)


def is_users(function: object) -> bool:
    if type(function) is not FunctionType:
        return False
    return author_of_code(function.__code__, function.__globals__) is Author.USER


def our_author(cls: type) -> Author | None:
    """Which part of this library the class is from, or derives from."""
    authors = (author_of_module(base.__module__) for base in cls.__mro__)
    return next((x for x in authors if x in (Author.LAYERS, Author.LIBRARY, Author.CARD)), None)


def is_layer(value: object) -> bool:
    """Whether it is a module or the like. The compiler lies below `nn`, and cannot import it."""
    return our_author(type(value)) is Author.LAYERS
