"""Initializers: frozen values that say how to fill a new parameter."""

import typing as _typing

from ._initializers import (
    Constant,
    Initializer,
    KaimingNormal,
    KaimingUniform,
    Normal,
    Ones,
    Orthogonal,
    Uniform,
    XavierNormal,
    XavierUniform,
    Zeros,
)

if not _typing.TYPE_CHECKING:  # A checker that saw it would let any misspelt name pass.
    from ._spellings import missing_initializer as __getattr__  # noqa: F401

__all__ = [
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Ones",
    "Orthogonal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "Zeros",
]
