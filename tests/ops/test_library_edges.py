"""The less common ops at NaN, inf, ties and empty axes, and where they must refuse."""

import math
from itertools import product

import numpy as np
import pytest
from support.closeness import assert_close
from support.ops import gradient

import typedtensor as tt
from typedtensor import nn

inf, nan = math.inf, math.nan
SPECIAL = [nan, -inf, -3e38, -3.0, -1.0, -0.0, 0.0, 1e-30, 0.5, 1.0, 3.0, 3e38, inf]
ROWS = np.float32(list(product([nan, -inf, 0.0, 1.0, inf], repeat=3)))


def same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5, strict=True)


@pytest.mark.parametrize("wrap", [lambda f: f, tt.compile], ids=["eager", "compiled"])
def test_special_values_give_pytorchs_results(torch, wrap):
    methods = """tan asin acos atan sinh cosh asinh acosh atanh log2 log10 exp2 trunc logit isinf
        nan_to_num""".split()  # noqa: SIM905
    activations, functions = ["selu", "logsigmoid", "hardsigmoid"], ["atan2", "logaddexp", "xlogy"]
    a, b = np.float32(list(product(SPECIAL, repeat=2))).T

    def results(library, activate, a, b, rows):
        found = [getattr(a, name)() for name in methods] + [activate(a, n) for n in activations]
        found += [getattr(library, name)(a, b) for name in [*functions, "isclose"]]
        found += [*rows.cummax(1), *rows.cummin(1), rows.logcumsumexp(1)]
        return [*found, rows.nansum(1), rows.nanmean(1), rows.count_nonzero(1)]

    ours = wrap(lambda *xs: results(tt, lambda x, name: getattr(x, name)(), *xs))
    functional = torch.nn.functional
    theirs = results(
        torch, lambda x, n: getattr(functional, n)(x), *map(torch.tensor, (a, b, ROWS))
    )
    same(ours(*map(tt.tensor, (a, b, ROWS))), theirs)


@pytest.mark.parametrize("wrap", [lambda f: f, tt.compile], ids=["eager", "compiled"])
def test_nan_passes_through_what_picks_or_measures(torch, wrap):
    orders, index = (0, 1, 3, 0.5, -2, inf, -inf), np.zeros(ROWS.shape, np.int64)

    @wrap
    def ours(x, index):
        found = [x.median(axis=1), *(x.norm(ord=p, axis=1) for p in orders[1:])]
        return found + [x.scatter_reduce(index, x, how, 1) for how in ("amax", "amin", "prod")]

    x = torch.tensor(ROWS)
    theirs = [x.median(1).values, *(torch.linalg.vector_norm(x, p, 1) for p in orders[1:])]
    theirs += [x.scatter_reduce(1, torch.tensor(index), x, how) for how in ("amax", "amin", "prod")]
    same(ours(tt.tensor(ROWS), tt.tensor(index)), theirs)


def test_norms_of_any_order_neither_overflow_nor_have_a_nan_slope():
    assert tt.tensor([3e30, 3e30]).norm(ord=4).item() == pytest.approx(3e30 * 2**0.25)
    assert tt.tensor([0.0, 2.0, -1.0]).norm(ord=0).item() == 2
    for order in 0.5, 1, 3:
        assert gradient(lambda x, p=order: x.norm(ord=p), [0.0, 0.0]) == [0, 0]
    assert gradient(lambda x: nn.normalize(x, axis=0, eps=0.5), [0.0, 0.0]) == [2, 2]
    assert gradient(lambda x: tt.atan2(x[0], x[1]), [0.0, 0.0]) == [0, 0]
    assert gradient(lambda x: tt.xlogy(0.0, x), [0.0]) == [0]


def test_a_masked_score_gets_no_gradient_and_gives_no_nan():
    assert gradient(lambda x: x.logcumsumexp()[-1], [-inf, -inf, 0.0]) == [0, 0, 1]
    assert tt.tensor([1.0, inf, inf]).quantile(tt.tensor([0.0, 0.75])).tolist() == [1, inf]


def test_ties_share_the_gradient():
    assert gradient(lambda x: x.median(), [2.0, 2.0, 1.0, 7.0]) == [0.5, 0.5, 0, 0]
    index = tt.tensor([0, 0, 0])
    found = gradient(lambda x: tt.zeros(1).scatter_reduce(index, x, "amax"), [3.0, 1.0, 3.0])
    assert found == [0.5, 0, 0.5]


def test_distances_by_a_product_stay_exact_far_from_the_origin():
    points = tt.randn(40, 8) + 1000
    wanted = (points[:, None] - points[None]).norm(axis=-1)
    assert_close(tt.cdist(points, points).numpy(), wanted.numpy(), 1e-4)
    points = points.trace()
    assert tt.cdist(points, points).sum().backward()[points].abs().max().item() < 80


def test_searchsorted_agrees_with_numpy_at_any_length():
    rng = np.random.default_rng(0)
    for size, side in product(range(10), ("left", "right")):
        sequence = np.sort(rng.choice([0.0, 1.0, 2.0, inf, nan], size))
        values = np.array([-inf, 0.0, 0.5, 2.0, inf, nan])
        found = tt.searchsorted(tt.tensor(sequence), tt.tensor(values), side=side)
        assert found.tolist() == np.searchsorted(sequence, values, side).tolist()


