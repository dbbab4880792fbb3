"""The table of op cases for the distributions."""

import numpy as np

import typedtensor as tt
from support.linalg_cases import positive, symmetric
from support.op_case import Case

ABOVE_ZERO = np.array([[0.7, 1.6, 3.1], [2.2, 0.9, 1.3]])
CHANCES = np.array([[0.25, 0.5, 0.25], [0.625, 0.125, 0.25]])
CLASSES, BITS = np.array([[2, 0], [1, 1]]), np.array([True, False, True])


def multivariate(kind):
    def make(distributions, loc, matrix):
        given = matrix.tril() if kind == "scale_tril" else symmetric(matrix)
        return distributions.MultivariateNormal(loc, **{kind: given})

    return make


# How to make one from `tt.distributions` or `torch.distributions`, its parameters, and values.
FAMILIES = {
    "Normal": (lambda d, *x: d.Normal(*x), [(2, 3), ABOVE_ZERO[0]], (2, 2, 3)),
    "Laplace": (lambda d, *x: d.Laplace(*x), [ABOVE_ZERO, ABOVE_ZERO[0]], -ABOVE_ZERO[1]),
    "Uniform": (lambda d, *x: d.Uniform(*x), [-ABOVE_ZERO, ABOVE_ZERO[0]], CHANCES),
    "Gamma": (lambda d, *x: d.Gamma(*x), [ABOVE_ZERO, ABOVE_ZERO[1]], CHANCES[0]),
    "Beta": (lambda d, *x: d.Beta(*x), [ABOVE_ZERO[0], ABOVE_ZERO[1]], CHANCES),
    "Dirichlet": (lambda d, x: d.Dirichlet(x), [ABOVE_ZERO], (2, 2, 3)),
    "Bernoulli": (lambda d, x: d.Bernoulli(x), [CHANCES], BITS),
    "Bernoulli of logits": (lambda d, x: d.Bernoulli(logits=x), [(2, 3)], BITS),
    "Categorical": (lambda d, x: d.Categorical(x), [ABOVE_ZERO], CLASSES),
    "Categorical of logits": (lambda d, x: d.Categorical(logits=x), [(2, 3)], CLASSES),
    **{
        f"MultivariateNormal of {kind}": (multivariate(kind), [loc, positive(*matrix)], (2, 2, 2))
        for kind, loc, matrix in [
            ("covariance_matrix", (2, 2), (2, 2)),
            ("precision_matrix", (2,), (2, 2, 2)),
            ("scale_tril", (2,), (2, 2)),
        ]
    },
}


def formulas(name, make, module, value, *parameters):
    p, q = make(module, *parameters), make(module, *(x * 1.25 for x in parameters))
    if name == "Dirichlet":
        value = value.softmax(-1)
    elif name.startswith("Bernoulli") and module is not tt.distributions:
        value = value.to(parameters[0].dtype)
    moments = (p.probs, p.logits) if name.startswith("Categorical") else (p.mean, p.stddev)
    if name.startswith("Multivariate"):
        moments += (p.loc, p.scale_tril, p.covariance_matrix)
    return p.log_prob(value), p.entropy(), module.kl_divergence(p, q), *moments


def draws(name, make, *parameters):
    p, rng = make(tt.distributions, *parameters), np.random.default_rng(0)
    if name.startswith(("Bernoulli", "Categorical")):
        return p.sample(2, rng=rng).astype(tt.i64)
    return p.rsample(2, rng=rng)


def cases(name, make, parameters, value):
    yield Case(
        name,
        lambda *xs: formulas(name, make, tt.distributions, *xs),
        [value, *parameters],
        lambda torch, *xs: formulas(name, make, torch.distributions, *xs),
    )
    yield Case(f"{name} draws", lambda *xs: draws(name, make, *xs), parameters)


CASES = [case for name, family in FAMILIES.items() for case in cases(name, *family)]
