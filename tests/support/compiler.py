"""Comparing compiled code with eager code, and the random programs to do it on."""

import math
import warnings
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import typedtensor as tt
from support.closeness import ROUNDING, assert_close
from typedtensor import nn
from typedtensor._compiler.cpu import toolchain


def is_float(tensor):
    return tensor.dtype in ROUNDING


def weighted_sum(outputs):
    """A loss to which every float element matters differently."""
    total = None
    for out in filter(is_float, outputs):
        weights = tt.arange(math.prod(out.shape), dtype=tt.f64, device=out.device).cos()
        term = (out * weights.reshape(*out.shape).astype(out.dtype)).sum().astype(tt.f64)
        total = term if total is None else total + term
    return total


def with_gradients(function):
    """`function`'s outputs, followed by the gradients of its float inputs."""

    def run(*inputs):
        inputs = [x.trace() for x in inputs]
        outputs = function(*inputs)
        outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
        loss = weighted_sum([out.tape_like(inputs[0]) for out in outputs] if inputs else [])
        grads = tt.Gradients() if loss is None else loss.backward()
        return [out.detach() for out in outputs] + [grads[x] for x in inputs if x in grads]

    return run


def check_compiled(jobs):
    """Each job is a label, a function and its inputs. They share a plan, which is built faster."""
    functions = [with_gradients(function) for _, function, _ in jobs]

    def run_all(all_inputs):
        return [run(*inputs) for run, inputs in zip(functions, all_inputs, strict=True)]

    all_inputs = [list(inputs) for _, _, inputs in jobs]
    compiled = tt.compile(run_all)
    results = zip(jobs, compiled(all_inputs), run_all(all_inputs), strict=True)
    for (label, _, _), found, expected in results:
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_close(*pair, label=f"{label}, result {index}")
    return compiled


def check_lazy(label, program, inputs):
    """A lazy graph of `program` gives eager code's results and gradients."""
    traced = [x.trace() for x in inputs]
    grads = weighted_sum([y.tape_like(traced[0]) for y in program(*traced)]).backward()
    with tt.graph() as g:
        holes = [g.placeholder(*x.shape, dtype=x.dtype) for x in inputs]
        outputs = program(*holes)
        used = [hole for hole, x in zip(holes, traced, strict=True) if x in grads]
        feeds = [hole.given(x) for hole, x in zip(holes, inputs, strict=True)]
        found = g.eval([*outputs, *g.grad(weighted_sum(outputs), used)], feeds)
    for pair in zip(found, with_gradients(program)(*inputs), strict=True):
        assert_close(*pair, label=label)


SIZES = (7, 12, 20, 1, 0)
"""The first gets a plan of its own, the next a plan for any size, and 0 and 1 theirs."""


def check_random_programs(seeds, sizes=SIZES, device="cpu"):
    """The programs share a plan. One that eager code refuses at a size keeps its first inputs."""
    functions = [with_gradients(random_program(seed)[0]) for seed in seeds]
    compiled = tt.compile(
        lambda all_inputs: [f(*x) for f, x in zip(functions, all_inputs, strict=True)]
    )
    for size in sizes:
        all_inputs, expected = [], []
        for seed, function in zip(seeds, functions, strict=True):
            try:
                results = function(*(inputs := _inputs(seed, size)))
            except (tt.TypedTensorError, IndexError, ZeroDivisionError):
                assert size < 7
                results = function(*(inputs := _inputs(seed, sizes[0])))
            all_inputs.append([x.to(device) for x in inputs])
            expected.append(results)
        for seed, *results in zip(seeds, compiled(all_inputs), expected, strict=True):
            for index, pair in enumerate(zip(*results, strict=True)):
                assert_close(*pair, label=f"seed {seed}, size {size}, result {index}")
        assert size != sizes[1] or "for any n0" in compiled.explain()
    return compiled


@contextmanager
def no_compiler():
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setenv("CC", "no-such-compiler")
        warnings.filterwarnings("ignore", ".*run on NumPy")
        yield


