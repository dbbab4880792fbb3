"""Probability distributions, as in `torch.distributions`."""

from typing import TYPE_CHECKING

from ._distribution import Distribution, kl_divergence
from ._numbers import Bernoulli, Beta, Categorical, Gamma, Laplace, Normal, Uniform
from ._vectors import Dirichlet, MultivariateNormal

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Gamma",
    "Laplace",
    "MultivariateNormal",
    "Normal",
    "Uniform",
    "kl_divergence",
]

if not TYPE_CHECKING:
    from .._tensor.spellings import missing_from as _missing_from

    def __getattr__(name: str) -> None:
        _missing_from(__name__, name)
