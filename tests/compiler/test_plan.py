"""What the passes make of a program, seen by counting kernels and bytes."""

import re

import pytest

import typedtensor as tt
from typedtensor import nn, optim


def explained(function, *args):
    compiled = tt.compile(function)
    compiled(*args)
    return compiled.explain()


def kernels(function, *args):
    return [line.strip() for line in explained(function, *args).splitlines()[1:]]


def test_an_elementwise_chain_with_broadcasts_is_one_kernel():
    found = kernels(lambda x, b: ((x + b).gelu() * x).T.exp(), tt.randn(9, 40), tt.randn(40))
    assert len(found) == 1


def test_a_chain_is_fused_into_the_reduction_that_ends_it():
    found = kernels(lambda x, y: (x - y).square().sum(1), tt.randn(9, 40), tt.randn(9, 40))
    assert found == ["sum [9, 40] subtract multiply"]


def test_repeated_dead_and_constant_work_is_removed():
    def function(x):
        x.sin()
        return x.exp().sum(1) + x.exp().sum(1) * tt.arange(9).astype(tt.f32).cos()

    assert kernels(function, tt.randn(9, 40)) == ["sum [9, 40] exp", "map [9] multiply add"]


def test_transposes_are_folded_into_products():
    found = kernels(lambda a, b: a.T @ b.T, tt.randn(20, 30), tt.randn(40, 20))
    assert found == ["matmul [30, 20] @ [20, 40]"]


def test_adam_updates_a_parameter_and_its_moments_in_one_pass():
    w = nn.parameter(tt.randn(30, 50))
    opt = optim.Adam({"w": w})
    found = kernels(lambda x: opt.step((x.trace() @ w).sum().backward()), tt.randn(8, 30))
    assert len([line for line in found if line.startswith(("map [30, 50]", "map [1500]"))]) == 1


def test_temporaries_share_memory():
    def chain(x, w):
        for _ in range(20):
            x = (x @ w).tanh()
        return x

    text = explained(chain, tt.randn(4096, 64), tt.randn(64, 64))  # 1 MiB each
    assert float(re.search(r"([\d.]+) MiB", text)[1]) < 2.1


def test_a_long_chain_compiles():
    def chain(x):
        for _ in range(3000):
            x = x * 0.5 + 1
        return x

    assert tt.compile(chain)(tt.zeros(3)).tolist() == [2, 2, 2]


def test_explain_names_an_op_without_a_kernel_and_times_without_side_effects():
    total = nn.buffer(tt.zeros(5, dtype=tt.i64))
    function = tt.compile(lambda x, n: total.assign(total + (x + 1) ** n))
    assert "no plan yet" in function.explain()
    function(tt.arange(5), tt.tensor(2))
    text = function.explain(timed=True)
    assert "Power [5]: no kernel, so it runs through its definition" in text
    assert sum(map(float, re.findall(r"([\d.]+)%", text))) == pytest.approx(100, abs=0.5)
    function(tt.arange(5), tt.tensor(1))
    assert total.tolist() == [2, 6, 12, 20, 30]
