"""Arithmetic on sizes, for annotations: `Tensor2D[B, Mul[H, D]]`.

To a type checker without the plugin each is `Any`. The plugin and `@checked` work them out.
"""

from typing import TYPE_CHECKING, Any, NewType, TypeVar

from typing_extensions import TypeAliasType

if TYPE_CHECKING:
    from . import symbolic as symbolic  # So that mypy has read it when the plugin needs it.

X = TypeVar("X")
Y = TypeVar("Y")

Add = TypeAliasType("Add", Any, type_params=(X, Y))
Sub = TypeAliasType("Sub", Any, type_params=(X, Y))
Mul = TypeAliasType("Mul", Any, type_params=(X, Y))
Div = TypeAliasType("Div", Any, type_params=(X, Y))
"""Division, rounded down."""

Batch = NewType("Batch", int)
"""The first axis of what `data.batches` gives when the last batch may be short."""
