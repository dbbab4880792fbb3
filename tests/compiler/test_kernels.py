"""Every kernel gives what its op's definition gives."""

import math
import re
import shutil
from functools import partial

import numpy as np
import pytest
from support.closeness import assert_close
from support.compiler import check_compiled, with_gradients
from support.op_cases import CASES

import typedtensor as tt
from typedtensor import nn
from typedtensor._compiler.cpu import toolchain

COMPILABLE = [case for case in CASES if not case.name.startswith("mask ")]


@pytest.mark.parametrize(
    ("dtype", "cases"),
    [(tt.f32, COMPILABLE[part::6]) for part in range(6)]
    + [(tt.f64, COMPILABLE[::7]), (tt.f16, COMPILABLE[1::19]), (tt.bf16, COMPILABLE[2::19])],
)
def test_the_op_cases(dtype, cases):
    check_compiled([(case.name, case.outputs, case.tensors(dtype)) for case in cases])


def test_products_of_any_size_and_layout():
    rng = np.random.default_rng(0)
    sizes = [(1, 7, 9), (7, 1, 9), (7, 9, 1), (13, 300, 131), (97, 33, 50), (5, 4096, 18)]
    sizes += [
        (260, 257, 270),
        (150, 600, 200),
        (31, 600, 200),
        (200, 300, 29),
        (3, 70, 2100),
        (11, 300, 37),
        (3, 0, 4),
        (0, 3, 4),
    ]
    jobs = []
    for index, (m, k, n) in enumerate(sizes):
        dtype = tt.f64 if index % 3 == 0 else tt.f32
        a, b = tt.randn(m, k, dtype=dtype, rng=rng), tt.randn(n, k, dtype=dtype, rng=rng)
        jobs.append((f"{m, k, n}", lambda a, b: a @ b.T, [a, b]))
    jobs += [
        ("large", lambda a, b: a @ b, [tt.randn(300, 256), tt.randn(256, 280)]),
        ("broadcast", lambda a, b: a @ b, [tt.randn(3, 1, 9, 20), tt.randn(1, 4, 20, 17)]),
        ("strided", lambda a, b: a[::-1, ::2] @ b[1:, ::3], [tt.randn(20, 18), tt.randn(10, 60)]),
        ("integers", lambda a: a @ a.T, [tt.randint(9, 20, low=-9, high=9)]),
        ("repeated", lambda a, b: a.broadcast_to(9, 8) @ b, [tt.randn(8), tt.randn(8, 20)]),
    ]
    check_compiled(jobs)


@pytest.mark.parametrize(("first", "second"), [(tt.bf16, tt.bf16), (tt.f16, tt.f32)])
def test_products_read_half_precision_where_it_lies(first, second):
    def products(a, b, image, filters):
        a, b, image, filters = (x.astype(tt.f32) for x in (a, b, image, filters))
        parts = [a @ b.T, a.T @ a, a.T[:, :1] @ b[:1], a[:, 1:] @ b[:, :-1].T, a[:, :70] @ b]
        parts += [a[:3] @ b.T, a[:9] @ b.T, a[:2, :70] @ b, a[::-1, ::2] @ b[:, ::-2].T]
        return [*parts, nn.conv2d(nn.conv2d(image, filters, padding=1), filters, stride=2)]

    inputs = [tt.randn(53, 401), tt.randn(70, 401), tt.randn(2, 40, 6, 6), tt.randn(40, 40, 3, 3)]
    inputs = [x.astype(dtype) for x, dtype in zip(inputs, [first, second] * 2, strict=True)]
    compiled = tt.compile(products)
    for pair in zip(compiled(*inputs), products(*inputs), strict=True):
        assert_close(*pair)
    linear = tt.compile(lambda a, b: a.astype(tt.f32) @ b.astype(tt.f32).T)
    linear(*inputs[:2])
    assert "1 native kernels" in linear.explain()


@pytest.mark.parametrize(("width", "dtype"), [(150, tt.f32), (48, tt.f64), (128, tt.bf16)])
def test_a_matrix_that_many_products_read_is_packed_once(width, dtype):
    def unrolled(x, weight):
        for _ in range(4):
            x = (x @ weight.T.astype(x.dtype)).tanh()
        return x

    def looped(x, weight):
        def step(h, _):
            return (h @ weight.T.astype(x.dtype) @ weight.astype(x.dtype)).tanh(), h

        return list(tt.scan(step, x, tt.zeros(3)))

    x = tt.randn(14, width, dtype=tt.f64 if dtype is tt.f64 else tt.f32)
    inputs = [x, tt.randn(width, width, dtype=dtype) / width**0.5]
    for function in unrolled, looped:
        compiled = tt.compile(function)
        assert_close(compiled(*inputs)[-1], function(*inputs)[-1], scaled=True)
        panels = f"map [{max(width // 64, 1)}, {width}, {min(width, 64)}]"
        assert compiled.explain().count(panels) >= 1
    check_compiled([("gradients", unrolled, [x, inputs[1].astype(x.dtype)])])


