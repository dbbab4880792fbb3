"""Ties, infinities, kinks and precision, and the paths that only large tensors take."""

import itertools
import math

import numpy as np
import pytest
from support.ops import FLOATS, assert_agrees_with_torch, gradient, wide

import typedtensor as tt
from typedtensor._ops.blockwise import BLOCK
from typedtensor.testing import assert_close

INF, NAN = math.inf, math.nan


def test_repeated_indices_add_up():
    assert gradient(lambda x: x[[2, 0, 2, 2]], [1, 2, 3]) == [1, 0, 3]
    assert gradient(lambda x: x.gather(tt.tensor([2, 0, 2, 2])), [1, 2, 3]) == [1, 0, 3]
    assert tt.zeros(3).scatter_add(tt.tensor([2, 0, 2]), tt.ones(3)).tolist() == [1, 0, 2]


def test_ties_share_the_gradient():
    assert gradient(lambda x: x.max(), [4, 4, 1]) == [0.5, 0.5, 0]
    assert gradient(lambda x: x.min(), [1, 4, 1]) == [0.5, 0, 0.5]
    assert gradient(lambda x: tt.maximum(x, 1), [0, 1, 2]) == [0, 0.5, 1]
    assert gradient(lambda x: x.clamp(1, 2), [0, 1, 2, 3]) == [0, 1, 1, 0]


def test_a_broadcast_gradient_is_summed_back():
    a, b = tt.tensor([[1.0], [2.0]]).trace(), tt.tensor([[10.0, 20.0, 30.0]]).trace()
    grads = (a * b).sum().backward()
    assert (grads[a].tolist(), grads[b].tolist()) == ([[60], [60]], [[3, 3, 3]])


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_fully_masked_row(dtype):
    rows = [[-INF, -INF], [-3e4, -3e4]]
    assert tt.tensor(rows, dtype=dtype).softmax().tolist() == [[0, 0], [0.5, 0.5]]
    for name in ("softmax", "log_softmax"):
        assert gradient(lambda x, name=name: getattr(x, name)()[:, 0], rows, dtype)[0] == [0, 0]


def test_logsumexp_of_extremes():
    rows = [[-INF, -INF], [800, 800], [-INF, 3], [INF, 0]]
    assert_close(tt.tensor(rows).logsumexp(), [-INF, 800 + math.log(2), 3, INF])
    assert gradient(lambda x: x.logsumexp(), rows[:3]) == [[0, 0], [0.5, 0.5], [0, 1]]


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda x: x**0, 0),
        (lambda x: x**1, 1),
        (lambda x: x**2, 0),
        (lambda x: x**2.5, 0),
        (lambda x: x ** tt.zeros(2), 0),
        (lambda x: tt.zeros(2) ** (x + 2), 0),
        (lambda x: x.abs(), 0),
        (lambda x: x.relu(), 0),
        (lambda x: x.norm(), 0),
        (lambda x: x.norm() ** 2, 0),
        (lambda x: x.std(), 0),
        (lambda x: (x + 0.1).std(), 0),
        (lambda x: x.softplus(), 0.5),
        (lambda x: x.sqrt(), INF),
    ],
)
def test_slopes_at_zero(function, slope):
    assert gradient(function, [0, 0]) == [slope, slope]


def test_masking_selects_and_does_not_multiply():
    mask = tt.tensor([True, False, False])
    data = [1, INF, NAN]
    assert tt.where(mask, tt.tensor(data), 0).tolist() == [1, 0, 0]
    assert tt.tensor([data]).tril().tolist() == [[1, 0, 0]]
    assert gradient(lambda x: tt.where(mask, x, 0).sqrt(), data) == [0.5, 0, 0]
    assert gradient(lambda x: x.nans_to(0), data) == [1, 1, 0]
    assert tt.tensor(data).trace().dropout(1.0).tolist() == [0, 0, 0]


def test_nan_passes_through_and_sorts_last():
    x = tt.tensor([1.0, NAN, -INF])
    for y in (x.relu()[1], x.max(), x.min(), tt.minimum(x, 0)[1], x.clamp(0, 1)[1]):
        assert math.isnan(y.item())
    assert x.argmax().item() == 1
    assert x.sort().indices.tolist() == [2, 0, 1]
    assert x.topk(2).indices.tolist() == [1, 0]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "function",
    [lambda x: x.gelu(), lambda x: x.gelu("tanh"), lambda x: x.silu(), lambda x: x.softplus()],
)
def test_activations_saturate(function, dtype):
    data = [-32768, -1024, 1024, 32768]
    assert function(tt.tensor(data, dtype=dtype)).tolist() == [0, 0, 1024, 32768]
    assert gradient(function, data, dtype) == [0, 0, 1, 1]


