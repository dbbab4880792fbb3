"""The checker: it runs a program on sizes instead of numbers, and asks `_shapes` at each op.

It needs neither mypy nor NumPy. `Project(find).survey(module)` gives a module's problems and the
values of its expressions; the mypy plugin, the command line and the editors all show those.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .sources import Source

if TYPE_CHECKING:
    from .problems import Note, Problem
    from .project import Project, Survey

__all__ = ["Note", "Problem", "Project", "Source", "Survey"]


def __getattr__(name: str) -> object:
    """A run of mypy that finds every file in its cache is spared the import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    project, problems = (import_module(f".{x}", __name__) for x in ("project", "problems"))
    return getattr(project if name in ("Project", "Survey") else problems, name)
