"""The table of op cases. Tests of derivatives, dtypes, PyTorch and the compiler all run it."""

import math
import operator
from importlib import import_module
from pathlib import Path

import numpy as np

import typedtensor as tt
from support.op_case import Case
from typedtensor import nn
from typedtensor._ops.activations import Prelu
from typedtensor._tensor.core import apply

M, V, CUBE = (3, 4), (4,), (2, 3, 4)
POSITIVE = np.array([[0.4, 1.3, 2.2, 0.7], [3.1, 0.9, 1.6, 2.7], [0.6, 1.9, 1.1, 2.4]])
# No two are close, and none is near 0, ±0.5 or ±1, in any dtype.
SPREAD = np.array([[0.3, -1.2, 2.1, 0.8], [-0.7, 1.6, -0.2, -2.4], [1.3, -1.8, 0.15, 2.7]])
MASK = np.array([[1, 0, 0, 1], [0, 0, 1, 0], [1, 1, 0, 1]], bool)
IDS = np.array([[2, 0], [3, 3], [1, 2]])
COUNTS = np.array([[3, -1, 4, 1], [5, 9, -2, 6], [5, 3, 5, 0]])


def same(name, call, *inputs):
    """A case that PyTorch spells as we do."""
    return Case(name, call, inputs, lambda torch, *tensors: call(*tensors))


def case(name, call, torch, *inputs):
    return Case(name, call, inputs, torch)


def functional(torch):
    return torch.nn.functional


def slope_of_sine(x):
    x = x.trace()
    return tt.grad(x.sin() * 3, x)


def seeded():
    return np.random.default_rng(0)


