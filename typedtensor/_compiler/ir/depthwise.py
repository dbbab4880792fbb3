"""The host's kernel for a convolution with one filter for each channel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from ..._ops.windows import Geometry
from ..._shapes.dims import show
from .expressions import Term
from .kernels import Kernel
from .views import Buffer

RESULT, IMAGE, WEIGHT = range(3)  # as in depthwise.c

LEAST_CHANNELS: Final = 16
"""As many as the widest vector has lanes."""


@dataclass(eq=False)
class Depthwise(Kernel):
    """Computes the `target` among three loads from the other two. Channels are innermost in the
    result and the image."""

    geometry: Geometry
    terms: tuple[Term, ...]
    target: int

    def reads(self) -> list[Buffer]:
        return [term.place[0] for at, term in enumerate(self.terms) if at != self.target]

    def writes(self) -> list[Buffer]:
        return [self.terms[self.target].place[0]]

    def describe(self) -> str:
        what = ("convolution", "input gradient", "weight gradient")[self.target]
        return f"depthwise {what} {show(self.terms[IMAGE].shape)} by {show(self.geometry.kernel)}"
