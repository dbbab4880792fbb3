"""Helpers for the tests of modules and optimizers."""

import numpy as np

import typedtensor as tt
from typedtensor import nn


def mlp(*sizes):
    first, hidden, last = sizes or (4, 6, 3)
    return nn.Sequential(nn.Linear(first, hidden), nn.Tanh(), nn.Linear(hidden, last))


def batch(seed, width=4, dtype=tt.f32):
    return tt.randn(5, width, dtype=dtype, rng=np.random.default_rng(seed))


def loss_of(model, x):
    return (model(x.trace()) - 1).square().mean()


def train(model, opt, seeds, **options):
    for seed in seeds:
        opt.step(loss_of(model, batch(seed, **options)).backward())


def gradient(**slopes):
    """Gradients in which each parameter of a `(parameter, slope)` pair has that slope."""
    return sum((w.trace() * slope).sum().backward() for w, slope in slopes.values())


def values(owner):
    return {name: x.tolist() for name, x in owner.state_dict().items()}
