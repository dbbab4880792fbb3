"""Probability distributions, as in `torch.distributions`."""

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
