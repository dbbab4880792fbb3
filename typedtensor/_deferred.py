"""The package's names, each imported when it is first used.

So a program pays only for the parts that it uses, and mypy loads the plugin without NumPy.
"""

import ast
import os
import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Final

_PACKAGE: Final = sys.modules["typedtensor"]


def _read_stub() -> dict[str, str | None]:
    """The module of each name that `__init__.pyi` imports, or `None` for a subpackage."""
    with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as stub:
        statements = ast.parse(stub.read()).body
    imports = [line for line in statements if isinstance(line, ast.ImportFrom)]
    return {alias.name: line.module for line in imports for alias in line.names}


HOMES: Final = _read_stub()


def attribute(name: str) -> Any:
    if name.startswith("_"):  # Python and its tools probe for such names.
        raise AttributeError(f"module {_PACKAGE.__name__!r} has no attribute {name!r}")
    if name not in HOMES:
        from ._tensor.spellings import missing_function

        missing_function(name)
    module = import_module(f".{HOMES[name] or name}", _PACKAGE.__name__)
    found = getattr(module, name) if HOMES[name] else module
    setattr(_PACKAGE, name, found)
    return found


@cache
def eager_kernels() -> ModuleType:
    from ._compiler.cpu import eager

    return eager


def names() -> list[str]:
    return sorted(_PACKAGE.__all__)


if "PMI_FD" in os.environ:  # Under `mpiexec`, even a rank that fails before `init` ends the job.
    attribute("distributed")
