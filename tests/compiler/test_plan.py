"""What the passes make of a program, seen by counting kernels and bytes."""

import re

import numpy as np
import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor._compiler.cpu import toolchain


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


def test_a_reduction_along_rows_runs_with_its_consumers():
    (found,) = kernels(lambda x: nn.layer_norm(x, 40).softmax(-1), tt.randn(30, 40))
    assert found.startswith("by rows: ")


def test_sums_over_the_same_elements_share_a_pass():
    found = kernels(lambda x: [x.sum(0), x.square().sum(0)], tt.randn(30, 40))
    assert found == ["sum [30, 40] multiply"]


def test_kernels_that_differ_only_in_sizes_share_their_c(monkeypatch):
    codes, build = [], toolchain.build
    monkeypatch.setattr(toolchain, "build", lambda given: codes.extend(given) or build(given))
    inputs = [tt.randn(rows, rows + 20) for rows in range(17, 77)]

    def centred(inputs):
        return [x - x.mean(0, keepdims=True) for x in inputs]

    for pair in zip(tt.compile(centred)(inputs), centred(inputs), strict=True):
        assert_close(*pair)
    assert len(set(codes)) < 10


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


class Cache(nn.Module):
    def __init__(self):
        self.keys, self.length = nn.buffer(tt.zeros(2, 500, 40)), nn.buffer(tt.tensor(0))

    def forward(self, key):
        self.keys.assign(self.keys.with_slice(key, axis=1, start=self.length))
        self.length.assign(self.length + 1)
        return self.keys.sum(1, keepdims=True)


def test_caches_are_written_in_place_and_all_or_none():
    ours, theirs = (nn.Sequential(Cache(), Cache()) for _ in range(2))
    step, key = tt.compile(ours), tt.randn(2, 1, 40)
    for _ in range(3):
        before = ours[0].keys.detach()
        assert_close(step(key), theirs(key))
        assert before.tolist() != ours[0].keys.tolist()
    assert "map [2, 500, 40]" not in step.explain()
    assert "map [40000]" not in step.explain()
    ours[1].length.assign(tt.tensor(500))
    with pytest.raises(IndexError, match="with_slice"):
        step(key)
    assert ours[0].keys.tolist() == theirs[0].keys.tolist()


def test_an_assignment_to_a_block_costs_only_the_block():
    cache = nn.buffer(tt.zeros(2, 500, 40))

    def step(key, at):
        cache[:, at] = key
        cache[1, -3:, 5:7] = 1.0

    assert "500" not in explained(step, tt.ones(2, 40) * 2, tt.tensor(-2))
    expected = np.zeros((2, 500, 40))
    expected[:, -2], expected[1, -3:, 5:7] = 2, 1
    assert cache.tolist() == expected.tolist()


def test_a_cache_is_copied_while_its_old_elements_are_needed():
    cache = nn.buffer(tt.zeros(6))

    def step(x, at):
        old = cache.detach()
        once = old.with_slice(x, start=at)
        twice = once.with_slice(x * 2, start=0)
        cache.assign(twice.with_slice(x * 3, start=-1))
        return old + twice, twice

    found = tt.compile(step)(tt.ones(1), tt.tensor(2))
    assert [x.tolist() for x in found] == [[2, 0, 1, 0, 0, 0]] * 2
    assert cache.tolist() == [2, 0, 1, 0, 0, 3]


def test_an_embedding_has_no_dense_gradient():
    ids = tt.tensor([[3, 7, 3], [4999, 0, 3]])
    ours, theirs = nn.Embedding(5000, 64), nn.Embedding(5000, 64)
    theirs.load_state_dict(ours.state_dict())

    def step(table, opt):
        opt.step(table(ids.trace()).square().sum().backward())

    text = explained(step, ours, optim.Adam(ours, lr=0.1))
    step(theirs, optim.Adam(theirs, lr=0.1))
    assert_close(ours.weight.detach(), theirs.weight.detach())
    assert float(re.search(r"([\d.]+) MiB", text)[1]) < 0.1


def test_a_repeated_index_is_checked_once():
    def gathered(x, index):
        return x.gather(index.unsqueeze(1).broadcast_to(30, 40), axis=0)

    assert "check [30, 1]" in kernels(gathered, tt.randn(9, 40), tt.randint(30, low=0, high=9))


def test_an_assignment_at_several_indices_costs_only_the_value():
    memory, expected = nn.buffer(tt.zeros(500, 6, 40)), np.zeros((500, 6, 40))

    def write(memory, rows, columns, value):
        memory[rows] = value
        memory[rows, 1:, columns] = 7.0
        memory[20:10:-3, None, 2, ::2] = -1.0

    given = np.array([3, -1, 3]), np.array([0, 5, -2]), np.arange(720.0).reshape(3, 6, 40)
    tensors = tt.tensor(given[0]), tt.tensor(given[1]), tt.tensor(given[2], dtype=tt.f32)
    plan = explained(lambda *xs: write(memory, *xs), *tensors)
    write(expected, *given)
    assert "500" not in plan and "120000" not in plan
    assert memory.tolist() == expected.tolist()
