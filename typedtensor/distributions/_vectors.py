"""The distributions that draw a vector. Their types hold its length after the batch's shape."""

from __future__ import annotations

from typing import Any, Generic

from .._devices.dtypes import DType
from .._errors import ConfigError
from .._ops import distributions as ops
from .._ops import laws
from .._ops.factorisations import Cholesky, CholeskyOfInverse
from .._tensor.core import apply, need_tensor
from .._tensor.creation import randn_like
from .._tensor.tensor import AnyTensor
from ._distribution import DT, N, Rng, S, Tp, WithMoments


class MultivariateNormal(WithMoments[S, Tp, DT], Generic[S, N, Tp, DT]):
    """With mean `loc`, and one of: the covariance, its inverse, or its Cholesky factor.

    `scale_tril`, the factor, saves a decomposition.
    """

    def __init__(
        self,
        loc: AnyTensor,
        covariance_matrix: AnyTensor | None = None,
        precision_matrix: AnyTensor | None = None,
        scale_tril: AnyTensor | None = None,
        *,
        validate_args: bool = True,
    ) -> None:
        name = "MultivariateNormal"
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ConfigError(
                f"{name} needs one of `covariance_matrix`, `precision_matrix` and `scale_tril`"
            )
        mean, factor = need_tensor(name, loc), need_tensor(name, given[0])
        if scale_tril is None:
            kind = Cholesky if precision_matrix is None else CholeskyOfInverse
            if validate_args:
                apply(ops.NeedSymmetric(name), given[0].detach())
            factor = apply(kind(name), given[0].tape_like(mean) if mean._owns_tape else factor)
        super().__init__(laws.MultivariateNormal, mean, factor, validate_args=validate_args)

    @property
    def loc(self) -> Any:
        return self._parameter(0)

    @property
    def scale_tril(self) -> Any:
        return self._moment("scale_tril")

    @property
    def covariance_matrix(self) -> Any:
        return self._moment("covariance_matrix")

    def _noise(self, blank: Any, dtype: type[DType], rng: Rng) -> Any:
        return randn_like(blank, dtype=dtype, rng=rng)


class Dirichlet(WithMoments[S, Tp, DT], Generic[S, N, Tp, DT]):
    """Over vectors that sum to 1, in proportion to `(x ** (concentration - 1)).prod(-1)`."""

    _positive_draws = True

    def __init__(self, concentration: AnyTensor, *, validate_args: bool = True) -> None:
        given = need_tensor("Dirichlet", concentration)
        super().__init__(laws.Dirichlet, given, validate_args=validate_args)

    @property
    def concentration(self) -> Any:
        return self._parameter(0)