def test_erf_and_gelu_in_f32_are_within_rounding_of_f64():
    tails = np.geomspace(1e-30, 1e38, 2000)
    x = tt.tensor(np.concatenate([np.linspace(-8, 8, 20001), tails, -tails]), dtype=tt.f32)
    np.testing.assert_allclose(wide(x.erf()), x.astype(tt.f64).erf().data(), rtol=5e-7)
    np.testing.assert_allclose(wide(x.gelu()), x.astype(tt.f64).gelu().data(), rtol=5e-7, atol=3e-7)
    assert tt.tensor([-INF, INF]).erf().tolist() == [-1, 1]


def test_a_mean_that_dwarfs_the_spread():
    x = 1e6 + tt.randn(4, 1000, rng=np.random.default_rng(0))
    np.testing.assert_allclose(x.var(1).data(), wide(x).var(1), rtol=1e-5)


def test_half_precision_adds_up_in_f32():
    assert tt.ones(1000, dtype=tt.bf16).sum().item() == 1000
    assert tt.ones(4096, 2, dtype=tt.f16).sum(0).tolist() == [4096, 4096]
    assert tt.ones(100_000, dtype=tt.f16).mean().item() == 1
    assert tt.ones(4096, dtype=tt.f16).cumsum()[-1].item() == 4096
    assert tt.full(4, value=300.0, dtype=tt.f16).norm().item() == 600
    for dtype in (tt.f16, tt.bf16):
        ones = tt.ones(4096, dtype=dtype)
        assert (ones @ ones).item() == tt.einsum("i,i", ones, ones).item() == 4096
        assert gradient(lambda x, ones=ones: x * ones, [1], dtype) == [4096]
        assert gradient(lambda x: x[[0] * 4096], [1], dtype) == [4096]


def test_a_setting_cannot_enlarge_a_tensor():
    with pytest.raises(tt.ShapeError, match="nans_to needs a setting that broadcasts"):
        tt.zeros(3, 1).nans_to(tt.zeros(3, 4))


def test_a_scalar_never_widens_a_tensor():
    x = tt.ones(2)
    for y in (x / np.sqrt(2), np.sqrt(2) * x, x ** np.float64(2), np.int64(3) - x, x + True):
        assert y.dtype is tt.f32


def test_numpy_on_the_left_keeps_the_tape():
    x = tt.tensor([1.0, 2.0]).trace()
    y = np.float32(2) * x + np.ones(2, np.float32) @ x
    assert y.sum().backward()[x].tolist() == [4, 4]


@pytest.mark.parametrize(
    "function", [np.asarray, lambda x: np.stack([x, x]), np.from_dlpack, tt.tensor]
)
def test_numpy_cannot_unwrap_a_traced_tensor(function):
    with pytest.raises(tt.TapeError, match=r"\.detach\(\)"):
        function(tt.ones(2).trace())


def test_dropout_draws_anew_and_its_gradient_is_its_mask():
    x = tt.ones(64).trace()
    first, second = x.dropout(0.5), x.dropout(0.5)
    assert first.tolist() != second.tolist()
    assert first.sum().backward()[x].tolist() == first.tolist()


def test_dropout_without_a_tape_is_the_tensor_and_draws_nothing():
    x, rng = tt.ones(4), np.random.default_rng(0)
    assert x.dropout(0.5, rng) is x
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize(
    "reduce",
    [
        lambda x: x.sum(),
        lambda x: x.reshape(-1, 2).sum(0),
        lambda x: x.reshape(-1, 2).T.sum(1),
        lambda x: x.reshape(2, -1).T.sum(0),
        lambda x: x.reshape(2, -1, 3).sum(1),
        lambda x: x.reshape(-1, 2, 3).sum((0, 2)),
        lambda x: x.reshape(-1, 4)[:, ::2].sum(0),
        lambda x: x[:2].broadcast_to(3_000_000, 2).sum(0),
        lambda x: x.reshape(-1, 2).mean(0),
        lambda x: x.cumsum()[-1],
    ],
)
def test_f32_sums_of_millions_stay_accurate(reduce):
    x = tt.full(3_000_012, value=0.1)
    np.testing.assert_allclose(wide(reduce(x)), reduce(x.astype(tt.f64)).data(), rtol=5e-6)


