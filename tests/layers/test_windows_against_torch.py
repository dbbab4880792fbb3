"""Convolution, pooling and resizing on random shapes and arguments."""

import numpy as np
import pytest
from support.layers import agree, choose, sizes

import typedtensor as tt
from typedtensor import nn
from typedtensor._ops import unfolding

torch = pytest.importorskip("torch")
torch.set_num_threads(1)
F = torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
ROUNDS = {1: 150, 2: 150, 3: 60}


def compare(name, arrays, **options):
    """Whether PyTorch takes these arguments. If it does we agree, and if not we refuse them."""
    ours, theirs = getattr(nn, name), getattr(F, name)
    try:
        empty = 0 in theirs(*map(torch.tensor, arrays), **options).shape[1:]
    except RuntimeError:
        empty = True
    if empty:
        with pytest.raises((tt.ShapeError, tt.ConfigError)):
            ours(*map(tt.tensor, arrays), **options)
        return False
    agree(torch, lambda *x: ours(*x, **options), lambda *x: theirs(*x, **options), *arrays)
    return True


def image(rng, rank, channels=2, batches=(0, 1, 2, 3)):
    return rng.standard_normal((choose(rng, *batches), channels, *rng.integers(1, 10, rank)))


def random_convolution(rng, rank):
    groups, inputs, outputs = (int(n) for n in rng.integers(1, 4, 3))
    x = image(rng, rank, groups * inputs)
    weight = rng.standard_normal((groups * outputs, inputs, *rng.integers(1, 5, rank)))
    bias = [rng.standard_normal(len(weight))] if rng.random() < 0.5 else []
    padding = choose(rng, "same", "valid", sizes(rng, rank, 0, 2), sizes(rng, rank, 0, 5))
    stride = 1 if padding == "same" else sizes(rng, rank, 1, 3)
    options = {"stride": stride, "padding": padding, "dilation": sizes(rng, rank, 1, 3)}
    return compare(f"conv{rank}d", [x, weight, *bias], groups=groups, **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolution(rank):
    rng = np.random.default_rng(rank)
    assert sum(random_convolution(rng, rank) for _ in range(ROUNDS[rank])) > ROUNDS[rank] / 2


@pytest.mark.parametrize("windows", [1, 7, 40])
def test_convolution_in_bands_and_batches(monkeypatch, windows):
    monkeypatch.setattr("typedtensor._ops.windows.CACHE_BYTES", 0)
    monkeypatch.setattr(unfolding, "_LEAST_WINDOWS", windows)
    rng = np.random.default_rng(windows)
    assert sum(random_convolution(rng, 2) for _ in range(60)) > 30


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolution(rank):
    rng, taken = np.random.default_rng(rank), 0
    for _ in range(ROUNDS[rank]):
        groups, inputs, outputs = (int(n) for n in rng.integers(1, 4, 3))
        x = image(rng, rank, groups * inputs, batches=(1, 2))
        weight = rng.standard_normal((groups * inputs, outputs, *rng.integers(1, 5, rank)))
        stride, dilation = int(rng.integers(1, 4)), int(rng.integers(1, 4))
        taken += compare(
            f"conv_transpose{rank}d",
            [x, weight, rng.standard_normal(groups * outputs)],
            stride=stride,
            padding=sizes(rng, rank, 0, 3),
            output_padding=sizes(rng, rank, 0, stride - 1),
            dilation=dilation,
            groups=groups,
        )
    assert taken > ROUNDS[rank] / 2


def test_output_padding_may_reach_the_stride_under_dilation():
    rng = np.random.default_rng(0)
    x, weight = tt.tensor(rng.random((1, 1, 4))).trace(), tt.tensor(rng.random((1, 2, 2)))
    result = nn.conv_transpose1d(x, weight, output_padding=2, dilation=3)
    plain = nn.conv_transpose1d(x, weight, dilation=3)
    np.testing.assert_array_equal(result.numpy(), np.pad(plain.numpy(), [(0, 0), (0, 0), (0, 2)]))
    np.testing.assert_allclose(result.sum().backward()[x].numpy(), weight.numpy().sum())


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling(kind, rank):
    rng, taken = np.random.default_rng(rank), 0
    for _ in range(ROUNDS[rank]):
        x = image(rng, rank)
        options = {
            "kernel_size": sizes(rng, rank, 1, 4),
            "stride": choose(rng, None, sizes(rng, rank, 1, 3)),
            "padding": choose(rng, 0, 0, 1, sizes(rng, rank, 0, 2)),
            "ceil_mode": choose(rng, False, True),
        }
        if kind == "max":
            x = choose(rng, x, x.round())  # with ties
            options["dilation"] = 1 if min(x.shape[2:]) < 3 else sizes(rng, rank, 1, 2)
        else:
            options["count_include_pad"] = choose(rng, False, True)
            if rank == 3:  # Here alone, PyTorch refuses an image smaller than the kernel.
                x = np.tile(x, [4 if size < 4 else 1 for size in x.shape[2:]])
            if rank > 1:
                options["divisor_override"] = choose(rng, None, None, 3)
        taken += compare(f"{kind}_pool{rank}d", [x], **options)
    assert taken > ROUNDS[rank] / 3


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_adaptive_pooling(kind, rank):
    rng = np.random.default_rng(rank)
    for _ in range(60):
        wanted = choose(rng, 1, sizes(rng, rank, 1, 11), (None, 2) if rank == 2 else 2)
        x = image(rng, rank, batches=(1, 2))
        assert compare(f"adaptive_{kind}_pool{rank}d", [x.round()], output_size=wanted)


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("nearest", [True, False])
def test_interpolation(nearest, rank):
    rng = np.random.default_rng(rank)
    for _ in range(80):
        options = {"mode": "nearest" if nearest else ("linear", "bilinear")[rank - 1]}
        if not nearest:
            options["align_corners"] = choose(rng, False, True)
        if rng.random() < 0.5:
            options["size"] = sizes(rng, rank, 1, 14)
        else:
            options["scale_factor"] = choose(rng, 2, 3.0, 0.5, 1.5, (2, 2.5)[-rank:])
        x = rng.standard_normal((choose(rng, 0, 1, 2), 2, *rng.integers(2, 9, rank)))
        assert compare("interpolate", [x], **options)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("kernel", [(13, 2), (2, 14), (26, 28), (13, 14)])
def test_pooling_over_wide_tiles(kind, kernel):
    x = np.random.default_rng(0).standard_normal((2, 3, 26, 28)).round()
    assert compare(f"{kind}_pool2d", [x], kernel_size=kernel)


def test_pooling_a_batch_too_large_for_the_cache():
    x = np.random.default_rng(0).standard_normal((7, 8, 64, 64)).round()
    assert compare("max_pool2d", [x], kernel_size=3, stride=2, padding=1)
