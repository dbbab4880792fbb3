"""Running one of PyTorch's own op samples in both libraries, and saying how the two compare."""

import inspect
from typing import NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as trees

import typedtensor as tt

DTYPES = {
    torch.float16: tt.f16,
    torch.bfloat16: tt.bf16,
    torch.float32: tt.f32,
    torch.float64: tt.f64,
    torch.int32: tt.i32,
    torch.int64: tt.i64,
    torch.uint8: tt.u8,
    torch.bool: tt.bool_,
}


class Unsupported(Exception):
    """The sample has an option or a dtype that the library lacks."""


def only_if(condition):
    if not condition:
        raise Unsupported


class Verdict(NamedTuple):
    kind: str  # "agrees", "refused", "unsupported" or "differs"; a crash is raised
    detail: str = ""


def judge(info, ours, sample, tolerance):
    options = {k: v for k, v in sample.kwargs.items() if k not in ("device", "requires_grad")}
    leaves, layout = trees.tree_flatten(((sample.input, *sample.args), options))

    def call(function, values):
        arguments, keywords = trees.tree_unflatten(values, layout)
        return trees.tree_leaves(function(*arguments, **keywords), _is_shape)

    try:
        given = [_translated(leaf) for leaf in leaves]
        call(inspect.signature(ours).bind, given)
        wanted, weights, wanted_grads = _in_torch(lambda values: call(info, values), leaves)
    except (Unsupported, TypeError, RuntimeError):
        return Verdict("unsupported")
    given = [x.trace() if at in wanted_grads else x for at, x in enumerate(given)]
    try:
        found = call(ours, given)
    except Unsupported:
        return Verdict("unsupported")
    except tt.TypedTensorError as error:
        return Verdict("refused", str(error))
    if len(found) != len(wanted):
        return Verdict("differs", f"{len(found)} results, not {len(wanted)}")
    for at, pair in enumerate(zip(found, wanted, strict=True)):
        if difference := _difference(*pair, tolerance):
            return Verdict("differs", f"result {at}: {difference}")
    if wanted_grads:
        loss = sum((found[at] * _translated(w)).sum().astype(tt.f64) for at, w in weights.items())
        grads = loss.backward()
        for at, grad in wanted_grads.items():
            ours = grads[given[at]] if given[at] in grads else tt.zeros_like(given[at])
            if difference := _difference(ours, grad, tolerance):
                return Verdict("differs", f"gradient {at}: {difference}")
    return Verdict("agrees")


def _is_shape(value):
    return isinstance(value, torch.Size)


def _translated(leaf):
    if isinstance(leaf, torch.dtype):
        only_if(leaf in DTYPES)
        return DTYPES[leaf]
    if not isinstance(leaf, torch.Tensor):
        only_if(not isinstance(leaf, complex))
        return tuple(leaf) if _is_shape(leaf) else leaf
    only_if(leaf.dtype in DTYPES and leaf.layout == torch.strided and leaf.ndim < 32)
    plain = leaf.detach().double() if leaf.is_floating_point() else leaf.detach()
    return tt.tensor(plain.numpy()).astype(DTYPES[leaf.dtype])


def _in_torch(call, leaves):
    """The results, a weight for each differentiable one, and the gradients of the weighted sum."""
    leaves = [
        x.detach().clone().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
        for x in leaves
    ]
    results = call(leaves)
    only_if(not any(y is NotImplemented for y in results))
    rng = np.random.default_rng(0)
    weights = {
        at: torch.tensor(rng.integers(2, 7, tuple(y.shape)) / 4).to(y.dtype)
        for at, y in enumerate(results)
        if torch.is_tensor(y) and y.requires_grad
    }
    if weights:
        sum((results[at] * weight).sum() for at, weight in weights.items()).backward()
    grads = {at: x.grad for at, x in enumerate(leaves) if getattr(x, "grad", None) is not None}
    return results, weights, grads


def _difference(found, wanted, tolerance):
    if found is None:
        return ""
    if not torch.is_tensor(wanted):
        return "" if found == wanted else f"{found}, not {wanted}"
    kinds = (found.shape, found.dtype), (tuple(wanted.shape), DTYPES.get(wanted.dtype))
    if kinds[0] != kinds[1]:
        return f"{kinds[0]}, not {kinds[1]}"
    ours, theirs = found.detach().astype(tt.f64).numpy(), wanted.detach().double().numpy()
    if wanted.is_floating_point():
        tolerance = max(tolerance, 4 * torch.finfo(wanted.dtype).eps)
        sizes = abs(theirs[np.isfinite(theirs)])
        scale = max(1.0, np.median(sizes)) if sizes.size else 1.0
        wrong = ~np.isclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True)
    else:
        wrong = found.numpy() != wanted.numpy()
    return f"{ours[wrong][0]}, not {theirs[wrong][0]}" if wrong.any() else ""
