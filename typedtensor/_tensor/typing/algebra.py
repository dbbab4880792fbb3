"""Arithmetic on sizes, for annotations: `Tensor2D[B, Mul[H, D]]`.

To mypy and pyright each is `Any`. The checker and `@checked` work them out.
"""

from typing import Any, NewType, TypeVar

from typing_extensions import TypeAliasType

X = TypeVar("X")
Y = TypeVar("Y")

Add = TypeAliasType("Add", Any, type_params=(X, Y))
Sub = TypeAliasType("Sub", Any, type_params=(X, Y))
Mul = TypeAliasType("Mul", Any, type_params=(X, Y))
Div = TypeAliasType("Div", Any, type_params=(X, Y))
"""Division, rounded down."""

Batch = NewType("Batch", int)
"""The first axis of what `data.batches` gives when the last batch may be short."""
