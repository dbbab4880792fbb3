"""The aliases and type variables that several layers' signatures share."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVarTuple

from typing_extensions import TypeVar

from .._tensor.tensor import AnyTensor

Size: TypeAlias = int | Sequence[int]
"""One size for all the axes concerned, or one for each."""

X = TypeVar("X", bound=AnyTensor)
Lead = TypeVarTuple("Lead")
In = TypeVar("In", bound=int, default=Any)
Out = TypeVar("Out", bound=int, default=Any)

# A window's extent, stride and padding. Those of later axes default to the first's.
K = TypeVar("K", bound=int, default=Any)
S = TypeVar("S", bound=int, default=Any)
P = TypeVar("P", bound=int, default=Any)
KH = TypeVar("KH", bound=int, default=K)
SH = TypeVar("SH", bound=int, default=S)
PH = TypeVar("PH", bound=int, default=P)
KW = TypeVar("KW", bound=int, default=K)
SW = TypeVar("SW", bound=int, default=S)
PW = TypeVar("PW", bound=int, default=P)
