"""The types in which the mypy plugin keeps a size that is worked out from variables.

They carry the names of the aliases in `algebra`, so that mypy prints them as users write them.
Nothing uses them at run time.
"""

from typing import Generic, TypeVar

X = TypeVar("X", covariant=True)
Y = TypeVar("Y", covariant=True)


class Add(int, Generic[X, Y]):
    """`X + Y`."""


class Sub(int, Generic[X, Y]):
    """`X - Y`."""


class Mul(int, Generic[X, Y]):
    """`X * Y`."""


class Div(int, Generic[X, Y]):
    """`X // Y`."""
