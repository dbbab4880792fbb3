"""Attention in blocks gives what the formula gives, and stores no scores."""

import tracemalloc

import numpy as np
import pytest
from support.closeness import assert_close
from support.compiler import no_compiler, with_gradients

import typedtensor as tt
from typedtensor import nn


def by_formula(q, k, v, mask=None, *, causal=False, bias=None, scale=None, dropout_p=0.0):
    scores = (q * (q.shape[-1] ** -0.5 if scale is None else scale)) @ k.mT
    scores = scores if bias is None else scores + bias
    queries, keys = scores.shape[-2:]
    seen = np.tri(queries, keys, keys - queries if causal else keys, dtype=bool)
    seen = seen if mask is None else seen & mask.numpy()
    weights = scores.masked_fill(~tt.tensor(seen), -np.inf).softmax(-1)
    return (weights.dropout(dropout_p) if dropout_p else weights) @ v


def random_case(seed):
    """Settings, and the float inputs."""
    rng = np.random.default_rng(seed)
    queries, keys = (int(rng.choice(sizes)) for sizes in ([1, 3, 17, 66, 150], [97, 130, 1700]))
    width, value_width = (int(n) for n in rng.choice([8, 21, 32, 70], 2))
    dtype = tt.f64 if seed % 5 == 0 else tt.f32

    def drawn(*shape):
        if rng.integers(4):
            return tt.randn(*shape, dtype=dtype, rng=rng)
        return tt.randn(*shape[::-1], dtype=dtype, rng=rng).permute(*reversed(range(len(shape))))

    def some(*shape):
        return [size if rng.integers(3) else 1 for size in shape]

    shared = some(2, 3)
    inputs = [drawn(2, 3, queries, width) * 2, drawn(*shared, keys, width)]
    inputs.append(drawn(*(shared if seed % 7 else (2, 2, 3)), keys, value_width))
    if rng.integers(2):
        inputs.append(drawn(*some(3, queries, keys)))
    settings = {"causal": bool(rng.integers(2)), "dropout_p": float(rng.choice([0, 0.3]))}
    if rng.integers(2):
        shape = (*some(2, 3, queries), keys)
        ends = np.sort(rng.integers(0, keys, (2, *shape[:-1], 1)), axis=0)
        inside = (ends[0] <= np.arange(keys)) & (np.arange(keys) < ends[1])
        settings["mask"] = tt.tensor(inside & (rng.random(shape) < 0.8))
    if rng.integers(2):
        settings["scale"] = 0.2
    return settings, inputs


def results(attention, settings, inputs, wrap=lambda f: f):
    def function(q, k, v, bias=None):
        return attention(q, k, v, bias=bias, **settings)

    tt.seed(1)
    return [*wrap(with_gradients(function))(*inputs), tt.rand(1)]


def check(seed, wrap=lambda f: f):
    case = random_case(seed)
    pairs = zip(results(nn.attention, *case, wrap), results(by_formula, *case), strict=True)
    for index, pair in enumerate(pairs):
        assert_close(*pair, label=f"seed {seed}, result {index}", scaled=True)


@pytest.mark.parametrize("seed", range(40))
def test_any_sizes_layouts_and_options(seed):
    check(seed, tt.compile if seed % 8 == 1 else lambda f: f)


@pytest.mark.parametrize("causal", [False, True])
def test_threads_share_the_gradients_of_one_head(causal):
    inputs = [tt.randn(200, 21), tt.randn(230, 21), tt.randn(230, 9), tt.randn(200, 230)]
    case = {"causal": causal, "dropout_p": 0.2}, inputs
    for pair in zip(results(nn.attention, *case), results(by_formula, *case), strict=True):
        assert_close(*pair, scaled=True)


def test_without_a_compiler():
    with no_compiler():
        for seed in range(40, 46):
            check(seed)


def test_more_queries_than_keys_leaves_the_first_with_nothing():
    inputs = [tt.randn(2, 200, 16), tt.randn(2, 70, 16), tt.randn(2, 70, 16)]
    found = results(nn.attention, {"causal": True}, inputs)
    for pair in zip(found, results(by_formula, {"causal": True}, inputs), strict=True):
        assert_close(*pair, scaled=True)
    assert not found[0].numpy()[:, :130].any()


def test_a_row_that_a_large_bias_hides_keeps_even_weights_in_the_gradient():
    v = tt.randn(100, 16).trace()
    out = nn.attention(tt.zeros(100, 16), tt.zeros(100, 16), v, bias=tt.full(100, value=-1e30))
    assert_close(out.sum().backward()[v], tt.ones(100, 16))


