"""Comparing functions and layers with PyTorch's."""

import numpy as np

import typedtensor as tt
from support.closeness import assert_close


def agree(torch, ours, theirs, *arrays, tolerance=1e-9):
    """Both functions give the same value, and the same gradient for each float array."""
    mine = [tt.tensor(array).trace() for array in arrays]
    other = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    result, expected = ours(*mine), theirs(*other)
    assert_close(result, expected, tolerance)
    seed = np.random.default_rng(0).standard_normal(result.shape).astype(result.numpy().dtype)
    grads = (result * tt.tensor(seed)).sum().backward()
    (expected * torch.tensor(seed)).sum().backward()
    for x, y in zip(mine, other, strict=True):
        if y.grad is not None:
            assert_close(grads[x], y.grad, tolerance)


def choose(rng, *options):
    return options[rng.integers(len(options))]


def sizes(rng, rank, low, high):
    """One size or a tuple of them, as layers take."""
    drawn = tuple(int(n) for n in rng.integers(low, high + 1, rank))
    return drawn[0] if rng.random() < 0.3 else drawn
