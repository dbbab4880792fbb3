"""`recompute` changes nothing but the memory."""

import re
import tracemalloc

import pytest
from support.closeness import assert_close
from support.compiler import check_compiled, check_lazy, with_gradients
from support.op_cases import CASES

import typedtensor as tt
from typedtensor import nn


def transformer_step(checkpoint, layers=12):
    tt.seed(0)
    blocks = nn.Sequential(*(nn.TransformerEncoderLayer(32, 4, 128, 0.1) for _ in range(layers)))

    def step(x):
        x = x.trace()
        for block in blocks:
            x = checkpoint(block)(x, causal=True)
        return x.sin().mean().backward().of(blocks)

    return step


def peak(step, x):
    tt.seed(1)
    tracemalloc.start()
    try:
        return step(x), tracemalloc.get_traced_memory()[1], tt.rand().item()
    finally:
        tracemalloc.stop()


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, gradient in found.items():
        assert_close(gradient.detach(), expected[name].detach(), 1e-5, name)


def test_an_eager_transformer_needs_half_the_memory():
    x = tt.randn(8, 48, 32)
    plain, most, draw = peak(transformer_step(lambda block: block), x)
    found, least, same_draw = peak(transformer_step(tt.recompute), x)
    assert_same(found, plain)
    assert least < most / 2
    assert draw == same_draw


def test_a_compiled_transformer_needs_half_the_memory():
    def run(checkpoint):
        step, x = tt.compile(transformer_step(checkpoint)), tt.randn(8, 48, 32)
        return step(x), float(re.search(r"([\d.]+) MiB", step.explain())[1])

    (plain, most), (found, least) = run(lambda block: block), run(tt.recompute)
    assert_same(found, plain)
    assert least < most / 2


def test_state_changes_once_and_python_runs_once():
    norm, plain, calls = nn.BatchNorm1d(3), nn.BatchNorm1d(3), []
    x = tt.randn(4, 3).trace()

    def block(x):
        calls.append(x.max().item())
        return norm(x).raw_hook(calls.append).exp()

    grads = tt.recompute(block)(x).sum().backward()
    assert_close(grads[x].detach(), plain(x).exp().sum().backward()[x].detach())
    assert_close(norm.running_mean, plain.running_mean)
    assert len(calls) == 2


def test_a_change_between_the_passes_does_not_reach_the_gradient():
    layer, x = nn.Linear(2, 2), tt.ones(2).trace()
    expected = layer(x).tanh().sum().backward()[x]
    loss = tt.recompute(lambda x: layer(x).tanh())(x).sum()
    layer.weight.mut_data()[...] = 0
    assert_close(loss.backward()[x].detach(), expected.detach())


def test_results_of_every_kind():
    def program(x, w):
        kept = []

        def block(x, *, scale):
            y = (x @ w.mT).sin() * scale
            kept.append(y.square())
            inner = tt.recompute(lambda y: y * y.detach() + x.sum())(y)
            return {"y": inner, "again": inner, "x": x, "at": y.argmax(), "name": "block"}

        result = tt.recompute(block)(x, scale=2.0)
        assert result.pop("name") == "block"
        return [*result.values(), *kept]

    inputs = [tt.randn(2, 3), tt.randn(4, 3)]
    check_compiled([("kinds", program, inputs)])
    check_lazy("kinds", program, inputs)
    x, w = (x.trace() for x in inputs)
    y = (x @ w.mT).sin() * 2
    expected = tt.grad(y * y.detach() + x.sum(), [x, w])
    for pair in zip(tt.grad(program(x, w)[0], [x, w]), expected, strict=True):
        assert_close(*pair)


def test_every_op_keeps_its_results_and_gradients():
    for case in CASES:
        expected = with_gradients(case.outputs)(*case.tensors())
        found = with_gradients(tt.recompute(case.outputs))(*case.tensors())
        for pair in zip(found, expected, strict=True):
            assert_close(*(x.detach() for x in pair), label=case.name, scaled=True)


def test_dropout_of_a_large_tensor_has_its_gradient():
    x, drop = tt.ones(512, 512).trace(), nn.Dropout(0.5)
    y = tt.recompute(lambda x: drop(x * 3))(x)
    assert_close(y.sum().backward()[x].detach(), y.detach())


def test_it_needs_a_function():
    with pytest.raises(tt.DTypeError, match="needs a function"):
        tt.recompute(tt.ones(1))
