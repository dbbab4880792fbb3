"""Calling LAPACK, or cuSOLVER, on a batch of matrices, and saying which of them failed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from .._devices.device import Array, Backend
from .._devices.scientific import raising
from .._errors import brief
from .base import Op

SINGULAR: Final = "is singular; add a little to its diagonal, or use `pinv`"
INDEFINITE: Final = (
    "is not positive definite; if rounding is the cause, add a little to its diagonal or use f64"
)
NOT_FINITE: Final = "holds NaN or inf"


class OnMatrices(Op):
    """An op on each matrix of a batch. All its inputs have the same leading axes.

    It may refuse a matrix, so a plan runs it before it changes any state.
    """

    must_run = True

    def each(self, xp: Backend, routine: Callable[..., Any], fault: str, *arrays: Array) -> Any:
        """`routine(*arrays)`. If that fails, the error says `fault` of the first such matrix."""
        with raising(xp):
            try:
                return routine(*arrays)
            except np.linalg.LinAlgError:
                pass
            for index in np.ndindex(*arrays[0].shape[:-2]):
                try:
                    routine(*(x[index] for x in arrays))
                except np.linalg.LinAlgError:
                    break
        self.need_finite(xp, arrays[0])
        raise self._error(index, fault)

    def refuse(self, failed: Array, fault: str) -> None:
        """Raise if the mask holds for a matrix."""
        if failed.any():
            index = np.unravel_index(int(failed.ravel().argmax()), failed.shape)
            raise self._error(tuple(map(int, index)), fault)

    def need_finite(self, xp: Backend, x: Array) -> None:
        self.refuse(~(xp.abs(x) < math.inf).all(axis=(-2, -1)), NOT_FINITE)

    def _error(self, index: tuple[int, ...], fault: str) -> Exception:
        place = f" at batch index {index[0] if len(index) == 1 else index}" if index else ""
        return brief(np.linalg.LinAlgError, f"{self.name}: the matrix{place} {fault}")


def one_by_one(xp: Backend, routine: Callable[..., Array], *arrays: Array) -> Array:
    """A routine that takes single matrices, over a batch. A result is like the last input."""
    result = xp.empty(arrays[-1].shape, arrays[-1].dtype)
    for index in np.ndindex(*result.shape[:-2]) if result.size else ():
        result[index] = routine(*(x[index] for x in arrays))
    return result