def test_unique_and_nonzero():
    x = tt.tensor([[3.0, 0.0], [3.0, -1.0]])
    found = x.unique(return_inverse=True, return_counts=True)
    assert [part.tolist() for part in found] == [[-1, 0, 3], [[2, 1], [2, 0]], [1, 1, 2]]
    assert gradient(lambda x: x.unique(), x.tolist()) == [[1, 1], [0, 1]]
    assert x[x.nonzero(as_tuple=True)].tolist() == [3, 3, -1]
    assert tt.zeros(0).unique().shape == (0,) and tt.zeros(2, 2).nonzero().shape == (0, 2)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unique_slices_are_numpys(axis):
    x = np.random.default_rng(0).integers(2, size=(9, 2, 7))[:, :, :2].repeat(2, 2)
    options = {"axis": axis, "return_inverse": True, "return_counts": True}
    for found, wanted in zip(tt.tensor(x).unique(**options), np.unique(x, **options), strict=True):
        assert found.tolist() == wanted.tolist()


def test_each_element_may_have_its_own_count():
    x, counts = np.arange(6.0).reshape(2, 3), tt.tensor([2, 0, 3])
    repeated = tt.tensor(x).repeat_interleave(counts, axis=-1)
    assert repeated.tolist() == x.repeat([2, 0, 3], -1).tolist()
    assert gradient(lambda x: x.repeat_interleave(counts), [1.0, 2.0, 3.0]) == [2, 0, 3]
    with pytest.raises(tt.GraphError, match="depends on the elements"):
        tt.compile(lambda n: n.repeat_interleave(n))(counts)
    with pytest.raises(tt.ShapeError, match="counts of zero or more"):
        counts.repeat_interleave(-counts)
    with pytest.raises(tt.ShapeError, match=r"counts of shape \[2\] but gets \[3\]"):
        tt.tensor(x).repeat_interleave(counts, axis=0)


def test_nan_is_in_nothing():
    x = tt.tensor([np.nan, np.inf, -0.0])
    assert tt.isin(x, tt.tensor([0.0, np.nan, np.inf])).tolist() == [False, True, True]
    assert tt.isin(x, x[:0]).tolist() == [False] * 3


@pytest.mark.parametrize("name", ["nonzero", "unique", "bincount"])
@pytest.mark.parametrize("wrap", [tt.compile, lambda f: lambda x: tt.vmap(f)(x[None])])
def test_a_size_that_depends_on_values_is_refused(name, wrap):
    with pytest.raises(tt.GraphError, match=f"the size of `{name}` depends on the elements"):
        wrap(lambda x: getattr(x, name)())(tt.arange(3))


@pytest.mark.parametrize("wrap", [lambda f: f, tt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x, i: x.scatter(i, 1.0), IndexError, "scatter: index -1 is out of range"),
        (lambda x, i: x.index_add(i + 2, x), IndexError, "index_add: index 2 is out of range"),
        (lambda x, i: i.bincount(minlength=3), IndexError, "bincount: value -1 is out of range"),
        (lambda x, i: x.masked_scatter(x > 0, x[:1]), tt.ShapeError, "for each true element"),
        (lambda x, i: x.quantile(1.5), tt.ConfigError, "from 0 to 1"),
        (lambda x, i: nn.binary_cross_entropy(x, x), tt.ConfigError, "needs probabilities"),
        (lambda x, i: nn.gaussian_nll_loss(x, x, -x), tt.ConfigError, "variances of 0 or more"),
    ],
)
def test_bad_elements_are_refused(call, error, text, wrap):
    with pytest.raises(error, match=text):
        wrap(call)(tt.tensor([0.5, 2.0]), tt.tensor([0, -1]))


def test_a_compiled_bincount_has_the_bins_that_it_was_given():
    count = tt.compile(lambda x: x.bincount(minlength=3))
    assert count(tt.tensor([2, 2])).tolist() == [0, 0, 2]
    with pytest.raises(tt.GraphError, match="a value needs more"):
        count(tt.tensor([2, 3]))


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("x.median(1)", "`axis=` by name"),
        ("x.norm(p=1)", "write `ord=`"),
        ("x.scatter(1, i, x)", "takes the index first"),
        ("x.index_add(0, i, x)", "takes the index first"),
        ("x.scatter_reduce(0, i, x, 'sum')", "takes the index first"),
        ("tt.meshgrid(x[0], x[0])", 'indexing="ij"'),
        ("nn.normalize(x, dim=1)", "write `axis=`"),
        ("x.movedim", "`.moveaxis"),
        ("tt.bucketize", "`tt.searchsorted"),
        ("tt.linalg.norm", "`x.norm(ord=, axis=)`"),
        ("tt.distributions.Independent", "sum `log_prob`"),
        ("tt.fft", "use NumPy's"),
        ("x.lerp", "`tt.lerp`"),
        ("tt.arctan", "`.atan()`"),
    ],
)
def test_pytorchs_spelling_gets_ours(code, advice):
    with pytest.raises((TypeError, AttributeError)) as caught:
        eval(code, {"tt": tt, "nn": nn, "x": tt.ones(2, 2), "i": tt.arange(2)})
    assert advice in str(caught.value)