def test_half_precision_that_is_multiplied_in_f64():
    x = tt.randn(40, 30, dtype=tt.bf16)
    compiled = tt.compile(lambda x: x.astype(tt.f64) @ x.astype(tt.f64).T)
    assert_close(compiled(x), x.astype(tt.f64) @ x.astype(tt.f64).T)
    assert "native kernels" in compiled.explain()


def test_a_table_is_multiplied_in_place_of_its_looked_up_rows():
    index = tt.randint(6, 11, high=9)  # Row 9 is never reached.

    def turned(table, weight):
        return nn.linear(table[index].swapaxes(0, 1), weight).tanh()

    def plain(table, weight):
        return (table[index.flatten()] @ weight.T).tanh()

    table = tt.concat([tt.randn(9, 20), tt.ones(1, 20) * math.inf])
    inputs = [table, tt.randn(17, 20) / 5]
    plan = check_compiled([(f.__name__, f, inputs) for f in (turned, plain)]).explain()
    products = re.findall(r"matmul .*", plan)
    assert len(products) >= 3
    assert not [line for line in products if "66" in line]


def test_a_multiplied_table_serves_any_number_of_rows_and_lookups():
    run = with_gradients(lambda x, index, weight: nn.linear(x[index], weight).tanh())
    compiled, weight = tt.compile(run), tt.randn(17, 20) / 5
    for rows, count in (8, 50), (9, 70), (40, 6), (1, 5), (5, 0):
        inputs = tt.randn(rows, 20), tt.randint(count, high=rows), weight
        for pair in zip(compiled(*inputs), run(*inputs), strict=True):
            assert_close(*pair, scaled=True)


def test_deep_convolutions():
    def twice(stride):
        return lambda x, w: nn.conv2d(nn.conv2d(x, w, padding=1).tanh(), w, None, stride, 1)

    inputs = [tt.randn(2, 83, 5, 5), tt.randn(83, 83, 3, 3) / 30]
    jobs = [(f"stride {stride}", twice(stride), inputs) for stride in (1, 2)]

    def grouped(x, w):
        return nn.conv2d(x.permute(0, 3, 1, 2), w, padding=1, groups=3)

    check_compiled([*jobs, ("groups", grouped, [tt.randn(4, 24, 24, 12), tt.randn(12, 4, 3, 3)])])


@pytest.mark.parametrize("width", [16, 64])
def test_products_with_the_tiles_of_other_processors(width, monkeypatch):
    """Arm's and AVX-512's tile shapes, in portable vectors."""
    plain = toolchain.Routine.source

    def portable(routine):
        source = re.sub(r"defined\(__(FMA|F16C|AVX512BF16|aarch64)__\)", "0", plain(routine))
        source = re.sub(r"define VECTORS \d", "define VECTORS 4", source).replace("__AVX2__", "NO")
        source, count = re.subn(r"define VECTOR_BYTES \d+", f"define VECTOR_BYTES {width}", source)
        assert count
        return source

    monkeypatch.setattr(toolchain.Routine, "source", portable)
    test_products_of_any_size_and_layout()


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_products_built_with_clang(monkeypatch):
    monkeypatch.setenv("CC", "clang")
    test_products_read_half_precision_where_it_lies(tt.bf16, tt.bf16)


@pytest.mark.parametrize("seed", range(3))
def test_convolution_and_pooling_of_any_geometry(seed):
    rng, jobs = np.random.default_rng(seed), []

    def pair(low, high):
        return tuple(int(n) for n in rng.integers(low, high, 2))

    for _ in range(5):
        groups, (inputs, outputs), kernel = int(rng.integers(1, 4)), pair(1, 7), pair(1, 4)
        x = tt.randn(int(rng.integers(1, 4)), groups * inputs, *pair(7, 13))
        settings = {"stride": pair(1, 4), "padding": pair(0, 4), "dilation": pair(1, 4)}
        weight = tt.randn(groups * outputs, inputs, *kernel)
        jobs.append(
            (f"conv {settings}", partial(nn.conv2d, groups=groups, **settings), [x, weight])
        )
        settings = {"kernel_size": pair(2, 6), "stride": pair(1, 5), "padding": pair(0, 2)}
        ties = tt.tensor(
            rng.choice([-np.inf, -1, 0, 1, np.nan], x.shape, p=[0.5, 0.2, 0.2, 0.09, 0.01])
        )
        pool = partial(nn.max_pool2d, ceil_mode=bool(rng.integers(2)), **settings)
        jobs.append((f"pool {settings}", pool, [ties.astype(tt.f32)]))
        jobs.append((f"relu and pool {settings}", lambda x, pool=pool: pool(x.relu()), [x]))
    check_compiled(jobs)


