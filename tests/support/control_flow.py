"""Random programs of `scan`, `while_loop`, `cond` and `recompute`, nested, around random ops."""

import numpy as np

import typedtensor as tt
from support.compiler import _STEPS


def random_flow(seed):
    """A function of three tensors, and inputs for it."""
    rng = np.random.default_rng(seed)
    shape = tuple(int(n) for n in rng.choice([1, 2, 3, 4], rng.integers(1, 5)))
    dtype = tt.f64 if seed % 2 else tt.f32
    inputs = [tt.tensor(rng.normal(size=shape), dtype=dtype) for _ in range(3)]

    def program(a, b, c):
        first = _block([seed], 2, a, [b, c])
        return [first, _block([seed, 9], 1, b, [first]) + a * b * c]

    return program, inputs


def _block(key, depth, x, others):
    """A tensor like `x`. The choices follow from `key`, so that each call makes the same."""
    rng = np.random.default_rng(key)
    y, z = (others[at] for at in rng.integers(len(others), size=2))
    if not depth:
        step = _STEPS[rng.integers(len(_STEPS))]
        result = step(rng, x, y, int(rng.integers(x.ndim)))
        return (result if result.shape == x.shape else x + result.mean()).sin() + 0.25 * z

    def inner(branch, x, *more):
        return _block(
            [*key, 1 + branch], int(depth > 1 and (branch or key[0] % 4 > 0)), x, [*others, *more]
        )

    return _FLOWS[rng.integers(len(_FLOWS))](rng, inner, x, y)


def _scan(rng, inner, x, y):
    def step(carry, row):
        new = inner(0, carry["x"], row, carry["y"])
        return {"x": new, "y": carry["x"]}, (new * row).sum()

    rows = tt.stack([y * (at + 1) / 2 for at in range(rng.integers(1, 4))])
    last, sums = tt.scan(step, {"x": x, "y": y}, rows)
    return last["x"] + sums.mean().tanh() * last["y"]


def _counted(rng, inner, x, y):
    return tt.scan(lambda h, _: (inner(0, h), None), x, length=int(rng.integers(4)))[0]


def _while(rng, inner, x, y):
    limit = (y.sum().abs() * 7).astype(tt.i64) % 4
    carry = x, tt.tensor(0)
    return tt.while_loop(
        lambda c: c[1] < limit, lambda c: (inner(0, c[0]), c[1] + 1), carry, max_steps=3
    )[0]


def _cond(rng, inner, x, y):
    return tt.cond(y.sum() > 0.1, lambda x: inner(0, x), lambda x: inner(1, x, -y), x)


def _recompute(rng, inner, x, y):
    return tt.recompute(lambda x: inner(1, inner(0, x)))(x)


_FLOWS = [_scan, _scan, _counted, _while, _while, _cond, _cond, _recompute]
