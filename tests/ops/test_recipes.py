"""From its third use, a small composite op or a derivative runs as a recipe."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor._ops import recipes

FUNCTIONS = {
    "softmax": lambda x, y: (x * y).softmax(-1),
    "layer norm": lambda x, y: nn.layer_norm(x, 12, y[0], y[1]),
    "attention": lambda x, y: nn.attention(x, y, y, causal=True),
    "to rank 0": lambda x, y: (x.var() / y.mean().tanh()).gelu(),
    "indices": lambda x, y: x[tt.tensor([2, -1, 2])] * y[:3].logsumexp(0),
}


@pytest.fixture(autouse=True)
def forgotten(monkeypatch):
    monkeypatch.setattr(recipes, "_recipes", {})
    monkeypatch.setattr(recipes, "_uses", {})


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64, tt.bf16])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_recipe_gives_the_same_bits(name, dtype):
    def run(arrays):
        x, y = (tt.tensor(array, dtype=dtype).trace() for array in arrays)
        result = FUNCTIONS[name](x, y)
        grads = result.sin().sum().backward()
        untaped = FUNCTIONS[name](x.detach(), y.detach())
        return [z.numpy().tobytes() for z in (result, untaped, grads[x], grads[y])]

    inputs, *others = np.random.default_rng(0).normal(size=(4, 2, 5, 12))
    first = run(inputs)
    for arrays in others:
        run(arrays)
    assert any(recipes._recipes.values())
    assert run(inputs) == first


def test_a_recipe_still_checks_indices():
    table = tt.randn(4, 3)
    for _ in range(4):
        table[tt.tensor([0, 3])]
    with pytest.raises(IndexError, match="4"):
        table[tt.tensor([0, 4])]


def test_writing_to_a_result_changes_neither_the_input_nor_later_results():
    x = tt.ones(3, 3)
    for _ in range(5):
        same, lower = x.flatten(1), x.tril()
        assert lower.sum().item() == 6
        same[0] = lower[0] = 7.0
    assert x.sum().item() == 9