OPERATORS = [
    *(
        same(f"{op.__name__} {label}", op, *inputs)
        for op in (operator.add, operator.sub, operator.mul, operator.truediv)
        for label, inputs in {
            "equal shapes": (M, POSITIVE),
            "a row": (M, POSITIVE[0]),
            "a column and a row": ((3, 1), POSITIVE[:1]),
            "a scalar tensor": ((), POSITIVE),
        }.items()
    ),
    same("numbers on either side", lambda x: (2 - x) * 3 + 1.5 / x - x / 4, POSITIVE),
    same("remainder", lambda a, b: (a % b, a % -0.625), SPREAD, POSITIVE[1] + 0.03),
    case(
        "floor_divide",
        lambda a, b: (a // b, a // -0.625),
        lambda torch, a, b: tuple(a.div(by, rounding_mode="floor") for by in (b, -0.625)),
        SPREAD,
        POSITIVE[1] + 0.03,
    ),
    same("integer division", lambda a, b: (a // b, a % b, a // -2, 7 % b), COUNTS, COUNTS[1]),
    same("negate", operator.neg, M),
    same("power", operator.pow, POSITIVE, SPREAD[0]),
    same("power of a number", lambda x: 2.5**x, M),
    *(same(f"power {p}", lambda x, p=p: x**p, SPREAD) for p in (0, 1, 2, 3, 4, 5, -1, -2)),
    *(same(f"power {p}", lambda x, p=p: x**p, POSITIVE) for p in (0.5, -0.5, 1.7)),
    same(
        "comparisons",
        lambda a, b: (a < b, a <= b, a > b, a >= b, a == b, a != b),
        SPREAD,
        SPREAD[1],
    ),
    same("logic", lambda a, b: (a & b, a | b, a ^ b, ~a), MASK, MASK[2]),
    same("integer arithmetic", lambda a, b: (a * b - 3 + -a, a**2, a.abs()), COUNTS, COUNTS[0]),
    same("integer product", lambda a: a @ a.T, COUNTS),
    *(
        same(f"matmul {a} {b}", operator.matmul, a, b)
        for a, b in [
            (M, (4, 2)),
            (V, V),
            (V, (4, 2)),
            (M, V),
            (CUBE, (4, 2)),
            (CUBE, (2, 4, 2)),
            (M, (2, 4, 2)),
            (V, (2, 4, 2)),
            ((2, 1, 2, 3), (1, 2, 3, 2)),
            ((3, 0), (0, 2)),
        ]
    ),
]

ELEMENTWISE = [
    *(
        same(name, operator.methodcaller(name), SPREAD)
        for name in (
            "relu",
            "sin",
            "cos",
            "exp",
            "sigmoid",
            "tanh",
            "square",
            "abs",
            "sign",
            "erf",
            "clone",
            "expm1",
            "floor",
            "ceil",
            "round",
        )
    ),
    *(same(name, operator.methodcaller(name), POSITIVE) for name in ("log", "sqrt", "rsqrt")),
    same("log1p", lambda x: x.log1p(), POSITIVE),
    same(
        "isnan and isfinite",
        lambda x, n: (x.log().isnan(), x.relu().log().isfinite(), n.isnan(), n.isfinite()),
        SPREAD,
        COUNTS,
    ),
    case("ln", lambda x: x.ln(), lambda torch, x: x.log(), POSITIVE),
    *(
        case(
            name,
            operator.methodcaller(name),
            lambda t, x, n=name: getattr(functional(t), n)(x),
            SPREAD,
        )
        for name in ("gelu", "silu", "softplus", "leaky_relu")
    ),
    case(
        "gelu tanh",
        lambda x: x.gelu("tanh"),
        lambda t, x: functional(t).gelu(x, approximate="tanh"),
        SPREAD,
    ),
    same("clamp", lambda x: (x.clamp(-1.0, 0.5), x.clamp(min=0.5), x.clamp(max=0.5)), SPREAD),
    same(
        "clamp by tensors",
        lambda x, low, high: x.clamp(low, high),
        SPREAD,
        np.full(4, -0.5),
        np.array(1.0),
    ),
    case(
        "nans_to",
        lambda x: x.masked_fill(x > 1, math.nan).nans_to(7.0),
        lambda torch, x: x.masked_fill(x > 1, math.nan).nan_to_num(7.0),
        SPREAD,
    ),
    case(
        "value_mask",
        lambda x, mask: x.value_mask(mask.astype(x.dtype), 1.0),
        lambda torch, x, mask: x.masked_fill(mask, 1.0),
        M,
        MASK,
    ),
    same("masked_fill", lambda x, mask: x.masked_fill(mask, -2.0), CUBE, MASK),
    same("masked_fill by a tensor", lambda x, mask, fill: x.masked_fill(mask, fill), M, MASK, ()),
    case("where", tt.where, lambda torch, *xs: torch.where(*xs), MASK, (3, 1), V),
    case("maximum", tt.maximum, lambda torch, a, b: torch.maximum(a, b), SPREAD, np.full(4, 0.5)),
    case("minimum", tt.minimum, lambda torch, a, b: torch.minimum(a, b), SPREAD, np.full(4, 0.5)),
    case("dropout", lambda x: x.trace().dropout(0.25, seeded()), None, M),
    case("astype", lambda x: x.astype(tt.f64), lambda torch, x: x.double(), M),
    case("astype to integers", lambda x: x.astype(tt.i32), lambda torch, x: x.int(), SPREAD),
    case("grad", slope_of_sine, lambda t, x: x.cos() * 3, V),
]

REDUCTIONS = [
    *(
        case(
            f"{name} over {axis}",
            lambda x, name=name, axis=axis, keep=keep: getattr(x, name)(axis=axis, keepdims=keep),
            lambda torch, x, f=reference, axis=axis, keep=keep: f(
                x, (0, 1, 2) if axis is None else axis, keep
            ),
            SPREAD.reshape(2, 3, 2),
        )
        for name, reference in {
            "sum": lambda x, axis, keep: x.sum(axis, keep),
            "mean": lambda x, axis, keep: x.mean(axis, keep),
            "max": lambda x, axis, keep: x.amax(axis, keep),
            "min": lambda x, axis, keep: x.amin(axis, keep),
            "var": lambda x, axis, keep: x.var(axis, correction=0, keepdim=keep),
            "std": lambda x, axis, keep: x.std(axis, correction=0, keepdim=keep),
            "norm": lambda x, axis, keep: x.norm(2, axis, keep),
            "logsumexp": lambda x, axis, keep: x.logsumexp(axis, keep),
        }.items()
        for axis, keep in [(None, False), (-1, False), ((0, 2), True)]
    ),
    same("prod", lambda x: (x.prod(), x.prod(0), x.prod(-1, True), x[:0].prod(0)), SPREAD),
    same("prod with zeros", lambda x: x.prod(1), np.array([[2.0, 0, 3], [0, 0.5, 0], [1, 2, 3]])),
    same("cumprod", lambda x: (x.cumprod(0), x.flatten().cumprod(-1)), SPREAD * (SPREAD > -2)),
    same("products of masks and integers", lambda m, n: (m.prod(0), n.cumprod(1)), MASK, COUNTS),
    same("var corrected", lambda x: x.var(1, correction=1), M),
    same("argmax and argmin", lambda x: (x.argmax(), x.argmax(0), x.argmin(1, True)), SPREAD),
    same("any and all", lambda x: (x.any(), x.all(0), x.any(1, True)), MASK),
    same("sums of masks and integers", lambda m, n: (m.sum(0), n.sum(), n.cumsum(1)), MASK, COUNTS),
    *(
        same(f"{name} over {axis}", operator.methodcaller(name, axis), M)
        for name in ("softmax", "log_softmax", "cumsum")
        for axis in (0, -1)
    ),
    case("sum_last_dim", lambda x: x.sum_last_dim(), lambda torch, x: x.sum(-1), M),
    case("max_last_dim", lambda x: x.max_last_dim(), lambda torch, x: x.amax(-1), SPREAD),
    case(
        "gather_last_dim",
        lambda x, i: x.gather_last_dim(i),
        lambda torch, x, i: x.gather(-1, i[:, None])[:, 0],
        M,
        IDS[:, 0],
    ),
]

LAYOUT = [
    same("reshape", lambda x: x.reshape(2, -1), M),
    same("reshape of a transpose", lambda x: x.T.reshape(2, 6), M),
    same("flatten", lambda x: x.flatten(1), CUBE),
    same("squeeze and unsqueeze", lambda x: x.unsqueeze(-1).squeeze(1), (3, 1)),
    same("permute", lambda x: x.permute(2, 0, 1), CUBE),
    same("swapaxes and mT", lambda x: x.swapaxes(0, -1).mT, CUBE),
    case("broadcast_to", lambda x: x.broadcast_to(2, 3, 4), lambda t, x: x.expand(CUBE), (3, 1)),
    same("split", lambda x: (*x.split(3, 1), *x.split([1, 0, 2])), M),
    same("chunk", lambda x: x.chunk(2, -1), M),
    same("unbind", lambda x: (*x.unbind(), *x.unbind(-1)), M),
    same("tile", lambda x: (x.tile(2), x.tile(2, 1, 3), x.tile(1, 1), x.tile(0, 2)), (2, 3)),
    same("repeat_interleave", lambda x: (x.repeat_interleave(2), x.repeat_interleave(3, -2)), M),
    same("iteration", lambda x: list(x), M),
    case("concat", lambda *xs: tt.concat(xs, -1), lambda t, *xs: t.cat(xs, -1), M, (3, 0), (3, 2)),
    case("concat of one twice", lambda x: tt.concat([x, x]), lambda t, x: t.cat([x, x]), M),
    case("stack", lambda *xs: tt.stack(xs, 1), lambda t, *xs: t.stack(xs, 1), M, M),
    case(
        "concat and stack of many",
        lambda a, b: (tt.concat([a, b, b] * 22), tt.stack([a, a, b] * 22, -1)),
        lambda t, a, b: (t.cat([a, b, b] * 22), t.stack([a, a, b] * 22, -1)),
        (2,),
        (2,),
    ),
    case("stack of scalars", lambda *xs: tt.stack(xs), lambda t, *xs: t.stack(xs), (), (), ()),
    case(
        "with_slice",
        lambda x, v: x.with_slice(v, axis=1, start=1),
        lambda torch, x, v: x.slice_scatter(v, 1, 1, 3),
        M,
        (3, 2),
    ),
    case(
        "with_slice at a tensor",
        lambda x, v, start: x.with_slice(v, axis=1, start=start),
        lambda torch, x, v, start: x.slice_scatter(v, 1, 1, 3),
        CUBE,
        (2, 2, 4),
        np.array(1),
    ),
    case(
        "pad", lambda x: x.pad((1, 2, -1, 1)), lambda t, x: functional(t).pad(x, (1, 2, -1, 1)), M
    ),
    case(
        "pad with a value",
        lambda x: x.pad([(0, 1), (2, 0)], value=2.5),
        lambda torch, x: functional(torch).pad(x, (2, 0, 0, 1), value=2.5),
        M,
    ),
    *(
        case(
            f"pad {mode}",
            lambda x, mode=mode: x.pad((2, 1, 0, 2), mode=mode),
            lambda torch, x, mode=mode: functional(torch).pad(x, (2, 1, 0, 2), mode),
            (1, 3, 4),
        )
        for mode in ("reflect", "replicate", "circular")
    ),
    same("roll", lambda x: (x.roll(5), x.roll(-1, 0), x.roll((1, 2), (0, 1)), x.roll(4, 1)), M),
    same("flip", lambda x: (x.flip(0), x.flip((0, 1))), M),
    same("tril and triu", lambda x: (x.tril(), x.triu(1), x.tril(-1)), CUBE),
    same("tril of a mask", lambda x: x.tril(), MASK),
    case(
        "rearrange",
        lambda x: tt.rearrange(x, "a b (c d) -> (d a) 1 b c", d=2),
        lambda torch, x: x.reshape(2, 3, 2, 2).permute(3, 0, 1, 2).reshape(4, 1, 3, 2),
        CUBE,
    ),
    *(
        case(
            f"einsum {pattern}",
            lambda *xs, pattern=pattern: tt.einsum(pattern, *xs),
            lambda torch, *xs, pattern=pattern: torch.einsum(pattern, *xs),
            *shapes,
        )
        for pattern, shapes in {
            "bqd,bkd->bqk": [(2, 3, 2), (2, 4, 2)],
            "ij,jk,kl": [(2, 3), (3, 2), (2, 4)],
            "i,j->ji": [(3,), V],
            "iij->ji": [(3, 3, 2)],
            "...d,...d->...": [(2, 1, 3), (1, 2, 3)],
            "ij->": [M],
        }.items()
    ),
]

PICKING = [
    same("index by integers", lambda x: (x[1], x[-1, 2], x[1, 2, 3], x[..., 0]), CUBE),
    same(
        "index by slices", lambda x: (x[:, 1:], x[None, ..., ::2], x[:, 5:], x[:, None, -2:]), CUBE
    ),
    case("index backwards", lambda x: x[::-1, 2::-2], lambda t, x: x.flip(0)[:, [2, 0]], M),
    same("index by a list", lambda x: (x[[2, 0, 2, 2]], x[:, [-1, 0]]), M),
    same("index by a tensor", lambda x, i: (x[i], x[:, i]), (4, 4), IDS),
    same(
        "index by two tensors",
        lambda x, i, j: x[:, i, j],
        CUBE,
        np.array([[0], [2], [0]]),
        IDS[1:, 0],
    ),
    same(
        "index by parted tensors", lambda x, i, j: x[i, :, j], CUBE, np.array([1, 0, 1]), IDS[:, 0]
    ),
    same("mask indexing", lambda x, mask: (x[:, mask], x[0][mask], x[:, mask[:, 0]]), CUBE, MASK),
    case("gather", lambda x, i: x.gather(i), lambda torch, x, i: x.gather(1, i), M, IDS),
    case(
        "gather on axis 0", lambda x, i: x.gather(i, 0), lambda t, x, i: x.gather(0, i), (4, 2), IDS
    ),
    case(
        "scatter_add",
        lambda x, i, source: x.scatter_add(i, source),
        lambda torch, x, i, source: x.scatter_add(1, i, source),
        M,
        IDS,
        (3, 2),
    ),
    same("sort", lambda x: (*x.sort(), *x.sort(0, True)), SPREAD),
    case(
        "sort with ties",
        lambda x: (*x.sort(), *x.sort(-1, True)),
        lambda torch, x: (*x.sort(stable=True), *x.sort(stable=True, descending=True)),
        COUNTS,
    ),
    same("argsort", lambda x: (x.argsort(), x.argsort(0, True)), SPREAD),
    same("topk", lambda x: (*x.topk(2), *x.topk(1, 0, False)), SPREAD),
    case("categorical", lambda x: tt.categorical(x, rng=seeded()), None, SPREAD),
]


def slope_of_pooling(x):
    x = x.trace()
    return tt.grad(nn.max_pool2d(x, 2, stride=1).sin(), x)


OTHERS = [
    case("linear", nn.linear, lambda t, *xs: functional(t).linear(*xs), CUBE, (2, 4), (2,)),
    case("linear of a vector", nn.linear, lambda t, *xs: functional(t).linear(*xs), V, M),
    case("elu", nn.ELU(0.7), lambda t, x: functional(t).elu(x, 0.7), SPREAD),
    case("prelu", lambda *xs: apply(Prelu(), *xs), lambda t, *xs: t.prelu(*xs), SPREAD, V),
    case("access_elem", lambda x: x.access_elem(-3), lambda t, x: x.flatten()[-3], M),
    case("raw_hook", lambda x: x.raw_hook(len), lambda t, x: x.clone(), M),
    # This occurs only inside another op's derivative.
    case("slope of max pooling", slope_of_pooling, None, SPREAD.reshape(1, 1, 3, 4)),
]

CASES = [*OPERATORS, *ELEMENTWISE, *REDUCTIONS, *LAYOUT, *PICKING, *OTHERS]

# Each other `*_cases.py` beside this file adds its `CASES`.
for path in sorted(Path(__file__).parent.glob("*_cases.py")):
    if path.stem != "op_cases":
        table = getattr(import_module(f"support.{path.stem}"), "CASES", ())
        CASES += [x for x in table if isinstance(x, Case)]
