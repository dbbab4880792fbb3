"""Type variables that the tests of run-time types share."""

from typing import NewType, TypeVar, TypeVarTuple

import typedtensor as tt

B = TypeVar("B", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
N = TypeVar("N", bound=int)
Tp = TypeVar("Tp", bound=tt.Tape)
DT = TypeVar("DT", bound=tt.DType)
Lead = TypeVarTuple("Lead")
Seq = NewType("Seq", int)
