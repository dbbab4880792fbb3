"""The dimension algebra and the shape and dtype rules, with their messages.

The run time, the lazy graph and the mypy plugin all call these rules, so they cannot disagree.
"""

from importlib import import_module
from pkgutil import walk_packages

# Importing a module of rules registers them in `spec.RULES`.
for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
