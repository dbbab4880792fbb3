"""The numbers that dfdx and rust-autograd test themselves against."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn, optim

CASES = json.loads(Path(__file__).with_name("known_answers.json").read_text())["cases"]

OPTIMIZERS = {"sgd": optim.SGD, "adam": optim.Adam, "rmsprop": optim.RMSprop}

LOSSES = {
    "y": lambda y: y,
    "exp(y)": lambda y: y.exp(),
    "sum(y)": lambda y: y.sum(),
    "mean(y)": lambda y: y.mean(),
    "mean(exp(y))": lambda y: y.exp().mean(),
    "mean(square(y))": lambda y: y.square().mean(),
    "mean(p*rate)": lambda y: y.mean(),
    "mean(square(p*rate))": lambda y: y.square().mean(),
    "sum(square(p*rate))": lambda y: y.square().sum(),
}


def dropout_that_keeps(x, p, keep):
    """Upstream's stream cannot be reproduced, so this finds a seed that draws its mask."""
    draws = (x.dropout(p, np.random.default_rng(seed)) for seed in range(10_000))
    return next(y for y in draws if (y.data() != 0).tolist() == keep)


OPS = {
    "value_mask": lambda x, mask, value: x.value_mask(mask, value),
    "var": lambda x, axis: x.var(axis),
    "dropout": dropout_that_keeps,
    "linear": lambda x, weight, bias, weight_layout: nn.linear(x, weight.T, bias),
    "normalize": lambda x, eps: nn.layer_norm(x, 3, eps=eps),
    "mse_loss": lambda pred, target: nn.mse_loss(pred, target),
    "cross_entropy_with_logits_loss": lambda logits, target: nn.cross_entropy(logits, target),
    "kl_div_with_logits_loss": lambda logits, target: nn.kl_div(
        logits.log_softmax(), target, reduction="batchmean"
    ),
    "binary_cross_entropy_with_logits_loss": lambda logits, target: (
        nn.binary_cross_entropy_with_logits(logits, target)
    ),
}


def each(*, among=None, but=()):
    cases = [c for c in CASES if (among is None or c["op"] in among) and c["op"] not in but]
    assert cases
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["id"])


@each(but=(*OPTIMIZERS, "access_elem", "higher_order_grad"))
def test_op(case):
    inputs = {name: tt.tensor(data, dtype=tt.f32).trace() for name, data in case["inputs"].items()}
    op = OPS.get(case["op"], lambda x: getattr(x, case["op"])())
    y = op(**inputs, **case["params"])
    assert_close(y, case["expected_value"], 2e-6)
    grads = LOSSES[case["loss"]](y).backward()
    for name, expected in case["expected_gradients"].items():
        assert_close(grads[inputs[name]], expected, 2e-6)


@each(among=OPTIMIZERS)
def test_optimizer(case):
    p = nn.parameter(tt.tensor(case["inputs"]["p"]))
    rate = tt.tensor(case["inputs"]["rate"], dtype=tt.f32)
    params = {key: tuple(x) if isinstance(x, list) else x for key, x in case["params"].items()}
    optimizer = OPTIMIZERS[case["op"]]({"p": p}, **params)
    for expected in case["expected_value"]:
        optimizer.step(LOSSES[case["loss"]](p * rate.trace()).backward())
        assert_close(p, expected, 2e-6)


@each(among=["access_elem"])
def test_flat_access(case):
    with tt.graph() as g:
        x = g.placeholder(2, 2)
        given = x.given(np.array(case["inputs"]["x"], np.float32))
        [y] = g.eval([x.access_elem(case["params"]["index"])], [given])
    assert_close(y, case["expected_value"], 2e-6)


@each(among=["higher_order_grad"])
def test_second_derivative(case):
    x, w = tt.tensor(case["inputs"]["x"]).trace(), tt.tensor(0.0).trace()
    loss = 2 * x * x + 3 * w + 1
    slope = tt.grad(loss, x)
    found = {"x": slope.item(), "w": tt.grad(loss, w).item(), "x,x": tt.grad(slope, x).item()}
    assert found == case["expected_gradients"]