@pytest.mark.parametrize("shape", [(600, 3, 5), (2, 1, 700), (20, 300, 2), (3, 17, 20)])
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_large_reductions_are_numpys_in_any_layout(name, shape):
    array = np.random.default_rng(0).normal(size=shape)
    array[0, 0, :2] = NAN, INF
    subsets = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]
    for order, step in itertools.product(itertools.permutations(range(3)), (1, -2)):
        x, view = tt.tensor(array).permute(*order)[::step], array.transpose(order)[::step]
        for axes in subsets:
            found, expected = getattr(x, name)(axes).data(), getattr(view, name)(axes)
            np.testing.assert_allclose(found, expected, atol=1e-11, strict=True)


@pytest.mark.parametrize(
    "name", ["gelu", "silu", "softplus", "leaky_relu", "sigmoid", "erf", "square"]
)
def test_blocks_cover_a_large_tensor(name, torch):
    x = tt.randn(3, BLOCK - 5, rng=np.random.default_rng(0))
    theirs = getattr(torch.nn.functional, name, None) or getattr(torch, name)
    assert_agrees_with_torch(
        torch, lambda x: getattr(x.T, name)(), lambda x: theirs(x.T), [x], 2e-6
    )


@pytest.mark.parametrize("dtype", [*FLOATS, tt.i64, tt.u8, tt.bool_])
def test_where_on_a_large_mask_copies_bits(dtype):
    rng = np.random.default_rng(0)
    mask = tt.rand(40, 50, 1, rng=rng) < 0.5
    specials = [NAN, -0.0, INF] if dtype in FLOATS else [0, 1, 1]
    a, b = (
        tt.tensor(specials, dtype=dtype).reshape(1, 1, 3),
        tt.randint(50, 1, high=2, rng=rng).astype(dtype),
    )
    expected = np.where(mask.data(), a.data(), b.data())
    assert tt.where(mask, a, b).data().tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("mode", "numpys"),
    [("constant", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")],
)
def test_pad_takes_numpys_pairs_and_named_axes(mode, numpys):
    x = tt.arange(24).reshape(2, 3, 4)
    expected = np.pad(x.data(), [(1, 0), (0, 0), (2, 3)], numpys).tolist()
    assert x.pad([(1, 0), (0, 0), (2, 3)], mode=mode).tolist() == expected
    assert x.pad([(2, 3), (1, 0)], axis=(-1, 0), mode=mode).tolist() == expected
    assert x.pad((1, 0), axis=0, mode=mode).pad((2, 3), mode=mode).tolist() == expected


@pytest.mark.parametrize("kind", ["distinct", "ties", "nan"])
@pytest.mark.parametrize("largest", [True, False])
def test_sort_and_topk_of_long_rows_are_stable(kind, largest, torch):
    array = np.random.default_rng(0).normal(size=(3, 400, 2))
    array = array if kind == "distinct" else array.round(0)
    array[0, 5], array[1, 7], array[2, 9] = INF, -INF, NAN if kind == "nan" else 0
    expected = torch.tensor(array).sort(dim=1, descending=largest, stable=True).indices
    x = tt.tensor(array)
    assert x.sort(1, largest).indices.tolist() == expected.tolist()
    for k in (1, 30, 100, 399):
        assert x.topk(k, 1, largest).indices.tolist() == expected[:, :k].tolist()


def test_softplus_keeps_its_relative_accuracy_in_the_tail():
    x = tt.linspace(-80, 20, 5000)
    np.testing.assert_allclose(wide(x.softplus()), np.logaddexp(0, wide(x)), rtol=1e-6)
    assert_close(tt.full(5000, value=NAN).softplus(), np.full(5000, NAN), equal_nan=True)


def test_einsum_multiplies_the_small_pair_first():
    n = 300_000  # The outer product of the first two would take 360 GB.
    ones = tt.ones(n)
    assert tt.einsum("i,j,j->i", ones, ones, ones)[0].item() == n
