"""Rows of the op table for the less common ops."""

import math
from operator import methodcaller

import numpy as np

import typedtensor as tt
from support.op_case import Case
from typedtensor import nn

M, CUBE, IMAGES = (3, 4), (2, 3, 4), (2, 2, 3, 4)
# No two are close, and none is near a whole number, in any dtype.
SPREAD = np.array([[0.3, -1.2, 2.1, 0.8], [-0.7, 1.6, -0.2, -3.4], [1.3, -1.8, 0.15, 3.7]])
POSITIVE, SHARES = abs(SPREAD) + 0.25, (SPREAD + 4.5) / 9
MASK = np.array([[1, 0, 0, 1], [0, 0, 1, 0], [1, 1, 0, 1]], bool)
IDS = np.array([[2, 0, 2], [3, 3, 3], [1, 2, 0]])
COUNTS = np.array([[3, -1, 4, 1], [5, 9, -2, 6], [5, 3, 5, 0]])
POINTS = np.array([[-1.3, 0.15], [0.35, -0.45], [0.9, 1.6], [-0.1, 0.55]]).reshape(2, 1, 2, 2)


def case(name, call, torch, *inputs):
    return Case(name, call, inputs, torch)


def same(name, call, *inputs):
    return case(name, call, lambda torch, *tensors: call(*tensors), *inputs)


def function(name, *inputs, home=tt, label="", **options):
    """A function that has this name and these options in PyTorch too."""

    def theirs(torch, *tensors):
        module = {tt: torch, nn: torch.nn.functional, tt.linalg: torch.linalg}[home]
        return getattr(module, name)(*tensors, **options)

    ours = getattr(home, name)
    return case(f"{name} {label}".strip(), lambda *xs: ours(*xs, **options), theirs, *inputs)


def with_gaps(x):
    return x.masked_fill(x > 2, math.nan).masked_fill(x < -3, -math.inf)


ELEMENTWISE = [
    *(same(name, methodcaller(name), SPREAD) for name in ("atan", "asinh", "trunc", "exp2")),
    *(same(name, methodcaller(name), SHARES) for name in ("tan", "asin", "acos", "atanh", "logit")),
    *(same(name, methodcaller(name), POSITIVE) for name in ("log2", "log10", "sinh", "cosh")),
    same("acosh", methodcaller("acosh"), POSITIVE + 1),
    same("logit with eps", lambda x: x.logit(0.25), SHARES),
    same("nan_to_num", lambda x: with_gaps(x).nan_to_num(1.0, neginf=-2.0), SPREAD),
    same("isinf", lambda x, n: (with_gaps(x).isinf(), n.isinf()), SPREAD, COUNTS),
    *(
        case(name, methodcaller(name), lambda t, x, n=name: getattr(t.nn.functional, n)(x), SPREAD)
        for name in ("selu", "logsigmoid", "hardswish", "glu")
    ),
    # PyTorch's own has a slope of 1/6 rounded to f32.
    case(
        "hardsigmoid", methodcaller("hardsigmoid"), lambda t, x: (x / 6 + 0.5).clamp(0, 1), SPREAD
    ),
    function("atan2", SPREAD, SPREAD[1]),
    function("logaddexp", M, (4,)),
    function("xlogy", M, POSITIVE[0]),
    function("fmod", SPREAD, np.array([1.0, -1.0, 2.0, 1.0])),
    function("fmod", COUNTS, COUNTS[0], label="of integers"),
    function("lerp", M, (4,), SHARES + 0.02),
    function("lerp", M, M, label="by a number", weight=0.75),
    function("isclose", SPREAD, SPREAD[0], atol=0.75),
]

ALONG_AXES = [
    same("nansum", lambda x: x.masked_fill(x > 2, math.nan).nansum(1), SPREAD),
    same("nanmean", lambda x: x.masked_fill(x > 2, math.nan).nanmean(0, True), SPREAD),
    same("count_nonzero", lambda x: (x.count_nonzero(), x.count_nonzero(0)), COUNTS),
    case(
        "median",
        lambda x: (x.median(), x.median(axis=0)),
        lambda torch, x: (x.median(), x.median(0).values),
        SPREAD,
    ),
    same("quantile", lambda x, q: (x.quantile(0.3), x.quantile(q, 1, True)), SPREAD, SHARES[0]),
    *(
        same(f"quantile {how}", methodcaller("quantile", 0.4, 1, interpolation=how), SPREAD)
        for how in ("lower", "higher", "nearest", "midpoint")
    ),
    *(
        case(
            f"norm {p}", methodcaller("norm", ord=p, axis=1), lambda t, x, p=p: x.norm(p, 1), SPREAD
        )
        for p in (1, 3, 0.5, -1, math.inf, -math.inf)
    ),
    same("cummax", lambda x, n: (*x.cummax(1), *x.cummin(0), *n.cummax(0)), SPREAD, COUNTS),
    same("logcumsumexp", lambda x: x.logcumsumexp(1), (2, 5)),
    same("diff", lambda x: (x.diff(), x.diff(2, 0)), M),
]

