"""The checker: it runs a program on sizes instead of numbers, and asks `_shapes` at each op.

It needs neither mypy nor NumPy. `Project(find).survey(module)` gives a module's problems and the
values of its expressions; the mypy plugin, the command line and the editors all show those.
"""

from .problems import Note, Problem
from .project import Project, Survey
from .sources import Source

__all__ = ["Note", "Problem", "Project", "Source", "Survey"]
