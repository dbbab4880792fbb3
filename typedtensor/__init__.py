"""Tensors that carry their shape, dtype and gradient tape in their type."""

from . import _deferred, _native

__version__ = "0.1.0"

# The names are listed in `__init__.pyi`.
__all__ = sorted(_deferred.HOMES)
__getattr__ = _deferred.attribute
__dir__ = _deferred.names

_native.kernels = _deferred.eager_kernels