def test_a_nan_reaches_only_the_queries_that_see_it():
    k = np.ones((100, 16), np.float32)
    k[70] = np.nan
    out = nn.attention(tt.ones(100, 16), tt.tensor(k), tt.ones(100, 16), causal=True).numpy()
    assert np.isnan(out).all(1).tolist() == [False] * 70 + [True] * 30


@pytest.mark.parametrize("half", [tt.bf16, tt.f16])
@pytest.mark.parametrize("queries", [1, 70])
def test_half_precision_is_read_where_it_lies(half, queries):
    inputs = [tt.randn(4, n, 40).astype(half) for n in (queries, 300, 300)]
    compiled = tt.compile(lambda *x: nn.attention(*x, causal=True))
    expected = by_formula(*(x.astype(tt.f32) for x in inputs), causal=True).astype(half)
    assert_close(compiled(*inputs), expected)
    assert f"keys of {half}" in compiled.explain()


def test_second_derivatives():
    inputs = [tt.randn(2, 40, 16, dtype=tt.f64) for _ in range(3)]

    def second(attention):
        tt.seed(0)
        q, k, v = (x.trace() for x in inputs)
        slope = tt.grad(attention(q, k, v, causal=True, dropout_p=0.2).square().sum(), q)
        grads = slope.square().sum().backward()
        return [grads[x] for x in (q, k, v)]

    for pair in zip(second(nn.attention), second(by_formula), strict=True):
        assert_close(*pair, scaled=True)


@pytest.mark.parametrize("wrap", [lambda f: f, tt.compile], ids=["eager", "compiled"])
def test_memory_is_linear_in_the_length(wrap):
    layer, length = nn.MultiheadAttention(16, 2, dropout=0.1, num_kv_heads=1), 2048
    step = wrap(lambda x, real: layer(x.trace(), key_mask=real, causal=True).sum().backward())
    step(tt.randn(1, 100, 16), tt.ones(1, 100, dtype=tt.bool_))
    tracemalloc.start()
    try:
        step(tt.randn(1, length, 16), tt.ones(1, length, dtype=tt.bool_))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < length * length * 4 / 2


@pytest.mark.parametrize("queries", [1, 5, 80])
def test_heads_share_keys_in_runs(queries):
    inputs = [tt.randn(2, 6, queries, 32), tt.randn(2, 2, 90, 32), tt.randn(2, 2, 90, 32)]
    inputs.append(tt.randn(6, 1, 90))
    settings = {"causal": True, "dropout_p": 0.2, "mask": tt.rand(2, 1, 1, 90) < 0.9}

    def repeated(q, k, v, **options):
        return by_formula(q, *(x.repeat_interleave(3, axis=1) for x in (k, v)), **options)

    found = results(nn.attention, {**settings, "enable_gqa": True}, inputs)
    for pair in zip(found, results(repeated, settings, inputs), strict=True):
        assert_close(*pair, scaled=True)


def test_heads_that_cannot_share_are_refused():
    q, k = tt.zeros(1, 6, 5, 8), tt.zeros(1, 4, 5, 8)
    with pytest.raises(tt.ShapeError, match=r"6 heads of queries.* 4 heads of keys"):
        nn.attention(q, k, k, enable_gqa=True)
    with pytest.raises(tt.ShapeError, match="pass `enable_gqa=True`"):
        nn.attention(q, k[:, :2], k[:, :2])
    with pytest.raises((tt.ShapeError, tt.ConfigError), match=r"6 heads.* 4 heads of keys"):
        nn.MultiheadAttention(12, 6, num_kv_heads=4)


def test_a_layer_with_shared_keys_is_one_whose_projections_repeat():
    grouped, plain = nn.MultiheadAttention(24, 6, num_kv_heads=2), nn.MultiheadAttention(24, 6)
    grouped.in_proj_bias.assign(tt.randn(40))
    weights = [grouped.q_proj_weight, grouped.k_proj_weight, grouped.v_proj_weight]
    biases = grouped.in_proj_bias.split([24, 8, 8])
    for target, (q, *shared) in (plain.in_proj_weight, weights), (plain.in_proj_bias, biases):
        heads = [x.reshape(2, -1).repeat_interleave(3, axis=0).reshape(*q.shape) for x in shared]
        target.assign(tt.concat([q, *heads]).detach())
    plain.out_proj = grouped.out_proj
    x = tt.randn(2, 50, 24)
    assert_close(grouped(x, causal=True), plain(x, causal=True))
    for pair in zip(grouped(x, need_weights=True), plain(x, need_weights=True), strict=True):
        assert_close(*pair)
    assert repr(grouped).startswith("MultiheadAttention(24, 6, num_kv_heads=2)")
