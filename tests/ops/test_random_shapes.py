"""Each op against PyTorch, in value and gradient, at every rank and float dtype.

A recipe takes a source of random choices and a shape, and gives our call, PyTorch's and the inputs,
or nothing where the op does not apply to that shape.
"""

import math
import operator
import random

import numpy as np
import pytest
from support.ops import FLOATS, TOLERANCE, assert_agrees_with_torch, wide

import typedtensor as tt

RECIPES = {}


class Choices(random.Random):
    def shape(self, rank):
        sizes = [self.choice([1, 1, 2, 2, 3, 4][: 9 - rank]) for _ in range(rank)]
        if rank and self.random() < 0.2:
            sizes[self.randrange(rank)] = 0
        return tuple(sizes)

    def array(self, shape, draw):
        return np.array([draw() for _ in range(math.prod(shape))]).reshape(shape)

    def floats(self, shape):
        return self.array(shape, lambda: self.gauss(0, 1))

    def positive(self, shape):
        return self.array(shape, lambda: self.uniform(0.5, 2))

    def distinct(self, shape):
        """Numbers that stay apart in bf16."""
        count = math.prod(shape)
        ranks = np.array(self.sample(range(count), count), float).reshape(shape)
        return (ranks % 64 + 64) * 2.0 ** (ranks // 64 - 6)

    def ids(self, shape, size):
        return self.array(shape, lambda: self.randrange(size)).astype(np.int64)

    def mask(self, shape):
        return self.ids(shape, 2).astype(bool)

    def axis(self, shape):
        return self.randrange(-len(shape), len(shape))

    def axes(self, shape):
        chosen = self.sample(range(len(shape)), self.randint(1, len(shape)))
        return tuple(axis - self.choice([0, len(shape)]) for axis in chosen)

    def within(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.choice([1, n, n]) for n in shape[self.randint(0, len(shape)) :])


def recipe(*names):
    def register(function):
        RECIPES.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


def alike(call, *arrays):
    return call, call, arrays


@recipe("relu", "sin", "cos", "exp", "sigmoid", "tanh", "square", "abs", "sign", "erf", "clone")
def unary(name, torch, r, shape):
    return alike(operator.methodcaller(name), r.floats(shape))


@recipe("log", "sqrt", "rsqrt")
def of_positives(name, torch, r, shape):
    return alike(operator.methodcaller(name), r.positive(shape))


@recipe("gelu", "silu", "softplus", "leaky_relu")
def activation(name, torch, r, shape):
    options = {"approximate": r.choice(["none", "tanh"])} if name == "gelu" else {}
    theirs = getattr(torch.nn.functional, name)
    return operator.methodcaller(name, **options), lambda x: theirs(x, **options), [r.floats(shape)]


@recipe("add", "sub", "mul", "truediv", "pow", "lt", "ge", "eq")
def binary(name, torch, r, shape):
    operands = r.sample([r.positive(shape), r.positive(r.within(shape))], 2)
    return alike(getattr(operator, name), *operands)


@recipe("minimum", "maximum")
def extremum(name, torch, r, shape):
    ties = [r.ids(s, 3).astype(float) for s in r.sample([shape, r.within(shape)], 2)]
    return getattr(tt, name), getattr(torch, name), ties


@recipe()
def clamp(name, torch, r, shape):
    return alike(lambda x: x.clamp(1.0, 3.0), r.ids(shape, 5).astype(float))


@recipe()
def where(name, torch, r, shape):
    first, second, third = r.sample([shape, r.within(shape), r.within(shape)], 3)
    return tt.where, torch.where, [r.mask(first), r.floats(second), r.floats(third)]


@recipe()
def masked_fill(name, torch, r, shape):
    return alike(lambda x, m: x.masked_fill(m, 2.0), r.floats(shape), r.mask(r.within(shape)))


@recipe()
def matmul(name, torch, r, shape):
    if shape:
        rows = (*r.within(shape[:-2]), shape[-1], r.randrange(4))
        return alike(operator.matmul, r.floats(shape), r.floats(r.choice([rows, rows, shape[-1:]])))


@recipe("sum", "mean", "max", "min", "var", "std", "norm", "logsumexp")
def reduction(name, torch, r, shape):
    axes, keep = r.axes(shape) if shape else (), r.random() < 0.5
    count = math.prod(shape[axis] for axis in axes)
    if (name in ("max", "min") and count == 0) or (name in ("var", "std") and 0 in shape):
        return None
    theirs = {
        "max": lambda x: x.amax(axes, keep),
        "min": lambda x: x.amin(axes, keep),
        "var": lambda x: x.var(axes, correction=0, keepdim=keep),
        "std": lambda x: x.std(axes, correction=0, keepdim=keep),
        "norm": lambda x: torch.linalg.vector_norm(x, 2, axes, keep),
        "logsumexp": lambda x: x.logsumexp(axes or 0, keep),
    }.get(name, operator.methodcaller(name, axes, keep))
    data = r.ids(shape, 4).astype(float) if name in ("max", "min") else r.floats(shape)
    return operator.methodcaller(name, axis=axes, keepdims=keep), theirs, [data]


@recipe("softmax", "log_softmax", "cumsum")
def along_an_axis(name, torch, r, shape):
    return alike(operator.methodcaller(name, r.axis(shape) if shape else -1), r.floats(shape))


@recipe("argmax", "argmin")
def position(name, torch, r, shape):
    if shape and shape[axis := r.axis(shape)]:
        call = operator.methodcaller(name, axis, r.random() < 0.5)
        return alike(call, r.ids(shape, 3).astype(float))


@recipe()
def reshape(name, torch, r, shape):
    sizes = r.sample(shape, len(shape))
    return lambda x: x.reshape(*sizes), lambda x: x.reshape(sizes), [r.floats(shape)]


@recipe()
def permute(name, torch, r, shape):
    order = r.sample(range(len(shape)), len(shape))
    return lambda x: x.permute(*order), lambda x: x.permute(order), [r.floats(shape)]


@recipe()
def flatten(name, torch, r, shape):
    ends = sorted(r.randrange(len(shape) or 1) for _ in range(2))
    return alike(lambda x: x.flatten(*ends), r.floats(shape))


@recipe()
def unsqueeze(name, torch, r, shape):
    axis = r.axis((*shape, 1))
    return alike(lambda x: (x.unsqueeze(axis), x.unsqueeze(axis).squeeze(axis)), r.floats(shape))


@recipe()
def broadcast_to(name, torch, r, shape):
    return lambda x: x.broadcast_to(*shape), lambda x: x.expand(shape), [r.floats(r.within(shape))]


@recipe("split", "chunk")
def cutting(name, torch, r, shape):
    if shape:
        return alike(operator.methodcaller(name, r.randint(1, 4), r.axis(shape)), r.floats(shape))


def resized(shape, axis, size):
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


@recipe()
def concat(name, torch, r, shape):
    if shape:
        axis = r.axis(shape)
        parts = [r.floats(resized(shape, axis, r.randrange(3))) for _ in range(r.randint(1, 3))]
        return lambda *xs: tt.concat(xs, axis), lambda *xs: torch.cat(xs, axis), parts


@recipe()
def stack(name, torch, r, shape):
    axis, parts = r.axis((*shape, 1)), [r.floats(shape) for _ in range(r.randint(1, 3))]
    return lambda *xs: tt.stack(xs, axis), lambda *xs: torch.stack(xs, axis), parts


@recipe()
def with_slice(name, torch, r, shape):
    if shape:
        axis = r.axis(shape)
        start, stop = sorted(r.randint(0, shape[axis]) for _ in range(2))
        given = r.choice([start, tt.tensor(start)])
        return (
            lambda x, value: x.with_slice(value, axis, given),
            lambda x, value: x.slice_scatter(value, axis, start, stop),
            [r.floats(shape), r.floats(resized(shape, axis, stop - start))],
        )


@recipe()
def pad(name, torch, r, shape):
    padded = shape[::-1][: r.randint(0, len(shape))]
    widths = [r.randint(-1 if size > 2 else 0, 1) for size in padded for _ in range(2)]
    value = r.choice([0, 1.5])
    return (
        lambda x: x.pad(widths, value=value),
        lambda x: torch.nn.functional.pad(x, widths, value=value),
        [r.floats(shape)],
    )


@recipe()
def roll(name, torch, r, shape):
    if shape:
        axes = r.axes(shape)
        shifts = tuple(r.randint(-5, 5) for _ in axes)
        return alike(lambda x: (x.roll(shifts, axes), x.roll(shifts[0])), r.floats(shape))


@recipe()
def flip(name, torch, r, shape):
    return alike(operator.methodcaller(name, r.axes(shape) if shape else ()), r.floats(shape))


@recipe("tril", "triu")
def triangle(name, torch, r, shape):
    if len(shape) > 1:
        return alike(operator.methodcaller(name, r.randint(-3, 3)), r.floats(shape))


@recipe("gather", "scatter_add")
def by_index(name, torch, r, shape):
    if shape:
        axis = r.axis(shape)
        picks = resized(shape, axis, r.randrange(4) if shape[axis] else 0)
        sources = [r.floats(picks)] if name == "scatter_add" else []
        return (
            lambda x, *rest: getattr(x, name)(*rest, axis=axis),
            lambda x, *rest: getattr(x, name)(axis, *rest),
            [r.floats(shape), r.ids(picks, shape[axis]), *sources],
        )


@recipe()
def sort(name, torch, r, shape):
    if shape:
        axis, descending = r.axis(shape), r.random() < 0.5
        return (
            lambda x: x.sort(axis, descending),
            lambda x: x.sort(dim=axis, descending=descending, stable=True),
            [r.ids(shape, 3).astype(float)],
        )


@recipe()
def topk(name, torch, r, shape):
    if shape:
        axis = r.axis(shape)
        call = operator.methodcaller(name, r.randint(0, shape[axis]), axis, r.random() < 0.5)
        return alike(call, r.distinct(shape))


@recipe()
def einsum(name, torch, r, shape):
    sizes = dict(zip("abcdeZ", shape, strict=False))
    terms = [
        r.choices(list(sizes), k=r.randint(0, min(len(sizes), 3))) for _ in range(r.randint(1, 3))
    ]
    used = sorted({letter for term in terms for letter in term})
    lead = r.shape(r.randrange(3))
    leads = [lead, *(r.within(lead) for _ in terms[1:])]
    output = "->..." + "".join(r.sample(used, r.randint(0, len(used))))
    pattern = ",".join("..." + "".join(term) for term in terms) + r.choice([output, output, ""])
    return (
        lambda *xs: tt.einsum(pattern, *xs),
        lambda *xs: torch.einsum(pattern, *xs),
        [r.floats((*a, *map(sizes.get, term))) for a, term in zip(leads, terms, strict=True)],
    )


@recipe()
def rearrange(name, torch, r, shape):
    import einops

    def grouped(names):
        cuts = sorted(r.randint(0, len(names)) for _ in range(r.randrange(4)))
        return [names[a:b] for a, b in zip([0, *cuts], [*cuts, len(names)], strict=True)]

    sizes = {f"axis{i}": size or 2 for i, size in enumerate(shape)}
    sides = grouped(list(sizes)), grouped(r.sample(list(sizes), len(sizes)))
    left, right = (" ".join(f"({' '.join(group)})" for group in side) for side in sides)
    pattern = f"{left} ... -> " + r.choice([f"... {right}", f"{right} (...)"])
    given = {name: sizes[name] for group in sides[0] for name in group[1:]}
    start = [math.prod(map(sizes.get, group)) for group in sides[0]]
    return (
        lambda x: tt.rearrange(x, pattern, **given),
        lambda x: einops.rearrange(x, pattern, **given),
        [r.floats((*start, *r.shape(r.randrange(3))))],
    )


def trials(name, torch, dtypes, repeats):
    function = RECIPES[name]
    r, count = Choices(name), 0
    for rank in range(7):
        for dtype in dtypes * repeats:
            if made := function(name, torch, r, r.shape(rank)):
                count += 1
                yield *made, dtype
    assert count >= 3 * len(dtypes)


@pytest.mark.parametrize("name", RECIPES)
def test_floats(name, torch):
    for ours, theirs, arrays, dtype in trials(name, torch, FLOATS, repeats=2):
        tensors = [tt.tensor(x, dtype=dtype if x.dtype.kind == "f" else None) for x in arrays]
        note = f"{dtype} {[x.shape for x in tensors]}"
        results = assert_agrees_with_torch(torch, ours, theirs, tensors, TOLERANCE[dtype], note)
        for y in results:
            assert y.dtype in (dtype, tt.i64, tt.bool_)
            assert type(y).__name__ == (f"Tensor{y.ndim}D" if y.ndim < 7 else "Tensor")


MOVING = [
    *("reshape", "permute", "flatten", "unsqueeze", "broadcast_to", "split", "chunk", "concat"),
    *(
        "stack",
        "with_slice",
        "roll",
        "flip",
        "tril",
        "triu",
        "gather",
        "sort",
        "rearrange",
        "where",
    ),
    *("clone", "max", "min", "argmax", "argmin", "lt", "ge", "eq", "sum", "cumsum"),
]
COUNTING = [
    *("add", "sub", "mul", "pow", "minimum", "maximum", "relu", "abs", "sign", "square"),
    *("matmul", "einsum", "scatter_add"),
]


@pytest.mark.parametrize("name", [*MOVING, *COUNTING])
def test_integers_and_masks(name, torch):
    """Small values, on which PyTorch's float64 result is exact, and wraps as u8 does."""
    dtypes = (tt.u8, tt.i32, tt.i64, *[tt.bool_] * (name in MOVING))
    for ours, theirs, arrays, dtype in trials(name, torch, dtypes, repeats=1):
        tensors = [
            tt.tensor(abs(x).round().clip(0, 3)).astype(dtype)
            if x.dtype.kind == "f"
            else tt.tensor(x)
            for x in arrays
        ]
        exact = [
            torch.tensor(x.data().astype(a.dtype)) for x, a in zip(tensors, arrays, strict=True)
        ]
        found, wanted = ours(*tensors), theirs(*exact)
        pairs = zip(found, wanted, strict=True) if isinstance(found, tuple) else [(found, wanted)]
        for y, reference in pairs:
            expected = wide(reference).astype(np.int64).astype(y.data().dtype)
            np.testing.assert_array_equal(y.data(), expected, strict=True)
            if reference.is_floating_point():
                assert y.dtype is (tt.i64 if name in ("sum", "cumsum") else dtype)
