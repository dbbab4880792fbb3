"""Ready-made variables for annotations: `from typedtensor.sizes import B, D, T, Tp`.

`A` to `Z` are sizes; `L` is left for `Literal`. `Lead` is any leading axes, `Tp` a tape and `DT`
a dtype. `B` is a batch of independent samples, so the checker refuses a softmax along it.
"""

from typing import TypeVar, TypeVarTuple

from ._devices.dtypes import DType
from ._tensor.core import Tape

__all__ = [
    "DT",
    "A",
    "B",
    "C",
    "D",
    "E",
    "F",
    "G",
    "H",
    "I",
    "J",
    "K",
    "Lead",
    "M",
    "N",
    "O",
    "P",
    "Q",
    "R",
    "S",
    "T",
    "Tp",
    "U",
    "V",
    "W",
    "X",
    "Y",
    "Z",
]

A = TypeVar("A", bound=int)
B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
E = TypeVar("E", bound=int)
F = TypeVar("F", bound=int)
G = TypeVar("G", bound=int)
H = TypeVar("H", bound=int)
I = TypeVar("I", bound=int)  # noqa: E741
J = TypeVar("J", bound=int)
K = TypeVar("K", bound=int)
M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)
O = TypeVar("O", bound=int)  # noqa: E741
P = TypeVar("P", bound=int)
Q = TypeVar("Q", bound=int)
R = TypeVar("R", bound=int)
S = TypeVar("S", bound=int)
T = TypeVar("T", bound=int)
U = TypeVar("U", bound=int)
V = TypeVar("V", bound=int)
W = TypeVar("W", bound=int)
X = TypeVar("X", bound=int)
Y = TypeVar("Y", bound=int)
Z = TypeVar("Z", bound=int)

Lead = TypeVarTuple("Lead")
Tp = TypeVar("Tp", bound=Tape)
DT = TypeVar("DT", bound=DType)
