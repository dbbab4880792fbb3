"""Large eager ops run as native code, and give what NumPy gives."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from support.closeness import assert_close
from support.compiler import with_gradients
from support.op_cases import CASES
from support.ops import library_ops

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor._compiler.cpu import eager, toolchain
from typedtensor._compiler.cpu.eager import layouts, plans
from typedtensor._ops import products
from typedtensor._tensor import variables


@contextmanager
def native_from(elements):
    with pytest.MonkeyPatch.context() as patch:
        for op in [op for op in library_ops() if op.native_from]:
            patch.setattr(op, "native_from", elements)
        patch.setattr(variables, "LARGE", elements)
        patch.setattr(products, "_beats_blas", lambda *sizes: True)
        yield


def check(function, *inputs, least=1):
    """The results and gradients in native code, against those in NumPy."""
    found = []
    for elements in least, 2**60:
        tt.seed(0)
        with native_from(elements):
            found.append(with_gradients(function)(*inputs))
    for index, pair in enumerate(zip(*found, strict=True)):
        assert_close(*pair, label=f"result {index}", scaled=True)


@pytest.fixture
def builds(monkeypatch):
    """The sources that are built from now on."""
    sources, build = [], toolchain._compile
    monkeypatch.setattr(toolchain, "_compile", lambda *x: sources.append(x[1]) or build(*x))
    return sources


def plan_count():
    return sum(len(found) for known in plans._idle for found in known.plans.values())


NAMES = "softmax", "gelu", "scatter_add", "gather", "group_norm", "rms_norm", "cross_entropy"
NAMES += "index_add", "leaky_relu", "clamp"


@pytest.mark.parametrize("case", [case for case in CASES if case.name in NAMES], ids=str)
def test_op_cases(case):
    check(case.outputs, *case.tensors(tt.f32))


@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16])
def test_a_transformer_block(dtype):
    def block(x, weight, gain):
        h = nn.linear(nn.layer_norm(x, 24, gain), weight).silu().dropout(0.25)
        return h[..., :24] + x

    check(block, *(tt.randn(*shape, dtype=dtype) for shape in [(3, 5, 24), (40, 24), (24,)]))


@pytest.mark.parametrize(("kind", "dtype"), [(nn.LSTM, tt.f32), (nn.GRU, tt.bf16)])
def test_recurrent_layers(kind, dtype):
    layer = kind(5, 16, bidirectional=kind is nn.GRU).to(dtype)
    for shape in (6, 7, 5), (9, 3, 5), (6, 1, 5):
        check(lambda x: layer(x)[0], tt.randn(*shape, dtype=dtype))
    x, found = tt.randn(6, 7, 5, dtype=dtype), []
    for elements in 1, 2**60:
        with native_from(elements):
            found.append(layer(x.trace())[0].sum().backward()[layer.weight_hh_l0])
    assert_close(*found, scaled=True)


def test_images_stay_channels_last_and_look_the_same():
    def net(x, first, second, gain):
        h = nn.batch_norm(nn.conv2d(x, first, padding=1), None, None, gain, training=True)
        return nn.max_pool2d(nn.conv2d(nn.ReLU6()(h * 4), second, stride=2, groups=20), 2)

    inputs = tt.randn(2, 3, 11, 9), tt.randn(20, 3, 3, 3), tt.randn(20, 1, 3, 3), tt.randn(20)
    check(net, *inputs)
    with native_from(1):
        result = net(*inputs)
    assert result._cell.value.array.strides[1] == 4
    expected = result.numpy().copy()
    result.mut_data()[0] = 0
    assert result[1].tolist() == expected[1].tolist()


@pytest.mark.parametrize("seed", range(8))
def test_depthwise_convolutions_of_any_geometry(seed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(int(n) for n in rng.integers(low, high, 2))

    channels = int(rng.choice([16, 23, 48, 117]))
    settings = {"stride": pair(1, 4), "padding": pair(0, 7), "dilation": pair(1, 3)}
    x = tt.randn(2, *pair(9, 14), channels).permute(0, 3, 1, 2)
    check(partial(nn.conv2d, groups=channels, **settings), x, tt.randn(channels, 1, *pair(1, 6)))


def test_a_second_derivative_through_an_op_that_ran_whole():
    x, weight, found = tt.randn(2, 3, 6, 6), tt.randn(4, 3, 3, 3), []
    for elements in 1, 2**60:
        with native_from(elements):
            x, weight = x.detach().trace(), weight.detach().trace()
            slope = tt.grad(nn.conv2d(x, weight).hardswish(), x)
            found.append((slope**2).sum().backward()[weight])
    assert_close(*found, scaled=True)


def test_views_are_read_in_place_where_a_plan_can():
    x = tt.randn(6, 8, 10)
    in_place = [x.permute(2, 0, 1), x[1:, 2:5, :7], x[:, 3], x[:, :1].broadcast_to(6, 4, 10)]
    for view in [*in_place, x[::-1], x[..., ::2], x[:, ::3]]:
        readable = layouts.layout_of(view._cell.value.array) is not None
        assert readable == any(view is other for other in in_place)
        check(lambda x: x.relu(), view)


def test_new_sizes_and_settings_build_nothing(builds):
    model = nn.Sequential(nn.Linear(24, 40), nn.LayerNorm(40), nn.GELU())
    opt = optim.AdamW(model)

    def step(rows):
        opt.weight_decay = 1 / rows
        opt.step(model(tt.randn(rows, 24).trace()).sum().backward())

    with native_from(1):
        step(50), step(51)
        builds.clear()
        before = plan_count()
        for rows in 7, 333, 1000:
            step(rows)
    assert not builds
    assert plan_count() == before


def test_images_of_new_sizes_need_no_new_plans():
    weights = tt.randn(20, 3, 3, 3), tt.randn(6, 20, 3, 3)

    def net(x, first, second):
        h = nn.batch_norm(nn.conv2d(x, first, padding=1), None, None, training=True)
        h = nn.max_pool2d(nn.conv2d(h, second, stride=2, padding=1), 2)
        return nn.conv_transpose2d(h, second, stride=2)

    check(net, tt.randn(4, 3, 28, 36), *weights)
    before = plan_count()
    for count, height, width in (5, 32, 44), (7, 16, 52):
        check(net, tt.randn(count, 3, height, width), *weights)
    assert plan_count() == before
    check(net, tt.randn(4, 3, 29, 38), *weights)


@pytest.mark.parametrize(
    "make",
    [
        partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
        partial(optim.RMSprop, centered=True, momentum=0.5),
        optim.AdamW,
    ],
)
def test_an_optimizer_takes_the_very_same_steps(make):
    start, found = tt.randn(100, 100, dtype=tt.bf16 if make is optim.AdamW else tt.f32), []
    for elements in 1, 2**60:
        w = nn.parameter(start)
        opt = make({"w": w}, lr=0.01)
        with native_from(elements):
            for _ in range(2):
                opt.step(w.trace().square().sum().backward())
        found.append(w.tolist())
    assert found[0] == found[1] != start.tolist()


def test_a_product_with_a_vector_stays_on_numpy():
    matrix, before = tt.randn(300, 301), plan_count()
    nn.linear(tt.randn(301).trace(), matrix).sum().backward()
    assert_close(matrix @ tt.ones(301), matrix.sum(1), scaled=True)
    assert plan_count() == before


def test_a_product_that_blas_would_share_among_threads_is_native(monkeypatch):
    monkeypatch.setattr(eager, "thread_count", lambda: 2)
    matrix, vector, before = tt.randn(600, 601), tt.randn(601), plan_count()
    found = nn.linear(vector, matrix)
    assert plan_count() > before
    assert_close(found, (matrix * vector[None]).sum(1), scaled=True)


def test_a_bad_index_is_an_error():
    with native_from(1), pytest.raises(IndexError, match="label 7"):
        nn.cross_entropy(tt.randn(3, 5), tt.tensor([0, 7, 1]))


def test_threads_do_not_share_a_plan():
    inputs = [tt.randn(rows, 300) for rows in range(250, 258)] * 4
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(lambda x: x.relu(), inputs), strict=True):
            np.testing.assert_array_equal(found.numpy(), np.maximum(x.numpy(), 0))


def test_a_new_thread_finds_the_plans_of_earlier_ones():
    x = tt.randn(300, 300)
    x.relu()
    before = plan_count()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(x.relu).result()
    assert plan_count() == before > 0


def test_without_a_compiler_numpy_runs_quietly_and_it_is_sought_once(monkeypatch):
    monkeypatch.setenv("CC", "another-missing-compiler")
    x = tt.randn(2, 3, 4, 5, 600)
    np.testing.assert_array_equal(x.tanh().numpy(), np.tanh(x.numpy()))
    assert not plans.has_compiler()
