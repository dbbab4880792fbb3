"""Comparing compiled code with eager code, and the random programs to do it on."""

import math
import warnings
from contextlib import contextmanager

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


@contextmanager
def no_compiler():
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setenv("CC", "no-such-compiler")
        warnings.filterwarnings("ignore", ".*run on NumPy")
        yield


@contextmanager
def built_code():
    """The set of the kernels that plans have asked the C compiler for."""
    found, build = set(), toolchain.build
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(toolchain, "build", lambda bodies: found.update(bodies) or build(bodies))
        yield found


def random_program(seed):
    """A function of three tensors, and inputs for it. Every third seed has NaN and infinities."""
    rng = np.random.default_rng(seed)
    shape = tuple(int(n) for n in rng.choice([1, 2, 3, 4, 5, 8, 17], rng.integers(1, 5)))
    arrays = [rng.normal(size=shape) for _ in range(3)]
    if seed % 3 == 0:
        for array in arrays[:2]:
            array.flat[rng.integers(array.size)] = rng.choice([np.nan, np.inf, -np.inf, 0.0])
    dtype = tt.f64 if seed % 4 == 0 else tt.f32

    def program(*inputs):
        choices, values = np.random.default_rng([seed, 1]), list(inputs)
        for _ in range(choices.integers(4, 14)):
            x = values[-1 if choices.random() < 0.6 else choices.integers(len(values))]
            x = x if x.ndim else x.unsqueeze(0)
            peers = [y for y in values if y.shape == x.shape and y is not x] or [x]
            step = _STEPS[choices.integers(len(_STEPS))]
            result = step(
                choices, x, peers[choices.integers(len(peers))], int(choices.integers(x.ndim))
            )
            if np.prod(result.shape) <= 20_000 and result.ndim <= 6:
                values.append(result)
        return [values[-1], values[len(values) // 2]]

    return program, [tt.tensor(array, dtype=dtype) for array in arrays]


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
    part = slice(int(rng.integers(x.shape[axis])), None, int(rng.choice([1, 2, -1])))
    return x[(slice(None),) * axis + (part,)]


def _joined(rng, x, y, axis):
    return [tt.concat([x, y.tanh()], axis=axis), tt.stack([y, x], axis=axis)][rng.integers(2)]


def _product(rng, x, y, axis):
    weight = tt.tensor(rng.normal(size=(x.shape[-1], int(rng.integers(1, 20)))) / 4, dtype=x.dtype)
    return x @ y.mT / 4 if x.ndim > 1 and rng.integers(2) else x @ weight


def _indexed(rng, x, y, axis):
    if rng.integers(2):
        return x[tt.tensor(rng.integers(-x.shape[0], x.shape[0], 3))]
    return x.gather(tt.tensor(rng.integers(x.shape[axis], size=x.shape)), axis=axis)


def _selected(rng, x, y, axis):
    return [tt.where(x > 0.25, x, y), x.clamp(-0.5, 0.75), x.nans_to(1.5)][rng.integers(3)]


def _windowed(rng, x, y, axis):
    if x.ndim != 4:
        return x.unsqueeze(axis)
    if rng.integers(2):
        return nn.max_pool2d(x, int(rng.integers(2, 4)), int(rng.integers(1, 3)), 1)
    weight = tt.tensor(rng.normal(size=(5, x.shape[1], 3, 2)) / 4, dtype=x.dtype)
    return nn.conv2d(x.nans_to(0).clamp(-9, 9), weight, stride=int(rng.integers(1, 3)), padding=1)


_STEPS = [_unary, _smooth, _binary, _binary, _reduction, _along, _rearranged, _sliced, _joined]
_STEPS += [_product, _indexed, _selected, _windowed]