def test_a_stride_and_a_padding_that_change_between_calls():
    @with_gradients
    def windows(x, weight):
        pooled = nn.max_pool2d(x, 3, settings["stride"], settings["padding"] % 2)
        return nn.conv2d(x, weight, **settings), pooled

    compiled, inputs = tt.compile(windows), [tt.randn(2, 3, 9, 10), tt.randn(4, 3, 3, 2)]
    for stride, padding in (2, 2), (3, 3), (2, 3), (3, 2):
        settings = {"stride": stride, "padding": padding}
        for pair in zip(compiled(*inputs), windows(*inputs), strict=True):
            assert_close(*pair)


def test_reductions_that_threads_share():
    x = tt.randn(24, 70, 96)
    jobs = [
        (f"{name} {axis}", lambda x, name=name, axis=axis: getattr(x.tanh(), name)(axis), [x])
        for name in ("sum", "max")
        for axis in (None, 0, 1, 2, (0, 1), (0, 2))
    ]
    jobs += [(f"argmin {i}", lambda x, i=i: x.argmin(i), [x]) for i in (None, 0, 2)]
    jobs.append(("any and all", lambda x: [(x > 3).any(1), (x < 3).all((0, 2))], [x]))
    check_compiled(jobs)


def test_group_norms_of_channels_last_images():
    def net(groups):
        return lambda x, gain: nn.group_norm(x.permute(0, 3, 1, 2), groups, gain).silu()

    inputs = [tt.randn(3, 25, 26, 24), tt.randn(24)]
    check_compiled([(f"{groups} groups", net(groups), inputs) for groups in (2, 8)])


def test_long_sums_stay_accurate():
    x = tt.tensor(np.full((1_000_003, 2), 0.1, np.float32))
    found = tt.compile(lambda x: [x.sum() / 2, x.sum(0)[0], x.cumsum(0)[-1, 0]])(x)
    assert [total.item() for total in found] == pytest.approx([100_000.3] * 3, rel=1e-6)


def _floats():
    every = np.arange(0, 2**32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 88.72, 88.73, -87.4, -103.9, -104, 1e-45]
    special += [16367173 * 2.0**72, 16367173 * 2.0**73]  # nearest to a multiple of pi / 2
    return np.concatenate([every, np.float32(special), np.linspace(-12, 12, 100_001, dtype="f4")])


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("tanh", np.tanh),
        ("erf", np.vectorize(math.erf)),
        ("softplus", partial(np.logaddexp, 0)),
        *((name, getattr(np, name)) for name in ("sin", "cos", "log2", "log10", "expm1")),
    ],
)
def test_functions_are_accurate_over_all_of_f32(name, exact):
    x = _floats()
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    found = tt.compile(lambda x: getattr(x, name)())(tt.tensor(x)).numpy()
    np.testing.assert_allclose(found, expected, rtol=5e-7, atol=3e-45)


def test_powers_are_accurate_and_keep_exact_results():
    odd = [0.0, np.inf, np.nan, 1, 0.5, 2, 3, 10, 2.5, 1e-45, 1e-40, 3e38, 2**24 - 1, 2**24, 149]
    edges = np.float32([*odd, *np.negative(odd)])
    x = np.concatenate([edges, _floats()[::997], 1 + np.linspace(-1e-5, 1e-5, 99, dtype="f4")])
    x, y = x[:, None], np.concatenate([edges, np.linspace(-40, 40, 333, dtype="f4")])[None]
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float64) ** y.astype(np.float64)).astype(np.float32)
    power = tt.compile(lambda x, y: x**y)
    found = power(tt.tensor(x), tt.tensor(y)).numpy()
    np.testing.assert_allclose(found, expected, rtol=1.2e-7, atol=2e-45)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
    bases, exponents = np.arange(1, 11)[:, None], np.arange(8)[None]
    exact = power(tt.tensor(bases, dtype=tt.f32), tt.tensor(exponents, dtype=tt.f32))
    assert exact.tolist() == (bases**exponents).tolist()


@pytest.mark.parametrize("half", [tt.f16, tt.bf16])
def test_half_precision_casts_round_as_numpy_does(half):
    x = tt.tensor(_floats())
    every = tt.tensor(np.arange(2**16, dtype=np.uint16).view(half._numpy))

    def casts(x, every):
        return x.astype(half).astype(tt.f32), every.astype(tt.f32)

    for found, expected in zip(tt.compile(casts)(x, every), casts(x, every), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected.numpy())


@pytest.mark.parametrize("dtype", [tt.u8, tt.i32, tt.i64])
def test_integers_wrap_as_numpy_does(dtype):
    limits = np.iinfo(dtype._numpy)
    x = tt.tensor([limits.min, 0, 1, 7, limits.max], dtype=dtype)

    def function(x):
        wrapped = [x + 3, x * x, -x, x.abs(), x.sign(), x.relu(), x**2, x**5, x + limits.min]
        return [*wrapped, x + 1 > x, x.sum(), x.max(), x.astype(tt.f32), x.astype(tt.bool_)]

    for pair in zip(tt.compile(function)(x), function(x), strict=True):
        assert_close(*pair)
