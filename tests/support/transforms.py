"""Comparing `vmap` with a loop, and `jvp` with the Jacobian."""

import os
import zlib

import numpy as np

import typedtensor as tt
from support.closeness import assert_close
from support.compiler import is_float, weighted_sum, with_gradients

SAMPLES = 3
THOROUGH = "THOROUGH" in os.environ


def samples_like(x, rng):
    """Floats are scaled a little, which keeps their signs and symmetries. Others are reordered."""
    array = x.numpy()
    if is_float(x):
        return tt.tensor(np.stack([array * (1 - at / 64) for at in range(SAMPLES)]), dtype=x.dtype)
    return tt.tensor(np.stack([array, np.flip(array, 0) if array.ndim else array, array]))


def check_vmap(label, function, inputs):
    """With all the inputs mapped or with one alone, and if `THOROUGH` in each of those ways.

    Gradients are taken both outside and inside.
    """
    rng = np.random.default_rng(zlib.crc32(label.encode()))
    batches, everything = [samples_like(x, rng) for x in inputs], range(len(inputs))
    choices = sorted({tuple(everything), *((at,) for at in everything)} - {()})
    for chosen in choices if THOROUGH or not choices else [choices[rng.integers(len(choices))]]:
        axes = tuple(0 if at in chosen else None for at in everything)
        given = [batches[at] if at in chosen else inputs[at] for at in everything]

        def looped(function, axes=axes):
            def run(*xs):
                pairs = list(zip(xs, axes, strict=True))
                rows = [
                    function(*(x if axis is None else x[at] for x, axis in pairs))
                    for at in range(SAMPLES)
                ]
                return [tt.stack(list(column)) for column in zip(*rows, strict=True)]

            return run

        found = with_gradients(tt.vmap(function, axes))(*given)
        expected = with_gradients(looped(function))(*given)
        found += tt.vmap(with_gradients(function), axes)(*given)
        expected += looped(with_gradients(function))(*given)
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_close(*pair, label=f"{label}, in_axes={axes}, result {at}", scaled=True)


def check_jvp(label, function, inputs):
    """The Jacobian is checked in turn against one ordinary backward pass."""
    rng = np.random.default_rng(zlib.crc32(label.encode()))
    for at, x in enumerate(inputs):
        if not is_float(x):
            continue

        def of_one(x, at=at):
            return list(filter(is_float, function(*inputs[:at], x, *inputs[at + 1 :])))

        dx = tt.tensor(rng.normal(size=x.shape), dtype=x.dtype)
        (ys, dys), matrices = tt.jvp(of_one, x, dx), tt.jacobian(of_one)(x)
        pulled = np.zeros(x.shape)
        for y, dy, matrix in zip(ys, dys, matrices, strict=True):
            assert matrix.shape == (*y.shape, *x.shape), label
            expected = np.tensordot(matrix.numpy(), dx.numpy(), x.ndim)
            assert_close(dy, tt.tensor(expected, dtype=y.dtype), label=label, scaled=True)
            weights = np.cos(np.arange(np.prod(y.shape, dtype=int))).reshape(y.shape)
            pulled = pulled + np.tensordot(weights, matrix.numpy(), y.ndim)
        traced = x.trace()
        loss = weighted_sum([y.tape_like(traced) for y in of_one(traced)])
        grads = tt.Gradients() if loss is None else loss.backward()
        expected = grads[traced] if traced in grads else tt.zeros_like(x)
        assert_close(tt.tensor(pulled, dtype=x.dtype), expected, label=label, scaled=True)
