"""Op definitions: shape rule, forward and derivative side by side, a file to a family."""

from . import operators

operators.install()
