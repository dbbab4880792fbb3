"""Numbers at the ends of a dtype's range give the right answer, eager and compiled, or an error."""

import math
import multiprocessing
import os

import numpy as np
import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn, optim

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, tt.compile], ids=["eager", "compiled"])


@both_ways
def test_a_number_beside_half_precision_keeps_its_own_precision(wrap):
    def function(small, large, hundred, scale):
        return small * 1e5, scale * small, large / 65536, 1e5 - large * 1.5, hundred * 1.003

    inputs = [tt.tensor(2.0**-10, dtype=tt.f16), tt.tensor(32768.0, dtype=tt.f16)]
    found = wrap(function)(*inputs, tt.tensor(255.0, dtype=tt.bf16), 1e5)
    assert [x.item() for x in found] == [97.625, 97.625, 0.5, 50848, 256]
    assert [x.dtype for x in found] == [tt.f16] * 4 + [tt.bf16]


def test_the_gradient_of_a_scaled_half_precision_loss():
    x = tt.ones(1, dtype=tt.f16).trace()
    assert (x * 1e5 / 1e3).sum().backward()[x].item() == pytest.approx(100, rel=1e-3)


def test_a_comparison_rounds_its_number_as_the_tensor_was_rounded():
    assert (tt.tensor(0.1, dtype=tt.bf16) == 0.1).item()


@pytest.mark.parametrize(
    "store",
    [
        lambda x, n: tt.full(1, value=n, dtype=x.dtype),
        lambda x, n: tt.full_like(x, n),
        lambda x, n: tt.tensor([0.0, n], dtype=x.dtype),
        lambda x, n: x.masked_fill(x > 0, n),
        lambda x, n: tt.where(x > 0, n, x),
        lambda x, n: x.pad((1, 0), value=n),
        lambda x, n: x.assign(n),
    ],
)
def test_a_finite_number_is_not_stored_as_inf(store):
    x = tt.ones(1, dtype=tt.f16)
    with pytest.raises(tt.DTypeError, match="beyond the range of f16"):
        store(x, -65520.0)
    store(x, -65519.0)
    store(x, -math.inf)


@pytest.mark.parametrize("data", [[2**63 + 5, 16_777_217], [[-1], [2**63]]])
def test_integers_beyond_i64_do_not_become_floats(data):
    with pytest.raises(tt.DTypeError, match="does not fit i64"):
        tt.tensor(data)
    assert tt.tensor(data, dtype=tt.f64).max().item() == 2.0**63


@both_ways
def test_floats_become_the_same_integers_everywhere(wrap):
    data = [-1.5, 300.0, 2.0**40, 2.0**70, -math.inf, math.nan]
    inputs = [tt.tensor(data, dtype=tt.f64).astype(dtype) for dtype in (tt.bf16, tt.f32, tt.f64)]
    cast = wrap(lambda xs: [[x.astype(kind) for kind in (tt.u8, tt.i32, tt.i64)] for x in xs])
    for results in cast(inputs):
        assert [x.tolist() for x in results] == [
            [255, 44, 0, 0, 0, 0],
            [-1, 300] + [-(2**31)] * 4,
            [-1, 300, 2**40] + [-(2**63)] * 3,
        ]


@both_ways
@pytest.mark.parametrize(("dtype", "size"), [(tt.f32, 1e30), (tt.f64, 1e250)])
def test_norm_and_std_neither_overflow_nor_vanish(wrap, dtype, size):
    def function(x):
        x = x.trace()
        norms = x.norm(axis=1)
        return norms.detach(), norms.sum().backward()[x], x.std(axis=1).detach()

    sizes = np.array([size, 1, 1 / size])
    norms, slopes, spreads = wrap(function)(tt.tensor(np.outer(sizes, [3, 4]), dtype=dtype))
    assert_close(norms.numpy() / sizes, [5, 5, 5], 1e-6)
    assert_close(slopes, [[0.6, 0.8]] * 3, 1e-6)
    assert_close(spreads.numpy() / sizes, [0.5, 0.5, 0.5], 1e-6)


@pytest.mark.parametrize("copies", [1, 40_000], ids=["small", "in blocks"])
@pytest.mark.parametrize(
    "layer", [nn.GELU("tanh"), nn.GELU(), nn.SiLU(), nn.Mish(), nn.Softplus(), nn.ELU()], ids=repr
)
def test_an_activation_has_a_slope_far_out(layer, copies):
    x = tt.tensor([1e13, 1e25, 3e38, -1e13, -1e25, -3e38]).tile(copies).trace()
    assert layer(x).sum().backward()[x].tolist()[:6] == [1, 1, 1, 0, 0, 0]


@both_ways
def test_half_precision_gradients_add_up_in_f32(wrap):
    w = nn.parameter(tt.zeros(1, dtype=tt.bf16))
    one = w.trace().sum().backward()
    add, total = wrap(lambda a, b: a + b), one
    for _ in range(511):
        total = add(total, one)
    assert (total[w].item(), total[w].dtype) == (512, tt.bf16)
    optim.SGD({"w": w}, lr=1.0).step(total / 512)
    assert w.item() == -1


def test_circular_padding_wraps_what_cropping_leaves():
    x = tt.tensor([1, 2, 3, 4])
    assert x.pad((-1, 2), mode="circular").tolist() == [2, 3, 4, 2, 3]
    assert x.pad((2, -1), mode="circular").tolist() == [2, 3, 1, 2, 3]
    with pytest.raises(tt.ShapeError, match="nothing to repeat"):
        x.pad((-4, 1), mode="circular")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:os.fork")
def test_forked_workers_draw_their_own_numbers_and_a_seed_repeats_them():
    context = multiprocessing.get_context("fork")

    def draws():
        tt.seed(0)
        queue, found = context.SimpleQueue(), []
        for _ in range(2):
            worker = context.Process(target=lambda: queue.put(tt.rand().item()))
            worker.start()
            worker.join()
            found.append(queue.get())
        return [*found, tt.rand().item()]

    first = draws()
    assert len(set(first)) == 3 and draws() == first
    tt.seed(0)
    assert tt.rand().item() == first[-1]
