"""What the tests of ops share."""

import numpy as np

import typedtensor as tt
from support.closeness import assert_close
from typedtensor._devices.dtypes import TO_NUMPY
from typedtensor._ops.base import Concrete, Op
from typedtensor._ops.tuples import unpack

FLOATS = (tt.f16, tt.bf16, tt.f32, tt.f64)
TOLERANCE = {tt.f64: 1e-10, tt.f32: 2e-5, tt.f16: 4e-3, tt.bf16: 3e-2}


def wide(x):
    """A tensor of ours or of PyTorch's, as a NumPy array in which floats are float64."""
    if isinstance(x, tt.Tensor):
        return x.data().astype(np.float64) if x.dtype in FLOATS else x.data()
    return (x.double() if x.is_floating_point() else x).detach().numpy()


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def weights_for(shape):
    """Fixed weights for a loss, which every float dtype holds exactly."""
    return np.random.default_rng(1).integers(-8, 9, shape) / 4


def value_and_gradients(call, tensors):
    """The results, and the gradient of their weighted sum for each float input."""
    tensors = [x.trace() if x.dtype in FLOATS else x for x in tensors]
    results = as_tuple(call(*tensors))
    terms = [
        (y.astype(tt.f64) * tt.tensor(weights_for(y.shape))).sum()
        for y in results
        if y.dtype in FLOATS
    ]
    variables = [x for x in tensors if x.dtype in FLOATS]
    if not terms or not variables:
        return results, []
    grads = sum(terms).backward()
    return results, [grads[x] if x in grads else tt.zeros_like(x) for x in variables]


def torch_value_and_gradients(torch, call, arrays):
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    results = as_tuple(call(*tensors))
    terms = [(y * torch.tensor(weights_for(y.shape))).sum() for y in results if y.requires_grad]
    variables = [x for x in tensors if x.requires_grad]
    if not terms:
        return results, []
    return results, torch.autograd.grad(sum(terms), variables, materialize_grads=True)


def assert_agrees_with_torch(torch, ours, theirs, tensors, tolerance, note=""):
    """PyTorch works in float64, on the very numbers that our tensors hold."""
    values, grads = value_and_gradients(ours, tensors)
    wanted_values, wanted_grads = torch_value_and_gradients(torch, theirs, map(wide, tensors))
    for found, wanted in zip([*values, *grads], [*wanted_values, *wanted_grads], strict=True):
        assert_close(wide(found), wide(wanted), tolerance, note, scaled=True)
    for grad, x in zip(grads, [x for x in tensors if x.dtype in FLOATS], strict=False):
        assert grad.dtype is x.dtype, note
    return values


def gradient(function, data, dtype=tt.f32):
    """The gradient of `function(x).sum()`, as nested lists."""
    x = tt.tensor(data, dtype=dtype).trace()
    return function(x).sum().backward()[x].tolist()


_OF_TRANSFORMS = {"Loop", "Holder", "Scan", "While", "Cond", "Recompute", "Barrier", "Vmap"}
_OF_TRANSFORMS |= {"Mapped", "_Entrance"}


def library_ops():
    """Every subclass of `Op` that the package defines, but for those that `transforms/` tests."""
    found, pending = set(), [Op]
    while pending:
        for cls in pending.pop().__subclasses__():
            pending.append(cls)
            if cls.__module__.startswith("typedtensor.") and cls.__name__ not in _OF_TRANSFORMS:
                found.add(cls)
    return found


def checking_specs(call):
    """`Op.__call__`, but it fails if any array has another shape or dtype than its spec."""

    def checked(op, *inputs):
        result = call(op, *inputs)
        for part in unpack(result) if isinstance(result, Concrete) else ():
            assert isinstance(part.array, np.ndarray), op
            assert (part.array.shape, part.array.dtype) == (part.shape, TO_NUMPY[part.dtype]), op
        return result

    return checked