LAYOUT = [
    same("moveaxis", lambda x: (x.moveaxis(0, -1), x.moveaxis((2, 0), (0, 1))), CUBE),
    same("unflatten", lambda x: x.unflatten(1, (-1, 2)), M),
    same("narrow", lambda x: (x.narrow(1, 1, 2), x.narrow(0, -2, 2)), M),
    same("unfold", lambda x: (x.unfold(1, 2, 1), x.unfold(-1, 3, 2)), CUBE),
    same("rot90", lambda x: (x.rot90(), x.rot90(2), x.rot90(-1, (2, 0))), CUBE),
    same("diagonal of two axes", lambda x: (x.diagonal(), x.diagonal(-1, 2, 1)), CUBE),
    same("diag", lambda x: (x.diag(1), x[0].diag(-1), x.diag_embed()), M),
    *(function("meshgrid", (2,), (3,), (1,), label=how, indexing=how) for how in ("ij", "xy")),
    function("unfold", IMAGES, home=nn, label="images", kernel_size=2, padding=1, stride=(2, 1)),
    function("pixel_shuffle", (2, 4, 1, 3), home=nn, upscale_factor=2),
    function("pixel_unshuffle", (1, 2, 4), home=nn, downscale_factor=2),
    *(
        function(
            "grid_sample",
            *(IMAGES, POINTS),
            home=nn,
            label=padding,
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
        for mode, padding, corners in [
            ("bilinear", "zeros", False),
            ("bilinear", "reflection", True),
            ("nearest", "border", False),
        ]
    ),
]

SCATTERING = [
    case(
        "scatter",
        lambda x, i, source: (x.scatter(i, source), x.scatter(i, 2.0)),
        lambda torch, x, i, source: (x.scatter(1, i, source), x.scatter(1, i, 2.0)),
        *(M, np.array([[2, 0], [3, 1], [1, 2]]), (3, 2)),
    ),
    *(
        case(
            f"scatter_reduce {how}",
            lambda x, i, s, how=how: [x.scatter_reduce(i, s, how, include_self=k) for k in (1, 0)],
            lambda t, x, i, s, how=how: [
                x.scatter_reduce(1, i, s, how, include_self=k) for k in (True, False)
            ],
            *(SPREAD, IDS, SPREAD[::-1, 1:] + 0.125),
        )
        for how in ("sum", "prod", "mean", "amax", "amin")
    ),
    case(
        "index_add",
        lambda x, i, source: x.index_add(i, source, 1),
        lambda torch, x, i, source: x.index_add(1, i, source),
        *(CUBE, IDS[0], CUBE),
    ),
    same(
        "index_put",
        lambda x, i, v: (x.index_put((i[2],), v), x.index_put((i[0], i[1]), v[1:], True)),
        *(M, IDS, (4,)),
    ),
    same("masked_scatter", lambda x, mask, source: x.masked_scatter(mask, source), M, MASK, (2, 4)),
    same("bincount", lambda i: i.bincount(minlength=5), IDS.ravel()),
    case("weighted bincount", lambda i, w: i.bincount(w, 4), None, IDS.ravel(), (9,)),
    function("isin", COUNTS, IDS),
    function("isin", SPREAD, SPREAD[::2, 1], label="of floats"),
    function("searchsorted", np.sort(COUNTS), COUNTS[::-1].copy(), side="right"),
    function("searchsorted", np.sort(SPREAD[0]), SPREAD, label="in a vector"),
]

PRODUCTS = [
    function("outer", (3,), (4,)),
    case(
        "tensordot",
        lambda a, b: (tt.tensordot(a, b, 1), tt.tensordot(a, b, ([2, 0], [0, 1]))),
        lambda t, a, b: (t.tensordot(a, b, 1), t.tensordot(a, b, ([2, 0], [0, 1]))),
        *(CUBE, (4, 2)),
    ),
    function("cross", (2, 3), (1, 3), home=tt.linalg),
    function("addmm", (2,), M, (4, 2), beta=0.5, alpha=-2.0),
    function("baddbmm", (3, 1), CUBE, (2, 4, 2)),
    *(function("cdist", CUBE, (2, 4), label=str(p), p=p) for p in (2.0, 1.0)),
    function("cdist", (26, 5), (1, 5), label="by a product"),
    function("normalize", CUBE, home=nn),
    function("cosine_similarity", M, (1, 4), home=nn),
    function("pairwise_distance", M, (4,), home=nn),
]

LOSSES = [
    function("binary_cross_entropy", SHARES, SHARES[::-1], home=nn),
    function("gaussian_nll_loss", M, M, POSITIVE[:, 0], home=nn, full=True),
    function("margin_ranking_loss", SPREAD, SPREAD[::-1], np.sign(SPREAD), home=nn, margin=0.25),
    function("triplet_margin_loss", SPREAD, POSITIVE, SHARES, home=nn, swap=True),
]

CASES = [*ELEMENTWISE, *ALONG_AXES, *LAYOUT, *SCATTERING, *PRODUCTS, *LOSSES]