@contextmanager
def nothing_built():
    """Fail if a plan needs code that no plan has yet, even if the cache on disk holds it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(toolchain, "kernel_source", lambda bodies: pytest.fail(bodies[0]))
        yield


def random_program(seed, size=7):
    """A function of three tensors, and inputs for it, of which one or two axes have this size.

    The function is the same for any size. Every third seed has NaN and infinities.
    """
    script = _script(seed)

    def program(*inputs):
        values = list(inputs)
        for step in script:
            values.append(_result(values, *step))
        return [values[-1], values[len(values) // 2]]

    return program, _inputs(seed, size)


def _inputs(seed, size):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 4, 5, 8, 17], rng.integers(1, 5))
    shape[rng.integers(len(shape), size=1 + seed % 2)] = size
    arrays = [rng.normal(size=shape) for _ in range(3)]
    if seed % 3 == 0 and size:
        for array in arrays[:2]:
            array.flat[rng.integers(array.size)] = rng.choice([np.nan, np.inf, -np.inf, 0.0])
    return [tt.tensor(array, dtype=tt.f64 if seed % 4 == 0 else tt.f32) for array in arrays]


def _result(values, step, seed, first, second, axis):
    x, y = (
        value if value.ndim else value.unsqueeze(0) for value in (values[first], values[second])
    )
    return step(np.random.default_rng(seed), x, y, axis)


@cache
def _script(seed):
    """Steps on earlier values, whose shapes are seen to fit at two sizes."""
    rng, runs, script = np.random.default_rng([seed, 1]), [_inputs(seed, n) for n in (7, 13)], []
    for number in range(rng.integers(4, 14)):
        shapes = [[value.shape for value in values] for values in zip(*runs, strict=True)]
        first = len(shapes) - 1 if rng.random() < 0.6 else int(rng.integers(len(shapes)))
        peers = [at for at, shape in enumerate(shapes) if shape == shapes[first] and at != first]
        axis = int(rng.integers(max(len(shapes[first][0]), 1)))
        step = (
            _STEPS[rng.integers(len(_STEPS))],
            (seed, number),
            first,
            rng.choice(peers or [first]),
        )
        results = [_result(values, *step, axis) for values in runs]
        if all(0 < result.numel() <= 40_000 and result.ndim <= 6 for result in results):
            script.append((*step[:3], int(step[3]), axis))
            for values, result in zip(runs, results, strict=True):
                values.append(result)
    return script


def _scrambled(rng, like, *shape):
    """Integers of any shape, which a plan can make for itself."""
    return (
        tt.arange(math.prod(shape), device=like.device) * int(rng.integers(100, 999)) % 101
    ).reshape(*shape)


def _weight(rng, like, *shape):
    return (_scrambled(rng, like, *shape).astype(like.dtype) - 50) / 128


def _unary(rng, x, y, axis):
    names = ["relu", "tanh", "sigmoid", "gelu", "silu", "softplus", "abs", "erf", "leaky_relu"]
    return getattr(x, rng.choice(names))()


def _smooth(rng, x, y, axis):
    positive = x.square() + 0.5
    return [positive.log, positive.sqrt, positive.rsqrt, x.tanh().exp, x.tanh().sin][
        rng.integers(5)
    ]()


def _binary(rng, x, y, axis):
    return [x + y, x - 2 * y, x * y.tanh(), x / (y.square() + 1), tt.maximum(x, y + 0.1)][
        rng.integers(5)
    ]


def _reduction(rng, x, y, axis):
    keepdims = bool(rng.integers(2))
    total = getattr(x, rng.choice(["sum", "mean", "max", "min", "logsumexp"]))(axis, keepdims)
    return y - total if keepdims else total


def _along(rng, x, y, axis):
    return getattr(x, rng.choice(["softmax", "log_softmax", "cumsum", "flip"]))(axis)


def _rearranged(rng, x, y, axis):
    x = x.permute(*map(int, rng.permutation(x.ndim)))
    return [x, x.flatten(axis), x.reshape(*x.shape[::-1])][rng.integers(3)]


def _sliced(rng, x, y, axis):
    part = slice(int(rng.choice([0, 1, -2])), None, int(rng.choice([1, 2, -1])))
    return x[(slice(None),) * axis + (part,)]


def _joined(rng, x, y, axis):
    return [tt.concat([x, y.tanh()], axis=axis), tt.stack([y, x], axis=axis)][rng.integers(2)]


def _product(rng, x, y, axis):
    weight = _weight(rng, x, x.shape[-1], int(rng.integers(1, 20)))
    return x @ y.mT / 4 if x.ndim > 1 and rng.integers(2) else x @ weight


def _indexed(rng, x, y, axis):
    if rng.integers(2):
        return x[_scrambled(rng, x, 3) % (2 * x.shape[0]) - x.shape[0]]
    return x.gather(_scrambled(rng, x, *x.shape) % x.shape[axis], axis=axis)


def _selected(rng, x, y, axis):
    return [tt.where(x > 0.25, x, y), x.clamp(-0.5, 0.75), x.nans_to(1.5)][rng.integers(3)]


def _windowed(rng, x, y, axis):
    if x.ndim != 4:
        return x.unsqueeze(axis)
    if rng.integers(2):
        return nn.max_pool2d(x, int(rng.integers(2, 4)), int(rng.integers(1, 3)), 1)
    weight = _weight(rng, x, 5, x.shape[1], 3, 2)
    return nn.conv2d(x.nans_to(0).clamp(-9, 9), weight, stride=int(rng.integers(1, 3)), padding=1)


def _written(rng, x, y, axis):
    x, before = x.clone(), (slice(None),) * axis
    match rng.integers(4):
        case 0:
            x[(*before, slice(1, None))] = y[(*before, slice(-1))]
        case 1:
            x[(*before, -1)] = 0.5
        case 2:
            x[(*before, _scrambled(rng, x, x.shape[axis]) % x.shape[axis])] += y
        case _:
            x[y > 0] = -1.0
    return x


def _scattered(rng, x, y, axis):
    index = _scrambled(rng, x, x.shape[axis]) % x.shape[axis]
    return [x.index_add(index, y, axis), x.roll(2, axis)][rng.integers(2)]


def _padded(rng, x, y, axis):
    mode = str(rng.choice(["constant", "replicate", "circular"]))
    return x.pad((int(rng.integers(2)), -x.shape[axis] % 4), axis=axis, mode=mode)


def _attended(rng, x, y, axis):
    x, y = (z.nans_to(0).clamp(-3, 3) for z in (x, y))
    if x.ndim < 2:
        return nn.layer_norm(x, x.shape)
    return nn.attention(x, y, x, causal=bool(rng.integers(2)))


_STEPS = [_unary, _smooth, _binary, _binary, _reduction, _along, _rearranged, _sliced, _joined]
_STEPS += [_product, _indexed, _selected, _windowed, _written, _scattered, _padded, _attended]
