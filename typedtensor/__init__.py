"""Tensors that carry their shape, dtype and gradient tape in their type."""

from . import _deferred, _native

__version__ = "0.1.0"

# The names are listed in `__init__.pyi`.
__all__ = sorted(_deferred.HOMES)
__getattr__ = _deferred.attribute
__dir__ = _deferred.names

_native.kernels = _deferred.eager_kernels


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext typedtensor` calls."""
    from ._editor.ipython.extension import load

    load(shell)


def unload_ipython_extension(shell: object) -> None:
    """What `%unload_ext typedtensor` calls."""
    from ._editor.ipython.extension import unload

    unload(shell)
