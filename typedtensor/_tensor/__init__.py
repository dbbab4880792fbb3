"""`Tensor`, the rank classes, the tape, `Gradients` and distributions."""

from . import ranks

__all__ = ["ranks"]  # Every tensor is made in the class of its rank, so these are always loaded.
