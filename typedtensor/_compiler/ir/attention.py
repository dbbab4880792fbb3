"""The kernel for attention in blocks, which the host has a routine for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from ..._shapes.dims import show
from .expressions import Term
from .kernels import Kernel
from .views import Buffer

OPERANDS: Final = (  # as in attention.c
    *("q", "k", "v", "mask", "bias", "scale", "rate", "key", "out", "statistics"),
    *("grad", "d_q", "d_k", "d_v", "d_bias"),
)


@dataclass(eq=False)
class BlockAttention(Kernel):
    """Each term is a load, of matrices under the same leading axes. The last `results` are written.

    The key's view has the strides of the weights' positions in dropout's noise.
    """

    names: tuple[str, ...]
    terms: tuple[Term, ...]
    results: int
    causal: bool

    def reads(self) -> list[Buffer]:
        return [term.place[0] for term in self.terms[: -self.results]]

    def writes(self) -> list[Buffer]:
        return [term.place[0] for term in self.terms[-self.results :]]

    def describe(self) -> str:
        q, k = self.terms[:2]
        what = "causal " * self.causal + "attention" + " gradients" * ("grad" in self.names)
        return f"{what} {show(q.shape)} on {k.shape[-2]} keys of {k.dtype}, in blocks"
